"""Writes the start-up hook, the activation hooks and CUDA_HOME from a manifest."""

import os
from pathlib import Path

from tfsetup import payload
from tfsetup.accelerators.known import ACCELERATORS, accelerator_of
from tfsetup.environment.activation import activation_files, remove_activation
from tfsetup.environment.payloads import compile_bytecode
from tfsetup.environment.state import library_folder, stack_folder
from tfsetup.environment.venv import Venv
from tfsetup.model.base import minor_of
from tfsetup.model.records import Manifest
from tfsetup.system import trees
from tfsetup.system.files import write_by_rename

STARTUP_MODULE = "_tfsetup_startup"
_PTH_FILE = "tfsetup.pth"
# Where WSL2, GKE and NixOS keep the driver. An image may be built on one kind of machine and run on another.
_DRIVER_FOLDERS = ("/usr/lib/wsl/lib", "/usr/local/nvidia/lib64", "/run/opengl-driver/lib")


def _ending_with(program: str, call: str) -> str:
    source = Path(payload.__file__).with_name(program).read_text("utf-8")
    return f"{source}\n\n{call}\n"


def _hook_files(venv: Venv, manifest: Manifest) -> dict[Path, str]:
    wheels = library_folder(venv, manifest)
    config = {
        "root": os.path.relpath(venv.root, venv.site_packages),
        "env": manifest.plan.env,
        "libraries": [],
        "capabilities": [],
        "driver_folders": list(dict.fromkeys(filter(None, (manifest.machine.driver_library_dir, *_DRIVER_FOLDERS)))),
        "metal": False,
        "ptxas_on_path": False,
        "private_nccl": None,
        **accelerator_of(manifest.plan).hook_config(venv.root, venv.site_packages, wheels, manifest.plan),
    }
    if manifest.hooks_only and manifest.stack:  # the project's tool can move TensorFlow at any time
        config["release"] = minor_of(manifest.plan.tensorflow)
    if config["capabilities"]:
        source = _ending_with("startup.py", _ending_with("gpu_check.py", f"install({config!a}, check_gpus)"))
    else:
        source = _ending_with("startup.py", f"install({config!a})")
    if manifest.plan.env.get("TFSETUP_KERAS") == "2":
        source += _ending_with("keras_alias.py", "alias_keras()")
    return {
        venv.site_packages / f"{STARTUP_MODULE}.py": source,
        venv.site_packages / _PTH_FILE: f"import {STARTUP_MODULE}\n",
        **activation_files(venv, manifest.plan.env),
    }


def _stale_files(venv: Venv, manifest: Manifest) -> dict[Path, bytes]:
    files = {path: text.encode("utf-8", "surrogateescape") for path, text in _hook_files(venv, manifest).items()}
    files |= accelerator_of(manifest.plan).hook_libraries(venv.root, library_folder(venv, manifest), manifest.plan)
    return {path: content for path, content in files.items() if not path.is_file() or path.read_bytes() != content}


def _accelerators_files_are_whole(venv: Venv, manifest: Manifest) -> bool:
    return accelerator_of(manifest.plan).files_are_whole(venv.root, library_folder(venv, manifest))


def hooks_are_current(venv: Venv, manifest: Manifest) -> bool:
    return not _stale_files(venv, manifest) and _accelerators_files_are_whole(venv, manifest)


def write_hooks(venv: Venv, manifest: Manifest, final_root: Path) -> None:
    for accelerator in ACCELERATORS.values():
        if accelerator is not accelerator_of(manifest.plan):
            accelerator.remove_files(venv.root)
        elif final_root != venv.root or not _accelerators_files_are_whole(venv, manifest):
            accelerator.write_files(venv.root, library_folder(venv, manifest))
    for path, content in _stale_files(venv, manifest).items():
        write_by_rename(path, content)
    # Python checks bytecode only by the source's size and its time in seconds. Two hooks can share both.
    _remove_bytecode(venv)
    compile_bytecode(venv, [STARTUP_MODULE])


def _remove_bytecode(venv: Venv) -> None:
    for path in venv.site_packages.glob(f"__pycache__/{STARTUP_MODULE}.*"):
        path.unlink()


def remove_hooks(venv: Venv) -> None:
    """Also removes the private stack, which cannot be used without the hooks."""
    for name in (_PTH_FILE, f"{STARTUP_MODULE}.py"):
        (venv.site_packages / name).unlink(missing_ok=True)
    _remove_bytecode(venv)
    remove_activation(venv)
    trees.remove(stack_folder(venv))
    for accelerator in ACCELERATORS.values():
        accelerator.remove_files(venv.root)
