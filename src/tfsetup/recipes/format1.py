"""Format 1 of a recipe, which had no builds: three features of its pins stood for them."""

from typing import Literal

from msgspec.structs import asdict, replace

from tfsetup.model.base import Strict
from tfsetup.model.requirement import TENSORFLOW_BUILDS
from tfsetup.recipes.schema import (
    Build,
    BuildPlatform,
    Cuda,
    Limit,
    Minor,
    PackageName,
    PackageVersion,
    Pins,
    Platform,
    Recipe,
    Release,
)

Group = Literal["cpu-build", "full-build", "metal", "tensorboard", "legacy-keras"]
_BUILDS_OF_GROUP = {"cpu-build": ("cpu",), "full-build": ("standard", "cuda", "metal"), "metal": ("metal",)}


class Platform1(Platform, frozen=True):
    download_bytes: dict[Group, int] = {}  # type: ignore[assignment]


class Pins1(Strict, frozen=True):
    packages: dict[PackageName, PackageVersion]
    platforms: tuple[str, ...] = ()
    pythons: tuple[Minor, ...] = ()
    feature: Group | None = None


class Cuda1(Cuda, frozen=True, kw_only=True):
    platforms: tuple[str, ...]


class Recipe1(Strict, frozen=True):
    format: Literal[1]
    version: Release
    platforms: tuple[Platform1, ...]
    pins: tuple[Pins1, ...]
    other_patches: tuple[Release, ...] = ()
    limits: tuple[Limit, ...] = ()
    cuda: Cuda1 | None = None


def migrate(old: Recipe1) -> Recipe:
    builds = tuple(build for build in _builds(old) if build.platforms)
    names = {build.name for build in builds}
    pins = tuple(filter(None, (_pins(old_pins, names) for old_pins in old.pins)))
    return Recipe(2, old.version, tuple(map(_platform, old.platforms)), pins, builds, old.other_patches, old.limits)


def _platform(old: Platform1) -> Platform:
    sizes = {group: size for group, size in old.download_bytes.items() if group not in _BUILDS_OF_GROUP}
    fields = asdict(old)
    fields["download_bytes"] = sizes
    return Platform(**fields)


def _pins(old: Pins1, build_names: set[str]) -> Pins | None:
    if old.feature is None or old.feature not in _BUILDS_OF_GROUP:
        return Pins(**asdict(old))
    builds = tuple(name for name in _BUILDS_OF_GROUP[old.feature] if name in build_names)
    return Pins(old.packages, old.platforms, old.pythons, builds=builds) if builds else None


def _builds(old: Recipe1) -> list[Build]:
    full = [BuildPlatform(platform.name, platform.download_bytes.get("full-build", 0)) for platform in old.platforms]
    with_cuda = tuple(platform for platform in full if old.cuda and platform.name in old.cuda.platforms)
    cuda = old.cuda and _cuda(old.cuda)
    small = [name for pins in old.pins if pins.feature == "cpu-build" for name in pins.packages]
    small_name = next((name for name in small if name in TENSORFLOW_BUILDS), "tensorflow-cpu")
    return [
        Build("cpu", small_name, "cpu", _platforms_with(old, "cpu-build")),
        Build("standard", "tensorflow", "cpu", tuple(platform for platform in full if platform not in with_cuda)),
        Build("cuda", "tensorflow", "cuda", with_cuda, cuda=cuda),
        Build("metal", "tensorflow", "metal", _platforms_with(old, "metal", "full-build")),
    ]


def _cuda(old: Cuda1) -> Cuda:
    """Format 1 preferred the smallest stack, whatever their order."""
    cuda = Cuda(**{name: getattr(old, name) for name in Cuda.__struct_fields__})
    return replace(cuda, stacks=tuple(sorted(cuda.stacks, key=lambda stack: stack.download_bytes)))


def _platforms_with(old: Recipe1, group: Group, *others: Group) -> tuple[BuildPlatform, ...]:
    """Where `group` has pins. `others` count towards the download."""
    of_group = [Pins(pins.packages, pins.platforms, pins.pythons) for pins in old.pins if pins.feature == group]
    found = []
    for platform in old.platforms:
        name = platform.name
        pythons = tuple(python for python in platform.pythons if any(pins.apply_to(name, python) for pins in of_group))
        size = sum(platform.download_bytes.get(part, 0) for part in (group, *others))
        if pythons:
            found.append(BuildPlatform(name, size, () if pythons == platform.pythons else pythons))
    return tuple(found)
