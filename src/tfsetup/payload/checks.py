"""The checks of single ops. Each runs inside `tf.device(device)`, and returns what it saw or raises."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import tensorflow as tf

from .judging import (
    FLOAT32_TOLERANCE,
    compare,
    convolve,
    product_tolerance,
    random,
    require_on,
    well_conditioned,
    within,
)
from .releases import compiled_with_xla, has_kernel, host_ops_allowed, require_release, value_on
from .reporting import NotApplicable, WrongResult


def _judge(device: str, tensor: Any, expected: Any, tolerance: float = FLOAT32_TOLERANCE) -> str:
    return within(compare(value_on(device, tensor), expected, tolerance))


def check_open(device: str) -> str:
    kind, _, index = device.partition(":")
    config = tf.config.experimental  # the one name that every release has
    if not any(opened.name.endswith(device) for opened in config.list_logical_devices(kind)):
        raise WrongResult("TensorFlow lists this GPU, but leaves it out when it opens its devices")
    if not hasattr(config, "get_device_details"):
        return "ready"
    details = config.get_device_details(config.get_visible_devices(kind)[int(index)])
    capability = details.get("compute_capability")
    name = str(details.get("device_name", "ready"))
    return f"{name}, capability {capability[0]}.{capability[1]}" if isinstance(capability, tuple) else name


def check_copy(device: str) -> str:
    values = random(512, 512)
    with tf.device("CPU:0"):
        on_host = tf.constant(values)
    compare(value_on(device, tf.identity(on_host)), values, 0)
    return "1 MiB there and back, unchanged"


def check_elementwise(device: str) -> str:
    values = random(64, 65)
    x = tf.constant(values)
    result = tf.nn.relu(x) * x + tf.tanh(x) - tf.exp(x / 4)
    return _judge(device, result, np.maximum(values, 0) * values + np.tanh(values) - np.exp(values / 4))


def check_gradient(device: str) -> str:
    values = random(257)
    x = tf.constant(values)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.reduce_sum(x * x * x + tf.tanh(x))
    return _judge(device, tape.gradient(y, x), 3 * values**2 + 1 - np.tanh(values) ** 2)


def check_matmul(device: str) -> str:
    product = tf.matmul(tf.constant([[1.0, 2, 3], [4, 5, 6]]), tf.constant([[1.0, 2], [3, 4], [5, 6]]))
    _judge(device, product, [[22, 28], [49, 64]])
    with tf.device("CPU:0"):
        _judge("CPU:0", product + tf.constant([[1.0, 2], [3, 4]]), [[23, 30], [52, 68]])
    a, b = random(128, 256), random(256, 96)
    large = tf.matmul(tf.constant(a), tf.constant(b))
    return "[[22, 28], [49, 64]]; random data " + _judge(device, large, a.astype(float) @ b, product_tolerance(device))


def check_convolution(device: str) -> str:
    images, filters = random(4, 16, 16, 8), random(3, 3, 8, 16)
    result = tf.nn.conv2d(tf.constant(images), tf.constant(filters), strides=1, padding="VALID")
    return _judge(device, result, convolve(images, filters), product_tolerance(device))


def check_inverse(device: str) -> str:
    if not has_kernel(device, "MatrixInverse"):
        raise NotApplicable("this build inverts matrices on the CPU")
    matrix = well_conditioned(64)  # up to 32 rows, TensorFlow uses cuBLAS and not cuSOLVER
    inverse = tf.linalg.inv(tf.constant(matrix))
    return _judge(device, inverse, np.linalg.inv(matrix.astype(float)), product_tolerance(device))


def check_fft(device: str) -> str:
    signal = (random(4, 256) + 1j * random(256)).astype(np.complex64)
    return _judge(device, tf.signal.fft(tf.constant(signal)), np.fft.fft(signal))


def check_xla(device: str) -> str:
    def needs_libdevice(x: Any) -> Any:
        return tf.sin(x) + tf.math.atan2(x, 1 + x * x) + tf.pow(1 + x * x, 0.3)

    values = random(255)
    result = compiled_with_xla(needs_libdevice)(tf.constant(values))
    return _judge(device, result, np.sin(values) + np.arctan2(values, 1 + values**2) + (1 + values**2) ** 0.3)


def check_jit_kernels(device: str) -> str:
    """The wheels hold no GPU code for these ops. TensorFlow compiles it at their first call, without XLA."""
    require_release(2, 9)
    values = np.abs(random(129)) + 0.5
    x = tf.constant(values)
    result = tf.math.floormod(x, 0.75) + tf.math.rsqrt(x) + tf.pow(x, 0.3)
    return _judge(device, result, values % np.float32(0.75) + values**-0.5 + values**0.3)


def check_sparse(device: str) -> str:
    matrix, dense = np.where(random(32, 48) > 1, random(32, 48), 0), random(48, 8)
    places = np.argwhere(matrix).astype(np.int64)
    sparse = tf.SparseTensor(places, matrix[matrix != 0], matrix.shape)
    product = _judge(device, tf.sparse.sparse_dense_matmul(sparse, tf.constant(dense)), matrix @ dense)
    if not has_kernel(device, "TridiagonalSolve"):
        return product
    # The product has a kernel of TensorFlow's own. This one goes through cuSPARSE.
    diagonals, right = random(3, 48) / 4 + np.float32([[0], [2], [0]]), random(48, 2)
    diagonals[0, -1] = diagonals[2, 0] = 0
    banded = np.diag(diagonals[0, :-1], 1) + np.diag(diagonals[1]) + np.diag(diagonals[2, 1:], -1)
    solution = tf.raw_ops.TridiagonalSolve(diagonals=tf.constant(diagonals), rhs=tf.constant(right))
    return _judge(device, solution, np.linalg.solve(banded, right))


def check_dense_relu(device: str) -> str:
    """In a graph, these three ops become one. Apple's plugin gets that one wrong."""
    inputs, weights, bias = random(64, 4), random(4, 16), random(16)
    dense = tf.function(lambda x, w, b: tf.nn.relu(tf.nn.bias_add(tf.matmul(x, w), b)), autograph=False)
    result = dense(tf.constant(inputs), tf.constant(weights), tf.constant(bias))
    return _judge(device, result, np.maximum(inputs @ weights + bias, 0), product_tolerance(device))


