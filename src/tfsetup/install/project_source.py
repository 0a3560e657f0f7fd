"""Packages from a project's lock: those for this platform and Python, and the stack for these GPUs."""

import contextlib
import dataclasses
from dataclasses import dataclass

from msgspec.structs import replace

from tfsetup.accelerators.cuda.wheels import stack_of, without_stack
from tfsetup.accelerators.known import accelerator_of
from tfsetup.environment.state import recorded_entries
from tfsetup.install.interpreter import version_named
from tfsetup.install.package_source import FromLock, LockInputs, PackageSource, PlanFor
from tfsetup.model.base import minor_of, numbers, span
from tfsetup.model.errors import NothingFits
from tfsetup.model.fixes import RetryWith
from tfsetup.model.machine import Machine, gpu_name
from tfsetup.model.manifest import Manifest
from tfsetup.model.plan import Plan, outside_limits
from tfsetup.model.request import Request
from tfsetup.model.requirement import applies, name_of, other_requirements, parse_named, satisfies
from tfsetup.packages.direct_url import changed_sources, with_credentials_from
from tfsetup.packages.lock import Lock, LockEntry, metadata_of, not_among, pinned_versions
from tfsetup.packages.project_lock import RENEW, LockedStack, ProjectLock
from tfsetup.packages.resolve import resolve
from tfsetup.packages.variants import Variant
from tfsetup.plan.add_ons import with_add_ons
from tfsetup.plan.planner import USE_THE_CPU
from tfsetup.plan.violations import violations

_WITHOUT_LOCK = RetryWith("Or install without the project", ("--no-project",), without=("--lock",))


