"""Runs the checks in an environment's own Python, and continues in a new process if one of them crashes or hangs."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from tfsetup.environment.base import Environment
from tfsetup.environment.payloads import Event, describe_ending, run_payload
from tfsetup.model.progress import Progress
from tfsetup.model.report import Check
from tfsetup.payload.verify_probe import ALL_GPUS, seconds_for

_MAX_HANGS = 2
_BACKSTOP_IN_CHECKS = 12  # the process times each check itself; this is for one that cannot even exit
_DRIVER_COMPILES = "jit-compiled from PTX"  # TensorFlow's warning, when it lists such a GPU
_FIRST_STEPS = ("import", "devices")

Step = tuple[str, str]  # a check's name and its device
# CUDA's words for a GPU that is full, or in exclusive mode and taken.
BUSY = re.compile(
    r"(?i)DEVICE_UNAVAILABLE|DEVICE_ALREADY_IN_USE|busy or unavailable|out.of.memory|ResourceExhausted|ALLOC_FAILED"
)


@dataclass
class Results:
    checks: dict[Step, Check] = field(default_factory=dict)
    not_applicable: dict[Step, Check] = field(default_factory=dict)
    hung: set[Step] = field(default_factory=set)
    events: list[Event] = field(default_factory=list)
    log: str = ""
    driver_compiles: bool = False

    def first(self, key: str) -> Any:
        """The first value that any of the processes reported for `key`, or None."""
        return next((event[key] for event in self.events if key in event), None)

    def libraries(self) -> tuple[str, ...]:
        return tuple(sorted({library for event in self.events for library in event.get("libraries", ())}))


@dataclass(frozen=True)
class Probe:
    venv: Environment
    on_gpu: bool
    left_out: Mapping[str, str]  # why each of these checks does not apply
    env: Mapping[str, str]
    seconds: float  # for each check
    seconds_to_compile: float  # replaces `seconds` once the driver is seen to compile TensorFlow's kernels
    isolated: bool
    progress: Progress

    def run(self, imports: Mapping[str, Sequence[str]], *, run_ops: bool = True) -> Results:
        """`imports` has the modules of each import check."""
        results = Results()
        while self._run_one_process(results, imports, run_ops):
            pass
        for name, device in results.first("steps") or ():
            if name in self.left_out:
                results.not_applicable[name, device] = Check(name, device, False, self.left_out[name], ran=False)
            elif (name, device) not in results.not_applicable:
                results.checks.setdefault((name, device), Check(name, device, False, "not run", ran=False))
        return results

    def _run_one_process(self, results: Results, imports: Mapping[str, Sequence[str]], run_ops: bool) -> bool:
        """Return whether another one has to follow."""
        checks = results.checks
        seconds = self.seconds_to_compile if results.driver_compiles else self.seconds
        arguments = {
            "on_gpu": self.on_gpu,
            "run_ops": run_ops,
            "left_out": list(self.left_out),
            "imports": imports,
            "seconds": seconds,
            "done": [*checks, *results.not_applicable],
            "unopened": [device for (name, device), check in checks.items() if name == "open" and not check.ok],
        }
        outcome = run_payload(
            self.venv,
            "verify_probe",
            arguments,
            env=self.env,
            timeout=seconds * _BACKSTOP_IN_CHECKS,
            on_event=lambda event: self._note(event, results),
            isolated=self.isolated,
        )
        results.log += outcome.log
        if outcome.finished:
            return False
        name, device = outcome.last_step or ("import", "CPU:0")
        may_take_longer = seconds_for(name, seconds) < seconds_for(name, self.seconds_to_compile)
        if outcome.process.timed_out and _DRIVER_COMPILES in outcome.log and may_take_longer:
            self.progress.warn("The driver is compiling TensorFlow's kernels for this GPU. That can take 30 minutes.")
            results.driver_compiles = True
            return True
        detail = describe_ending(outcome, seconds_for(name, seconds))
        checks[name, device] = Check(name, device, False, detail, crashed=outcome.process.crashed)
        if outcome.process.timed_out:
            results.hung.add((name, device))
        return name not in _FIRST_STEPS and len(results.hung) < _MAX_HANGS

    def _note(self, event: Event, results: Results) -> None:
        results.events.append(event)
        if "check" in event:
            check = Check(**event["check"])
            (results.checks if check.ran else results.not_applicable)[check.name, check.device] = check
        elif "begin" in event and self.on_gpu:
            name, device = event["begin"]
            self.progress.detail(name if name in _FIRST_STEPS or device == "CPU:0" else f"{name} on {device}")


def shows_busy_gpu(results: Results) -> bool:
    on_gpu = (check for check in results.checks.values() if check.device.startswith("GPU"))
    failed = [check.detail for check in on_gpu if check.failed and check.name != "large-tensor"]
    return bool(failed) and any(map(BUSY.search, [*failed, results.log]))


def check_each_gpu_alone(probe: Probe, together: Results) -> list[Check]:
    """On a shared server, a busy GPU must not fail the others. But TensorFlow opens all GPUs at once.

    If some are free, their results replace those in `together`. Return a warning for each busy one.
    """
    devices: list[str] = together.first("devices")
    listed = together.first("visible_devices")
    entries = listed.split(",") if listed else [str(index) for index in range(len(devices))]
    free: dict[str, Results] = {}
    busy: list[Check] = []
    free_entries = []
    for device, entry in zip(devices, map(str.strip, entries), strict=False):
        probe.progress.detail(f"{device} alone")
        alone = dataclasses.replace(probe, env={**probe.env, **_selecting(entry, together)}).run({})
        together.log += f"--- {device} alone\n{alone.log}"
        if shows_busy_gpu(alone):
            first = next(check for check in alone.checks.values() if check.failed)
            busy.append(replace(first, device=device, detail=f"another program holds this GPU: {first.detail}"))
        else:
            free[device] = alone
            free_entries.append(entry)
    if not (free and busy):
        return []
    _replace_results(together, free)
    fix = f"While it does, give TensorFlow only the free GPUs: CUDA_VISIBLE_DEVICES={','.join(free_entries)}"
    return [replace(check, fix=fix) for check in busy]


def _selecting(entry: str, together: Results) -> dict[str, str]:
    """The variables that select one GPU. The start-up hook does not set the order when a list is given."""
    order = together.first("device_order")
    return {"CUDA_VISIBLE_DEVICES": entry, **({"CUDA_DEVICE_ORDER": order} if order else {})}


def _replace_results(together: Results, free: dict[str, Results]) -> None:
    for table in (together.checks, together.not_applicable):
        for name, device in list(table):
            if device.startswith("GPU") and name != "devices":
                del table[name, device]
    for device, alone in free.items():
        together.events += [event for event in alone.events if "libraries" in event]
        for ours, its in ((together.checks, alone.checks), (together.not_applicable, alone.not_applicable)):
            own = (check for check in its.values() if check.device == "GPU:0" or not check.ok)
            ours |= {(check.name, device): replace(check, device=device) for check in own}
        if ("open", device) not in together.checks:
            together.checks["open", device] = Check("open", device, False, "alone, TensorFlow does not list this GPU")
    skipped = Check("all-reduce", ALL_GPUS, False, "needs every GPU to be free", ran=False)
    together.not_applicable["all-reduce", ALL_GPUS] = skipped
