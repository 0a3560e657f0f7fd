"""Remembers the stacks whose ops failed, for the GPUs and the driver that they failed on."""

from collections import Counter

from tfsetup.choose.inputs import Inputs
from tfsetup.model.machine import Machine
from tfsetup.model.plan import Rejection, failed_verification
from tfsetup.model.records import AttemptRecord, attempt_record

_STACKS_PER_RELEASE = 2
Failures = dict[str, tuple[AttemptRecord, ...]]


def describe_hardware(machine: Machine) -> str:
    """Not the UUIDs: a VM gets other cards of the same model at each start."""
    gpus = ", ".join(f"{gpu.name} ({gpu.compute_capability})" for gpu in machine.nvidia_gpus)
    return f"{gpus or 'no GPU'} with driver {machine.driver.version if machine.driver else 'none'}"


def with_failures(known: Failures, machine: Machine, failures: tuple[Rejection, ...]) -> Failures:
    # A crash on the CPU has no stack. It depends on the packages, and not on the hardware.
    attempts = [attempt_record(failure) for failure in failures if failure.stack]
    if not attempts:
        return known
    hardware = describe_hardware(machine)
    by_candidate = {(attempt.tensorflow, attempt.stack): attempt for attempt in (*known.get(hardware, ()), *attempts)}
    return known | {hardware: tuple(by_candidate.values())}


def unpromising_stacks(inputs: Inputs, failures: tuple[Rejection, ...]) -> tuple[Rejection, ...]:
    """Those that failed in earlier runs, and the other stacks of a release that has failed with two."""
    manifest = inputs.state.manifest
    remembered = manifest.failures.get(describe_hardware(inputs.machine), ()) if manifest else ()
    unpromising = [failed_verification(attempt.tensorflow, attempt.stack) for attempt in remembered]
    failed = {(str(failure.tensorflow), failure.stack) for failure in (*unpromising, *failures)}
    for release, count in Counter(release for release, _ in failed).items():
        if count >= _STACKS_PER_RELEASE:
            cudas = (build.cuda for recipe in inputs.recipes.releases for build in recipe.builds if build.cuda)
            unpromising += (failed_verification(release, stack.name) for cuda in cudas for stack in cuda.stacks)
    return tuple(unpromising)
