"""Carries versions between a plan and a venv's record: those that an install got, and those that it keeps."""

from collections.abc import Iterable

from msgspec.structs import asdict, replace

from tfsetup.accelerators.cuda.wheels import stack_of
from tfsetup.model.base import map_strings
from tfsetup.model.plan import CudaStack, Plan, Reason, Rejection, outside_limits
from tfsetup.model.records import Manifest, PlanRecord
from tfsetup.model.redact import without_credentials
from tfsetup.model.request import Request
from tfsetup.model.requirement import in_short, name_of, other_requirements

_MOST_SHOWN = 4
_MOST_REQUIREMENTS_SHOWN = 20


def with_recorded_pins(plan: Plan, request: Request, manifest: Manifest, failed: Iterable[Rejection]) -> Plan:
    """`plan` with the manifest's versions, but for those that the recipe's limits now rule out.

    For another release or Python, or when a requirement that may have moved them is dropped, the recipe counts.
    """
    old = manifest.plan
    if (old.tensorflow, old.python) != (plan.tensorflow, plan.python) or has_dropped_lines(manifest.request, request):
        return plan
    faulty = outside_limits(old.packages, plan.limits)
    not_kept = {*faulty, *stack_of(old), *plan.stack_packages}
    recorded = {name: version for name, version in old.packages.items() if name not in not_kept}
    packages = {name: recorded.get(name, version) for name, version in plan.packages.items()}
    if _has_same_parts(manifest, plan, request):
        # The recipe may have gained or lost a dependency too.
        packages = {name: version for name, version in packages.items() if name in old.packages} | recorded
    packages = dict(sorted(_with_builds_of(plan, packages).items()))
    kept = replace(plan, packages=packages, stack=_stack_to_keep(old, plan, faulty, failed) or plan.stack)
    reasons = [reason for reason in plan.reasons if reason.code != "stack" or _stack_name(kept) == _stack_name(plan)]
    return replace(kept, reasons=(*reasons, *_explain(kept.all_packages, plan.all_packages)))


def _stack_name(plan: Plan) -> str | None:
    return plan.stack.name if plan.stack else None


def has_dropped_lines(old: Request, new: Request) -> bool:
    kept = set(map(without_credentials, new.requirements + new.constraints))
    return not kept.issuperset(other_requirements(old.requirements + old.constraints))


def _has_same_parts(manifest: Manifest, plan: Plan, request: Request) -> bool:
    def features(of: Request) -> tuple[bool, bool]:
        return bool(of.tensorboard), bool(of.legacy_keras) or of.keras == 2

    return manifest.plan.backend == plan.backend and features(manifest.request) == features(request)


def _with_builds_of(plan: Plan, packages: dict[str, str]) -> dict[str, str]:
    """The planner chooses the build, so the recorded one is not kept."""
    builds = {name: version for name, version in plan.packages.items() if name in plan.build_names}
    return {name: version for name, version in packages.items() if name not in plan.build_names} | builds


def _stack_to_keep(old: PlanRecord, plan: Plan, faulty: Iterable[str], failed: Iterable[Rejection]) -> CudaStack | None:
    """A stack is tested as a whole, so it is kept as a whole. A fault or another kind of GPU replaces it."""
    if old.cuda is None or plan.stack is None or not stack_of(old).keys().isdisjoint(faulty):
        return None
    if (old.tensorflow, old.cuda.name) in {(failure.tensorflow, failure.stack) for failure in failed}:
        return None
    served = {gpu.compute_capability for gpu in old.gpus}
    if old.cuda.name != plan.stack.name and any(gpu.compute_capability not in served for gpu in plan.gpus):
        return None
    fields = asdict(old.cuda)
    fields["packages"] = stack_of(old)
    fields["ptx_patch"] = plan.stack.ptx_patch  # it depends on the GPUs, and not on the stack
    if stack_of(old) == plan.stack.packages:
        fields["capabilities"] = plan.stack.capabilities
    return CudaStack(**fields)


def _explain(kept: dict[str, str], planned: dict[str, str]) -> list[Reason]:
    held = [f"{name} {pin}" for name, pin in kept.items() if name != "pip" and planned.get(name, pin) != pin]
    text = f"These differ from the recipe, and stay until --upgrade: {in_short(held, _MOST_SHOWN)}."
    return [Reason("packages", text)] if held else []


def pins_as_installed(pins: dict[str, str], versions: dict[str, str]) -> dict[str, str]:
    """The user's requirements may have moved some, or have brought the full build in place of the small one."""
    swapped = {"tensorflow-cpu": "tensorflow"} if "tensorflow" in versions else {}
    pins = {swapped.get(name, name): version for name, version in pins.items()}
    return {name: versions.get(name, version) for name, version in pins.items()}


def as_installed(record: PlanRecord, versions: dict[str, str]) -> PlanRecord:
    packages, reasons = pins_as_installed(record.packages, versions), list(record.reasons)
    pins = {"tensorflow": record.packages.get("tensorflow-cpu")} | record.packages
    if moved := [f"{name} {version}" for name, version in packages.items() if version != pins[name] and name != "pip"]:
        reasons.append(f"These differ from the recipe, to suit your packages: {in_short(moved)}.")
    # Shown, since the resolver may have gone back to an old version, or to a build for the CPU.
    if yours := [f"{name} {versions[name]}" for name in map(name_of, record.requirements) if name in versions]:
        reasons.append(f"Your requirements got: {in_short(yours, _MOST_REQUIREMENTS_SHOWN)}.")
    if packages.keys() != record.packages.keys():
        reasons.append("The full tensorflow build is used, because another package depends on it by name.")
    cuda = record.cuda
    if cuda and any(packages[name] != version for name, version in stack_of(record).items()):
        cuda = replace(cuda, capabilities=())  # the recipe knows them only for its own versions
    return map_strings(replace(record, packages=packages, reasons=tuple(reasons), cuda=cuda), without_credentials)
