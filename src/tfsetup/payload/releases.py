"""What differs between the releases of TensorFlow, from 1.15 and its graph mode on."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Callable, Iterator

import tensorflow as tf

from .judging import require_on
from .reporting import NotApplicable

RELEASE = tuple(int(part) for part in tf.__version__.split(".")[:2])
GRAPH_MODE = RELEASE < (2, 0) and not tf.executing_eagerly()


def require_release(major: int, minor: int) -> None:
    if (major, minor) > RELEASE:
        raise NotApplicable(f"needs TensorFlow {major}.{minor} or later")


def is_metal(device: str) -> bool:
    return sys.platform == "darwin" and device.startswith("GPU")


def has_kernel(device: str, op: str) -> bool:
    """A vendor's build may leave out those that need one of NVIDIA's libraries."""
    from tensorflow.python.framework.kernels import get_registered_kernels_for_op

    kind = device.partition(":")[0]
    return any(kernel.device_type == kind for kernel in get_registered_kernels_for_op(op).kernel)


@contextlib.contextmanager
def placed_on(device: str) -> Iterator[None]:
    if GRAPH_MODE:
        tf.keras.backend.clear_session()  # a new graph, since one bad op would fail every later run of the old one
    with tf.device(device):
        yield


@contextlib.contextmanager
def host_ops_allowed() -> Iterator[None]:
    """As in a user's program. Keras' input pipeline and bookkeeping have ops that exist only for the CPU."""
    tf.config.set_soft_device_placement(True)
    try:
        yield
    finally:
        tf.config.set_soft_device_placement(False)


def value_on(device: str, tensor: Any) -> Any:
    """The tensor as an array, provided that `device` computed it."""
    if GRAPH_MODE:
        require_on(device, tensor.device)  # without soft placement, a session runs an op there or fails
        with tf.Session() as session:
            return session.run(tensor)
    require_on(device, tensor.backing_device)
    return tensor.numpy()


def compiled_with_xla(function: Callable[..., Any]) -> Callable[..., Any]:
    if RELEASE < (2, 2):
        return lambda *arguments: tf.xla.experimental.compile(function, list(arguments))[0]
    option = "jit_compile" if RELEASE >= (2, 5) else "experimental_compile"
    compiled: Callable[..., Any] = tf.function(function, autograph=False, **{option: True})
    return compiled
