"""Holds a plan's limits for add-ons against the versions that were settled."""

from collections.abc import Mapping

from msgspec.structs import replace

from tfsetup.model.plan import Constraint, Plan, is_waivable
from tfsetup.model.requirement import satisfies


def with_add_ons(
    plan: Plan, versions: Mapping[str, str], already_relaxed: tuple[Constraint, ...] | None = None
) -> Plan:
    """The plan with what the installed add-ons need among its limits, and a warning for each limit that gave way.

    Where `excused` is given, only those may give way. Another that `versions` break stays, and so is repaired.
    """
    present = [add_on for add_on in plan.add_ons if add_on.is_among(versions)]
    needs = [need for add_on in present for need in add_on.needs]
    limits = list(dict.fromkeys([*plan.limits, *needs]))
    can_relax = [each for each in limits if each in needs or is_waivable(each, plan.packages)]
    if already_relaxed is not None:
        can_relax = [each for each in can_relax if each.package in {limit.package for limit in already_relaxed}]
    waived = [each for each in can_relax if not satisfies(versions.get(each.package, ""), each.versions)]
    waived = [each for each in waived if each.package in versions]
    warnings = [_warning(limit, versions[limit.package], plan) for limit in waived]
    if "TF_USE_LEGACY_KERAS" not in plan.env:
        wanting = (each for each in present if each.legacy_keras)
        warnings += [f"{each.package} may need --legacy-keras: {each.legacy_keras.rstrip('.')}." for each in wanting]
    return replace(
        plan,
        limits=tuple(limit for limit in limits if limit not in waived),
        waived_limits=tuple(dict.fromkeys([*plan.waived_limits, *waived])),
        warnings=tuple(dict.fromkeys([*plan.warnings, *warnings])),
    )


def _warning(limit: Constraint, version: str, plan: Plan) -> str:
    known = "" if limit.versions == "<0" else f" Known to work: {limit.package}{limit.versions}."
    return (
        f"{limit.package} {version} may not work with TensorFlow {plan.tensorflow}: {limit.reason.rstrip('.')}.{known}"
    )
