"""Checks versions that are already settled against a plan's limits."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from tfsetup.accelerators.known import accelerator_of
from tfsetup.model.plan import Constraint, Plan, PlannedAddOn, is_waivable, outside_limits


def violations(plan: Plan, versions: Mapping[str, str], limits: Collection[Constraint] | None = None) -> list[str]:
    """Why packages at these versions cannot carry out the plan. By default all of its limits bind."""
    accelerator = accelerator_of(plan)
    needed = [name for name in plan.all_packages if accelerator.needs_package(name) or name in plan.stack_packages]
    lacking = [name for name in needed if name not in versions]
    found = [f"It lacks {', '.join(lacking)}."] if lacking else []
    for name, limit in outside_limits(versions, plan.limits if limits is None else limits).items():
        found.append(f"It has {name} {versions[name]}, not {limit.versions}: {limit.reason.rstrip('.')}.")
    return found


def with_add_ons(plan: Plan, versions: Mapping[str, str], already_relaxed: Collection[str] | None = None) -> Plan:
    """Adds the limits of the add-ons among `versions`. A limit that they break is relaxed, with a warning.

    If `already_relaxed` names packages, only their limits are relaxed. The others stay, so an install repairs them.
    """
    present = [add_on for add_on in plan.add_ons if add_on.is_among(versions)]
    needs = [need for add_on in present for need in add_on.needs]
    limits, waived = [], []
    for limit in dict.fromkeys([*plan.limits, *needs]):
        can_relax = limit in needs or is_waivable(limit, plan.all_packages)
        may_relax = already_relaxed is None or limit.package in already_relaxed
        if can_relax and may_relax and outside_limits(versions, [limit]):
            waived.append(limit)
        else:
            limits.append(limit)

    warnings = [_warning(limit, versions[limit.package], plan) for limit in waived]
    if "TF_USE_LEGACY_KERAS" not in plan.env:
        warnings += _keras_warnings(present)
    return replace(
        plan,
        limits=tuple(limits),
        waived_limits=tuple(dict.fromkeys([*plan.waived_limits, *waived])),
        warnings=tuple(dict.fromkeys([*plan.warnings, *warnings])),
    )


def _keras_warnings(add_ons: list[PlannedAddOn]) -> list[str]:
    wanting = (add_on for add_on in add_ons if add_on.legacy_keras)
    return [f"{add_on.package} may need --legacy-keras: {add_on.legacy_keras.rstrip('.')}." for add_on in wanting]


def _warning(limit: Constraint, version: str, plan: Plan) -> str:
    known = "" if limit.versions == "<0" else f" Known to work: {limit.package}{limit.versions}."
    return (
        f"{limit.package} {version} may not work with TensorFlow {plan.tensorflow}: {limit.reason.rstrip('.')}.{known}"
    )
