"""Runs the checks in an environment's own Python, and goes on in a new process after one of them ends it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tfsetup.environment.base import Environment
from tfsetup.environment.payloads import Event, describe_ending, run_payload
from tfsetup.model.progress import Progress
from tfsetup.model.report import Check

_MAX_HANGS = 2
_BACKSTOP_IN_CHECKS = 12  # the process times each check itself; this is for one that cannot even exit
_DRIVER_COMPILES = "jit-compiled from PTX"  # TensorFlow's warning, when it lists such a GPU
_FIRST_STEPS = ("import", "devices")

Step = tuple[str, str]  # a check's name and its device


@dataclass
class Results:
    checks: dict[Step, Check] = field(default_factory=dict)
    not_applicable: dict[Step, Check] = field(default_factory=dict)
    hung: set[Step] = field(default_factory=set)
    events: list[Event] = field(default_factory=list)
    log: str = ""
    driver_compiles: bool = False

    def first(self, key: str) -> Any:
        """What the first process that got so far said under `key`, or None."""
        return next((event[key] for event in self.events if key in event), None)


@dataclass(frozen=True)
class Probe:
    venv: Environment
    on_gpu: bool
    left_out: Mapping[str, str]  # why each of these checks does not apply
    env: Mapping[str, str]
    seconds: float  # for each check
    seconds_to_compile: float  # in place of those, once the driver is known to compile TensorFlow's kernels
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
        if outcome.process.timed_out and _DRIVER_COMPILES in outcome.log and seconds < self.seconds_to_compile:
            self.progress.warn("The driver is compiling TensorFlow's kernels for this GPU. That can take 30 minutes.")
            results.driver_compiles = True
            return True
        checks[name, device] = Check(
            name, device, False, describe_ending(outcome, seconds), crashed=outcome.process.crashed
        )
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
