"""A plan as lines for a project's own dependencies, which other platforms and Pythons read too."""

from tfsetup.accelerators.cuda.wheels import cuda_family
from tfsetup.model.plan_record import PlanRecord
from tfsetup.model.redact import without_credentials
from tfsetup.model.requirement import applies, name_of, parse_named, platform_markers, satisfies


def as_requirement_lines(plan: PlanRecord) -> list[str]:
    """The pins hold only where they were planned for. Elsewhere the project gets the release alone."""
    markers = platform_markers(plan.platform)
    system, machine = markers["sys_platform"], markers["platform_machine"]
    # Brackets in place of spaces, so that `poetry add $(cat FILE)` gets whole lines.
    on_platform = f"(sys_platform=='{system}')and(platform_machine=='{machine}')"
    required = {"pip", *map(name_of, plan.requirements)}
    lines = []
    for name, version in plan.packages.items():
        if name in required or _is_constrained_away(name, version, plan):
            continue
        is_for_any_python = name in plan.build_names or cuda_family(name)
        marker = on_platform if is_for_any_python else f"{on_platform}and(python_version=='{plan.python}')"
        lines.append(f"{name}=={version};{marker}")
    lines.append(f"tensorflow=={plan.tensorflow};(sys_platform!='{system}')or(platform_machine!='{machine}')")
    constraints = [line for line in plan.constraints if name_of(line) in {*plan.packages, *required} - {"pip"}]
    # A login in a checked-in file would be public, and a masked one unusable.
    return lines + [without_credentials(line) for line in (*constraints, *plan.requirements)]


def _is_constrained_away(name: str, version: str, plan: PlanRecord) -> bool:
    constraints = [
        constraint for constraint in map(parse_named, plan.constraints) if constraint and constraint.name == name
    ]
    applying = (constraint for constraint in constraints if applies(constraint, plan.platform, plan.python))
    return any(not satisfies(version, constraint.specifier) for constraint in applying)
