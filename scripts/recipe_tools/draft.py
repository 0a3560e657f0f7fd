"""Drafts a recipe from a release's wheels, around what a maintainer has written into it."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import asdict, replace
from packaging.version import Version

from recipe_tools import Unfit
from recipe_tools.builds import gpu_build_of, with_apple_builds, with_gpu_build, with_windows_cuda
from recipe_tools.cuda import PLATFORM, draft_cuda
from recipe_tools.pins import Packages, Published, every_pin, group_pins, resolve_features, targets_of
from recipe_tools.wheels import SOURCE_ONLY, Target, wheels_of
from tfsetup.model.base import minor_of, numbers
from tfsetup.model.machine import PLATFORMS
from tfsetup.recipes.format1 import Cuda1, Group, Platform1, Recipe1, migrate
from tfsetup.recipes.schema import FORMAT, Cuda, Limit, Recipe, SourcePin

_NUMBERED_LIKE_TENSORFLOW = ("tensorflow-text", "tf-keras", "tensorflow-serving-api", "tf-models-official")


def draft(minor: str, previous: Recipe | None, *, upgrade: bool = False) -> Recipe:
    """Unless `upgrade` is set, the pins of `previous` stay wherever they still resolve."""
    release = Published("tensorflow", _releases_of("tensorflow", minor))
    if not release.patches:
        raise Unfit(f"the index has no final release of TensorFlow {minor}")
    limits = with_add_on_limits(previous.limits if previous else (), minor)
    published = {platform: _published_on(platform, release) for platform in PLATFORMS}
    resolved = _resolve_everywhere(published, limits, None if upgrade else previous)
    platforms = tuple(_describe_platforms(release, published, resolved))
    if not platforms or platforms[0].name != PLATFORM:
        raise Unfit(f"TensorFlow {release.version} resolves for no Python on {PLATFORM}")
    drafted = cuda = None
    if not (previous and (previous.without_cuda or gpu_build_of(previous))):
        target = Target(PLATFORM, platforms[0].pythons[-1])
        drafted = draft_cuda(target, release.version, previous.cuda if previous else None)
        cuda = Cuda1(**asdict(drafted), platforms=(PLATFORM,))
    # Google publishes the same few builds of every release, and those are what format 1's groups of pins describe.
    recipe = migrate(Recipe1(1, release.version, platforms, group_pins(resolved), release.patches[:-1], limits, cuda))
    recipe = with_cuda(recipe, drafted)  # in the order of their evidence, where format 1 put the smallest stack first
    recipe = replace(with_apple_builds(recipe), source_pins=_source_pins(resolved), format=FORMAT)
    if previous is None:
        return recipe
    as_written = {key: getattr(previous, key) for key in ("add_ons", "without_cuda", "broken_pythons")}
    return replace(with_gpu_build(with_windows_cuda(recipe, previous), previous), **as_written)


def with_cuda(recipe: Recipe, cuda: Cuda | None) -> Recipe:
    """Replaces that of the build for Linux."""
    builds = (
        replace(build, cuda=cuda) if build.cuda and build.platform(PLATFORM) else build for build in recipe.builds
    )
    return replace(recipe, builds=tuple(builds))


def with_add_on_limits(limits: tuple[Limit, ...], minor: str) -> tuple[Limit, ...]:
    limited = {limit.package for limit in limits}
    return limits + tuple(_add_on_limit(name, minor) for name in _NUMBERED_LIKE_TENSORFLOW if name not in limited)


def _published_on(platform: str, release: Published) -> Published:
    """Before 2.13, Apple published the builds for its silicon, and not of every patch."""
    if platform == "macos-aarch64" and not targets_of(release, platform):
        apples = Published("tensorflow-macos", _releases_of("tensorflow-macos", minor_of(release.version)))
        return apples if apples.patches else release
    return release


def _source_pins(resolved: dict[Target, Packages]) -> tuple[SourcePin, ...]:
    pinned = {pin for features in resolved.values() for group in features.values() for pin in group.items()}
    target = next(iter(resolved))
    return tuple(SourcePin(*pin, target.wheel(*pin).source_sha256) for pin in SOURCE_ONLY.items() if pin in pinned)


def _releases_of(name: str, minor: str) -> tuple[str, ...]:
    versions: set[Version] = {wheel.version for wheel in wheels_of(name)}
    return tuple(str(version) for version in sorted(versions) if minor_of(str(version)) == minor)


def _add_on_limit(name: str, minor: str) -> Limit:
    if _releases_of(name, minor):
        return Limit(name, f"=={minor}.*", "its releases follow TensorFlow's", "read")
    return Limit(name, "<0", f"it has no release for TensorFlow {minor}", "read")


def _resolve_everywhere(
    published: dict[str, Published], limits: tuple[Limit, ...], previous: Recipe | None
) -> dict[Target, Packages]:
    resolved: dict[Target, Packages] = {}
    on_linux: dict[str, dict[str, str]] = {}

    def resolve(target: Target) -> Packages | None:
        # Linux x86-64 is what gets qualified, so the others keep to its versions where they can.
        preferred = on_linux.get(target.python, {})
        if previous:
            preferred = preferred | every_pin(previous, target.platform, target.python)
        try:
            return resolve_features(target, published[target.platform], limits, preferred)
        except Unfit as error:
            print(f"left out: {error}", file=sys.stderr)
            return None

    for platform, release in published.items():
        targets = targets_of(release, platform)
        with ThreadPoolExecutor(4) as pool:
            found = {t: packages for t, packages in zip(targets, pool.map(resolve, targets), strict=True) if packages}
        resolved |= found
        if platform == PLATFORM:
            for target, features in found.items():
                on_linux[target.python] = {name: pin for group in features.values() for name, pin in group.items()}
    return resolved


def _describe_platforms(
    release: Published, published: dict[str, Published], resolved: dict[Target, Packages]
) -> Iterator[Platform1]:
    for name in PLATFORMS:
        if mine := {target: found for target, found in resolved.items() if target.platform == name}:
            patches = published[name].patches
            yield _describe(name, mine, () if patches == release.patches else patches)


def _describe(name: str, resolved: dict[Target, Packages], patches: tuple[str, ...]) -> Platform1:
    download_bytes: dict[Group, int] = {}
    for target, features in resolved.items():
        for feature in filter(None, features):
            packages = features[feature] | (features[None] if feature.endswith("-build") else {})
            download_bytes[feature] = max(download_bytes.get(feature, 0), target.download_bytes(packages))
    floor = max((target.floor for target in resolved), key=numbers)
    return Platform1(
        name=name,
        pythons=tuple(target.python for target in resolved),
        evidence="read",
        download_bytes=download_bytes,
        min_glibc=floor if name.startswith("linux") else None,
        min_os_version=floor if name.startswith("macos") else None,
        cpu_flags=("avx",) if name.endswith("x86_64") else (),
        patches=patches,
    )
