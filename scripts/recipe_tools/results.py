"""What qualification saw, kept in scripts/qualification.json. Each result is tied to what it ran."""

import datetime
import fcntl
import hashlib
import os
from pathlib import Path

import msgspec

from recipe_tools.cuda import PLATFORM
from recipe_tools.pins import every_pin
from recipe_tools.steps import EDGE_PACKAGES, Step, python_of
from tfsetup.recipes.schema import Recipe
from tfsetup.system.files import write_by_rename

RESULTS_FILE = Path(__file__).parents[1] / "qualification.json"
# Raise this when verification or a trial starts to prove more, so that earlier results stop counting.
_PROCEDURE = 2


class Result(msgspec.Struct, array_like=True):
    passed: bool
    date: str
    digest: str
    version: str = ""  # of what no recipe pins: an add-on, or an edge's packages, as in "numpy==2.0.0 h5py==3.11.0"
    # For PTX, `version` is the number of modules.


def _digest(recipe: Recipe, step: Step) -> str:
    pins = every_pin(recipe, PLATFORM, python_of(recipe, step))
    stack = [stack.packages for stack in (recipe.cuda.stacks if recipe.cuda else ()) if stack.name == step.stack]
    limited = EDGE_PACKAGES if step.kind == "edge" else (step.subject,)
    limits = [limit.versions for limit in recipe.limits if limit.package in limited]
    needs = [(add_on.needs, add_on.legacy_keras) for add_on in recipe.add_ons if add_on.package in limited]
    limits += [add_on.versions for add_on in recipe.add_ons if add_on.package in limited and add_on.versions]
    if recipe.cuda and step.kind == "ptx":
        stack += [fault.ptx_patch for fault in recipe.cuda.faults]
    inputs = msgspec.json.encode([_PROCEDURE, pins, stack, limits, needs], order="sorted")
    return hashlib.sha256(inputs).hexdigest()[:16]


def _load_all() -> dict[str, Result]:
    return msgspec.json.decode(RESULTS_FILE.read_bytes(), type=dict[str, Result]) if RESULTS_FILE.exists() else {}


def result_of(recipe: Recipe, step: Step) -> Result | None:
    """None if the step has not run with today's pins and checks."""
    saved = _load_all().get(f"{recipe.minor} {step}")
    return saved if saved and saved.digest == _digest(recipe, step) else None


def outcome_of(recipe: Recipe, step: Step) -> bool | None:
    result = result_of(recipe, step)
    return result.passed if result else None


def versions_at_edge(result: Result) -> dict[str, str]:
    return dict(pin.split("==") for pin in result.version.split())


def save_result(recipe: Recipe, step: Step, *, passed: bool, version: str = "") -> None:
    """Runs for different releases may go on at once."""
    result = Result(passed, datetime.date.today().isoformat(), _digest(recipe, step), version)
    file = RESULTS_FILE.resolve()
    folder = os.open(file.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        everything = {**_load_all(), f"{recipe.minor} {step}": result}
        lines = [b'  "%s": %s' % (key.encode(), msgspec.json.encode(everything[key])) for key in sorted(everything)]
        write_by_rename(file, b"{\n" + b",\n".join(lines) + b"\n}\n")
    finally:
        os.close(folder)
