"""The order in which releases are preferred: what the code suggests, then what has trained, then the newest."""

from tfsetup.accelerators.base import PlannerInput
from tfsetup.model.base import minor_of, numbers
from tfsetup.model.plan import Obstacle
from tfsetup.model.requirement import brings_keras_3
from tfsetup.plan.requirements import is_old

UNSUITABLE = Obstacle("excluded", "lacks names that the code uses")


def rank(minor: str, inputs: PlannerInput, *, has_trained: bool) -> tuple[tuple[bool, int], bool]:
    """Lower is better. Among equals, the newest wins.

    Evidence never leads back from a release that someone has chosen: the venv's, or that of a site's recipe.
    """
    is_proven = has_trained and not is_old(minor) and inputs.request.tensorflow != ""  # "" is --tf latest
    chosen = [*inputs.recipes.from_sites, *([minor_of(inputs.venv.release)] if inputs.venv.release else [])]
    goes_back = any(numbers(minor) < numbers(other) for other in chosen)
    return rank_for_code(minor, inputs), not is_proven or goes_back


def rank_for_code(minor: str, inputs: PlannerInput) -> tuple[bool, int]:
    hints, has = inputs.hints, inputs.venv.release
    is_old_code = hints.release and not brings_keras_3(hints.release)
    # Keras 2 works best where it is the release's own. But it is no reason to go back from a later release.
    wants_later = inputs.request.tensorflow == "" or (has and brings_keras_3(has))
    if brings_keras_3(minor) and (is_old_code or (inputs.request.keras == 2 and not wants_later)):
        return True, 0
    minors = list(dict.fromkeys(recipe.minor for recipe in inputs.recipes.releases))
    return False, abs(minors.index(minor) - minors.index(hints.release)) if hints.release in minors else 0
