"""A Jupyter kernel for a venv. It needs no activation, because the venv's start-up hook applies the settings."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import unicodedata
from pathlib import Path

from tfsetup.environment.venv import Venv, venv_at
from tfsetup.model.errors import BadInput, InstallFailed
from tfsetup.system.files import write_by_rename
from tfsetup.system.process import run

MAX_NAME_LENGTH = 100
_SECONDS_TO_ASK = 60
_USUAL_VENV_NAMES = (".venv", "venv", ".env", "env")
# Jupyter's own library knows where this user's kernels go on each system.
_ASK_FOR_FOLDERS = """
import importlib.util, json, os, jupyter_core.paths
logos = os.path.join(importlib.util.find_spec("ipykernel").submodule_search_locations[0], "resources")
print(json.dumps([os.path.abspath(jupyter_core.paths.jupyter_data_dir()), logos]))
"""


def kernel_id(name: str) -> str:
    """What Jupyter's `--kernel` calls the kernel that is shown as `name`. Raises BadInput for an unusable name."""
    if not name.strip() or len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise BadInput(
            "bad-kernel-name",
            f"a kernel's name needs 1 to {MAX_NAME_LENGTH} printable characters",
            "Give another name after --kernel, or none.",
        )
    ascii_name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    return re.sub(r"[^a-z0-9._-]+", "-", ascii_name).strip(".-") or f"kernel-{_digest(name)}"


def register_kernel(venv: Venv, name: str | None) -> Path:
    """Register the kernel for this user, and return its folder. The venv must hold ipykernel."""
    project = venv.root.parent.name if venv.root.name in _USUAL_VENV_NAMES else venv.root.name
    shown_as = name or f"TensorFlow ({project[: MAX_NAME_LENGTH // 2]})"
    jupyter_data, logos = _ask_for_folders(venv)
    folder = jupyter_data / "kernels" / kernel_id(shown_as)
    if _is_taken(folder, venv):
        if name:
            raise BadInput(
                "kernel-name-taken",
                f"another environment has the Jupyter kernel {folder.name!r}, in {folder}",
                f"Choose another name, or run: jupyter kernelspec remove {folder.name}",
            )
        folder = folder.with_name(f"{folder.name}-{_digest(str(venv.root))}")
        shown_as = f"TensorFlow ({venv.root})"
    write_by_rename(folder / "kernel.json", json.dumps(_specification(venv, shown_as), indent=2) + "\n")
    for logo in logos.glob("logo-*"):
        write_by_rename(folder / logo.name, logo.read_bytes())
    return folder


def remove_kernel(folder: Path, venv: Venv) -> bool:
    """Remove the kernel in `folder` if it is still this venv's, and say whether it was."""
    if _owner(folder) != venv.root or folder.is_symlink():
        return False
    shutil.rmtree(folder)
    return True


def _specification(venv: Venv, shown_as: str) -> dict[str, object]:
    def literal(path: Path) -> str:
        return str(path).replace("$", "$$")  # Jupyter expands variables in `env`

    return {
        "argv": [str(venv.python), "-Xfrozen_modules=off", "-m", "ipykernel_launcher", "-f", "{connection_file}"],
        "display_name": shown_as,
        "language": "python",
        # So that `!pip` and `!python` in a cell are the venv's.
        "env": {venv.root_variable: literal(venv.root), "PATH": f"{literal(venv.bin)}{os.pathsep}${{PATH}}"},
        "metadata": {"debugger": True, "tfsetup": {"format": 1, "venv": str(venv.root)}},
    }


def _ask_for_folders(venv: Venv) -> tuple[Path, Path]:
    done = run([venv.python, "-I", "-B", "-c", _ASK_FOR_FOLDERS], timeout=_SECONDS_TO_ASK)
    if not done.ok:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise InstallFailed(
            "ipykernel-missing", f"{venv.root} has no working ipykernel\n{cause}", "Run: tfsetup install --kernel"
        )
    jupyter_data, logos = json.loads(done.stdout.splitlines()[-1])
    return Path(jupyter_data), Path(logos)


def _owner(folder: Path) -> Path | None:
    """The venv that tfsetup made this kernel for. None for another program's kernel."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return Path(json.loads((folder / "kernel.json").read_bytes())["metadata"]["tfsetup"]["venv"])
    return None


def _is_taken(folder: Path, venv: Venv) -> bool:
    """A kernel that tfsetup made for a venv that has since been deleted is free again."""
    owner = _owner(folder)
    return os.path.lexists(folder / "kernel.json") if owner is None else owner != venv.root and venv_at(owner).exists


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:8]
