"""Times the CPU and each GPU in a venv's own Python, and summarises the samples."""

import functools
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from msgspec.structs import replace

from tfsetup.environment.payloads import Event, describe_ending, run_payload, unactivated_environment
from tfsetup.environment.venv import Venv
from tfsetup.model.base import Value
from tfsetup.model.progress import Progress
from tfsetup.verify.log import save_log
from tfsetup.verify.runner import SECONDS_PER_CHECK

CPU = "CPU:0"
MATMUL, MATMUL_WITH_COPIES = "matmul", "matmul-with-copies"
DEFAULT_SECONDS = 30


class Timing(Value, frozen=True):
    workload: str
    size: int  # a matrix's rows, a batch's images, or a copy's MiB
    device: str
    samples: int
    median_seconds: float
    quartile_seconds: tuple[float, float]
    gflops: float | None = None
    gigabytes_per_second: float | None = None
    speedup: float | None = None  # over the CPU

    @property
    def spread(self) -> float:
        """Half the range between the quartiles, as a share of the median."""
        return (self.quartile_seconds[1] - self.quartile_seconds[0]) / 2 / self.median_seconds


class Skipped(Value, frozen=True):
    workload: str
    size: int
    device: str
    reason: str
    code: Literal["out-of-time", "out-of-memory", "not-applicable"]


class DeviceResult(Value, frozen=True):
    device: str
    name: str | None
    ok: bool
    problem: str | None = None
    wins_from_size: int | None = None


class Benchmark(Value, frozen=True):
    ok: bool
    tensorflow: str | None
    devices: tuple[DeviceResult, ...]
    timings: tuple[Timing, ...]
    skipped: tuple[Skipped, ...] = ()
    log: str | None = None

    def series(self, device: str, workload: str) -> list[Timing]:
        return [timing for timing in self.timings if (timing.device, timing.workload) == (device, workload)]


def summarise(workload: str, size: int, device: str, samples: Sequence[float], flop: float, byte_count: int) -> Timing:
    low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
    return Timing(
        workload,
        size,
        device,
        len(samples),
        median,
        (low, high),
        gflops=flop / median / 1e9 if flop else None,
        gigabytes_per_second=byte_count / median / 1e9 if byte_count else None,
    )


def with_speedups(timings: Sequence[Timing]) -> tuple[Timing, ...]:
    """The CPU needs no copies, so a GPU's matmul with copies is compared with the CPU's plain one."""
    on_cpu = {(timing.workload, timing.size): timing.median_seconds for timing in timings if timing.device == CPU}

    def with_speedup(timing: Timing) -> Timing:
        baseline = on_cpu.get((MATMUL if timing.workload == MATMUL_WITH_COPIES else timing.workload, timing.size))
        if not baseline or timing.device == CPU:
            return timing
        return replace(timing, speedup=baseline / timing.median_seconds)

    return tuple(map(with_speedup, timings))


def wins_from_size(timings: Sequence[Timing], device: str) -> int | None:
    """The size from which `device` beats the CPU at every size that both ran, with copying counted."""
    winning = None
    for timing in sorted(timings, key=lambda timing: timing.size, reverse=True):
        if (timing.workload, timing.device) == (MATMUL_WITH_COPIES, device) and timing.speedup is not None:
            if timing.speedup <= 1:
                break
            winning = timing.size
    return winning


def label(workload: str, size: int) -> str:
    return {
        MATMUL_WITH_COPIES: f"matmul {size} + copies",
        "train": "train step",
        "train-xla": "train step (XLA)",
        "copy-to-device": f"copy {size} MiB in",
        "copy-from-device": f"copy {size} MiB out",
    }.get(workload, f"{workload} {size}")


def bench_venv(venv: Venv, seconds: float, progress: Progress, *, env: Mapping[str, str] | None = None) -> Benchmark:
    """Measure for about `seconds` in all. `env` is added to this process's environment."""
    deadline = time.monotonic() + seconds
    environment = unactivated_environment(env)
    events: list[Event] = []
    log = ""
    on_event = functools.partial(_show_progress, progress)
    progress.step("Starting TensorFlow")
    while True:
        budget = {"seconds": deadline - time.monotonic(), "least_seconds": seconds / 3}
        arguments = {**budget, "step_limit": SECONDS_PER_CHECK, "done": list(_values(events, "ended"))}
        timeout = seconds + 4 * SECONDS_PER_CHECK
        outcome = run_payload(venv, "bench_probe", arguments, env=environment, timeout=timeout, on_event=on_event)
        events += outcome.events
        log += outcome.log
        unopened = next(_values(outcome.events, "unopened"), None)
        if outcome.finished and not unopened:
            break
        step, device = outcome.last_step or ("import", CPU)
        problem = f"{step}: {unopened or describe_ending(outcome, SECONDS_PER_CHECK)}"
        gpus: list[str] = next(_values(outcome.events, "gpus"), [])
        if (step, device) == ("open", CPU) and gpus and environment.get("CUDA_VISIBLE_DEVICES") != "-1":
            # TensorFlow opens all devices at once, so a GPU is the likely cause, and the CPU may work alone.
            events += [{"ended": gpu, "problem": problem} for gpu in gpus]
            environment["CUDA_VISIBLE_DEVICES"] = "-1"
            continue
        events.append({"ended": device, "problem": problem})
        if step == "import" or (step, device) == ("open", CPU) or device == [CPU, *gpus][-1]:
            break
    return _gather(events, save_log(venv, "bench", log))


def _show_progress(progress: Progress, event: Event) -> None:
    if "opened" in event:
        progress.step(f"Measuring {event['opened']}")
    elif "begin" in event and event["begin"][0] not in ("import", "open"):
        progress.detail(event["begin"][0])


def _values(events: Sequence[Event], key: str) -> Iterator[Any]:
    return (event[key] for event in events if key in event)


def _gather(events: Sequence[Event], log: str | None) -> Benchmark:
    """A device that failed at any point keeps none of its timings."""
    problems = {event["ended"]: event["problem"] for event in events if "ended" in event}
    working = {device for device, problem in problems.items() if problem is None}
    names, measured = {}, []
    for event in events:
        if "opened" in event and event["opened"] != CPU:
            names[event["opened"]] = event["name"]
        if "timing" in event:
            workload, size, device = event["timing"]
            if device in working:
                measured.append(summarise(workload, size, device, event["samples"], event["flop"], event["bytes"]))
    timings = with_speedups(measured)
    return Benchmark(
        ok=len(working) == len(problems),
        tensorflow=next(_values(events, "tensorflow"), None),
        devices=tuple(
            DeviceResult(device, names.get(device), problem is None, problem, wins_from_size(timings, device))
            for device, problem in sorted(problems.items(), key=lambda item: (len(item[0]), item[0]))
        ),
        timings=timings,
        skipped=tuple(Skipped(**skipped) for skipped in _values(events, "skipped") if skipped["device"] in working),
        log=log,
    )
