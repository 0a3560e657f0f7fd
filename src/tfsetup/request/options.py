"""What an install is given."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tfsetup.model.machine import Machine
from tfsetup.model.request import Request
from tfsetup.packages.lock import Lock

if TYPE_CHECKING:
    from tfsetup.packages.project_lock import ProjectLock


@dataclass(frozen=True)
class Project:
    """A pyproject.toml with [tool.tfsetup]. Options win over it, and it wins over what a venv remembers."""

    file: Path
    request: Request
    recipe_folders: tuple[Path, ...] = ()
    index_url: str | None = None
    hooks_only: bool | None = None
    platforms: tuple[str, ...] = ()
    assumed_gpus: tuple[str, ...] = ()  # as the file spells them, for another machine's --assume-gpu
    lock: "ProjectLock | None" = None

    @property
    def lock_file(self) -> Path:
        return self.file.with_name("tfsetup.lock")


@dataclass(frozen=True)
class InstallOptions:
    """What was typed. None and empty mean that the option was omitted, so the venv's manifest supplies it."""

    request: Request = field(default_factory=Request)
    project: Project | None = None
    machines: tuple[Machine, ...] = ()
    recipe_folders: tuple[Path, ...] = ()
    upgrade: bool = False
    without: tuple[str, ...] = ()
    reset_options: bool = False
    repair: bool = False  # the smallest change: what is installed stays, within the recipe's limits
    rollback: bool = False  # `lock` is then the venv's previous one
    hooks_only: bool | None = None
    lock: Lock | None = None
    spare_locks: tuple[Lock, ...] = ()  # those of a bundle, for the next candidates
    wheel_folder: Path | None = None  # the only source, in place of any index
    index_url: str | None = None
    cache_dir: Path | None = None
    no_cache: bool = False
    verify: bool = True
    retry: bool = True  # with the next candidate, after a failed verification
    kernel: str | None = None  # "" for the default name
