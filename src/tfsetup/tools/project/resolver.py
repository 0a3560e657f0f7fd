"""Resolves the variants of one release, so that they agree with each other and with the lock from before."""

import copy
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool
from pathlib import Path

from msgspec.structs import replace

from tfsetup.accelerators.cuda.wheels import floors_for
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

_AT_ONCE = 6  # a resolution mostly waits for the index, but a mirror may stall if it is asked more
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

    def resolve_one(self, plans: Sequence[Plan]) -> bool:
        """Stops at the first that resolves. As in an install, a compiler or a waived limit is the last resort."""
        if any(map(self._resolve, plans)):
            return True
        if not self._is_strict:
            return False
        self._is_strict = False
        for plan in plans:
            del self.failures[variant_of(plan)]
        return self.resolve_one(plans)

    def resolve_all(self, plans: Sequence[Plan]) -> None:
        """Side by side. Each takes the versions of the first variant that was resolved, where it can."""
        waiting = [plan for plan in plans if variant_of(plan) not in self.locks | self.failures]
        with ThreadPool(_AT_ONCE) as pool:  # its threads do not hold up the exit after Ctrl-C
            pool.map(self._resolve, waiting, chunksize=1)

    def _resolve(self, plan: Plan) -> bool:
        self.uv.progress.detail(f"{plan.platform}, Python {plan.python}, {plan.backend}")
        plan = replace(plan, requirements=tuple(map(self._at_locked_commit, plan.requirements)))
        installed = InstalledConstraints(preferred=self._preferred(plan))
        try:
            lock = resolve(plan, self.request, self._uv_for(plan), installed, strict=self._is_strict)
        except TfsetupError as error:
            if not isinstance(error, NothingFits) and error.code not in _PACKAGES_DO_NOT_FIT:
                raise
            self.failures[variant_of(plan)] = error
            return False
        self.locks[variant_of(plan)] = lock
        return True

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
        platform = plans[0].platform
        questions: dict[object, tuple[Plan, dict[str, str]]] = {}
        uses: list[tuple[object, str, Plan]] = []  # each with its question's key, and its Python
        for variant, lock in sorted(self.locks.items()):
            if (variant.platform, variant.backend) != (platform, "cuda"):
                continue
            site = lock.versions
            for plan in plans:
                key = _stack_key(plan, site)
                questions.setdefault(key, (plan, site))
                uses.append((key, variant.python, plan))
        with ThreadPool(_AT_ONCE) as pool:
            answers = dict(zip(questions, pool.starmap(self._resolve_stack, questions.values()), strict=True))

        served: dict[tuple[str, tuple[LockEntry, ...]], dict[str, list[str]]] = {}
        for key, python, plan in uses:
            assert plan.stack
            by_python = served.setdefault((plan.stack.name, answers[key]), {})
            by_python.setdefault(python, []).append(str(plan.gpus[0].compute_capability))
        return [
            LockedStack(StackHeader(name, platform, pythons, capabilities), entries)
            for (name, entries), by_python in served.items()
            for capabilities, pythons in _pythons_by_capabilities(by_python).items()
        ]

    def _resolve_stack(self, plan: Plan, site: dict[str, str]) -> tuple[LockEntry, ...]:
        return resolve_stack(plan, site, self._uv_for(plan))


def _stack_key(plan: Plan, site: dict[str, str]) -> object:
    """Stacks with the same key resolve to the same wheels."""
    floors = floors_for(plan, site)
    limits = tuple(limit for limit in plan.limits if limit.package in floors)
    return tuple(plan.stack_packages.items()), tuple(floors.items()), limits


def _pythons_by_capabilities(by_python: dict[str, list[str]]) -> dict[tuple[str, ...], tuple[str, ...]]:
    grouped: dict[tuple[str, ...], tuple[str, ...]] = {}
    for python, served in by_python.items():
        capabilities = tuple(dict.fromkeys(served))
        grouped[capabilities] = (*grouped.get(capabilities, ()), python)
    return grouped
