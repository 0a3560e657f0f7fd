"""The record that an install leaves in its venv. Both kinds of hook come from it."""

from typing import Final, Literal

from tfsetup.model.base import Value
from tfsetup.model.machine import Machine
from tfsetup.model.plan_record import AttemptRecord, PlanRecord
from tfsetup.model.report import Report
from tfsetup.model.request import Request

FORMAT: Final = 3
State = Literal["verified", "gpu-unverified", "unverified", "failed"]


class Manifest(Value, frozen=True):
    format: Literal[1, 2, 3]  # 2 has a private stack; 3 has ties, fingerprints and files that no cache shares
    tfsetup: str
    request: Request
    machine: Machine
    plan: PlanRecord
    state: State
    verification: Report | None = None
    installed: dict[str, str] = {}  # every package of the lock in site-packages, with its version
    added: tuple[str, ...] = ()  # the packages that were not there before tfsetup
    created_venv: bool = False
    scripts_digest: str = ""  # of the activation scripts, when tfsetup created the venv
    hooks_only: bool = False
    described_machines: tuple[Machine, ...] = ()
    recipe_folders: tuple[str, ...] = ()
    index_url: str | None = None  # without credentials
    cache_dir: str | None = None
    basis: str = ""  # tfsetup 0.1.0 stored it, and nothing uses it now
    kernel: str | None = None  # the folder of its Jupyter kernel
    stack: dict[str, str] = {}  # the private stack's wheels, with their versions
    fingerprints: dict[str, str] = {}  # of the packages as tfsetup installed them, to tell them from other builds
    needs_reinstall: bool = False  # after a change-over that could not be finished
    project: str | None = None  # the folder of the project that it is for; from the venv, if that lies inside it
    failures: dict[str, tuple[AttemptRecord, ...]] = {}  # by the GPUs and the driver that they failed on
