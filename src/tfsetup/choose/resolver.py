"""The questions that the chooser puts to the package index, through uv."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from tfsetup.choose.choice import Choice
from tfsetup.choose.sources.base import LockInputs
from tfsetup.model.plan import Plan
from tfsetup.model.progress import Progress
from tfsetup.packages.indexes import folder_only, is_on, load_index_settings
from tfsetup.packages.lock import Lock
from tfsetup.packages.ownership import InstalledConstraints
from tfsetup.packages.platforms import for_python, target_of
from tfsetup.packages.published import HeldBack, freshness_floors, held_back
from tfsetup.packages.resolve import resolve
from tfsetup.packages.unqualified import newer_patch, with_release_pinned
from tfsetup.packages.uv import Uv, UvResolver


class Resolver(ABC):
    """A resolution that fails raises ResolutionConflict, or InstallFailed for a build or the network."""

    @abstractmethod
    def uv_for(self, choice: Choice) -> UvResolver:
        """With the choice's indexes, platform and Python."""

    def lock(self, choice: Choice, *, strict: bool, installed: InstalledConstraints | None = None) -> Lock:
        installed = installed or choice.installed_constraints
        return choice.source.make_lock(LockInputs(choice.plan, choice.request, installed, self.uv_for(choice), strict))

    def lock_without_recipe(self, choice: Choice, constraints: Sequence[str] = (), *, strict: bool) -> Lock:
        """What the user's requirements come to by themselves, on the choice's Python."""
        plan = replace(choice.plan, packages={}, stack=None, limits=(), add_ons=(), source_pins={})
        plan = replace(plan, constraints=(*plan.constraints, *constraints))
        return resolve(plan, choice.request, self.uv_for(choice), strict=strict)

    def newer_patch(self, choice: Choice) -> str | None:
        return newer_patch(choice.plan, self.uv_for(choice))

    def pin_unqualified(self, choice: Choice) -> Plan:
        """For a release without a recipe, whose own wheel gives the versions."""
        stays = choice.plan.tensorflow == choice.state.installed_release and not choice.inputs.options.upgrade
        return with_release_pinned(choice.plan, choice.request, self.uv_for(choice), stays=stays)

    def held_back(self, choice: Choice, lock: Lock, alone: Lock, names: Collection[str]) -> list[HeldBack]:
        return held_back(lock, alone, names, self.uv_for(choice).with_sources(choice.request.sources, choice.plan))

    def freshness_floors(self, choice: Choice, alone: Lock, names: Collection[str]) -> list[str]:
        return freshness_floors(alone, names, self.uv_for(choice).with_sources(choice.request.sources, choice.plan))


@dataclass(frozen=True)
class LocalResolver(Resolver):
    """For a venv on this machine."""

    scratch: Path
    progress: Progress

    def uv_for(self, choice: Choice) -> UvResolver:
        python = choice.find_python()
        target = ["--python", str(python)] if python else for_python(choice.plan.python)
        return UvResolver(make_uv(choice, self.scratch, self.progress), self.scratch, target)


@dataclass(frozen=True)
class RemoteResolver(Resolver):
    """For machines that are somewhere else."""

    uv: Uv
    scratch: Path

    def uv_for(self, choice: Choice) -> UvResolver:
        target = target_of(choice.inputs.machines, choice.plan.python)
        return UvResolver(target.applied_to(self.uv, choice.plan), self.scratch, target.uv_options)


def make_uv(choice: Choice, scratch: Path, progress: Progress) -> Uv:
    """With the indexes and the cache of an install. Under --no-cache, the cache is in `scratch`."""
    options, merged, venv = choice.inputs.options, choice.inputs.merged, choice.state.venv
    if options.wheel_folder:
        indexes = folder_only(options.wheel_folder)
    else:
        indexes = load_index_settings(merged.index_url, venv.root if venv else None).with_index_of(choice.plan.build)
    has_no_cache = options.no_cache or (not options.cache_dir and is_on(os.environ.get("UV_NO_CACHE")))
    return Uv(indexes, scratch / "cache" if has_no_cache else merged.cache_dir, progress)
