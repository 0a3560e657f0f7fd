"""CUDA on native Windows: whether each DLL loads, and where it comes from."""

import contextlib
import mmap
import os
from collections.abc import Iterator
from pathlib import Path

from tfsetup.detect.windows import system_folder
from tfsetup.model.findings import finding
from tfsetup.model.report import Finding
from tfsetup.payload.dlls import CUDA_DLL
from tfsetup.tools.doctor.context import Context
from tfsetup.tools.doctor.import_probe import ImportProbe

_DRIVER = "nvcuda.dll"
_ZLIB = "zlibwapi.dll"  # some builds of cuDNN 8 link to it, and do not bring it
_FIRST_CUDNN_WITHOUT_ZLIB = [8, 9, 4]  # its files still hold the name
_PART_PREFIX = "cudnn_"
_NEW_DRIVER = "Install the newest driver from https://www.nvidia.com/drivers"


def check_dlls(context: Context, probe: ImportProbe) -> Iterator[Finding]:
    wheels = _wheel_dlls(context)
    yield from _check_loading(context, probe, wheels)
    yield from _check_origins(probe, wheels)


def _name(path: str) -> str:
    return os.path.basename(path).lower()


def _wheel_dlls(context: Context) -> dict[str, Path]:
    """By name, whether or not the file is still there."""
    paths = (wheel.folder / name for wheel in reversed(context.inventory.nvidia_wheels) for name in sorted(wheel.files))
    return {path.name.lower(): path for path in paths if CUDA_DLL.fullmatch(path.name)}


def _searched_folders(context: Context, probe: ImportProbe) -> list[Path]:
    """Where Windows looks for a DLL that is asked for by name, as far as users put any there."""
    on_path = [folder.strip('"') for folder in probe.variables.get("PATH", "").split(os.pathsep) if folder]
    return [context.target.bin, system_folder(), system_folder().parent, *map(Path, on_path)]


def _find(name: str, folders: list[Path]) -> Path | None:
    return next((folder / name for folder in folders if os.path.isfile(folder / name)), None)


def _check_loading(context: Context, probe: ImportProbe, wheels: dict[str, Path]) -> Iterator[Finding]:
    if _DRIVER in probe.not_loaded:
        yield finding("libcuda-missing", f"{_DRIVER} does not load.", fix=_NEW_DRIVER)
        return
    folders = _searched_folders(context, probe)
    if probe.not_loaded and not probe.gpu_count:  # with a GPU listed, it was an optional one
        lines = (_why_not_loaded(name, wheels, folders, probe) for name in probe.not_loaded)
        cause = "TensorFlow quietly uses the CPU unless every one of its CUDA DLLs loads."
        yield finding("cuda-libs-not-loadable", "\n".join(lines), cause=cause)
    if probe.parts_not_loaded:
        lines = (_why_not_loaded(name, wheels, folders, probe) for name in probe.parts_not_loaded)
        cause = "cuDNN opens its parts at the first convolution, and ends the process if one does not load."
        yield finding("cuda-libs-not-loadable", "\n".join(lines), cause=cause)


def _why_not_loaded(name: str, wheels: dict[str, Path], folders: list[Path], probe: ImportProbe) -> str:
    if found := _find(name, folders):
        if name.startswith(_PART_PREFIX) and _needs_zlib(found, probe) and not _find(_ZLIB, folders):
            return f"{found} does not load. It names {_ZLIB}, which is not on PATH."
        return f"{found} does not load: it is damaged, or needs a DLL that is missing."
    if own := wheels.get(name.lower()):
        return f"{name} is in {own.parent}, which is not on PATH." if own.exists() else f"{own} has been deleted."
    family = name.lower().partition("64_")[0]
    other = next((path for folder in folders for path in _matching(folder, f"{family}64_*.dll")), None)
    return f"{name} is not installed{f', only {other}' if other else ''}."


def _matching(folder: Path, pattern: str) -> list[Path]:
    with contextlib.suppress(OSError):  # PATH may name anything
        return sorted(folder.glob(pattern))
    return []


def _needs_zlib(path: Path, probe: ImportProbe) -> bool:
    if any(version and version >= _FIRST_CUDNN_WITHOUT_ZLIB for version in probe.cudnn.values()):
        return False
    with contextlib.suppress(OSError, ValueError), path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ).find(_ZLIB.encode()) >= 0
    return False


def _is_same(one: str, other: Path) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samefile(one, other)
    return False


def _check_origins(probe: ImportProbe, wheels: dict[str, Path]) -> Iterator[Finding]:
    """Windows can hold two DLLs of one name, as when PyTorch brings its own. Only the lack of the wheel's counts."""
    own = {_name(path) for path in probe.libraries if _name(path) in wheels and _is_same(path, wheels[_name(path)])}
    foreign = [path for path in probe.libraries if _name(path) in wheels.keys() - own]
    if foreign:
        lines = (f"{path} is taken in place of {wheels[_name(path)]}." for path in foreign)
        is_grave = any(_name(path).startswith("cudnn") for path in foreign)
        yield finding("dll-shadowing", "\n".join(lines), severity="error" if is_grave else "warning")
    cudnn_folders = sorted({os.path.dirname(path) for path in probe.libraries if _name(path).startswith("cudnn")})
    if not foreign and len({os.path.normcase(folder) for folder in cudnn_folders}) > 1:
        seen = f"cuDNN's parts come from {' and '.join(cudnn_folders)}, and work only with their own version."
        yield finding("dll-shadowing", seen, severity="warning")
