"""Chooses a release's Python, and says how to get one that is missing."""

import datetime

from tfsetup.accelerators.base import PlannerInput
from tfsetup.model.base import minor_of, span
from tfsetup.model.hints import day_of_wheels
from tfsetup.model.plan import Obstacle
from tfsetup.model.requirement import allows_python
from tfsetup.recipes.schema import Recipe


def installed_pythons(inputs: PlannerInput) -> list[str] | None:
    """The minor releases that every machine has, the preferred one first. None where that is unknown."""
    known = [
        [minor_of(python) for python in machine.pythons] for machine in inputs.machines if machine.pythons is not None
    ]
    if not known:
        return None
    return [python for python in dict.fromkeys(known[0]) if all(python in others for others in known)]


def demanded_python(inputs: PlannerInput) -> str | None:
    """The Python of --python. Failing that, the venv's own, if the project's files allow it."""
    if inputs.request.python:
        return minor_of(inputs.request.python)
    kept = inputs.venv.python
    useless = {rejection.python for rejection in inputs.rejections if rejection.tensorflow is None}
    if kept in useless and not inputs.venv.keeps_python:
        return None
    return kept if kept and allows_python(inputs.request.python_range or "", kept) else None


def broken_patch(recipe: Recipe, python: str, inputs: PlannerInput) -> str | None:
    """The patch of `python` that would be used, such as 3.9.1, if the recipe cannot run on that patch."""
    certain = [
        version for version in (inputs.request.python, inputs.venv.python_patch) if version and version != python
    ]
    for machine in inputs.machines if recipe.broken_pythons else ():
        installed = () if python == inputs.venv.python else machine.pythons or ()
        patch = next((version for version in (*certain, *installed) if minor_of(version) == python), None)
        if patch in recipe.broken_pythons:
            return patch
    return None


def _ruled_out(recipe: Recipe, python: str, inputs: PlannerInput) -> Obstacle | None:
    if patch := broken_patch(recipe, python, inputs):
        return Obstacle("no-wheel", f"cannot be imported on Python {patch}, only on later patches of {python}")
    for rejection in inputs.rejections:
        if rejection.rules_out(recipe.minor, python):
            reason = rejection.reason if rejection.tensorflow else f"needs a Python that {rejection.reason}"
            return Obstacle("requirements-clash", reason)
    return None


def choose_python(recipe: Recipe, supported: list[str], inputs: PlannerInput) -> tuple[str, Obstacle | None]:
    """`supported` has the oldest first."""
    demanded, wanted = demanded_python(inputs), inputs.request.python_range
    if not supported:
        return demanded or "3.0", None
    needs = f"needs Python {span(supported)}"
    if demanded and demanded not in supported:
        return demanded, Obstacle("no-wheel", f"{needs}, not {demanded}")
    if demanded:
        return demanded, _ruled_out(recipe, demanded, inputs)
    allowed = [python for python in supported if allows_python(wanted or "", python)]
    if not allowed:
        return supported[-1], Obstacle("no-wheel", f"{needs}, and your files ask for Python {wanted}")
    return _best_of(recipe, allowed, inputs)


def _best_of(recipe: Recipe, allowed: list[str], inputs: PlannerInput) -> tuple[str, Obstacle | None]:
    """The preferred one that is installed, or else the newest. Old code prefers the Python of its day."""
    open_ones = [python for python in allowed if not _ruled_out(recipe, python, inputs)]
    if not open_ones:
        return allowed[-1], _ruled_out(recipe, allowed[-1], inputs)
    allowed, installed = open_ones, installed_pythons(inputs)
    day = inputs.hints.days.get(recipe.minor)
    if suitable := [python for python in installed or () if python in allowed]:
        return (_of_its_day(suitable, day) if day else suitable[0]), None
    if inputs.missing_python != "refuse" or installed is None:
        return (_of_its_day(allowed, day) if day else allowed[-1]), None
    reason = f"needs Python {span(allowed)}; none is installed, and uv cannot download one"
    fix = how_to_get_python(allowed[-1], inputs.machines[0].os, f"Python {span(allowed)}")
    return allowed[-1], Obstacle("no-python", reason, fix)


def _of_its_day(pythons: list[str], day: datetime.date) -> str:
    return min(pythons, key=lambda python: (day_of_wheels(python) > day, abs(day_of_wheels(python) - day)))


def how_to_get_python(version: str, system: str, wanted: str = "it") -> str:
    if system == "windows":
        return f"Install {wanted}, then run this again:  winget install --exact --id Python.Python.{minor_of(version)}"
    folder = f"~/python{version}"
    return (
        f"Install {wanted}, then run this again:  pyenv install {version}\n"
        f"Or with conda or micromamba:  conda create -y -p {folder} -c conda-forge python={version}\n"
        f"  and add:  --python {folder}/bin/python"
    )
