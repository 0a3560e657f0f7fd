"""Says in a few lines why a resolution failed. The resolver's whole proof goes into a log."""

import re
from collections.abc import Iterable

from tfsetup.accelerators.cuda.wheels import rival_wheels
from tfsetup.model.errors import NothingFits
from tfsetup.model.plan import Plan
from tfsetup.model.redact import redact
from tfsetup.model.requirement import name_of, rival_builds, satisfies
from tfsetup.packages.ownership import InstalledRequirement
from tfsetup.packages.uv_failures import names_in, write_log
from tfsetup.system.process import Finished

_MOST_LINES = 4
_LONGEST_QUOTED_PROOF = 500
_ABOUT_PYTHON = re.compile(r"Python|no (usable )?wheels|no source distribution")


class ResolutionConflict(NothingFits):
    def __init__(self, message: str, fix: str, culprits: list[str], proof: str = "", can_relax: bool = False) -> None:
        super().__init__("requirements-clash", message, fix)
        self.culprits = culprits  # the user's requirements and packages that take part
        self.proof = proof
        self.can_relax = can_relax  # a resolution that is not strict would have gone on

    @property
    def depends_on_python(self) -> bool:
        return bool(_ABOUT_PYTHON.search(self.proof))

    def with_proof(self) -> "ResolutionConflict":
        """For the one that the user gets to see."""
        if len(self.proof) <= _LONGEST_QUOTED_PROOF:
            self.message = f"{self.message}\n{self.proof}".strip()
        elif path := write_log("resolution", self.proof):
            self.message += f"\nThe resolver's proof is in {path}"
        self.proof = ""
        return self


def proof_of(finished: Finished) -> str:
    """Without uv's hints, which are about its own options."""
    text = re.split(r"No solution found when resolving[^\n]*\n", finished.stderr, maxsplit=1)[-1]
    text = re.split(r"\n\s*hint:", text)[0]
    text = re.sub(r"^\W*(cause: |error: )?", "", text)
    return redact(re.sub(r"\n +", "\n", text).strip())


def clash(
    finished: Finished, plan: Plan, demands: Iterable[InstalledRequirement], *, can_relax: bool, only_wheels: bool
) -> ResolutionConflict:
    proof = proof_of(finished)
    mentioned = names_in(proof)
    lines = [redact(line) for line in (*plan.requirements, *plan.constraints) if name_of(line) in mentioned]
    demands = [each for each in demands if each.requirement.name in mentioned and each.requirement.specifier]
    yours = [f"You require {', '.join(_first(lines))}."] if lines else []
    yours += _first([f"Your {each.package} needs {each.requirement}." for each in demands])
    ours = [
        f"TensorFlow {plan.tensorflow} needs {limit.package}{limit.versions}: {limit.reason.rstrip('.')}."
        for limit in plan.limits
        if limit.package in mentioned
    ]
    if rivals := mentioned.intersection(rival_wheels(plan.packages)):
        ours.append(f"{min(rivals)} would write the same files as the CUDA wheels that TensorFlow needs.")
    for name, folder in rival_builds(plan.packages).items():
        if f"{name}<0" in proof:
            ours.insert(0, f"{name} would write over the folder {folder} that TensorFlow {plan.tensorflow} brings.")
    subject = f"TensorFlow {plan.tensorflow} and your packages" if plan.packages else "your packages"
    where = f" on Python {plan.python}" if _ABOUT_PYTHON.search(proof) else ""
    message = "\n".join([f"{subject} cannot be installed together{where}", *yours, *_first(ours)])
    fix = "Loosen or drop one of these requirements, or use separate venvs."
    if missing := re.search(r"([a-z0-9-]+) was not found in the package registry", proof):
        message = f"the index has no package {missing[1]}"
        fix = "Check its name. If another index has it, put --extra-index-url URL into your requirements file."
    elif only_wheels and "no usable wheels" in proof:
        fix = "One of them has no wheel. To build it, use --no-only-wheels, and remove any --only-binary."
    culprits = lines + [each.package for each in demands]
    return ResolutionConflict(message, fix, list(dict.fromkeys(culprits)), proof, can_relax)


def _first(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _MOST_LINES else [*lines[:_MOST_LINES], f"and {len(lines) - _MOST_LINES} more"]


def refuse_broken_requirements(versions: dict[str, str | None], demands: Iterable[InstalledRequirement]) -> None:
    """`versions` is what the venv is going to have. None marks a package that it cannot have."""
    for demand in demands:
        name = demand.requirement.name
        version = versions.get(name, "")
        if version is None:
            why = "which writes the same files as the CUDA wheels that this TensorFlow needs"
        elif version and not satisfies(version, demand.requirement.specifier):
            why = f"and this would install {version}"
        else:
            continue
        raise ResolutionConflict(
            f"your {demand.package} needs {name}{demand.requirement.specifier}, {why}",
            "Give TensorFlow a venv of its own with --venv DIR, or change that package first.",
            [demand.package],
        )
