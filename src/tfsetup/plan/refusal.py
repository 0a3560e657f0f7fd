"""Says why no release fits, and finds the nearest request that would."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from msgspec.structs import replace as with_fields
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from tfsetup.accelerators.base import Accelerator, Hosts, PlannerInput
from tfsetup.accelerators.cuda.hosts import driver_fix
from tfsetup.model.base import minor_of, span
from tfsetup.model.codes import Code
from tfsetup.model.errors import Command, Fix, NothingFits, RetryWith, Step
from tfsetup.model.machine import gpu_name
from tfsetup.model.requirement import other_requirements, parse_named
from tfsetup.plan.candidates import Candidate, assess_all, best
from tfsetup.plan.pythons import installed_pythons
from tfsetup.plan.requirements import (
    is_old,
    release_specifiers,
    release_to_stay_on,
    tensorflow_requirements,
)
from tfsetup.recipes.schema import Recipe

USE_THE_CPU = RetryWith("Or use the CPU", ("--cpu",), without=("--gpu", "--assume-gpu", "--assume-driver", "--devices"))
SEE_THE_RECIPES = "`tfsetup recipes` lists what each release needs."


def reason_against(candidate: Candidate) -> str:
    return "; ".join(obstacle.reason for obstacle in candidate.obstacles)


class NoReleaseFits(NothingFits):
    def __init__(self, code: Code, message: str, fix: Fix, reasons: Mapping[str, str]) -> None:
        super().__init__(code, message, fix)
        self.reasons = reasons  # against each minor release that was considered


def refuse(candidates: list[Candidate], inputs: PlannerInput, accelerator: Accelerator, hosts: Hosts) -> NothingFits:
    considered = [candidate for candidate in candidates if not candidate.excluded]
    if not considered:
        return _no_recipe(inputs, candidates[0].python)
    for host in hosts:
        if fault := host.driver_obstacle:
            message = f"the {gpu_name(host.gpus[host.required[0]])} cannot be used: {fault.reason}"
            return NothingFits(fault.code, message, fault.fix)
    nearest = min(considered, key=_distance)
    lines = [f"{_subject(considered, candidates)} {accelerator.goal(hosts)}", *_reason_lines(considered, nearest)]
    if nearest.obstacles[0].code == "no-python":
        lines.append(f"Installed Pythons: {', '.join(installed_pythons(inputs) or ['none'])}.")
    fix = [*_fixes_for(nearest, inputs), *_other_requests(inputs, accelerator, hosts)]
    if not fix and not accelerator.is_gpu:  # for a GPU, the planner goes on to try the CPU
        fix = [SEE_THE_RECIPES]
    reasons = {candidate.recipe.minor: reason_against(candidate) for candidate in considered}
    return NoReleaseFits(nearest.obstacles[0].code, "\n".join(lines), fix, reasons)


def _reason_lines(considered: list[Candidate], nearest: Candidate) -> Iterator[str]:
    if not is_old(considered[0].version):  # the old releases would bury the recent ones
        considered = [candidate for candidate in considered if candidate is nearest or not is_old(candidate.version)]
    for reason, group in itertools.groupby(considered, reason_against):
        yield f"{span([candidate.recipe.minor for candidate in group][::-1])}: {reason}."


def _fixes_for(nearest: Candidate, inputs: PlannerInput) -> list[str]:
    fixes = [obstacle.fix for obstacle in nearest.obstacles if obstacle.fix]
    if all(obstacle.code == "driver-too-old" for obstacle in nearest.obstacles):
        fixes.append(driver_fix(inputs.machines[0]))
    return fixes


def _distance(candidate: Candidate) -> tuple[bool, int, int]:
    """Obstacles that a user can remove count for less than those that nobody can."""
    lasting = [obstacle for obstacle in candidate.obstacles if not obstacle.fix and obstacle.code != "driver-too-old"]
    return candidate.build is None, len(lasting), len(candidate.obstacles)


def _subject(considered: list[Candidate], candidates: list[Candidate]) -> str:
    if len(considered) == 1:
        return f"TensorFlow {considered[0].version} cannot"
    if len(considered) < len(candidates):
        return "none of the requested TensorFlow releases can"
    return "no TensorFlow release can"


def _other_requests(inputs: PlannerInput, accelerator: Accelerator, hosts: Hosts) -> list[Step]:
    def works(changed: PlannerInput, changed_hosts: Hosts = hosts) -> Candidate | None:
        return best(assess_all(changed, accelerator, changed_hosts), changed)

    def any_python(of: PlannerInput) -> PlannerInput:
        request = with_fields(of.request, python=None, python_range=None)
        return replace(of, request=request, venv=replace(of.venv, python=None))

    request = with_fields(inputs.request, tensorflow=None, requirements=other_requirements(inputs.request.requirements))
    any_release = replace(inputs, request=request, venv=replace(inputs.venv, release=None))
    hints: list[Step] = []
    if found := works(any_python(inputs)):
        hints.append(RetryWith("Use another Python", ("--python", found.python)))
    if found := works(any_release):
        hints.append(_with_release("Use another release", found.recipe.minor, inputs))
    if accelerator.is_gpu and (nearest := _nearest_newer(inputs, any_python(any_release), accelerator, hosts)):
        hints.append(
            _with_release("The nearest release that can use this GPU", nearest.recipe.minor, inputs, nearest.python)
        )
    if not hints and (found := works(any_python(any_release))):
        hints.append(_with_release("Use another release and Python", found.recipe.minor, inputs, found.python))
    if len(hosts) == 1 and len(hosts[0].gpus) > 1 and not inputs.request.assume_gpus:
        alone = (
            i for i in range(len(hosts[0].gpus)) if works(inputs, (replace(hosts[0], required=(i,), optional=()),))
        )
        if (index := next(alone, None)) is not None:
            hints.append(RetryWith(f"Use only the {gpu_name(hosts[0].gpus[index])}", ("--devices", str(index))))
    return hints


def _with_release(purpose: str, release: str, inputs: PlannerInput, python: str | None = None) -> Step:
    """--tf overrides only a file's line, so for another requirement the advice is to change it."""
    options = ("--python", python) if python else ()
    lines = (*inputs.request.requirements, *inputs.request.constraints)
    overridable = () if inputs.request.sources.hashes else inputs.request.listed
    named = (
        wanted
        for wanted in map(parse_named, lines)
        if wanted and wanted.name in inputs.build_names and wanted.specifier and wanted.name not in overridable
    )
    if line := next(named, None):
        also = f", and add {' '.join(options)}" if options else ""
        return f"{purpose}: change your requirement {line} to tensorflow=={release}.*{also}"
    return RetryWith(purpose, ("--tf", release, *options))


