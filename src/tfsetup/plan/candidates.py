"""Checks each release's builds against every rule."""

import itertools
from dataclasses import dataclass, field, replace

from tfsetup.accelerators.base import Accelerator, ExistingVenv, Fit, Hosts, PlannerInput, glibc_obstacle
from tfsetup.accelerators.cuda.fit import binds
from tfsetup.accelerators.cuda.hosts import host_on
from tfsetup.accelerators.known import CPU, CUDA
from tfsetup.model.base import numbers
from tfsetup.model.machine import Gpu, Machine
from tfsetup.model.plan import Constraint, Obstacle
from tfsetup.model.request import Request
from tfsetup.model.requirement import name_of
from tfsetup.plan.keras import keras_obstacle, wants_tf_keras
from tfsetup.plan.pythons import choose_python
from tfsetup.plan.ranking import UNSUITABLE, rank
from tfsetup.plan.requirements import choose_patch, clashes, is_old, other_build_named, wants_old_release
from tfsetup.recipes.schema import Build, Feature, Platform, Recipe, Recipes

_NOT_ASKED_FOR = Obstacle("gpu-not-supported", "is taken only if --tf or the project asks for an old release")
_NOT_THE_REQUESTS = {"verification-failed", "no-python"}  # obstacles of a release that the request allows


@dataclass(frozen=True)
class Candidate:
    recipe: Recipe
    version: str
    python: str
    obstacles: tuple[Obstacle, ...]
    build: Build | None = None  # None where the release has none for this platform and accelerator
    fit: Fit = field(default_factory=Fit)
    limits: tuple[Constraint, ...] = ()

    @property
    def hard_obstacles(self) -> list[Obstacle]:
        """All but the limits of add-ons, which can be relaxed."""
        return [obstacle for obstacle in self.obstacles if not obstacle.add_on]

    @property
    def is_waivable(self) -> bool:
        return all(obstacle.waivable for obstacle in self.hard_obstacles)

    @property
    def excluded(self) -> bool:
        return any(obstacle.code == "excluded" for obstacle in self.obstacles)


def assess_all(inputs: PlannerInput, accelerator: Accelerator, hosts: Hosts) -> list[Candidate]:
    """The best build of each minor release, starting with the newest."""
    on_platform = (recipe.on(inputs.platform) for recipe in inputs.recipes.releases)
    by_minor = itertools.groupby(on_platform, lambda recipe: recipe.minor)
    candidates = [_assess_release(list(recipes), inputs, accelerator, hosts) for _, recipes in by_minor]
    unsuitable = inputs.hints.unsuitable if inputs.hints.is_binding else frozenset()
    # Hints choose only among the releases that the user allows.
    if not all(candidate.excluded or candidate.recipe.minor in unsuitable for candidate in candidates):
        candidates = [
            replace(candidate, obstacles=(UNSUITABLE,)) if candidate.recipe.minor in unsuitable else candidate
            for candidate in candidates
        ]
    return _without_needless_patches(candidates)


def _without_needless_patches(candidates: list[Candidate]) -> list[Candidate]:
    """A release is patched only where the request allows none that works as it is published."""
    unpatched = (candidate for candidate in candidates if not candidate.fit.patched_faults)
    if not any({obstacle.code for obstacle in each.obstacles} <= _NOT_THE_REQUESTS for each in unpatched):
        return candidates
    return [replace(each, obstacles=each.obstacles + each.fit.patched_faults) for each in candidates]


def in_order(candidates: list[Candidate], inputs: PlannerInput) -> list[Candidate]:
    return sorted(candidates, key=lambda each: rank(each.recipe.minor, inputs, has_trained=each.fit.has_trained))


def assess_installed(recipes: Recipes, machine: Machine, venv: ExistingVenv, gpu: Gpu | None = None) -> Candidate:
    """The planner's view of the one release in `recipes`, on one of the machine's GPUs or else on its CPU."""
    inputs = PlannerInput((machine,), Request(), recipes, venv=venv)
    if gpu is None:
        return assess_all(inputs, CPU, ())[0]
    driver = machine.driver.version if machine.driver else None
    return assess_all(inputs, CUDA, (host_on(machine, (gpu,), (0,), driver),))[0]


def _assess_release(recipes: list[Recipe], inputs: PlannerInput, accelerator: Accelerator, hosts: Hosts) -> Candidate:
    builds = _builds_to_try(recipes, inputs, accelerator)
    if not builds:
        return _without_build(recipes, inputs, accelerator)
    candidates = (_assess_build(recipe, build, inputs, accelerator, hosts) for recipe, build in builds)
    return min(candidates, key=lambda candidate: (candidate.excluded, bool(candidate.obstacles)))


def _builds_to_try(recipes: list[Recipe], inputs: PlannerInput, accelerator: Accelerator) -> list[tuple[Recipe, Build]]:
    """The preferred one first."""
    # tf-keras depends on `tensorflow` by name, which tensorflow-cpu does not satisfy.
    adds_tf_keras = wants_tf_keras(inputs) and any(
        pins.feature == "legacy-keras" for recipe in recipes for pins in recipe.pins
    )
    # Where the user's own lines name it, their next `pip install` or `uv sync` would write it over the small build.
    is_named = "tensorflow" in map(name_of, inputs.request.requirements)
    needs_full_build = inputs.venv.keeps_full_build or adds_tf_keras or is_named

    def preference(pair: tuple[Recipe, Build]) -> tuple[bool, int, bool]:
        build = pair[1]
        is_too_small = bool(needs_full_build) and build.distribution == "tensorflow-cpu"
        is_another = build.distribution != inputs.venv.distribution
        return is_too_small, accelerator.usable_builds.index(build.accelerator), is_another

    pairs = [(recipe, build) for recipe in recipes for build in recipe.builds_on(inputs.platform)]
    return sorted((pair for pair in pairs if pair[1].accelerator in accelerator.usable_builds), key=preference)


