"""Which Keras a plan has: the one that its release brings, or tf-keras in place of Keras 3."""

from collections.abc import Collection

from tfsetup.accelerators.base import PlannerInput
from tfsetup.model.plan import Obstacle
from tfsetup.model.requirement import KERAS_BUILDS, brings_keras_3, name_of


def wants_tf_keras(inputs: PlannerInput) -> bool:
    return bool(inputs.request.legacy_keras) or wants_keras_2(inputs)


def wants_keras_2(inputs: PlannerInput) -> bool:
    return inputs.request.keras == 2 or inputs.hints.keras_2


def keras_variables(inputs: PlannerInput) -> dict[str, str]:
    """For a plan with tf-keras. TensorFlow reads the first, and the hook reads the second."""
    return {"TF_USE_LEGACY_KERAS": "1"} | ({"TFSETUP_KERAS": "2"} if wants_keras_2(inputs) else {})


def keras_obstacle(release: str, pinned: Collection[str], inputs: PlannerInput) -> Obstacle | None:
    if inputs.request.keras == 3 and not brings_keras_3(release):
        return Obstacle("excluded", "is excluded by --keras 3")
    if inputs.request.keras == 2 and brings_keras_3(release) and "tf-keras" not in pinned:
        return Obstacle("no-wheel", "has no tf-keras here, which Keras 2 needs")
    return None


def with_keras(lines: tuple[str, ...], pinned: Collection[str], inputs: PlannerInput) -> tuple[str, ...]:
    """Old releases bring no `keras`, and 2.5 brings it under another name."""
    if not KERAS_BUILDS.isdisjoint(pinned):
        return lines if "keras" in pinned else tuple(line for line in lines if line != "keras")
    return (*lines, "keras") if inputs.request.keras == 2 and "keras" not in map(name_of, lines) else lines
