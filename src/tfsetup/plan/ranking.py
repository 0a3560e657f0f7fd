"""The order in which releases are preferred: the newest first, unless the project's code suggests another."""

from tfsetup.accelerators.base import PlannerInput
from tfsetup.model.base import minor_of
from tfsetup.model.plan import Obstacle
from tfsetup.model.requirement import brings_keras_3

UNSUITABLE = Obstacle("excluded", "lacks names that the code uses")


def rank(release: str, inputs: PlannerInput) -> tuple[bool, int]:
    """Lower is better. Among equals, the newest wins."""
    hints, has = inputs.hints, inputs.venv.release
    is_old_code = hints.release and not brings_keras_3(hints.release)
    # Keras 2 works best where it is the release's own. But it is no reason to go back from a later release.
    wants_later = inputs.request.tensorflow == "" or (has and brings_keras_3(has))
    if brings_keras_3(release) and (is_old_code or (inputs.request.keras == 2 and not wants_later)):
        return True, 0
    minors = list(dict.fromkeys(recipe.minor for recipe in inputs.recipes.releases))
    return False, abs(minors.index(minor_of(release)) - minors.index(hints.release)) if hints.release in minors else 0
