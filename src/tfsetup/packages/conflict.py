"""Says in a few lines why a resolution failed. The resolver's whole explanation goes into a log."""

from collections.abc import Iterable, Mapping

from tfsetup.accelerators.cuda.wheels import rival_wheels
from tfsetup.model.errors import NothingFits
from tfsetup.model.plan import Plan
from tfsetup.model.redact import redact
from tfsetup.model.requirement import name_of, rival_builds, satisfies
from tfsetup.packages.ownership import InstalledRequirement
from tfsetup.packages.uv_failures import UvFailure, write_log

_MOST_LINES = 4
_LONGEST_QUOTED_OUTPUT = 500


class ResolutionConflict(NothingFits):
    def __init__(self, message: str, fix: str, requirements: list[str], failure: UvFailure | None = None) -> None:
        super().__init__("requirements-clash", message, fix)
        self.requirements = requirements  # the user's requirements and packages that take part
        self.uv_output = failure.explanation if failure else ""
        self.packages = failure.packages if failure else set(map(name_of, requirements))
        self.unknown_packages = failure.unknown_packages if failure else []
        self.depends_on_python = bool(failure and failure.depends_on_python)
        self.can_relax = False  # whether a resolution that is not strict would have gone on

    def with_uv_output(self) -> "ResolutionConflict":
        """For the one conflict that the user gets to see."""
        if len(self.uv_output) <= _LONGEST_QUOTED_OUTPUT:
            self.message = f"{self.message}\n{self.uv_output}".strip()
        elif path := write_log("resolution", self.uv_output):
            self.message += f"\nThe resolver's proof is in {path}"
        self.uv_output = ""
        return self


def describe_conflict(
    failure: UvFailure, plan: Plan, installed: Iterable[InstalledRequirement], *, only_wheels: bool
) -> ResolutionConflict:
    lines = [redact(line) for line in (*plan.requirements, *plan.constraints) if name_of(line) in failure.packages]
    needs = [need for need in installed if need.requirement.name in failure.packages and need.requirement.specifier]
    involved = list(dict.fromkeys(lines + [need.package for need in needs]))
    if failure.is_index_lacking_package:
        fix = "Check its name. If another index has it, put --extra-index-url URL into your requirements file."
        return ResolutionConflict(f"the index has no package {failure.unknown_packages[0]}", fix, involved, failure)

    subject = f"TensorFlow {plan.tensorflow} and your packages" if plan.packages else "your packages"
    where = f" on Python {plan.python}" if failure.depends_on_python else ""
    message = [f"{subject} cannot be installed together{where}"]
    if lines:
        message.append(f"You require {', '.join(_first(lines))}.")
    message += _first([f"Your {need.package} needs {need.requirement}." for need in needs])
    message += _first(_needs_of_tensorflow(failure, plan))
    fix = "Loosen or drop one of these requirements, or use separate venvs."
    if only_wheels and failure.lacks_wheels:
        fix = "One of them has no wheel. To build it, use --no-only-wheels, and remove any --only-binary."
    return ResolutionConflict("\n".join(message), fix, involved, failure)


def _needs_of_tensorflow(failure: UvFailure, plan: Plan) -> list[str]:
    release, needs = f"TensorFlow {plan.tensorflow}", []
    for name, folder in rival_builds(plan.packages).items():
        if failure.mentions(f"{name}<0"):
            needs.append(f"{name} would write over the folder {folder} that {release} brings.")
    for limit in plan.site_limits:
        if limit.package in failure.packages:
            needs.append(f"{release} needs {limit.package}{limit.versions}: {limit.reason.rstrip('.')}.")
    if rivals := failure.packages.intersection(rival_wheels(plan.packages)):
        needs.append(f"{min(rivals)} would write the same files as the CUDA wheels that TensorFlow needs.")
    return needs


def _first(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _MOST_LINES else [*lines[:_MOST_LINES], f"and {len(lines) - _MOST_LINES} more"]


def refuse_broken_requirements(versions: Mapping[str, str | None], installed: Iterable[InstalledRequirement]) -> None:
    """`versions` is what the venv is going to have. None marks a package that it cannot have."""
    for need in installed:
        name = need.requirement.name
        version = versions.get(name, "")
        if version is None:
            why = "which writes the same files as the CUDA wheels that this TensorFlow needs"
        elif version and not satisfies(version, need.requirement.specifier):
            why = f"and this would install {version}"
        else:
            continue
        raise ResolutionConflict(
            f"your {need.package} needs {name}{need.requirement.specifier}, {why}",
            "Give TensorFlow a venv of its own with --venv DIR, or change that package first.",
            [need.package],
        )
