"""Remembers the stacks whose ops failed, for the GPUs and the driver that they failed on."""

from collections import Counter

from tfsetup.choose.inputs import Inputs
from tfsetup.model.base import minor_of
from tfsetup.model.machine import Machine
from tfsetup.model.plan import Rejection, failed_verification
from tfsetup.model.records import AttemptRecord, attempt_record
from tfsetup.recipes.schema import Recipes, Stack

_STACKS_PER_RELEASE = 2
_CUDNN_CHECKS = frozenset({"convolution", "cnn", "lstm", "mixed-precision"})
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
    """Those that failed in earlier runs or have a cuDNN that failed, and the rest of a release that failed twice."""
    manifest = inputs.state.manifest
    remembered = manifest.failures.get(describe_hardware(inputs.machine), ()) if manifest else ()
    unpromising = [failed_verification(each.tensorflow, each.stack, each.failed_checks) for each in remembered]
    failed = (*unpromising, *failures)
    for failure in failed:
        if _CUDNN_CHECKS.intersection(failure.failed_checks):
            unpromising += _with_same_cudnn(failure, inputs.recipes)
    for release, count in Counter(release for release, _ in {(each.tensorflow, each.stack) for each in failed}).items():
        if count >= _STACKS_PER_RELEASE:
            unpromising += _of_release(str(release), inputs.recipes)
    return tuple(unpromising)


def hopeless_stacks(recipes: Recipes, failures: tuple[Rejection, ...]) -> tuple[Rejection, ...]:
    """Those that share the one part which a failure points to. They are not worth their download."""
    hopeless: list[Rejection] = []
    for failure in failures:
        if failure.blames_release:
            hopeless += _of_release(str(failure.tensorflow), recipes)
        elif failure.failed_checks and _CUDNN_CHECKS.issuperset(failure.failed_checks):
            hopeless += _with_same_cudnn(failure, recipes)
    return tuple(hopeless)


def _stacks(recipes: Recipes) -> list[tuple[str, Stack]]:
    """Each with its minor release."""
    cudas = ((recipe.minor, build.cuda) for recipe in recipes.releases for build in recipe.builds if build.cuda)
    return [(minor, stack) for minor, cuda in cudas for stack in cuda.stacks]


def _of_release(release: str, recipes: Recipes) -> list[Rejection]:
    return [failed_verification(release, stack.name) for minor, stack in _stacks(recipes) if minor == minor_of(release)]


def _with_same_cudnn(failure: Rejection, recipes: Recipes) -> list[Rejection]:
    stacks, its_own = _stacks(recipes), (minor_of(str(failure.tensorflow)), failure.stack)
    failed = {stack.cudnn for minor, stack in stacks if (minor, stack.name) == its_own} - {None}
    return [
        Rejection("verification-failed", f"would have cuDNN {stack.cudnn}, which failed here", minor, stack=stack.name)
        for minor, stack in stacks
        if stack.cudnn in failed
    ]
