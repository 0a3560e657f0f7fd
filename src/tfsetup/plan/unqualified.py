"""A stand-in recipe for a release that is newer than all of ours, or for the nightly build."""

import contextlib
import dataclasses

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from tfsetup.accelerators.base import PlannerInput
from tfsetup.model.base import minor_of, numbers
from tfsetup.model.errors import NothingFits, RetryWith
from tfsetup.model.request import NIGHTLY
from tfsetup.model.requirement import OFFICIAL_BUILDS, name_of, other_requirements, parse_named
from tfsetup.recipes.schema import Build, Pins, Recipe

_NIGHTLY_NAMES = {"tensorflow": "tf-nightly", "tensorflow-cpu": "tf-nightly-cpu"}
_ADDED_BY_FEATURE = {None: "pip", "tensorboard": "tensorboard", "legacy-keras": "tf-keras"}
_HOW_TO_UPDATE = "A newer tfsetup may have its recipe: run `git pull` in its clone, or install it again as you did."


def with_unmet_release(inputs: PlannerInput) -> PlannerInput:
    """`inputs` itself, unless it asks for a release beyond the recipes."""
    nearest = next((recipe for recipe in inputs.recipes.releases if any(map(_is_official, recipe.builds))), None)
    if nearest is None:
        return inputs
    is_nightly = _wants_nightly(inputs)
    version = _nightly_version(inputs, nearest) if is_nightly else _later_release(inputs)
    if version is None:
        return inputs
    subject = "The nightly build" if is_nightly else f"TensorFlow {minor_of(version)}"
    if not inputs.request.allow_unsupported:
        raise NothingFits(
            "no-recipe",
            f"there is no recipe for {subject.replace('The ', 'the ')}\nThe newest known release is {nearest.version}.",
            [
                RetryWith("Install it unqualified, and let the verification decide", ("--allow-unsupported",)),
                *([RetryWith("Or go back", ("--tf", nearest.minor))] if _is_only_the_venvs(version, inputs) else []),
                *([] if is_nightly else [_HOW_TO_UPDATE]),
            ],
        )
    request = inputs.request
    if is_nightly:  # the lines that name it are applied when it is resolved
        request = replace(request, tensorflow=None, requirements=other_requirements(request.requirements))
    return dataclasses.replace(
        inputs,
        request=request,
        recipes=replace(inputs.recipes, releases=(_stand_in(nearest, version, inputs, is_nightly=is_nightly),)),
        venv=dataclasses.replace(inputs.venv, release=version if version == inputs.kept_release else None),
        nearest_recipe=nearest.minor,
    )


def _is_only_the_venvs(version: str, inputs: PlannerInput) -> bool:
    return version == inputs.venv.release and not _specifiers(inputs)


def _is_official(build: Build) -> bool:
    return build.distribution in _NIGHTLY_NAMES and build.index is None


def _specifiers(inputs: PlannerInput) -> SpecifierSet:
    lines = filter(None, map(parse_named, inputs.request.requirements))
    given = [str(line.specifier) for line in lines if line.name in OFFICIAL_BUILDS and not line.marker]
    return SpecifierSet(",".join([inputs.request.tensorflow or "", *given]))


def _wants_nightly(inputs: PlannerInput) -> bool:
    request = inputs.request
    if request.tensorflow == NIGHTLY or set(map(name_of, request.requirements)) & set(_NIGHTLY_NAMES.values()):
        return True
    names_a_release = request.tensorflow is not None or bool(_specifiers(inputs))
    return ".dev" in (inputs.venv.release or "") and bool(request.allow_unsupported) and not names_a_release


def _nightly_version(inputs: PlannerInput, nearest: Recipe) -> str:
    major, minor = numbers(nearest.minor)
    return kept if ".dev" in (kept := inputs.kept_release or "") else f"{major}.{minor + 1}.0.dev0"


def _later_release(inputs: PlannerInput) -> str | None:
    """A release that is newer than every recipe, if the venv has one or the user's limits allow no other."""
    specifiers, newest = _specifiers(inputs), numbers(inputs.recipes.releases[0].minor)
    installed = inputs.venv.release
    if installed and Version(installed).release[:2] > newest and ".dev" not in installed and installed in specifiers:
        return installed
    lowest = []
    for clause in specifiers:
        with contextlib.suppress(InvalidVersion):
            if clause.operator in ("==", ">=", "~=", ">"):
                lowest.append((*Version(clause.version.removesuffix(".*")).release, 0, 0)[:3])
    version = max(lowest, default=(0, 0, 0))
    return ".".join(map(str, version)) if version[:2] > newest else None


def _stand_in(nearest: Recipe, version: str, inputs: PlannerInput, *, is_nightly: bool) -> Recipe:
    """It keeps the nearest recipe's platforms and GPU rules. Of its pins, it keeps those that tfsetup adds."""
    builds = [build for build in nearest.builds if _is_official(build) and build.accelerator != "metal"]
    if is_nightly:
        builds = [replace(build, distribution=_NIGHTLY_NAMES[build.distribution]) for build in builds]
    pins = [Pins({build.distribution: version}, builds=(build.name,)) for build in builds]
    for group in nearest.pins:
        own = {
            name: version for name, version in group.packages.items() if name == _ADDED_BY_FEATURE.get(group.feature)
        }
        if own:
            pins.append(replace(group, packages=own))
    asked = (minor_of(inputs.request.python),) if inputs.request.python else ()
    platforms = tuple(replace(platform, pythons=tuple({*platform.pythons, *asked})) for platform in nearest.platforms)
    return Recipe(nearest.format, version, platforms, tuple(pins), tuple(builds))
