"""Drafts the builds that only old releases have: Apple's own, tensorflow-gpu, and CUDA on native Windows."""

from msgspec.structs import replace

from recipe_tools.cuda import PLATFORM, draft_cuda
from recipe_tools.wheels import Target
from tfsetup.recipes.schema import Build, BuildPlatform, Pins, Recipe

_APPLE, _WINDOWS = "macos-aarch64", "windows-x86_64"


def with_apple_builds(recipe: Recipe) -> Recipe:
    """Where Apple silicon has tensorflow-macos and no `tensorflow`, its builds are of that distribution."""
    platform = recipe.platform(_APPLE)
    if platform is None:
        return recipe
    standard = next(build for build in recipe.builds_on(_APPLE) if build.accelerator == "cpu")
    if "tensorflow" in recipe.packages(standard, _APPLE, platform.pythons[0]):
        return recipe
    on_apple = tuple(platform for platform in standard.platforms if platform.name == _APPLE)
    builds = []
    for build in recipe.builds:
        if build is standard:
            builds.append(
                replace(build, platforms=tuple(platform for platform in build.platforms if platform not in on_apple))
            )
            builds.append(Build("macos", "tensorflow-macos", "cpu", on_apple))
        else:
            builds.append(replace(build, distribution="tensorflow-macos") if build.accelerator == "metal" else build)
    return replace(recipe, builds=tuple(builds), pins=_shared_with("macos", recipe.pins))


def with_windows_cuda(recipe: Recipe, previous: Recipe) -> Recipe:
    """Drafts anew the CUDA build for Windows that `previous` has, if any. Its wheel is that of the standard build."""
    written = next((build for build in previous.builds_on(_WINDOWS) if build.cuda), None)
    if written is None:
        return recipe
    standard = next(build for build in recipe.builds if build.name == "standard")
    target = Target(_WINDOWS, recipe.pythons(standard, _WINDOWS)[-1])
    platforms = tuple(platform for platform in standard.platforms if platform.name == _WINDOWS)
    build = replace(written, platforms=platforms, cuda=draft_cuda(target, recipe.version, written.cuda))
    return replace(recipe, builds=(*recipe.builds, build), pins=_shared_with(build.name, recipe.pins))


def gpu_build_of(recipe: Recipe) -> Build | None:
    return next((build for build in recipe.builds if build.distribution == "tensorflow-gpu"), None)


def with_gpu_build(recipe: Recipe, previous: Recipe) -> Recipe:
    """Before 2.1, the CUDA build is tensorflow-gpu. It requires what `tensorflow` does, and `prove` checks that."""
    written = gpu_build_of(previous)
    if written is None:
        return recipe
    target = Target(PLATFORM, recipe.pythons(recipe.builds[0], PLATFORM)[-1])
    pins = Pins({written.distribution: recipe.version}, builds=(written.name,))
    recipe = replace(recipe, pins=(*recipe.pins, pins))
    size = target.download_bytes(recipe.packages(written, PLATFORM, target.python))
    cuda = draft_cuda(target, recipe.version, written.cuda, written.distribution)
    build = replace(written, platforms=(BuildPlatform(PLATFORM, size),), cuda=cuda)
    return replace(recipe, builds=(*recipe.builds, build))


def _shared_with(build: str, pins: tuple[Pins, ...]) -> tuple[Pins, ...]:
    """Gives `build` the pins of the standard build."""
    return tuple(
        replace(pin_set, builds=(*pin_set.builds, build)) if "standard" in pin_set.builds else pin_set
        for pin_set in pins
    )
