"""A folder of NVIDIA's wheels, seen as a CUDA toolkit."""

import filecmp
import os
import re
from pathlib import Path

from tfsetup.system import trees

# Each comes after those that it links to, or the loader would look those up by name.
_LOAD_ORDER = (
    *("cudart", "nvJitLink", "nvrtc-builtins", "nvrtc", "cublasLt", "cublas", "cusparse", "cusolver"),
    *("cufft", "curand", "cupti", "nccl", "cudnn"),
)
_CUDNN_PART_ORDER = ("graph", "ops_infer", "ops", "cnn_infer", "cnn", "adv_infer", "adv", "engines", "")
FOLDER = "cuda"  # CUDA_HOME, in the environment's root
# All that XLA needs. Symbolic links take privileges on Windows, so there these are hard links.
_FILES_ON_WINDOWS = ("bin/ptxas.exe", "nvvm/libdevice/libdevice.10.bc")
_HARD_LINK_MARK = ".tfsetup"  # a hard link looks like any file, so an empty file with this suffix marks it
_PLACES = {"lib": "lib64", "include": "include", "bin": "bin", "nvvm": "nvvm"}


def _components(wheels: Path) -> list[Path]:
    # CUDA 13's wheels all share a folder such as nvidia/cu13. Beside CUDA 12's, that is some other package's toolkit.
    folders = sorted(path for path in wheels.glob("nvidia/*") if path.is_dir())
    separate = [folder for folder in folders if not re.fullmatch(r"cu[0-9]+", folder.name)]
    return separate if any(folder.name == "cuda_runtime" for folder in separate) else folders


def libraries_named(wheels: Path, name: str) -> list[Path]:
    pattern = f"bin/{name}64_*.dll" if os.name == "nt" else f"lib/lib{name}.so.*"
    return [path for folder in _components(wheels) for path in sorted(folder.glob(pattern))]


def libraries_in_load_order(wheels: Path) -> list[Path]:
    return [path for name in _LOAD_ORDER for path in libraries_named(wheels, name)]


def cudnn_parts_in_load_order(wheels: Path) -> list[Path]:
    return list(dict.fromkeys(path for part in _CUDNN_PART_ORDER for path in libraries_named(wheels, f"cudnn_{part}*")))


def _links(home: Path, wheels: Path) -> dict[Path, Path]:
    if os.name == "nt":
        paths = ((name, folder / name) for name in _FILES_ON_WINDOWS for folder in _components(wheels))
        return {home / name: path for name, path in paths if path.exists()}
    links: dict[Path, Path] = {}
    for component in _components(wheels):
        for source, place in _PLACES.items():
            for path in sorted(component.glob(f"{source}/*")):
                if path.name not in ("__init__.py", "__pycache__", "libcuda.so"):  # 0.2.0 linked the driver there
                    links.setdefault(home / place / path.name, path)
                    if unversioned := re.fullmatch(r"(.+\.so)\.[0-9.]+", path.name):  # what a linker asks for
                        links.setdefault(home / place / unversioned[1], path)
    return links


def toolkit_is_whole(home: Path, wheels: Path) -> bool:
    return all(os.path.exists(link) and not _is_outdated(link, path) for link, path in _links(home, wheels).items())


def _mark_of(link: Path) -> Path:
    return link.with_name(link.name + _HARD_LINK_MARK)


def _is_outdated(link: Path, path: Path) -> bool:
    """A hard link keeps the old file when its wheel is replaced."""
    return os.name == "nt" and _mark_of(link).exists() and not filecmp.cmp(link, path)


def build_toolkit(home: Path, wheels: Path) -> None:
    """The links are relative, so that they still work after the commit."""
    remove_toolkit(home)
    for link, path in _links(home, wheels).items():
        if not os.path.lexists(link):
            link.parent.mkdir(parents=True, exist_ok=True)
            if os.name == "nt":
                _mark_of(link).touch()
                trees.duplicate(path, link)
            else:
                link.symlink_to(os.path.relpath(path, link.parent))


def is_link_into_wheels(path: Path) -> bool:
    return path.is_symlink() and bool(re.search("(site-packages|tfsetup/stack)/nvidia/", os.readlink(path)))


def remove_toolkit(home: Path) -> None:
    """Removes only the links into the wheels. A user may have put files of their own here."""
    if home.is_symlink():
        return
    for name in _FILES_ON_WINDOWS if os.name == "nt" else ():
        if _mark_of(home / name).exists():
            (home / name).unlink(missing_ok=True)
            _mark_of(home / name).unlink()
    for folder in [home / "nvvm/libdevice", *(home / place for place in _PLACES.values()), home]:
        if not folder.is_dir() or folder.is_symlink():
            continue
        for path in folder.iterdir():
            if is_link_into_wheels(path):
                path.unlink()
        if not any(folder.iterdir()):
            trees.remove(folder)
