"""Times the workloads on each device in the venv's Python, within a time budget."""

from __future__ import annotations

import math
import sys
import time
import traceback
from typing import TYPE_CHECKING

from .reporting import NotApplicable, begin, emit, finish, import_tensorflow, summary_of

if TYPE_CHECKING:
    from .workloads import Workload

MATMUL_SIZES = (64, 128, 256, 512, 1024, 2048, 4096)
_OTHERS = (("inverse", 1024), ("train", 32), ("train-xla", 32))
_COPIES = (("copy-to-device", 64), ("copy-from-device", 64))
_METAL_LACKS = ("inverse", "train-xla")
_REASONS = {"out-of-time": "out of time", "out-of-memory": "not enough memory"}
_MATMUL_SHARE = 0.55
_MIN_SAMPLES, _MAX_SAMPLES = 3, 31
_SECONDS_PER_SAMPLE = 0.02  # short calls are timed in batches, so that waiting for the device does not count much
_SECONDS_ALWAYS_AFFORDED = 0.2  # so that a GPU's slow first op does not cost it the quick sizes
_CALLS_AT_LEAST = _MIN_SAMPLES + 2  # with the check of the values and the warm-up


def take_samples(workload: Workload, seconds: float) -> list[float]:
    """Seconds per call, several times over, after a warm-up."""

    def seconds_for(calls: int) -> float:
        started = time.perf_counter()
        for _ in range(calls):
            result = workload.start()
        workload.wait(result)
        return time.perf_counter() - started

    deadline = time.monotonic() + seconds
    calls = 1
    if seconds_for(1) < 10 * _SECONDS_PER_SAMPLE:  # the first wait loads a kernel, so that figure may be far too high
        taken = seconds_for(calls)
        while taken < _SECONDS_PER_SAMPLE / 2:
            calls = min(calls * 8, math.ceil(calls * _SECONDS_PER_SAMPLE / max(taken, 1e-7)))
            taken = seconds_for(calls)
    samples: list[float] = []
    while len(samples) < _MIN_SAMPLES or (len(samples) < _MAX_SAMPLES and time.monotonic() + samples[-1] < deadline):
        samples.append(seconds_for(calls) / calls)
    return samples


def _other_workloads(is_gpu: bool) -> list[tuple[str, int]]:
    if not is_gpu:
        return list(_OTHERS)
    unsupported = _METAL_LACKS if sys.platform == "darwin" else ()
    return [(name, size) for name, size in (*_COPIES, *_OTHERS) if name not in unsupported]


def measure_device(device: str, seconds: float, step_limit: float) -> None:
    import tensorflow as tf

    from .checks import check_elementwise, check_open
    from .workloads import BY_NAME

    def skip(name: str, size: int, code: str, reason: str = "") -> None:
        reason = reason or _REASONS[code]
        emit(skipped={"workload": name, "size": size, "device": device, "code": code, "reason": reason})

    def measure(name: str, size: int, allowed: float) -> float:
        """Return the seconds that one call takes."""
        begin(f"{name} {size}", device, step_limit)
        try:
            with tf.device(device):
                workload = BY_NAME[name](device, size)
                samples = take_samples(workload, allowed)
        except tf.errors.ResourceExhaustedError:
            skip(name, size, "out-of-memory")
            return math.inf
        except NotApplicable as reason:
            skip(name, size, "not-applicable", str(reason))
            return math.inf
        emit(timing=[name, size, device], samples=samples, flop=workload.flop, bytes=workload.byte_count)
        return min(samples)

    started = time.monotonic()
    begin("open", device, step_limit)
    emit(opened=device, name=check_open(device))
    with tf.device(device):
        check_elementwise(device)

    is_gpu = device != "CPU:0"
    names = ("matmul", "matmul-with-copies") if is_gpu else ("matmul",)
    last_call = 0.0
    for size_index, size in enumerate(MATMUL_SIZES):
        left = started + seconds * _MATMUL_SHARE - time.monotonic()
        needed = 8 * last_call * _CALLS_AT_LEAST  # twice the size is eight times the work
        if needed > max(left, _SECONDS_ALWAYS_AFFORDED):
            for name in names:
                skip(name, size, "out-of-time")
            last_call = math.inf
            continue
        # The small sizes need little, and leave the rest to the large ones.
        allowed = left / len(names) / (len(MATMUL_SIZES) - size_index + 1)
        last_call = sum(measure(name, size, allowed) for name in names)

    others = _other_workloads(is_gpu)
    for index, (name, size) in enumerate(others):
        left = started + seconds - time.monotonic()
        if left > 0:
            measure(name, size, left / (len(others) - index + 1))
        else:
            skip(name, size, "out-of-time")


def main(seconds: float, least_seconds: float, step_limit: float, done: list[str]) -> None:
    """`least_seconds` are spent on measuring however slow the start. `done` names devices that are dealt with."""
    deadline = time.monotonic() + seconds
    begin("import", "CPU:0", step_limit)
    try:
        tf = import_tensorflow()
        if not tf.executing_eagerly():  # TensorFlow 1
            tf.compat.v1.enable_eager_execution()
            tf.config.set_soft_device_placement(False)
        config = tf.config.experimental  # the one name that every release has
        gpus = [f"GPU:{index}" for index in range(len(config.get_visible_devices("GPU")))]
    except Exception as error:
        traceback.print_exc()
        emit(ended="CPU:0", problem=summary_of(error))
        finish()
    emit(tensorflow=tf.__version__, gpus=gpus)
    begin("open", "CPU:0", step_limit)
    try:
        config.list_logical_devices()
    except Exception as error:
        traceback.print_exc()
        emit(unopened=summary_of(error))
        finish()
    deadline = max(deadline, time.monotonic() + least_seconds)
    devices = [device for device in ("CPU:0", *gpus) if device not in done]
    for index, device in enumerate(devices):
        try:
            measure_device(device, (deadline - time.monotonic()) / (len(devices) - index), step_limit)
            emit(ended=device, problem=None)
        except Exception as error:
            traceback.print_exc()
            emit(ended=device, problem=summary_of(error))
    finish()