def _without_build(recipes: list[Recipe], inputs: PlannerInput, accelerator: Accelerator) -> Candidate:
    recipe = next((recipe for recipe in recipes if recipe.platform(inputs.platform)), recipes[-1])
    platform = recipe.platform(inputs.platform)
    python, _ = choose_python(recipe, sorted(platform.pythons, key=numbers) if platform else [], inputs)
    patch = choose_patch(recipe, inputs, python)
    if isinstance(patch, Obstacle):
        return Candidate(recipe, recipe.version, python, (patch,))
    obstacle = accelerator.without_build if platform else Obstacle("no-wheel", f"has no wheel for {inputs.platform}")
    if platform and accelerator is CUDA and recipe.without_cuda and inputs.platform == "linux-x86_64":
        obstacle = Obstacle(obstacle.code, recipe.without_cuda.rstrip("."))
    return Candidate(recipe, patch, python, (obstacle,))


def _assess_build(
    recipe: Recipe, build: Build, inputs: PlannerInput, accelerator: Accelerator, hosts: Hosts
) -> Candidate:
    python, python_obstacle = choose_python(recipe, recipe.pythons(build, inputs.platform), inputs)
    patch = other_build_named(build, inputs, python) or choose_patch(recipe, inputs, python)
    if isinstance(patch, Obstacle):
        return Candidate(recipe, recipe.version, python, (patch,), build)
    platform = recipe.platform(inputs.platform)
    assert platform is not None
    fit = accelerator.fit(build, patch, hosts, inputs)
    limits = [*(limit for limit in recipe.limits if binds(limit, fit.gpus)), *fit.limits]
    bounds = tuple(Constraint(limit.package, limit.versions, limit.reason) for limit in limits)
    stack = fit.stack.packages if fit.stack else {}
    pinned = {*recipe.packages(build, inputs.platform, python, features_of(recipe, inputs, python)), *stack}
    obstacles = [
        *(obstacle for machine in inputs.machines for obstacle in _platform_obstacles(platform, machine)),
        *filter(None, [python_obstacle, keras_obstacle(patch, pinned, inputs)]),
        *fit.obstacles,
        *([_NOT_ASKED_FOR] if fit.stack and fit.stack.conda and not _is_for_old_code(inputs, python) else []),
        # The stack is private, so the user's packages may bring other versions of its wheels.
        *clashes(tuple(bound for bound in bounds if bound.package not in stack), pinned, inputs, python),
    ]
    return Candidate(recipe, patch, python, tuple(dict.fromkeys(obstacles)), build, fit, bounds)


def _is_for_old_code(inputs: PlannerInput, python: str) -> bool:
    """An old driver alone is no reason to go back to CUDA 10. A newer driver is the better remedy."""
    has_old = any(release and is_old(release) for release in (inputs.hints.release, inputs.venv.release))
    return has_old or wants_old_release(inputs, python)


def features_of(recipe: Recipe, inputs: PlannerInput, python: str) -> set[Feature]:
    """Those that were asked for, and that this release has."""
    wanted: dict[Feature, bool | None] = {
        "tensorboard": inputs.request.tensorboard,
        "legacy-keras": wants_tf_keras(inputs),
    }
    return {name for name, is_on in wanted.items() if is_on and recipe.offers(name, inputs.platform, python)}


def _platform_obstacles(platform: Platform, machine: Machine) -> list[Obstacle]:
    found = []
    if machine.os == "linux" and machine.libc and machine.libc.name.lower() not in ("glibc", "gnu"):
        fix = "Use a distribution or container image with glibc, such as Debian or Ubuntu."
        found.append(Obstacle("no-wheel", f"has no wheel for {machine.libc.name}; it needs glibc", fix))
    elif obstacle := glibc_obstacle(machine, platform.min_glibc):
        found.append(obstacle)
    present, needed = machine.os_version, platform.min_os_version
    if present and needed and (*numbers(present), 0, 0) < numbers(needed):
        found.append(Obstacle("os-too-old", f"needs {machine.os} {needed} or later, not {present}", "Update the OS."))
    if machine.cpu_flags is not None:
        flags = {flag.lower() for flag in machine.cpu_flags}
        if lacking := [flag.upper() for flag in platform.cpu_flags if flag not in flags]:
            fix = (
                "This Python runs under Rosetta. Run tfsetup with an arm64 Python."
                if machine.rosetta
                else "In a VM, pass the host's CPU type through; in a container, use the host's architecture."
            )
            found.append(Obstacle("cpu-without-avx", f"needs a CPU with {', '.join(lacking)}", fix, waivable=True))
    return found


def best(candidates: list[Candidate], inputs: PlannerInput) -> Candidate | None:
    """The first candidate without obstacles. Failing that, the first that only breaks an add-on's limit.

    --allow-unsupported permits a rejected one, and does not prefer it.
    """
    candidates = in_order(candidates, inputs)
    usable = [candidate for candidate in candidates if not candidate.hard_obstacles]
    add_ons = {obstacle.add_on for candidate in usable for obstacle in candidate.obstacles}
    for candidate in usable:
        if not candidate.obstacles and _vouches_for(candidate, add_ons):
            return candidate
    if not usable and inputs.request.allow_unsupported:
        usable = [candidate for candidate in candidates if candidate.is_waivable]
    return next(iter(usable), None)


def _vouches_for(candidate: Candidate, add_ons: set[str]) -> bool:
    """An old recipe may have no limit for an add-on only because nobody tested it, so that does not count."""
    return not is_old(candidate.version) or add_ons <= {limit.package for limit in candidate.limits}
