"""What an install will do, and why."""

from collections.abc import Collection, Iterable, Mapping
from typing import Literal

from tfsetup.model.base import Value
from tfsetup.model.codes import Code
from tfsetup.model.machine import Gpu
from tfsetup.model.requirement import TENSORFLOW_BUILDS, satisfies

Backend = Literal["cuda", "metal", "cpu", "rocm"]  # "rocm" is only verified, never planned
NO_STACK = ""  # in an attempt that crashed on the CPU


class Rejected(Value, frozen=True):
    tensorflow: str
    reason: str


class Constraint(Value, frozen=True):
    """The versions of one package that the plan can live with."""

    package: str
    versions: str
    reason: str


class Obstacle(Value, frozen=True):
    """Why a release does not fit."""

    code: Code
    reason: str  # reads on from a release's number: "2.22: needs ..."
    fix: str = ""
    waivable: bool = False  # by --allow-unsupported
    add_on: str = ""  # the package whose limit this is, if the limit gives way where no release is inside it


class PlannedAddOn(Value, frozen=True):
    """What a package needs in order to work with this release. It binds only if the package is installed."""

    package: str
    needs: tuple[Constraint, ...] = ()
    legacy_keras: str = ""  # why it may need Keras 2, if it does
    versions: str = ""  # those of the package that it is about; empty for all

    def is_among(self, versions: Mapping[str, str]) -> bool:
        return self.package in versions and (not self.versions or satisfies(versions[self.package], self.versions))


class PlannedBuild(Value, frozen=True):
    name: str
    distribution: str
    index: str | None = None  # where the distribution comes from, if that is not the user's index


class CudaStack(Value, frozen=True):
    name: str
    major: int
    minimum_driver: str
    ptxas_on_path: bool = False
    download_bytes: int = 0
    packages: tuple[str, ...] = ()  # its wheels' names; empty in what tfsetup 0.1.0 stored


class Attempt(Value, frozen=True):
    """A candidate that was given up, because the ops failed with it."""

    tensorflow: str
    stack: str
    failed_checks: tuple[str, ...]


class Unresolved(Value, frozen=True):
    """Candidates that the user's requirements cannot be installed with. None stands for every release or Python."""

    release: str | None  # a minor release
    python: str | None
    reason: str  # reads on from a release's number, or from the Python's where that alone is ruled out


class Plan(Value, frozen=True):
    backend: Backend
    tensorflow: str
    python: str  # a minor release, as in "3.11"
    platform: str  # as in "linux-x86_64"
    packages: dict[str, str]
    env: dict[str, str]  # "$VIRTUAL_ENV" at the start of a value stands for the venv
    requirements: tuple[str, ...] = ()
    download_bytes: int = 0
    reasons: tuple[str, ...] = ()
    rejected: tuple[Rejected, ...] = ()
    warnings: tuple[str, ...] = ()
    limits: tuple[Constraint, ...] = ()
    cuda: CudaStack | None = None
    gpus: tuple[Gpu, ...] = ()  # those that the stack serves
    gpus_present: bool = True  # False where they are only assumed or described
    constraints: tuple[str, ...] = ()
    build: PlannedBuild | None = None  # None in what tfsetup 0.1.0 stored
    source_pins: dict[str, str] = {}  # "name==version" of each pin that has no wheel, with its source's hash
    add_ons: tuple[PlannedAddOn, ...] = ()
    waived_limits: tuple[Constraint, ...] = ()  # add-ons' limits that gave way to the user's requirements
    qualified: bool = True  # False for a release that has no recipe of its own

    @property
    def build_names(self) -> frozenset[str]:
        """Every distribution that counts as TensorFlow: the well-known ones, and this plan's own."""
        return TENSORFLOW_BUILDS | {self.build.distribution} if self.build else TENSORFLOW_BUILDS


def is_waivable(limit: Constraint, pinned: Collection[str]) -> bool:
    """An add-on's limit is: TensorFlow itself works without that package. So it does without setuptools."""
    return limit.package not in pinned or limit.package == "setuptools"


def outside_limits(versions: Mapping[str, str], limits: Iterable[Constraint]) -> dict[str, Constraint]:
    """Each package whose version breaks a limit, with that limit."""
    return {
        limit.package: limit
        for limit in limits
        if limit.package in versions and not satisfies(versions[limit.package], limit.versions)
    }
