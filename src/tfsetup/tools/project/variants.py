"""Plans and resolves one release for every kind of machine that a team may have."""

import contextlib
import copy
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool
from pathlib import Path

import msgspec
from msgspec.structs import replace

from tfsetup.accelerators.base import PlannerInput
from tfsetup.accelerators.cuda.fit import served_by
from tfsetup.accelerators.cuda.wheels import floors_for
from tfsetup.accelerators.known import gpu_accelerator
from tfsetup.model.base import numbers
from tfsetup.model.errors import NothingFits, TfsetupError
from tfsetup.model.machine import Gpu, Machine
from tfsetup.model.plan import Plan, Rejection, failed_verification
from tfsetup.model.request import Request
from tfsetup.model.requirement import allows_python, parse_named
from tfsetup.packages.direct_url import with_credentials_from
from tfsetup.packages.lock import Lock, LockEntry, pinned_versions
from tfsetup.packages.ownership import InstalledConstraints
from tfsetup.packages.platforms import target_of
from tfsetup.packages.project_lock import LockedStack, ProjectLock, StackHeader, Variant, variant_of
from tfsetup.packages.resolve import resolve
from tfsetup.packages.resolve_stack import resolve_stack
from tfsetup.packages.uv import Uv, UvResolver
from tfsetup.plan.planner import make_plan
from tfsetup.recipes.schema import Recipes
from tfsetup.request.locked import portable_lines


def machine_of(platform: str) -> Machine:
    """An ordinary one."""
    system, _, arch = platform.partition("-")
    return msgspec.convert({"os": system, "arch": arch}, Machine)


class ReleasePlans:
    def __init__(self, request: Request, release: str, recipes: Recipes) -> None:
        """`request` names no device."""
        self.request = replace(request, tensorflow=f"=={release}")
        self.release = release
        # Planning is quicker without the other releases.
        self._recipes = replace(recipes, releases=recipes.of_minor(release))

    def _plan(self, platform: str, request: Request, failed: tuple[Rejection, ...] = ()) -> Plan:
        machines = [machine_of(platform)]
        return make_plan(
            PlannerInput(machines, request, self._recipes, described=True, missing_python="assume", rejections=failed)
        )

    def for_cpu(self, platform: str) -> list[Plan]:
        """One for each Python, the newest first. Raises NothingFits if there is none."""
        request = replace(self.request, target="cpu")
        return self._for_each_python(platform, request, self._plan(platform, request))

    def for_gpu(self, platform: str) -> list[Plan]:
        """Likewise, but empty if there is none. Which NVIDIA GPU it is matters only to the stack."""
        first = next(self.for_each_gpu(platform), None)
        request = replace(self.request, target="gpu", assume_gpus=first.gpus if first else ())
        with contextlib.suppress(NothingFits):
            return self._for_each_python(platform, request, first or self._plan(platform, request))
        return []

    def _for_each_python(self, platform: str, request: Request, first: Plan) -> list[Plan]:
        plans = {first.python: first}
        for python in [] if request.python else self._pythons(platform):
            with contextlib.suppress(NothingFits):
                plans[python] = self._plan(platform, replace(request, python=python))
        return [plans[python] for python in sorted(plans, key=numbers, reverse=True)]

    def _pythons(self, platform: str) -> set[str]:
        known: set[str] = set()
        for recipe in self._recipes.releases:
            for build in recipe.builds:
                known.update(recipe.pythons(build, platform))
        return {python for python in known if allows_python(self.request.python_range or "", python)}

    def for_each_gpu(self, platform: str) -> Iterator[Plan]:
        """A plan for each capability and each stack that serves it, so that an install can go on to the next."""
        stack_counts = self._stacks_per_capability(platform)
        for capability in sorted(stack_counts, key=numbers):
            request = replace(self.request, target="gpu", assume_gpus=(Gpu(compute_capability=capability),))
            failed: tuple[Rejection, ...] = ()
            with contextlib.suppress(NothingFits):
                for _ in range(stack_counts[capability]):
                    plan = self._plan(platform, request, failed)
                    assert plan.stack
                    failed += (failed_verification(self.release, plan.stack.name),)
                    yield plan

    def _stacks_per_capability(self, platform: str) -> Counter[str]:
        counts: Counter[str] = Counter()
        if gpu_accelerator(machine_of(platform)).backend != "cuda":
            return counts
        for recipe in self._recipes.releases:
            for cuda in filter(None, (build.cuda for build in recipe.builds_on(platform))):
                for stack in cuda.stacks:
                    counts.update(served_by(cuda, stack, self._recipes.drivers))
        return counts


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
