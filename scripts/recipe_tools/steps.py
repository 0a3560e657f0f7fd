"""Turns what a recipe claims for Linux x86-64 into the steps that must pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from recipe_tools.cuda import PLATFORM
from recipe_tools.pins import Strategy
from tfsetup.accelerators.cuda.fit import served_by
from tfsetup.model.base import numbers
from tfsetup.recipes.gpus import generation_of
from tfsetup.recipes.load import driver_table
from tfsetup.recipes.schema import Cuda, Recipe, Stack

Kind = Literal[
    "cpu-build",
    "full-build",
    "python",
    "tensorboard",
    "session",
    "legacy-keras",
    "libraries",
    "cudnn",
    "xla",
    "ptx",
    "kernels",
    "fault",
    "add-on",
    "edge",
]
ADD_ONS = (
    *("tensorflow-datasets", "tensorflow-hub", "tensorflow-text", "tensorflow-probability", "tensorflow-metadata"),
    *("keras-hub", "keras-tuner", "tf2onnx", "transformers", "tf-models-official"),
)
EDGE_PACKAGES = ("numpy", "protobuf", "h5py", "ml-dtypes", "keras")
_FIRST_WITH_ADD_ONS = (2, 12)
_FIRST_WITH_EDGES = (2, 12)
_FIRST_WITH_KERAS_3 = (2, 16)
_USUAL_PYTHON = (3, 11)
# On Python 3.11, tensorflow-text 2.13 has no wheel and tf-models-official 2.12 does not import.
_PYTHON_FOR_ADD_ON = {
    ("2.13", "tensorflow-text"): "3.10",
    ("2.13", "tf-models-official"): "3.10",
    ("2.12", "tf-models-official"): "3.10",
}
_SHARED_CUDA = 11  # its releases share their stack, so the full build costs little more than the one for the CPU


@dataclass(frozen=True)
class Step:
    kind: Kind
    stack: str = ""
    subject: str = ""  # a Python, a list of capabilities, a fault's code, an add-on or an edge

    def __str__(self) -> str:
        return " ".join(filter(None, (self.kind, self.stack, self.subject)))


@dataclass(frozen=True)
class Edge:
    """Which end of its range NumPy is at, which end the other EDGE_PACKAGES are at, and the Python that reaches it."""

    numpy: Strategy
    others: Strategy
    python: Literal["oldest", "usual", "newest"]


EDGES = {
    "lowest": Edge("lowest-direct", "lowest-direct", "oldest"),
    "new-numpy": Edge("highest", "lowest-direct", "oldest"),
    # The oldest Python has no wheels of the newest packages, and the newest has none of an old NumPy.
    "old-numpy": Edge("lowest-direct", "highest", "usual"),
    "highest": Edge("highest", "highest", "newest"),
}


def pythons_of(recipe: Recipe) -> tuple[str, ...]:
    platform = recipe.platform(PLATFORM)
    assert platform
    return platform.pythons


def usual_python(recipe: Recipe) -> str:
    """The one for every step that names none."""
    pythons = pythons_of(recipe)
    return next((python for python in reversed(pythons) if numbers(python) <= _USUAL_PYTHON), pythons[0])


def served(cuda: Cuda, stack: Stack) -> list[str]:
    return served_by(cuda, stack, driver_table())


def python_of(recipe: Recipe, step: Step) -> str:
    if step.kind in ("cpu-build", "python"):
        return step.subject
    if step.kind == "edge":
        pythons = pythons_of(recipe)
        choices = {"oldest": pythons[0], "usual": usual_python(recipe), "newest": pythons[-1]}
        return choices[EDGES[step.subject].python]
    return _PYTHON_FOR_ADD_ON.get((recipe.minor, step.subject)) or usual_python(recipe)


def rounds_of(recipe: Recipe) -> list[list[Step]]:
    """The most telling first. Every release finishes a round before any starts the next."""
    cuda, usual = recipe.cuda, usual_python(recipe)
    names = [stack.name for stack in cuda.stacks] if cuda else []
    on_stacks = [step for stack in cuda.stacks for step in steps_of_stack(cuda, stack)] if cuda else []
    on_stacks.sort(key=lambda step: names.index(step.stack))  # so that each is installed once
    session = [Step("session")] if recipe.minor.startswith("1.") else []
    legacy_keras = [Step("legacy-keras")] if recipe.offers("legacy-keras", PLATFORM, usual) else []
    first, last = [Step("cpu-build", subject=usual)], [Step("full-build")] if cuda else []
    if cuda and cuda.major == _SHARED_CUDA:
        first, last = [*last, on_stacks.pop(0)], first
    return [
        [*first, Step("tensorboard"), *session],
        [*dict.fromkeys(on_stacks), *_faults(recipe), *op_list_of(recipe)],
        [*_add_ons(recipe), *legacy_keras],
        [Step("python", subject=python) for python in pythons_of(recipe) if python != usual],
        last,
        edges_of(recipe),
    ]


def op_list_of(recipe: Recipe) -> list[Step]:
    """2.0 runs eagerly, and has no way yet to record those ops."""
    return [Step("kernels")] if recipe.cuda and recipe.minor != "2.0" else []


def edges_of(recipe: Recipe) -> list[Step]:
    if numbers(recipe.minor) < _FIRST_WITH_EDGES:
        return []
    return [Step("edge", subject=name) for name in EDGES]


def needs_legacy_keras(recipe: Recipe, add_on: str) -> bool:
    return any(known.package == add_on and known.legacy_keras for known in recipe.add_ons)


def steps_of(recipe: Recipe) -> list[Step]:
    return [step for steps in rounds_of(recipe) for step in steps]


def steps_of_stack(cuda: Cuda, stack: Stack) -> Iterator[Step]:
    """Compiling takes only TensorFlow and ptxas, so stacks with the same ptxas share those steps."""
    yield Step("libraries", stack.name)
    yield Step("cudnn", stack.name)
    if not _ptxas(stack):  # CUDA 10 comes without one
        return
    covered: set[str] = set()
    for alike in (other for other in cuda.stacks if _ptxas(other) == _ptxas(stack)):
        further = [capability for capability in _to_compile_for(cuda, alike) if capability not in covered]
        if set(further) & set(_to_compile_for(cuda, stack)):
            yield Step("xla", alike.name, ", ".join(further))
        covered.update(further)
    # The PTX is TensorFlow's, whatever the stack. The stack that serves the latest GPU has the ptxas for it.
    latest = max(cuda.stacks, key=lambda other: numbers(served(cuda, other)[-1]))
    generations = {(generation_of(gpu), numbers(gpu)[0]): gpu for gpu in reversed(served(cuda, latest))}
    with_ptx = [gpu for gpu in reversed(generations.values()) if numbers(gpu) >= numbers(cuda.ptx[0].capability)]
    if with_ptx:
        yield Step("ptx", latest.name, ", ".join(with_ptx))


def _ptxas(stack: Stack) -> list[str]:
    return [version for name, version in stack.packages.items() if "nvcc" in name]


def _to_compile_for(cuda: Cuda, stack: Stack) -> list[str]:
    """The first GPU of each generation, and every GPU of a major that TensorFlow was not built for."""
    newest_built = max(numbers(capability)[0] for capability in (*cuda.machine_code, cuda.ptx[-1].capability))
    chosen: dict[str, str] = {}
    for capability in served(cuda, stack):
        chosen.setdefault(
            capability if numbers(capability)[0] > newest_built else generation_of(capability), capability
        )
    return list(chosen.values())


def _faults(recipe: Recipe) -> list[Step]:
    cuda = recipe.cuda
    return (
        [Step("fault", cuda.stacks[-1].name, fault.code) for fault in cuda.faults if fault.evidence == "run"]
        if cuda
        else []
    )


def _add_ons(recipe: Recipe) -> list[Step]:
    if numbers(recipe.minor) < _FIRST_WITH_ADD_ONS:
        return []
    absent = {limit.package for limit in recipe.limits if limit.versions == "<0"}
    if numbers(recipe.minor) < _FIRST_WITH_KERAS_3:
        absent.add("keras-hub")
    # --legacy-keras takes another build of TensorFlow, so those that need it come together.
    names = sorted(ADD_ONS, key=lambda name: needs_legacy_keras(recipe, name))
    return [Step("add-on", subject=name) for name in names if name not in absent]
