"""All that the planner is given."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from tfsetup.model.machine import Machine
from tfsetup.model.plan import Rejection
from tfsetup.model.request import Request
from tfsetup.model.requirement import TENSORFLOW_BUILDS
from tfsetup.recipes.schema import Recipes

# What to do about a Python that is not installed. "avoid" takes an older release if that has an installed one.
MissingPython = Literal["download", "refuse", "assume", "avoid"]


@dataclass(frozen=True)
class ExistingVenv:
    """What a venv has already. The default is no venv."""

    python: str | None = None
    _: KW_ONLY
    python_patch: str | None = None  # as in "3.9.1", where that matters to some recipe
    release: str | None = None
    keeps_release: bool = True  # False under --upgrade or --tf
    distribution: str | None = None
    keeps_full_build: bool = False  # rules out tensorflow-cpu
    keeps_python: bool = True  # False where another may be taken, if the requirements rule this one out


@dataclass(frozen=True)
class PlannerInput:
    machines: Sequence[Machine]
    request: Request  # its `python` is a version, not a path
    recipes: Recipes
    _: KW_ONLY
    described: bool = False  # whether the machines come from files
    venv: ExistingVenv = field(default_factory=ExistingVenv)
    missing_python: MissingPython = "download"
    rejections: tuple[Rejection, ...] = ()
    newer_patches: tuple[str, ...] = ()  # those that the index has and the recipes lack
    nearest_recipe: str | None = None  # where `recipes` has only a stand-in, the minor release that it comes from

    @property
    def platform(self) -> str:
        return self.machines[0].platform

    @property
    def kept_release(self) -> str | None:
        return self.venv.release if self.venv.keeps_release else None

    @property
    def build_names(self) -> frozenset[str]:
        """Every distribution that counts as TensorFlow."""
        return TENSORFLOW_BUILDS | self.recipes.distributions
