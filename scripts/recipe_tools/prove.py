"""Holds a recipe's pins against the real wheels of every platform and Python that it claims. It installs nothing."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from recipe_tools import Unfit
from recipe_tools.pins import compile_with_uv
from recipe_tools.wheels import Target
from tfsetup.recipes.schema import Build, Feature, Recipe

_EXTRAS: tuple[Feature, ...] = ("tensorboard", "legacy-keras")


def prove(recipe: Recipe) -> dict[Target, list[str]]:
    """What is wrong, for each target."""
    targets = [
        Target(platform.name, python, platform.min_glibc or platform.min_os_version or "0")
        for platform in recipe.platforms
        for python in platform.pythons
    ]
    with ThreadPoolExecutor(4) as pool:
        return dict(zip(targets, pool.map(lambda target: _faults(recipe, target), targets), strict=True))


def _faults(recipe: Recipe, target: Target) -> list[str]:
    faults: list[str] = []
    for where, packages in _installs(recipe, target):
        try:
            faults += _unmet_requirements(where, packages)
        except Unfit as error:
            faults.append(str(error))
    fullest = [build for build in _builds(recipe, target) if build.distribution != "tensorflow-cpu"][-1]
    everything = recipe.packages(fullest, target.platform, target.python, _EXTRAS)
    try:
        resolved = compile_with_uv(target, [f"{name}=={version}" for name, version in everything.items()])
        faults += [f"uv adds {name}" for name in resolved.versions.keys() - everything.keys()]
    except Unfit as error:
        faults.append(str(error))
    return list(dict.fromkeys(faults))


def _builds(recipe: Recipe, target: Target) -> list[Build]:
    return [build for build in recipe.builds if target.python in recipe.pythons(build, target.platform)]


def _installs(recipe: Recipe, target: Target) -> Iterator[tuple[Target, dict[str, str]]]:
    """Each build alone, with each feature, and with each stack."""
    for build in _builds(recipe, target):
        # tf-keras needs the full build.
        extras = _EXTRAS if build.distribution == "tensorflow" else _EXTRAS[:1]
        for features in ([], *([extra] for extra in extras)):
            yield target, recipe.packages(build, target.platform, target.python, features)
        for stack in build.cuda.stacks if build.cuda else ():
            if not stack.conda:
                yield Target(target.platform, target.python, stack.min_glibc or target.floor), stack.packages


def _unmet_requirements(target: Target, packages: dict[str, str]) -> list[str]:
    def is_met(need: Requirement) -> bool:
        pinned = packages.get(canonicalize_name(need.name))
        return pinned is not None and need.specifier.contains(pinned, prereleases=True)

    return [
        f"{name} {version} needs {need}"
        for name, version in packages.items()
        for need in target.needs(name, version)
        if not is_met(need)
    ]
