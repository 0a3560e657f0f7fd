"""Resolves a release for each platform and Python, and groups the answers into pin sets."""

import itertools
import os
import re
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from packaging.specifiers import SpecifierSet
from packaging.version import Version
from uv import find_uv_bin

from recipe_tools import Unfit
from recipe_tools.wheels import SOURCE_ONLY, Target, wheels_of
from tfsetup.model.base import minor_of, numbers
from tfsetup.model.machine import PLATFORMS
from tfsetup.packages.platforms import for_python
from tfsetup.recipes.format1 import Group, Pins1
from tfsetup.recipes.schema import Limit, Recipe
from tfsetup.system import process

# Each of these holds the `tensorflow` folder, or is a shim that requires one that does.
BUILDS = {"tensorflow", "tensorflow-cpu", "tensorflow-cpu-aws", "tensorflow-intel", "tensorflow-macos"}
_UV = find_uv_bin()  # once, since it fails when several threads are the first to call it
_OLDEST_PYTHON = (3, 7)
# Older systems would hold the dependencies of old releases back by years.
_OLDEST_SYSTEM = {"linux-x86_64": "2.17", "linux-aarch64": "2.17", "macos-x86_64": "10.15", "macos-aarch64": "12.0"}
Packages = dict[Group | None, dict[str, str]]
Strategy = Literal["highest", "lowest-direct"]  # values of uv's --resolution


@dataclass(frozen=True)
class Published:
    """A minor release as one platform has it."""

    distribution: str
    patches: tuple[str, ...]  # the oldest first

    @property
    def version(self) -> str:
        return self.patches[-1]


@dataclass(frozen=True)
class Resolution:
    versions: dict[str, str]
    requires: dict[str, set[str]]

    def closure(self, *roots: str) -> set[str]:
        found, pending = set(), list(roots)
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += self.requires.get(name, ())
        return found


def compile_with_uv(
    target: Target,
    requirements: Iterable[str],
    constraints: Iterable[str] = (),
    preferred: dict[str, str] | None = None,
    strategy: Strategy = "highest",
) -> Resolution:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "in").write_text("\n".join(requirements))
        (folder / "limits").write_text("\n".join(constraints))
        # uv keeps the versions that it finds in its output file, where it can.
        (folder / "out").write_text("".join(f"{name}=={version}\n" for name, version in (preferred or {}).items()))
        options = ["--no-config", "--only-binary", ":all:", "--no-header", "--annotation-style", "line"]
        _write_placeholders(folder)
        options += ["--resolution", strategy, "--find-links", ".", "-c", "limits", "-o", "out", "in"]
        where = ["--python-platform", PLATFORMS[target.platform].uv_name(), *for_python(f"{target.python}.99")]
        # Nothing is built, so uv need not look for the target's Python or fetch it.
        env = {**os.environ, "MACOSX_DEPLOYMENT_TARGET": "15.0", "UV_PYTHON_DOWNLOADS": "never", "PATH": ""}
        done = process.run([_UV, "pip", "compile", *where, *options], timeout=600, cwd=folder, env=env)
    if not done.ok:
        raise Unfit(f"uv cannot resolve for {target}:\n{done.stderr.strip()}")
    versions, requires = {}, defaultdict(set)
    for name, version, parents in re.findall(r"^(\S+)==(\S+) +# via (.*)$", done.stdout, re.MULTILINE):
        versions[name] = version
        for parent in parents.split(", "):
            requires[parent].add(name)
    return Resolution(versions, dict(requires))


def _write_placeholders(folder: Path) -> None:
    """An empty wheel for each source-only package, so that uv resolves them for any platform and builds nothing."""
    for name, version in SOURCE_ONLY.items():
        with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            wheel.writestr(f"{name}-{version}.dist-info/METADATA", metadata)


def _resolve(target: Target, requirements: list[str], limits: Sequence[Limit], preferred: dict[str, str]) -> Resolution:
    """uv knows only a few glibc versions, so releases that need a newer system than the target's are ruled out here."""
    constraints = [limit.package + limit.versions for limit in limits]
    while True:
        resolution = compile_with_uv(target, requirements, constraints, preferred)
        unfit = {name: version for name, version in resolution.versions.items() if not target.find(name, version)}
        if not unfit:
            return resolution
        for name, version in unfit.items():
            others = {wheel.version for wheel in wheels_of(name)} - target.versions(name)
            constraints += [f"{name}!={other}" for other in (version, *others)]


def targets_of(release: Published, platform: str) -> list[Target]:
    """One for each Python that the release has a wheel for, at the oldest system which that wheel allows."""
    pythons = {
        f"3.{tag.interpreter[3:]}"
        for wheel in wheels_of(release.distribution)
        for tag in wheel.tags
        if wheel.version == Version(release.version) and tag.interpreter.startswith("cp3")
    }
    targets = []
    for python in sorted(pythons, key=numbers):
        anywhere = Target(platform, python)
        if numbers(python) >= _OLDEST_PYTHON and anywhere.find(release.distribution, release.version):
            floor = anywhere.oldest_system({release.distribution: release.version})
            targets.append(Target(platform, python, max(floor, _OLDEST_SYSTEM.get(platform, "0"), key=numbers)))
    return targets


