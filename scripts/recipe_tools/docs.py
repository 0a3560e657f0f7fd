"""Generates the tables of docs/recipes.md, each between a pair of comments that name it."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from recipe_tools.results import outcome_of, result_of, versions_at_edge
from recipe_tools.steps import (
    ADD_ONS,
    EDGE_PACKAGES,
    Kind,
    Step,
    edges_of,
    op_list_of,
    python_of,
    served,
    steps_of,
    steps_of_stack,
)
from tfsetup.accelerators.cuda.fit import served_by
from tfsetup.model.base import numbers
from tfsetup.model.machine import PLATFORMS
from tfsetup.recipes.schema import Cuda, FieldSource, Recipe, Recipes, Stack
from tfsetup.tools.compatibility.table import capability_ranges, python_ranges

PAGE = Path(__file__).parents[2] / "docs" / "recipes.md"
_WORDS = {True: "passed", False: "**failed**", None: "not run"}
_STEP_NAMES = {"libraries": "libraries", "cudnn": "cuDNN", "xla": "XLA", "ptx": "PTX", "kernels": "op list"}


def refreshed(page: str, recipes: Recipes) -> str:
    tables = {
        "platforms": _platforms,
        "gpus": _gpus,
        "stacks": _stacks,
        "sources": _sources,
        "add_ons": _add_ons,
        "edges": _edges,
        "qualification": _qualification,
    }
    return re.sub(
        r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)",
        lambda match: match[1] + tables[match[2]](recipes) + match[3],
        page,
        flags=re.DOTALL,
    )


def _markdown(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |\n" for row in (headers, *rows)]
    return "".join([lines[0], "|---" * len(headers) + "|\n", *lines[1:]])


def _platforms(recipes: Recipes) -> str:
    def row(recipe: Recipe) -> list[str]:
        cells = [recipe.version]
        for name in PLATFORMS:
            platform = recipe.platform(name)
            floor = platform and (platform.min_glibc or platform.min_os_version)
            cells.append(python_ranges(platform.pythons) + (f" ({floor})" if floor else "") if platform else "none")
        metal = [pins.packages["tensorflow-metal"] for pins in recipe.pins if "tensorflow-metal" in pins.packages]
        return [*cells, ", ".join(metal) or "none"]

    return _markdown(["Release", *PLATFORMS, "Metal plugin"], map(row, recipes.releases))


def _gpus(recipes: Recipes) -> str:
    drivers = recipes.drivers
    rows = [
        (
            recipe.version + (" on Windows" if system == "windows" else ""),
            stack.name,
            str(stack.cudnn),
            capability_ranges(tuple(served_by(cuda, stack, drivers))),
            drivers.cuda_major[str(cuda.major)][system],
            ", ".join(f"{ptx.capability}+: {drivers.ptx[ptx.version][system]}" for ptx in cuda.ptx),
            f"{stack.download_bytes / 1e6:,.0f} MB",
        )
        for recipe, system, cuda in _cuda_builds(recipes)
        for stack in cuda.stacks
    ]
    return _markdown(["Release", "Stack", "cuDNN", "Capabilities", "Driver", "Driver for PTX", "Download"], rows)


def _stacks(recipes: Recipes) -> str:
    rows = [
        _stack_row(recipe, cuda, stack) if system == "linux" else _windows_row(recipe, stack)
        for recipe, system, cuda in _cuda_builds(recipes)
        for stack in cuda.stacks
    ]
    return _markdown(["Release", "Stack", "Run without a GPU", "Reported from real GPUs", "Not run by tfsetup"], rows)


def _stack_row(recipe: Recipe, cuda: Cuda, stack: Stack) -> list[str]:
    steps, gpus = [*steps_of_stack(cuda, stack), *op_list_of(recipe)], served(cuda, stack)
    ran, failed, waiting = (_in_words(recipe, steps, gpus, outcome) for outcome in (True, False, None))
    ran += [f"**failed: {words}**" for words in failed]
    waiting += ["XLA", "PTX"] if stack.conda else []
    waiting += [] if op_list_of(recipe) else ["op list"]
    return [recipe.minor, stack.name, "; ".join(ran) or "-", _reported(stack), ", ".join(["GPU kernels", *waiting])]


def _windows_row(recipe: Recipe, stack: Stack) -> list[str]:
    ran = "[the tests under Wine](windows.md#tests-under-wine)"
    return [f"{recipe.minor} on Windows", stack.name, ran, _reported(stack), "GPU kernels, real Windows"]


def _in_words(recipe: Recipe, steps: Sequence[Step], served_gpus: list[str], outcome: bool | None) -> list[str]:
    """A step that several stacks share may cover more GPUs than this one serves."""
    subjects: dict[Kind, list[str]] = {}
    for step in (step for step in steps if outcome_of(recipe, step) is outcome):
        subjects.setdefault(step.kind, []).extend(gpu for gpu in step.subject.split(", ") if gpu in served_gpus)
    return [
        f"{_STEP_NAMES[kind]} for {', '.join(sorted(gpus, key=numbers))}" if gpus else _STEP_NAMES[kind]
        for kind, gpus in subjects.items()
    ]


def _reported(stack: Stack) -> str:
    trained = {gpu for source in stack.sources if source.kind == "trained" for gpu in source.gpus}
    if trained:
        return f"trained on {', '.join(sorted(trained, key=numbers))}"
    return stack.field_evidence if stack.field_evidence != "none" else "**none**"


def _cuda_builds(recipes: Recipes) -> list[tuple[Recipe, str, Cuda]]:
    """Each with its operating system."""
    return [
        (recipe, build.platforms[0].name.partition("-")[0], build.cuda)
        for recipe in recipes.releases
        for build in recipe.builds
        if build.cuda
    ]


def _sources(recipes: Recipes) -> str:
    def described(source: FieldSource) -> str:
        return f"[{source.what}]({source.url})" if source.url else source.what

    rows = [
        (recipe.minor + (" on Windows" if system == "windows" else ""), stack.name, source.kind, described(source))
        for recipe, system, cuda in _cuda_builds(recipes)
        for stack in cuda.stacks
        for source in stack.sources
    ]
    return _markdown(["Release", "Stack", "Kind", "Source"], rows)


def _add_ons(recipes: Recipes) -> str:
    def row(recipe: Recipe) -> list[str]:
        own, steps = steps_of(recipe), [Step("add-on", subject=name) for name in ADD_ONS]
        return [cell(recipe, step) if step in own else "-" for step in steps]

    def cell(recipe: Recipe, step: Step) -> str:
        result = result_of(recipe, step)
        return result.version if result and result.passed else _WORDS[outcome_of(recipe, step)]

    rows = [[recipe.minor, *cells] for recipe in recipes.releases if set(cells := row(recipe)) != {"-"}]
    return _markdown(["Release", *(name.removeprefix("tensorflow-") for name in ADD_ONS)], rows)


def _edges(recipes: Recipes) -> str:
    def row(recipe: Recipe, step: Step) -> list[str]:
        result = result_of(recipe, step)
        versions = versions_at_edge(result) if result else {}
        cells = [versions.get(name, "-") for name in EDGE_PACKAGES]
        return [recipe.minor, step.subject, python_of(recipe, step), *cells, _WORDS[outcome_of(recipe, step)]]

    rows = [row(recipe, step) for recipe in recipes.releases for step in edges_of(recipe)]
    return _markdown(["Release", "Edge", "Python", *EDGE_PACKAGES, "Verification"], rows)


def _qualification(recipes: Recipes) -> str:
    columns: dict[str, Kind] = {
        "CPU build, on Python": "cpu-build",
        "Full build, on the CPU": "full-build",
        "Trains, on Python": "python",
        "TensorBoard": "tensorboard",
        "Session": "session",
        "Legacy Keras": "legacy-keras",
        "Faults shown": "fault",
    }
    rows = [
        (recipe.version, *(_outcomes(recipe, kind) for kind in columns.values()), _last_date(recipe))
        for recipe in recipes.releases
    ]
    return _markdown(["Release", *columns, "Date"], rows)


def _last_date(recipe: Recipe) -> str:
    results = (result_of(recipe, step) for step in steps_of(recipe))
    return max((result.date for result in results if result), default="-")


def _outcomes(recipe: Recipe, kind: Kind) -> str:
    """The steps of one kind, grouped by their outcome: "passed: 3.11; not run: 3.9, 3.10"."""
    names: dict[bool | None, list[str]] = {outcome: [] for outcome in _WORDS}
    for step in steps_of(recipe):
        if step.kind == kind:
            names[outcome_of(recipe, step)].extend((step.subject or step.stack).split(", "))
    groups = {_WORDS[outcome]: ", ".join(dict.fromkeys(found)) for outcome, found in names.items() if found}
    if list(groups) == ["not run"]:
        return "not run"
    return "; ".join(f"{word}: {listed}" if listed else word for word, listed in groups.items()) or "-"