def check_large_tensor(device: str) -> str:
    """Under WSL2, some drivers refuse a block of 4 GiB or more, and the other checks need only small ones."""
    from tensorflow.python.client import device_lib

    require_release(2, 4)
    [limit] = (each.memory_limit for each in device_lib.list_local_devices() if each.name.endswith(f":{device}"))
    if limit < 6 * 2**30:
        raise NotApplicable("needs 6 GiB of free memory")
    require_on(device, tf.fill([2**20, 1088], 1.0).backing_device)
    return "4.25 GiB in one block"


def check_all_reduce(devices: list[str]) -> str:
    require_release(2, 2)
    if sys.platform == "win32":
        raise NotApplicable("Windows has no NCCL")
    values = random(len(devices), 1024)

    def share(context: Any) -> Any:
        with tf.device(devices[context.replica_id_in_sync_group]):
            return tf.identity(values[context.replica_id_in_sync_group])

    def add_up(own: Any) -> Any:
        return tf.distribute.get_replica_context().all_reduce(tf.distribute.ReduceOp.SUM, own)

    with host_ops_allowed():
        strategy = tf.distribute.MirroredStrategy(devices)
        step = tf.function(lambda shares: strategy.run(add_up, (shares,)), autograph=False)
        sums = strategy.experimental_local_results(step(strategy.experimental_distribute_values_from_function(share)))
    for device, total in zip(devices, sums):
        _judge(device, total, values.sum(axis=0))
    return f"each of {len(sums)} devices has the sum"
