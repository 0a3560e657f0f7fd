"""Remembers the stacks whose ops failed, for the GPUs and the driver that they failed on."""

from collections import Counter

from tfsetup.model.machine import Machine
from tfsetup.model.manifest import Manifest
from tfsetup.model.plan import NO_STACK, Attempt
from tfsetup.recipes.schema import Recipes

_STACKS_PER_RELEASE = 2
Failures = dict[str, tuple[Attempt, ...]]


def describe_hardware(machine: Machine) -> str:
    """Not the UUIDs: a VM gets other cards of the same model at each start."""
    gpus = ", ".join(f"{gpu.name} ({gpu.compute_capability})" for gpu in machine.nvidia_gpus)
    return f"{gpus or 'no GPU'} with driver {machine.driver.version if machine.driver else 'none'}"


def failures_on(machine: Machine, manifest: Manifest | None) -> tuple[Attempt, ...]:
    return manifest.failures.get(describe_hardware(machine), ()) if manifest else ()


def with_failures(known: Failures, machine: Machine, attempts: tuple[Attempt, ...]) -> Failures:
    # A crash on the CPU depends on the packages, and not on the hardware.
    attempts = tuple(attempt for attempt in attempts if attempt.stack != NO_STACK)
    if not attempts:
        return known
    hardware = describe_hardware(machine)
    by_candidate = {(each.tensorflow, each.stack): each for each in (*known.get(hardware, ()), *attempts)}
    return known | {hardware: tuple(by_candidate.values())}


def to_avoid(recipes: Recipes, remembered: tuple[Attempt, ...], given_up: tuple[Attempt, ...]) -> tuple[Attempt, ...]:
    """What is passed over if there is another way to the GPU.

    That is what failed in earlier runs, and the rest of a release that has failed with two stacks.
    """
    counts = Counter(release for release, _ in {(each.tensorflow, each.stack) for each in remembered + given_up})
    exhausted = [release for release, count in counts.items() if count >= _STACKS_PER_RELEASE]
    names = {
        stack.name
        for recipe in recipes.releases
        for build in recipe.builds
        if build.cuda
        for stack in build.cuda.stacks
    }
    return (*remembered, *(Attempt(release, name, ()) for release in exhausted for name in sorted(names)))
