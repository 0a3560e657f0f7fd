"""Resolves many plans of one release, so that they agree with each other and with the lock from before."""

import copy
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool
from pathlib import Path

from msgspec.structs import replace

from tfsetup.accelerators.cuda.sharing import floors_for
from tfsetup.model.errors import NothingFits, TfsetupError
from tfsetup.model.plan import Plan
from tfsetup.model.request import Request
from tfsetup.model.requirement import parse_named
from tfsetup.packages.direct_url import with_credentials_from
from tfsetup.packages.lock import Lock, LockEntry, pinned_versions
from tfsetup.packages.ownership import InstalledConstraints
from tfsetup.packages.platforms import target_of
from tfsetup.packages.project_lock import LockedStack, ProjectLock, StackHeader
from tfsetup.packages.resolve import resolve
from tfsetup.packages.resolve_stack import resolve_stack
from tfsetup.packages.uv import Uv
from tfsetup.packages.uv_resolver import UvResolver
from tfsetup.packages.variants import Variant, variant_of
from tfsetup.request.locked import portable_lines
from tfsetup.tools.project.plans import machine_of

_AT_ONCE = 4
_PACKAGES_DO_NOT_FIT = ("no-solution", "no-wheel", "build-failed")  # any other failure is not the variant's


@dataclass
class VariantResolver:
    request: Request
    uv: Uv
    scratch: Path
    previous: ProjectLock | None = None
    installed: Mapping[str, str] = field(default_factory=dict)  # the venv's versions, for a first lock
    upgrading: Collection[str] = ()
    locks: dict[Variant, Lock] = field(default_factory=dict)
    failures: dict[Variant, TfsetupError] = field(default_factory=dict)
    _is_strict: bool = True
    _stacks: dict[object, tuple[LockEntry, ...]] = field(default_factory=dict)

    def resolve_some(self, plans: Sequence[Plan]) -> bool:
        """Whether any resolves. As in an install, a compiler or a waived limit is the last resort."""
        self.resolve_all(plans)
        variants = set(map(variant_of, plans))
        if self._is_strict and variants.isdisjoint(self.locks):
            self._is_strict = False
            self.failures = {variant: error for variant, error in self.failures.items() if variant not in variants}
            self.resolve_all(plans)
        return not variants.isdisjoint(self.locks)

    def resolve_all(self, plans: Sequence[Plan]) -> None:
        """One by one until the first succeeds, since the others are to take its versions."""
        waiting = [plan for plan in plans if variant_of(plan) not in {**self.locks, **self.failures}]
        while waiting and not self.locks:
            self._resolve(waiting.pop(0))
        with ThreadPool(_AT_ONCE) as pool:  # its threads do not hold up the exit after Ctrl-C
            pool.map(self._resolve, waiting)

    def _resolve(self, plan: Plan) -> None:
        self.uv.progress.detail(f"{plan.platform}, Python {plan.python}, {plan.backend}")
        plan = replace(plan, requirements=tuple(map(self._at_locked_commit, plan.requirements)))
        try:
            installed = InstalledConstraints(preferred=self._preferred(plan))
            lock = resolve(plan, self.request, self._uv_for(plan), installed, strict=self._is_strict)
        except TfsetupError as error:
            if not isinstance(error, NothingFits) and error.code not in _PACKAGES_DO_NOT_FIT:
                raise
            self.failures[variant_of(plan)] = error
        else:
            self.locks[variant_of(plan)] = lock

    def _uv_for(self, plan: Plan) -> UvResolver:
        """With a scratch folder of its own, since several run at once."""
        target = target_of([machine_of(plan.platform)], plan.python)
        return UvResolver(target.applied_to(self.uv, plan), Path(tempfile.mkdtemp(dir=self.scratch)), target.uv_options)

    def _preferred(self, plan: Plan) -> dict[str, str]:
        """The recipe's pins differ between Pythons and releases, so only this very variant's may replace them."""
        others, own = dict(self.installed), {}
        if previous := self.previous:
            others = pinned_versions(previous.entries)
            if variant_of(plan) in previous.variants:
                own = pinned_versions(previous.entries_for(variant_of(plan)))
            if previous.header.tensorflow != plan.tensorflow:
                others, own = others | own, {}
        kept = {name: version for name, version in others.items() if name not in self.upgrading}
        kept |= next((lock.versions for lock in list(self.locks.values())), {})
        preferred = {name: version for name, version in kept.items() if name not in plan.packages}
        return preferred | {name: version for name, version in own.items() if name not in self.upgrading}

    def _at_locked_commit(self, line: str) -> str:
        """A branch moves, and the lock follows it only when it is asked to."""
        wanted, previous = parse_named(line), self.previous
        if not (previous and wanted and (wanted.url or "").startswith("git+")) or wanted.name in self.upgrading:
            return line
        url = next((entry.url for entry in previous.entries if entry.name == wanted.name), None)
        if url is None or portable_lines([line], previous.path.parent)[0] not in previous.header.request.requirements:
            return line
        locked = copy.copy(wanted)
        locked.url = with_credentials_from([line], url)
        return str(locked)

    def stacks(self, plans: Sequence[Plan]) -> list[LockedStack]:
        """`plans` are of one platform, one for each capability and stack. The project's NVIDIA wheels can raise one."""
        served: dict[tuple[str, tuple[LockEntry, ...]], dict[str, list[str]]] = {}
        for variant, lock in sorted(self.locks.items()):
            site = lock.versions
            for plan in (
                each for each in plans if (each.platform, each.backend) == (variant.platform, variant.backend)
            ):
                assert plan.stack
                by_python = served.setdefault((plan.stack.name, self._stack(plan, site)), {})
                by_python.setdefault(variant.python, []).append(str(plan.gpus[0].compute_capability))
        stacks = []
        for (name, entries), by_python in served.items():
            for capabilities in dict.fromkeys(tuple(dict.fromkeys(each)) for each in by_python.values()):
                pythons = tuple(python for python, each in by_python.items() if set(each) == set(capabilities))
                stacks.append(LockedStack(StackHeader(name, plans[0].platform, pythons, capabilities), entries))
        return stacks

    def _stack(self, plan: Plan, site: dict[str, str]) -> tuple[LockEntry, ...]:
        floors = floors_for(plan, site)
        limits = tuple(limit for limit in plan.limits if limit.package in floors)
        key = (plan.platform, tuple(plan.stack_packages.items()), tuple(floors.items()), limits)
        if key not in self._stacks:
            self._stacks[key] = resolve_stack(plan, site, self._uv_for(plan))
        return self._stacks[key]
