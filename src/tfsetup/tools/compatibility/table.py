"""The compatibility table: what each recipe supports, whether that fits a machine, and which releases have none."""

import itertools
from typing import TYPE_CHECKING

from msgspec.structs import replace
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from tfsetup.accelerators.base import PlannerInput
from tfsetup.accelerators.cuda.fit import served_by
from tfsetup.accelerators.known import gpu_accelerator
from tfsetup.model.base import Value, minor_of, numbers
from tfsetup.model.errors import InstallFailed, NothingFits
from tfsetup.model.machine import Machine
from tfsetup.model.plan import Backend, Plan
from tfsetup.model.redact import redact
from tfsetup.model.request import Request
from tfsetup.plan.planner import make_plan
from tfsetup.plan.refusal import NoReleaseFits
from tfsetup.recipes.gpus import gpu_table
from tfsetup.recipes.schema import DriverTable, Evidence, FieldSource, Recipe, Recipes

if TYPE_CHECKING:
    from tfsetup.packages.simple_api import Index


class Support(Value, frozen=True):
    pythons: tuple[str, ...]
    evidence: Evidence


class StackRow(Value, frozen=True):
    name: str
    build: str
    capabilities: tuple[str, ...]
    field_evidence: str
    sources: tuple[FieldSource, ...]


class Row(Value, frozen=True):
    tensorflow: str
    other_patches: tuple[str, ...]
    platforms: dict[str, Support]
    cuda: str | None
    cudnn: str | None
    capabilities: tuple[str, ...]
    fits: tuple[Backend, ...]
    chosen: bool  # by `tfsetup install` without options
    builds: tuple[str, ...]
    reason: str | None  # why the machine, or its GPU, cannot use this release
    stacks: tuple[StackRow, ...]  # the preferred one first
    field_evidence: str | None  # of the stack that this machine's GPU would get, or else of the first


def rows_for(recipes: Recipes, machine: Machine) -> list[Row]:
    default = _attempt(machine, Request(), recipes)
    chosen = default if isinstance(default, Plan) else None
    return [_row(recipe.on(machine.platform), recipes, machine, chosen) for recipe in recipes.releases]


def _row(recipe: Recipe, recipes: Recipes, machine: Machine, chosen: Plan | None) -> Row:
    recipes = replace(recipes, releases=(recipe,))
    builds = tuple(build.name for build in recipe.builds)
    release = f"==={recipe.version}"
    attempts = [_attempt(machine, Request(target="cpu", tensorflow=release), recipes)]
    if gpu_accelerator(machine).is_present(machine):
        attempts.append(_attempt(machine, Request(target="gpu", tensorflow=release), recipes))
    stacks = _stack_rows(recipe, recipes.drivers)
    return Row(
        tensorflow=recipe.version,
        other_patches=recipe.other_patches,
        platforms={platform.name: Support(platform.pythons, platform.evidence) for platform in recipe.platforms},
        cuda=recipe.cuda.version if recipe.cuda else None,
        cudnn=recipe.cuda.cudnn if recipe.cuda else None,
        capabilities=capabilities_of(recipe, recipes.drivers),
        fits=tuple(attempt.backend for attempt in attempts if isinstance(attempt, Plan)),
        chosen=bool(chosen and chosen.build and chosen.build.name in builds and chosen.tensorflow == recipe.version),
        builds=builds,
        reason=next((_reason(attempt, recipe) for attempt in attempts if isinstance(attempt, NothingFits)), None),
        stacks=stacks,
        field_evidence=_field_evidence(stacks, attempts[-1]),
    )


def _stack_rows(recipe: Recipe, drivers: DriverTable) -> tuple[StackRow, ...]:
    return tuple(
        StackRow(stack.name, build.name, tuple(served_by(cuda, stack, drivers)), stack.field_evidence, stack.sources)
        for build in recipe.builds
        if (cuda := build.cuda)
        for stack in cuda.stacks
    )


def _field_evidence(stacks: tuple[StackRow, ...], attempt: Plan | NothingFits) -> str | None:
    if isinstance(attempt, Plan) and attempt.stack:
        stacks = tuple(row for row in stacks if (row.build, row.name) == (attempt.build.name, attempt.stack.name))
    return stacks[0].field_evidence if stacks else None


def _attempt(machine: Machine, request: Request, recipes: Recipes) -> Plan | NothingFits:
    try:
        return make_plan(PlannerInput([machine], request, recipes))
    except NothingFits as refusal:
        return refusal


def _reason(refusal: NothingFits, recipe: Recipe) -> str:
    reasons = refusal.reasons if isinstance(refusal, NoReleaseFits) else {}
    return reasons.get(recipe.minor, refusal.summary).rstrip(".")


def capabilities_of(recipe: Recipe, drivers: DriverTable) -> tuple[str, ...]:
    if recipe.cuda is None:
        return ()
    served = {capability for stack in recipe.cuda.stacks for capability in served_by(recipe.cuda, stack, drivers)}
    return tuple(sorted(served, key=numbers))


def capability_ranges(capabilities: tuple[str, ...]) -> str:
    return _ranges(capabilities, sorted(gpu_table().capabilities, key=numbers))


def python_ranges(pythons: tuple[str, ...]) -> str:
    neighbours = {f"{major}.{minor + step}" for major, minor in map(numbers, pythons) for step in (0, 1)}
    return _ranges(pythons, sorted(neighbours, key=numbers))


def _ranges(members: tuple[str, ...], universe: list[str]) -> str:
    """As in "6.0-9.0, 12.0": each unbroken run of `universe`."""
    runs = [list(run) for inside, run in itertools.groupby(universe, members.__contains__) if inside]
    return ", ".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


class IndexCheck(Value, frozen=True):
    index: str
    latest: str
    newer: tuple[str, ...]  # later patches of a recipe's release, and later releases; the newest first


def check_index(index: "Index", recipes: Recipes) -> IndexCheck:
    releases = _final_releases(index)
    if not releases:
        raise InstallFailed(
            "index-unavailable",
            f"the index {redact(index.url)} lists no TensorFlow release",
            "Name another with --index-url.",
        )
    patches = sorted(Version(patch) for recipe in recipes.releases for patch in (recipe.version, *recipe.other_patches))
    known = {minor_of(str(patch)): patch for patch in patches}
    newest = max(known.values())
    newer = [release for release in releases if release > known.get(minor_of(str(release)), newest)]
    return IndexCheck(redact(index.url), str(releases[0]), tuple(map(str, newer)))


def _final_releases(index: "Index") -> list[Version]:
    releases = set()
    for file in index.files_of("tensorflow"):
        try:
            name, version, _, _ = parse_wheel_filename(file.filename)
        except InvalidWheelFilename:
            continue
        if name == "tensorflow" and not (file.yanked or version.is_prerelease or version.local):
            releases.add(version)
    return sorted(releases, reverse=True)