def _optional_roots(target: Target, version: str, limits: Sequence[Limit]) -> dict[Group, tuple[str, str]]:
    """The package and specifier behind each feature that can be had on `target`."""
    allowed = {limit.package: limit.versions for limit in limits}
    roots: dict[Group, tuple[str, str]] = {"tensorboard": ("tensorboard", "")}
    cpu_build = target.find("tensorflow-cpu", version)
    if cpu_build and cpu_build.size < 0.9 * target.wheel("tensorflow", version).size and cpu_build.size > 10**6:
        roots["cpu-build"] = ("tensorflow-cpu", f"=={version}")
    # The plugin does not say which TensorFlow it suits, so it is offered only where a limit does.
    metal = SpecifierSet(allowed.get("tensorflow-metal", "<0"))
    if target.platform == "macos-aarch64" and any(metal.filter(target.versions("tensorflow-metal"))):
        roots["metal"] = ("tensorflow-metal", "")
    if any(minor_of(str(release)) == minor_of(version) for release in target.versions("tf-keras")):
        roots["legacy-keras"] = ("tf-keras", f"=={minor_of(version)}.*")
    return roots


def resolve_features(
    target: Target, release: Published, limits: Sequence[Limit], preferred: dict[str, str]
) -> Packages:
    """All features are resolved at once, so that any choice of them shares one version of each package."""
    roots = _optional_roots(target, release.version, limits)
    roots["full-build"] = (release.distribution, f"=={release.version}")
    resolution = _resolve(target, ["pip", *("".join(root) for root in roots.values())], limits, preferred)
    if Version(resolution.versions.get("keras", "2")).major < 3:
        roots.pop("legacy-keras", None)
    common = resolution.closure("pip", release.distribution) - BUILDS
    names: dict[Group | None, set[str]] = {None: common}
    for feature, (root, _) in roots.items():
        added = resolution.closure(root) - common
        names[feature] = (added if feature.endswith("-build") else added - BUILDS) | {root}
    return {key: {name: resolution.versions[name] for name in sorted(group)} for key, group in names.items()}


def group_pins(resolved: dict[Target, Packages]) -> tuple[Pins1, ...]:
    """Few and short pin sets that give each target exactly its packages."""
    cells = {(target.platform, target.python) for target in resolved}
    used: dict[tuple[Group | None, str], dict[str, set[tuple[str, str]]]] = defaultdict(lambda: defaultdict(set))
    for target, features in resolved.items():
        for feature, packages in features.items():
            for name, version in packages.items():
                used[feature, name][version].add((target.platform, target.python))

    sets: dict[tuple[Group | None, tuple[str, ...], tuple[str, ...]], dict[str, str]] = defaultdict(dict)
    for (feature, name), versions in used.items():
        for version, where in versions.items():
            for platforms, pythons in _rectangles(where, cells):
                sets[feature, platforms, pythons][name] = version
    order = sorted(sets, key=lambda key: (key[0] or "", key[1], [numbers(python) for python in key[2]]))
    return tuple(Pins1(dict(sorted(sets[key].items())), key[1], key[2], key[0]) for key in order)


def _rectangles(
    where: set[tuple[str, str]], cells: set[tuple[str, str]]
) -> list[tuple[tuple[str, ...], tuple[str, ...]]]:
    """(platforms, Pythons) pairs that cover `where` and none of the other `cells`. Empty means all."""
    excluded = cells - where
    all_pythons = sorted({python for _, python in cells}, key=numbers)
    excluded_pythons = {python for _, python in excluded}
    everywhere = tuple(python for python in all_pythons if python not in excluded_pythons)
    rectangles = [((), everywhere if excluded else ())] if everywhere else []
    rest = where - set(itertools.product(_platforms_of(where), everywhere))
    whole = set() if everywhere else _platforms_of(where) - _platforms_of(excluded)
    by_pythons = defaultdict(list)
    for platform in sorted(_platforms_of(rest)):
        pythons = tuple(python for python in all_pythons if (platform, python) in rest)
        by_pythons[() if platform in whole else pythons].append(platform)
    return rectangles + [(tuple(platforms), pythons) for pythons, platforms in by_pythons.items()]


def _platforms_of(cells: set[tuple[str, str]]) -> set[str]:
    return {platform for platform, _ in cells}


def every_pin(recipe: Recipe, platform: str, python: str) -> dict[str, str]:
    """Of all builds and features together."""
    chosen = (pins for pins in recipe.pins if pins.apply_to(platform, python))
    return {name: version for pins in chosen for name, version in pins.packages.items()}
