"""Takes several recipes through their rounds of steps, within the disk's space."""

import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from uv import find_uv_bin

from recipe_tools import Unfit
from recipe_tools.contents import uv_cache
from recipe_tools.edges import edge_pins
from recipe_tools.qualify import Bench
from recipe_tools.results import save_result
from recipe_tools.steps import Step, python_of, rounds_of
from tfsetup.recipes.schema import Recipe
from tfsetup.system import process

_BYTES_OF_A_STEP = 7 * 10**9  # the largest stack and TensorFlow, unpacked


def qualify(recipes: Sequence[Recipe], is_wanted: Callable[[Recipe, Step], bool], keep_free: int) -> bool:
    """Whether every wanted step passed."""
    cache = uv_cache()
    outcomes = []
    for same_round in zip(*map(rounds_of, recipes), strict=True):
        for recipe, steps in zip(recipes, same_round, strict=True):
            # Beside the cache, so that the venv's files are links to it.
            with tempfile.TemporaryDirectory(prefix="venv-", dir=cache.parent) as scratch:
                bench = Bench(recipe, Path(scratch), cache)
                for step in (step for step in steps if is_wanted(recipe, step)):
                    _make_room(cache, keep_free + _BYTES_OF_A_STEP)
                    outcomes.append(_run(bench, recipe, step))
    return all(outcomes)


def _make_room(cache: Path, needed: int) -> None:
    """TensorFlow goes first, since releases share the stacks and the small packages."""
    for packages in (["tensorflow", "tensorflow-cpu"], []):
        if shutil.disk_usage(cache.parent).free < needed:
            process.run([find_uv_bin(), "cache", "clean", "--cache-dir", cache, *packages], timeout=600)
    if shutil.disk_usage(cache.parent).free < needed:
        raise Unfit(f"{cache.parent} needs {needed / 1e9:.0f} GB free. Make room, and go on with --resume")


def _run(bench: Bench, recipe: Recipe, step: Step) -> bool:
    started, fault, version = time.monotonic(), "", ""
    try:
        if step.kind == "edge":
            pins = edge_pins(recipe, step)
            version = " ".join(pins)  # before the run, so that a failure is saved with its versions
            bench.verify_with(pins, python_of(recipe, step))
        else:
            version = bench.run(step)
    except Unfit as error:
        fault = f"FAILED, {error}"
    print(f"{recipe.minor} {step}: {fault or 'passed'} ({time.monotonic() - started:.0f} s)", flush=True)
    save_result(recipe, step, passed=not fault, version=version)
    return not fault
