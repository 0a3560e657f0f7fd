"""Runs the checks in the venv's Python and reports each as it ends, so that a crash loses only one."""

from __future__ import annotations

import functools
import importlib
import os
import re
import sys
import traceback
from typing import Callable

from .dlls import loaded_cuda_dlls
from .reporting import NotApplicable, WrongResult, begin, emit, finish, import_tensorflow, summary_of

ALL_GPUS = "GPU:*"
# In the order in which they run. Each is a function check_NAME of checks.py or training.py.
OP_CHECKS = ("open", "copy", "elementwise", "gradient", "matmul", "convolution", "inverse", "fft", "xla")
GPU_OP_CHECKS = ("jit-kernels", "sparse")
TRAINING_CHECKS = ("keras", "cnn", "lstm", "attention", "dropout", "saved-model")
GPU_CHECKS = (*OP_CHECKS, *GPU_OP_CHECKS, *TRAINING_CHECKS, "mixed-precision")
SECONDS_FOR_ALL_REDUCE = 300  # a broken path between two GPUs hangs it, and the driver has little to compile for it
_CUDA_LIBRARY = re.compile(
    r"/lib(cuda|cudart|cublas|cudnn|cufft|curand|cusolver|cusparse|cupti|nccl|nvrtc|nvJitLink|nvidia-ml)[^/]*\.so[^/]*$"
)


def loaded_cuda_libraries() -> list[str]:
    if sys.platform == "win32":
        return loaded_cuda_dlls()
    try:
        with open("/proc/self/maps", encoding="utf-8", errors="replace") as maps:
            files = {line.split(None, 5)[-1].rstrip("\n") for line in maps if "/lib" in line}
    except OSError:
        return []
    return sorted(filter(_CUDA_LIBRARY.search, files))


def seconds_for(name: str, seconds: float) -> float:
    return min(seconds, SECONDS_FOR_ALL_REDUCE) if name == "all-reduce" else seconds


def _attempt(name: str, device: str, check: Callable[[], str], seconds: float, on_gpu: bool) -> bool:
    begin(name, device, seconds_for(name, seconds))
    try:
        ok, detail = True, check()
    except NotApplicable as reason:
        emit(check={"name": name, "device": device, "ok": False, "detail": str(reason), "ran": False})
        return False
    except (Exception, SystemExit) as error:  # some packages answer a bad import with sys.exit
        traceback.print_exc()
        ok, detail = False, summary_of(error)
        if isinstance(error, WrongResult):
            emit(wrong_result=[name, device])
    libraries = loaded_cuda_libraries() if on_gpu else []
    emit(check={"name": name, "device": device, "ok": ok, "detail": detail}, libraries=libraries)
    return ok


def _load() -> str:
    version = import_tensorflow().__version__
    emit(tensorflow=version)
    # The start-up hook has set these by now.
    emit(visible_devices=os.environ.get("CUDA_VISIBLE_DEVICES"), device_order=os.environ.get("CUDA_DEVICE_ORDER"))
    return f"TensorFlow {version}"


def _list_devices(on_gpu: bool) -> list[str]:
    import tensorflow as tf

    config = tf.config.experimental  # the one name that every release has
    if on_gpu:
        return [f"GPU:{index}" for index in range(len(config.get_visible_devices("GPU")))]
    config.set_visible_devices([], "GPU")  # CUDA_VISIBLE_DEVICES does not hide an Apple GPU
    return ["CPU:0"]


def check_device(name: str, device: str, devices: list[str]) -> str:
    from . import checks, training
    from .releases import placed_on

    if name == "all-reduce":
        return checks.check_all_reduce(devices)
    if name == "open":  # entering a device's scope would already open it
        return checks.check_open(device)
    function = "check_" + name.replace("-", "_")
    with placed_on(device):
        return str(getattr(checks if hasattr(checks, function) else training, function)(device))


def _import_package(modules: list[str]) -> str:
    import tensorflow as tf

    tf.config.set_soft_device_placement(True)  # as in a user's program
    for module in modules:
        importlib.import_module(module)
    return f"imported {', '.join(modules)}"


def _steps(devices: list[str], on_gpu: bool, imports: dict[str, list[str]]) -> list[list[str]]:
    names: tuple[str, ...] = GPU_CHECKS if on_gpu else OP_CHECKS + TRAINING_CHECKS
    names += ("dense-relu",) if on_gpu and sys.platform == "darwin" else ()
    steps = [[name, device] for device in devices for name in names]
    if len(devices) > 1:
        steps.append(["all-reduce", ALL_GPUS])
    if on_gpu:  # last, since the process keeps that memory
        steps += [["large-tensor", device] for device in devices]
    if devices and os.environ.get("TFSETUP_KERAS") == "2":
        steps.append(["keras-2", "CPU:0"])
    return steps + [[name, "CPU:0"] for name in imports]


def main(
    on_gpu: bool,
    run_ops: bool,
    left_out: list[str],
    imports: dict[str, list[str]],
    seconds: float,
    done: list[list[str]],
    unopened: list[str],
) -> None:
    """`imports` has the modules of each import check.

    `done` holds the checks that an earlier process began, and `unopened` the devices that it could not open.
    """
    attempt = functools.partial(_attempt, seconds=seconds, on_gpu=on_gpu)
    if not attempt("import", "CPU:0", _load):
        finish()
    devices: list[str] = []
    if run_ops:
        if not attempt("devices", ALL_GPUS if on_gpu else "CPU:0", lambda: ", ".join(_list_devices(on_gpu))):
            finish()
        devices = _list_devices(on_gpu)
    steps = _steps(devices, on_gpu, imports)
    emit(devices=devices, steps=steps)
    for name, device in steps:
        if [name, device] in done or name in left_out:
            continue
        if name in imports:
            attempt(name, device, functools.partial(_import_package, imports[name]))
        elif device in unopened or (device == ALL_GPUS and unopened):
            continue
        elif not attempt(name, device, functools.partial(check_device, name, device, devices)) and name == "open":
            unopened += devices  # TensorFlow opens them all at once, and a second try hangs
    finish()
