"""What the planner is given, what it asks of an accelerator, and the terms of the answer."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Literal

from tfsetup.model.base import numbers
from tfsetup.model.hints import Hints
from tfsetup.model.machine import Gpu, Machine
from tfsetup.model.plan import Backend, CudaStack, Obstacle, Reason, Rejection
from tfsetup.model.records import PlanRecord
from tfsetup.model.request import Request
from tfsetup.model.requirement import TENSORFLOW_BUILDS
from tfsetup.recipes.schema import Build, Limit, Recipes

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
    hints: Hints = field(default_factory=Hints)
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


@dataclass(frozen=True)
class GpuHost:
    """One machine's GPUs, real or assumed."""

    gpus: tuple[Gpu, ...]
    required: tuple[int, ...]  # these must be served; others are served if they can be
    optional: tuple[int, ...] = ()
    driver: str | None = None  # None: assumed to be sufficient
    driver_system: str = "linux"  # a column of the driver table
    driver_obstacle: Obstacle | None = None
    wsl: bool = False


Hosts = tuple[GpuHost, ...]


@dataclass(frozen=True)
class Fit:
    """How one build serves the devices."""

    obstacles: tuple[Obstacle, ...] = ()
    limits: tuple[Limit, ...] = ()  # those that apply to these devices
    stack: CudaStack | None = None
    gpus: tuple[Gpu, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    reasons: tuple[Reason, ...] = ()
    has_trained: bool = False  # the stack is recorded as having trained on GPUs like these
    patched_faults: tuple[Obstacle, ...] = ()  # these would be obstacles without the stack's patch


class Accelerator:
    """The defaults are those of a device that needs nothing but the right build."""

    backend: Backend
    label: str  # as in "TensorFlow 2.22.0 for the CPU"
    device_kind = "GPU"
    usable_builds: tuple[Backend, ...]  # the accelerators whose builds run on it, the preferred one first
    without_build: Obstacle  # for a release that has none of those
    is_default = True  # whether a plain `install` tries it
    has_device_list = False  # whether CUDA_VISIBLE_DEVICES and --devices choose among its devices
    unsupported_checks: tuple[str, ...] = ()
    known_faults: Mapping[str, str] = {}  # checks that no release passes, so they only warn; each with its advice
    check_variables: Mapping[str, str] = {}

    @property
    def is_gpu(self) -> bool:
        return self.device_kind == "GPU"

    # Planning. These are pure.

    def is_present(self, machine: Machine) -> bool:
        return True

    def find_hosts(self, inputs: PlannerInput) -> Hosts:
        """The devices to serve. Raises NothingFits if there are none."""
        return ()

    def explain_choice(self, hosts: Hosts, inputs: PlannerInput) -> str:
        return f"It is for {self.label}."

    def goal(self, hosts: Hosts) -> str:
        """The end of a sentence that starts with "no TensorFlow release can"."""
        return "be installed here"

    def fit(self, build: Build, release: str, hosts: Hosts, inputs: PlannerInput) -> Fit:
        return Fit()

    def needs_package(self, name: str) -> bool:
        """Whether a planned package is one without which the device cannot be used."""
        return False

    def is_set_up_in(self, names: Collection[str]) -> bool:
        """Whether these packages show that someone meant an environment for this device."""
        return False

    # The environment.

    def hook_config(self, root: Path, site_packages: Path, wheels: Path, plan: PlanRecord) -> dict[str, object]:
        """What payload/startup.py does, beyond setting the plan's variables. `wheels` is the folder of the stack."""
        return {}

    def hook_libraries(self, root: Path, wheels: Path, plan: PlanRecord) -> dict[Path, bytes]:
        """The files that the hook loads, and that no package has."""
        return {}

    def files_are_whole(self, root: Path, wheels: Path) -> bool:
        return True

    def write_files(self, root: Path, wheels: Path) -> None:
        """Makes what it needs in an environment besides packages."""

    def remove_files(self, root: Path) -> None:
        """Undoes `write_files`."""


def glibc_obstacle(machine: Machine, needed: str | None) -> Obstacle | None:
    present = machine.libc.version if machine.libc else None
    if present and needed and numbers(present) < numbers(needed):
        return Obstacle("glibc-too-old", f"needs glibc {needed} or later, not {present}", "Use a newer distribution.")
    return None