@dataclass(frozen=True)
class FromProjectLock(PackageSource):
    """The venv's own requirements are added around the lock, and move nothing in it."""

    project_lock: ProjectLock

    chooses_packages = False

    def plan(self, request: Request, machine: Machine, plan_for: PlanFor) -> tuple[Request, Plan]:
        release = self.project_lock.header.tensorflow
        as_locked = replace(request, tensorflow=f"=={release}", python_range=self._python_range(request, machine))
        try:
            plan = self._plan_for_same_device(as_locked, machine, plan_for)
        except NothingFits as refusal:
            if advice := self._advice_for_gpu(request, plan_for):
                raise NothingFits(
                    refusal.code,
                    f"{self._name} holds a release that does not fit\n{refusal.message}",
                    [advice, USE_THE_CPU],
                ) from None
            raise
        plan = self._with_own_reasons(self._with_locked_versions(plan, request), str(as_locked.python_range))
        if machine.nvidia_gpus and request.target is None and not accelerator_of(plan).is_gpu:
            plan = self._explain_unused_gpu(plan, request, machine, plan_for)
        return request, plan

    @property
    def _name(self) -> str:
        return self.project_lock.path.name

    def _python_range(self, request: Request, machine: Machine) -> str:
        """The Pythons that are locked for this platform, as a specifier."""
        header = self.project_lock.header
        pythons = sorted(
            {each for of in header.variants.get(machine.platform, {}).values() for each in of}, key=numbers
        )
        if not pythons:
            raise NothingFits(
                "lock-does-not-fit",
                f"{self._name} has no packages for {machine.platform}\nIt is for {', '.join(header.variants)}.",
                f'Add "{machine.platform}" to `platforms` in [tool.tfsetup], and run `tfsetup lock`.',
            )
        if request.python and (asked := minor_of(version_named(request.python))) not in pythons:
            raise NothingFits(
                "lock-does-not-fit",
                f"{self._name} is for Python {span(pythons)} on {machine.platform}, not {asked}",
                [RetryWith("Use one of those", ("--python", pythons[-1])), "Or change `python` in [tool.tfsetup]."],
            )
        first, last = numbers(pythons[0])[1], numbers(pythons[-1])[1]
        gaps = [f"!=3.{minor}.*" for minor in range(first, last) if f"3.{minor}" not in pythons]
        return ",".join([f">=3.{first}", f"<3.{last + 1}", *gaps])

    def _advice_for_gpu(self, request: Request, plan_for: PlanFor) -> str | None:
        """What to change in the project, if another release can use the GPU."""
        others = f"!={minor_of(self.project_lock.header.tensorflow)}.*"
        free = replace(request, target="gpu", tensorflow=others, requirements=other_requirements(request.requirements))
        for trial in (free, replace(free, requirements=(), constraints=(), python=None, python_range=None)):
            with contextlib.suppress(NothingFits):
                plan = plan_for(trial)
                keys = f'tf = "{minor_of(plan.tensorflow)}"'
                if request.python and minor_of(version_named(request.python)) != plan.python:
                    keys += f' and python = "{plan.python}"'
                pins = [line for line in request.requirements if line not in free.requirements]
                loosen = f", loosen the requirement {pins[0]}" if pins else ""
                return f"Set {keys} in [tool.tfsetup]{loosen}, and run `tfsetup lock`."
        return None

    def _explain_unused_gpu(self, plan: Plan, request: Request, machine: Machine, plan_for: PlanFor) -> Plan:
        advice = self._advice_for_gpu(request, plan_for)
        if advice is None or self.job.given_up:
            return plan  # the lock is not the cause, and the planner has said what is
        gpu = gpu_name(machine.nvidia_gpus[0])
        warning = f"{self._name} holds TensorFlow {plan.tensorflow}, which cannot use the {gpu}. {advice}"
        # The planner's own advice names options, which would leave the lock.
        why = "\n".join(line for line in plan.reasons[0].splitlines() if ":  " not in line)
        return replace(plan, reasons=(why, *plan.reasons[1:]), warnings=(*plan.warnings, warning))

    def _with_own_reasons(self, plan: Plan, python_range: str) -> Plan:
        """The planner took the lock's release and Pythons for the user's own wishes."""
        why, *others = (each for each in plan.reasons if not each.startswith(f"TensorFlow {plan.tensorflow} is the"))
        release = f"TensorFlow {plan.tensorflow} and the other versions are those of {self._name}."
        python = f"Python {plan.python} is installed, and the lock covers it."
        reasons = (why, release, *(python if python_range in each else each for each in others))
        return replace(plan, reasons=reasons, rejected=())

    def _with_locked_versions(self, plan: Plan, request: Request) -> Plan:
        variant = Variant(plan.platform, plan.python, plan.backend)
        if variant not in self.project_lock.variants:
            why = 'The project has target = "cpu".' if self.project_lock.header.request.cpu_only else ""
            message = f"{self._name} has no packages for {accelerator_of(plan).label} on Python {plan.python}\n{why}"
            raise NothingFits(
                "lock-does-not-fit", message.strip(), [RetryWith("Use the CPU", ("--cpu",), ("--gpu",)), _WITHOUT_LOCK]
            )
        site = pinned_versions(self.project_lock.entries_for(variant))
        self._refuse_other_versions(plan, site)
        pinned = without_stack(plan).packages.keys() | plan.build_names
        packages = {name: version for name, version in site.items() if name in pinned}
        if plan.cuda:
            stack = self._stack_for(plan, request)
            packages |= stack.versions
            plan = replace(plan, cuda=replace(plan.cuda, name=stack.header.name, packages=tuple(stack.versions)))
        plan = replace(plan, packages=dict(sorted(packages.items())))
        plan = with_add_ons(plan, site)
        if problems := violations(without_stack(plan), site):
            message = "\n".join([f"{self._name} has versions that this tfsetup knows not to work", *problems])
            raise NothingFits("lock-does-not-fit", message, RENEW)
        return plan

    def _stack_for(self, plan: Plan, request: Request) -> LockedStack:
        """The one that the planner chose. Another tfsetup may have locked others, and one that serves will do."""
        assert plan.cuda
        planned, needed = plan.cuda.name, {gpu.compute_capability for gpu in plan.gpus}
        failed = {attempt.stack for attempt in self.job.given_up}
        usable = [
            stack
            for stack in self._stacks_of(plan)
            if stack.header.name == planned
            or (needed <= {*stack.header.capabilities} and stack.header.name not in failed)
            if request.allow_unsupported or not outside_limits(stack.versions, plan.limits)
        ]
        if not usable:
            gpus = " and the ".join(dict.fromkeys(map(gpu_name, plan.gpus)))
            raise NothingFits("lock-does-not-fit", f"{self._name} has no CUDA stack for the {gpus}", RENEW)
        return max(usable, key=lambda each: (each.header.name == planned, needed <= {*each.header.capabilities}))

    def _stacks_of(self, plan: Plan) -> list[LockedStack]:
        stacks = self.project_lock.stacks
        return [each for each in stacks if each.header.platform == plan.platform and plan.python in each.header.pythons]

    def _own_lines(self, lines: tuple[str, ...]) -> tuple[str, ...]:
        assert self.job.project
        return tuple(line for line in lines if line not in self.job.project.request.project_lines)

    def _refuse_other_versions(self, plan: Plan, site: dict[str, str]) -> None:
        for line in self._own_lines(plan.requirements + plan.constraints):
            wanted = parse_named(line)
            if wanted is None or wanted.name not in site or not applies(wanted, plan.platform, plan.python):
                continue
            if wanted.url or not satisfies(site[wanted.name], wanted.specifier):
                is_remembered = line in plan.requirements and line not in self.job.request.requirements
                raise NothingFits(
                    "requirements-clash",
                    f"you require {line}, and {self._name} has {wanted.name} {site[wanted.name]}",
                    [
                        RetryWith("Drop that earlier requirement", ("--without", wanted.name)) if is_remembered else "",
                        "To change it for everyone, put it into pyproject.toml and run `tfsetup lock`.",
                        _WITHOUT_LOCK,
                    ],
                )

    def _lock_for(self, plan: Plan, request: Request) -> Lock:
        entries = self.project_lock.entries_for(Variant(plan.platform, plan.python, plan.backend))
        stack = next((each.entries for each in self._stacks_of(plan) if each.versions == stack_of(plan)), ())
        return Lock(
            metadata_of(plan, request), tuple(_with_credentials(each, plan.requirements) for each in entries), stack
        )

    def may_be_met_by(self, manifest: Manifest, plan: Plan) -> bool:
        lock = self._lock_for(plan, manifest.request)
        if not lock.versions.items() <= manifest.installed.items() or lock.stack_versions != manifest.stack:
            return False
        if len(manifest.installed) > len(lock.entries) and not self._own_lines(plan.requirements):
            return False
        recorded = recorded_entries(self.job.venv)
        return not (
            not_among(lock.entries, recorded) or changed_sources(plan.requirements, self.state.packages, recorded)
        )

    def make_lock(self, inputs: LockInputs) -> Lock:
        lock = self._lock_for(inputs.plan, inputs.request)
        if own := self._own_lines(inputs.plan.requirements):
            inputs.uv.progress.step(f"Resolving {', '.join(map(name_of, own))} around {self._name}")
            pins = tuple(f"{name}=={version}" for name, version in lock.versions.items())
            located = tuple(entry.requirement for entry in lock.entries if entry.url)
            plan = replace(
                without_stack(inputs.plan), requirements=own + located, constraints=inputs.plan.constraints + pins
            )
            resolved = resolve(plan, inputs.request, inputs.uv, inputs.scratch, inputs.target, inputs.survey)
            taken = {entry.name or entry.url for entry in lock.entries} | inputs.plan.build_names
            others = tuple(entry for entry in resolved.entries if (entry.name or entry.url) not in taken)
            lock = dataclasses.replace(lock, entries=lock.entries + others)
        return FromLock(self.job, self.state, lock).make_lock(inputs)


def _with_credentials(entry: LockEntry, lines: tuple[str, ...]) -> LockEntry:
    if entry.url is None:
        return entry
    url = with_credentials_from(lines, entry.url)
    return dataclasses.replace(entry, requirement=entry.requirement.replace(entry.url, url), url=url)
