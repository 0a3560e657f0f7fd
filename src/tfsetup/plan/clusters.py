"""Says how to split described machines whose GPUs no one venv can serve."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence

from tfsetup.accelerators.base import PlannerInput
from tfsetup.model.base import minor_of
from tfsetup.model.errors import NothingFits
from tfsetup.model.machine import gpu_name
from tfsetup.model.plan import Plan
from tfsetup.plan.refusal import USE_THE_CPU

Planner = Callable[[PlannerInput], Plan]


def refuse_if_divisible(inputs: PlannerInput, planner: Planner) -> None:
    """For machines that get no GPU together. Raises if some of them would get theirs in a venv of their own."""
    places = [place for place, machine in enumerate(inputs.machines) if machine.nvidia_gpus]
    if len(places) < 2 or inputs.request.assume_gpus:
        return
    groups: dict[tuple[int, ...], Plan] = {}
    unserved = []
    for place in places:
        for group in (*groups, ()):
            if plan := _gpu_plan((*group, place), inputs, planner):
                groups.pop(group, None)
                groups[(*group, place)] = plan
                break
        else:
            unserved.append(place)
    if not groups:
        return
    lines = ["no one release and stack serves the GPUs of all these machines"]
    for group, plan in sorted(groups.items()):
        assert plan.stack
        lines.append(f"{_named(group, inputs)}: TensorFlow {minor_of(plan.tensorflow)} with {plan.stack.name}.")
    if unserved:
        lines.append(f"{_named(unserved, inputs)}: the CPU. Plan for one of them alone to see why.")
    fix = "Make one venv or bundle for each line, and give it only those --machine files."
    raise NothingFits("machines-differ", "\n".join(lines), [fix, USE_THE_CPU])


def _gpu_plan(places: Sequence[int], inputs: PlannerInput, planner: Planner) -> Plan | None:
    machines = [inputs.machines[place] for place in places]
    with contextlib.suppress(NothingFits):
        plan = planner(dataclasses.replace(inputs, machines=machines))
        return plan if plan.stack else None
    return None


def _named(places: Sequence[int], inputs: PlannerInput) -> str:
    gpus = dict.fromkeys(gpu_name(gpu) for place in places for gpu in inputs.machines[place].nvidia_gpus)
    numbers = ", ".join(str(place + 1) for place in places)
    return f"{'Machines' if len(places) > 1 else 'Machine'} {numbers} ({', '.join(gpus)})"
