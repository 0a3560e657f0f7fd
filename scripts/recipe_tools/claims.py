"""Sets a recipe's evidence from the results: `run` only for what has passed with these very pins."""

from msgspec.structs import replace

from recipe_tools.cuda import PLATFORM
from recipe_tools.draft import with_cuda
from recipe_tools.results import outcome_of
from recipe_tools.steps import rounds_of, steps_of, steps_of_stack
from tfsetup.recipes.schema import Evidence, Recipe


def with_evidence(recipe: Recipe) -> Recipe:
    """Marks what qualification covers: Linux x86-64, and each of its CUDA stacks."""
    evidence = _mark(passed=_runs_on_linux(recipe))
    platforms = tuple(
        replace(platform, evidence=evidence) if platform.name == PLATFORM else platform for platform in recipe.platforms
    )
    recipe = replace(recipe, platforms=platforms)
    if (cuda := recipe.cuda) is None:
        return recipe
    stacks = tuple(
        replace(stack, evidence=_mark(passed=all(outcome_of(recipe, step) for step in steps_of_stack(cuda, stack))))
        for stack in cuda.stacks
    )
    return with_cuda(recipe, replace(cuda, stacks=stacks))


def _runs_on_linux(recipe: Recipe) -> bool:
    """The first round has passed, and no other install has failed."""
    others = [step for step in steps_of(recipe) if step.kind in ("cpu-build", "python", "full-build", "legacy-keras")]
    has_failed = any(outcome_of(recipe, step) is False for step in others)
    return not has_failed and all(outcome_of(recipe, step) for step in rounds_of(recipe)[0])


def _mark(*, passed: bool) -> Evidence:
    return "run" if passed else "read"
