"""Records what `tfsetup verify --report` saw on a real GPU among the sources of that stack."""

import re
from pathlib import Path

from msgspec.structs import replace

from recipe_tools import Unfit
from tfsetup.model.base import decode, minor_of, numbers, parse_json
from tfsetup.model.report import HardwareReport
from tfsetup.recipes.gpus import gpu_table
from tfsetup.recipes.schema import Build, FieldSource, Recipe, Recipes, Stack
from tfsetup.system.files import read_user_text

_FIX = "Give a file that `tfsetup verify --report` wrote."
_TRAINING_CHECKS = ("keras", "cnn", "lstm")


def read_report(path: Path) -> HardwareReport:
    return decode(parse_json(read_user_text(path, "report"), str(path), _FIX), HardwareReport, str(path), _FIX)


def with_report(recipes: Recipes, report: HardwareReport, url: str = "") -> Recipe:
    """The recipe that `report` is about, with the report as a source. Raises Unfit if it is evidence for no stack."""
    recipe, build, stack = _subject_of(report, recipes)
    assert build.cuda
    sources = tuple(dict.fromkeys((*stack.sources, _as_source(report, url))))
    stacks = [replace(other, sources=sources) if other is stack else other for other in build.cuda.stacks]
    stacks.sort(key=lambda other: other.field_evidence == "none")
    changed = replace(build, cuda=replace(build.cuda, stacks=tuple(stacks)))
    return replace(recipe, builds=tuple(changed if other is build else other for other in recipe.builds))


def _subject_of(report: HardwareReport, recipes: Recipes) -> tuple[Recipe, Build, Stack]:
    if report.backend != "cuda" or not report.gpus:
        raise Unfit("the report is not of an NVIDIA GPU")
    minor = minor_of(report.tensorflow or "0.0")
    recipe = next((release for release in recipes.releases if release.minor == minor), None)
    if recipe is None:
        raise Unfit(f"no recipe is for the report's TensorFlow ({report.tensorflow})")
    # The versions decide, since a name may have meant others in an earlier tfsetup.
    for build in recipe.builds_on(report.platform):
        for stack in build.cuda.stacks if build.cuda else ():
            if stack.packages.items() <= report.packages.items():
                return recipe, build, stack
    raise Unfit(f"the report's NVIDIA wheels are no stack of {minor} on {report.platform}")


def _as_source(report: HardwareReport, url: str) -> FieldSource:
    names = ", ".join(dict.fromkeys(gpu.name for gpu in report.gpus))
    what = _plain(f"tfsetup {report.tfsetup} on {report.date}: {names}, driver {report.driver}")
    seen = {gpu.compute_capability for gpu in report.gpus}
    capabilities = tuple(sorted(seen.intersection(gpu_table().capabilities), key=numbers))
    on_gpu = [check for check in report.checks if check.device.startswith("GPU")]
    if failed := dict.fromkeys(check.name for check in on_gpu if check.result == "failed"):
        return FieldSource("failed", f"{what}; failed: {_plain(', '.join(failed))}", url, capabilities)
    if not {check.name for check in on_gpu if check.result == "passed"}.issuperset(_TRAINING_CHECKS):
        raise Unfit("the training checks did not run on the GPU, so the report says nothing of the stack")
    return FieldSource("trained", what, url, capabilities)


def _plain(text: str) -> str:
    """A stranger's text goes into a Markdown table."""
    return re.sub(r"[^A-Za-z0-9 .,:+/-]", "", text)[:200]