def _nearest_newer(
    inputs: PlannerInput, widened: PlannerInput, accelerator: Accelerator, hosts: Hosts
) -> Candidate | None:
    """Code for an old release is more likely to run on the next one than on the newest."""
    asked = next(candidate for candidate in assess_all(inputs, accelerator, hosts) if not candidate.excluded)
    if not is_old(asked.version):
        return None
    passing = [candidate for candidate in assess_all(widened, accelerator, hosts) if not candidate.obstacles]
    return next(
        (candidate for candidate in reversed(passing) if Version(candidate.version) > Version(asked.version)), None
    )


def _no_recipe(inputs: PlannerInput, python: str) -> NothingFits:
    wanted = release_specifiers(inputs, python)
    if kept := release_to_stay_on(inputs, python):
        wanted = {f"the venv's {kept}": SpecifierSet(f"=={kept}")}
    specifiers = SpecifierSet(",".join(map(str, wanted.values())))
    asked = " together with ".join(wanted or map(str, tensorflow_requirements(inputs, python)))
    if len(wanted) > 1 and specifiers.is_unsatisfiable():
        return NothingFits("requirements-clash", f"no release satisfies {asked}", "Change one of them.")
    nearest, notes = _nearest_recipe(_lowest_version(specifiers), inputs.recipes.releases)
    lines = [f"there is no recipe for {asked}", *notes]
    fix = [_with_release("Use the nearest release", nearest.minor, inputs), Command("Or see them all", ("recipes",))]
    return NothingFits("no-recipe", "\n".join(lines), fix)


def _lowest_version(specifiers: SpecifierSet) -> Version | None:
    """None if the specifiers name no version. After ===, any text is allowed."""
    versions = []
    for specifier in specifiers:
        with contextlib.suppress(InvalidVersion):
            versions.append(Version(specifier.version.removesuffix(".*")))
    return min(versions, default=None)


def _nearest_recipe(target: Version | None, releases: Sequence[Recipe]) -> tuple[Recipe, list[str]]:
    """The recipe to suggest, and sentences about the choice."""
    if target is None:
        return releases[0], []
    minor = minor_of(str(target))
    if same_minor := next((recipe for recipe in releases if recipe.minor == minor), None):
        patches = sorted((same_minor.version, *same_minor.other_patches), key=Version)
        return same_minor, [f"The known releases of {minor} are {', '.join(patches)}."]
    older = [recipe for recipe in releases if Version(recipe.version) < target]
    newer = [recipe for recipe in reversed(releases) if Version(recipe.version) > target]
    nearest = [older[0], newer[0]] if older and newer else (older + newer)[:2]
    notes = [f"The nearest known releases are {' and '.join(recipe.version for recipe in nearest)}."]
    if any(recipe.minor == f"{minor}0" for recipe in releases):
        notes.append(f"If you meant {minor}0, its last zero was lost: quote it in YAML.")
    return nearest[0], notes
