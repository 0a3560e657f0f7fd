"""What tfsetup refuses in a venv whose packages another tool owns, each with the command that ends the refusal."""

import contextlib
import dataclasses
from collections.abc import Callable

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tfsetup.accelerators.known import accelerator_of
from tfsetup.choose.inputs import Inputs
from tfsetup.choose.managed.commands import adding, lines_for_release, lines_within, removing, with_uv_pip
from tfsetup.choose.managed.holdings import Holdings
from tfsetup.choose.managed.python import APART, leaving_hooks_only
from tfsetup.choose.managed.unmet import refuse_unwanted, release_bounds, unmet_lines
from tfsetup.model.base import minor_of
from tfsetup.model.errors import BadInput, NothingFits, RetryWith, Step
from tfsetup.model.plan import Plan, outside_limits
from tfsetup.model.request import NIGHTLY, Request
from tfsetup.model.requirement import KERAS_BUILDS, TENSORFLOW_BUILDS, in_short, satisfies
from tfsetup.packages.installed import damaged_files
from tfsetup.plan.limits import violations
from tfsetup.plan.refusal import USE_THE_CPU
from tfsetup.request.options import InstallOptions


@dataclasses.dataclass(frozen=True)
class Refusals:
    inputs: Inputs
    holdings: Holdings
    best_release: Callable[[Request, str | None], Plan]  # within some bounds, for the same machine and Python

    def through_the_tool(self, step: Step, request: Request) -> list[Step]:
        """Turns the advice to give --tf into the line that has the same effect here."""
        release = release_in(step)
        if not isinstance(step, RetryWith) or release is None or "--python" in step.options:
            return [step]
        with contextlib.suppress(NothingFits):
            target = self.best_release(request, f"=={release}.*")
            if not satisfies(target.tensorflow, release_bounds(self.inputs.merged.request, self.holdings)):
                return [step]  # the user's own --tf has to go first, or it would ask for the old line again
            return list(adding(step.purpose, self._lines_for(target, f"=={release}.*", request), self.holdings))
        return []

    def _lines_for(self, target: Plan, versions: str, request: Request) -> list[str]:
        holdings = self.holdings
        lines = lines_for_release(target, versions, holdings, self.inputs.recipes)
        return lines + unmet_lines(request, target.tensorflow, holdings)

    def check_options(self, request: Request) -> None:
        holdings, options = self.holdings, self.inputs.options
        release, bounds = holdings.release, release_bounds(request, holdings)
        if request.tensorflow == NIGHTLY:
            raise NothingFits("packages-do-not-fit", f"{holdings.holder} decides which TensorFlow it has", APART)
        if release is None:
            raise self._no_tensorflow(request, bounds)
        refuse_unwanted([*options.without, *(["tensorboard"] if request.tensorboard is False else [])], holdings)
        if not satisfies(release, bounds):
            target = self.best_release(request, bounds)
            raise self.other_release(target, _versions_to_add(target, bounds, release), request)
        if wants_newest(options):
            target = self.best_release(request, bounds or request.tensorflow)
            if Version(target.tensorflow) > Version(release):
                raise self.other_release(target, _versions_to_add(target, bounds, release), request)
        if lines := unmet_lines(request, release, holdings):
            steps: list[Step] = [*adding("Add it first", lines, holdings), *self._ways_without_keras_2(request, lines)]
            raise NothingFits("packages-do-not-fit", f"{holdings.holder} lacks {in_short(lines)}{self._why_not}", steps)

    @property
    def _why_not(self) -> str:
        files = self.holdings.files
        return f"\nOnly {files.project.name if files else 'its own tool'} changes its packages. Nothing was changed."

    def _ways_without_keras_2(self, request: Request, lines: list[str]) -> list[Step]:
        """For a venv that only remembers the option."""
        given = self.inputs.options.request
        is_typed = given.legacy_keras or given.keras or {"keras", "legacy-keras"} & {*request.project_keys}
        is_remembered = not is_typed and any(line.startswith("tf-keras") for line in lines)
        return [RetryWith("Or go back to Keras 3", ("--no-legacy-keras",))] if is_remembered else []

    def _no_tensorflow(self, request: Request, bounds: str) -> BadInput:
        holdings, files = self.holdings, self.holdings.files
        if files and not self.inputs.options.sync and files.project.lock_file.exists():
            locked = files.synced(holdings.platform, holdings.python)
            if any(package.name in holdings.build_names for package in locked):
                message = "only hooks are to be added, and the venv has no TensorFlow"
                return BadInput("no-tensorflow", message, leaving_hooks_only(files))
        if files and (extras := [extra for extra in files.extras_with_tensorflow if extra not in files.extras]):
            steps = [RetryWith(f"With {extra}", ("--extra", extra), ("--hooks-only",)) for extra in extras]
            return BadInput("no-tensorflow", f"the project has TensorFlow only in {', '.join(extras)}", steps)
        target = self.best_release(request, bounds or None)
        is_newest = not bounds and minor_of(target.tensorflow) == self.inputs.recipes.releases[0].minor
        lines = self._lines_for(target, "" if is_newest else _versions_to_add(target, bounds, "0.0"), request)
        message = f"{holdings.holder} has no TensorFlow{self._why_not}"
        return BadInput("no-tensorflow", message, adding("Add it first", lines, holdings))

    def other_release(self, target: Plan, versions: str, request: Request) -> NothingFits:
        holdings = self.holdings
        message = f"{holdings.holder} has TensorFlow {holdings.release}, and not tensorflow{versions}{self._why_not}"
        steps: list[Step] = [*adding("Change it first", self._lines_for(target, versions, request), holdings)]
        if "tf" in request.project_keys and self.inputs.options.request.tensorflow is None:
            steps.append("Or remove `tf` from [tool.tfsetup].")
        return NothingFits("packages-do-not-fit", message, steps)

    def check_files(self) -> None:
        """A sync mends it."""
        packages, files = self.inputs.state.packages, self.holdings.files
        for name in () if self.inputs.options.sync else sorted(packages.keys() & (TENSORFLOW_BUILDS | KERAS_BUILDS)):
            if lost := damaged_files(packages[name], packages.values()):
                pin = f"{name}=={packages[name].version}"
                again = with_uv_pip("Install it again", "install", ("--reinstall-package", name, pin), self.holdings)
                step = leaving_hooks_only(files) if files else again
                message = f"{packages[name]} has lost all or part of {in_short(lost, 1)}"
                raise NothingFits("package-files-missing", message, step)

    def check_limits(self, plan: Plan, private: dict[str, str]) -> None:
        holdings = dataclasses.replace(self.holdings, versions=self.holdings.versions | private)
        problems = violations(plan, holdings.versions)
        if not problems:
            return
        accelerator, broken = accelerator_of(plan), outside_limits(holdings.versions, plan.limits)
        lacking = [name for name in plan.packages if accelerator.needs_package(name) and name not in holdings.versions]
        going = [name for name, limit in broken.items() if limit.versions == "<0"]
        going += holdings.builds if holdings.build_names.intersection(lacking) else []
        lines = [f"{name}=={plan.packages[name]}" for name in lacking] + lines_within(plan.limits, holdings)
        steps = [removing("Remove it first", going, holdings)] if going else adding("Change it first", lines, holdings)
        summary = f"{holdings.holder}'s packages do not suit TensorFlow {holdings.release} for {accelerator.label}"
        on_the_cpu = [USE_THE_CPU] if lacking else []
        raise NothingFits("packages-do-not-fit", "\n".join([summary, *problems]), [*steps, *on_the_cpu])


def wants_newest(options: InstallOptions) -> bool:
    return options.upgrade or options.request.tensorflow == ""


def release_in(step: Step) -> str | None:
    options = step.options if isinstance(step, RetryWith) else ()
    return options[options.index("--tf") + 1] if "--tf" in options else None


def _versions_to_add(target: Plan, bounds: str, present: str) -> str:
    """A minor release, so that the project still gets its patches, unless that would not bring the `target`."""
    minor = minor_of(target.tensorflow)
    named = {clause.version for clause in SpecifierSet(bounds)} - {f"{minor}.*"}
    if any(version.startswith(f"{minor}.") for version in named):
        return f"=={target.tensorflow}"
    return f"~={target.tensorflow}" if minor == minor_of(present) else f"=={minor}.*"
