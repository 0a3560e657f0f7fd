"""Imports TensorFlow as a user's program would, and reports which CUDA libraries that brings in."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import traceback

from .dlls import open_cudnn_parts
from .reporting import begin, emit, finish, import_tensorflow, summary_of
from .verify_probe import loaded_cuda_libraries

_CUDNN = re.compile(r"/libcudnn\.so|\\cudnn64_", re.I)
_SET_BY_HOOKS = ("XLA_FLAGS", "CUDA_HOME", "PATH")


def cudnn_version(path: str) -> list[int] | None:
    with contextlib.suppress(OSError, AttributeError):
        packed = int(ctypes.CDLL(path).cudnnGetVersion())
        major, rest = divmod(packed, 10000 if packed >= 90000 else 1000)  # cuDNN 9 widened the field
        return [major, *divmod(rest, 100)]
    return None


def main(seconds: float, list_gpus: bool) -> None:
    try:
        begin("import", "CPU:0", seconds)
        tf = import_tensorflow()
        variables = {name: os.environ[name] for name in _SET_BY_HOOKS if name in os.environ}
        emit(imported=True, cuda_build=tf.test.is_built_with_cuda(), variables=variables)
        if list_gpus:
            begin("devices", "GPU:*", seconds)
            count = len(tf.config.experimental.list_physical_devices("GPU"))  # the name that every release has
            emit(parts_not_loaded=open_cudnn_parts())
            libraries = loaded_cuda_libraries()
            emit(gpu_count=count, libraries=libraries)
            emit(cudnn={path: cudnn_version(path) for path in libraries if _CUDNN.search(path)})
    except Exception as error:
        traceback.print_exc()
        emit(error=summary_of(error))
    finish()
