"""What a venv holds, read once, so that planning does not have to read files.

That includes the private CUDA stack: NVIDIA's wheels in a folder of tfsetup's, where no other installer touches them.
"""

import contextlib
import dataclasses
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace
from packaging.version import InvalidVersion

from tfsetup.environment.base import Environment
from tfsetup.environment.displacement import after_move, moved_from
from tfsetup.environment.venv import Venv
from tfsetup.model.base import map_strings
from tfsetup.model.errors import BadInput
from tfsetup.model.records import Manifest
from tfsetup.model.requirement import FILE_URL, TENSORFLOW_BUILDS, local_path, path_of
from tfsetup.packages.installed import Package, read_packages, versions_of
from tfsetup.packages.lock import LockEntry, read_lock


@dataclass(frozen=True)
class VenvState:
    """The default is for a machine that is somewhere else, where nothing is installed yet."""

    venv: Venv | None = None
    python: str | None = None  # the minor release
    manifest: Manifest | None = None
    packages: dict[str, Package] = field(default_factory=dict)
    stack: dict[str, Package] = field(default_factory=dict)  # the private one
    displaced: dict[str, str] = field(default_factory=dict)  # the new URL of each package whose source has moved

    @cached_property
    def recorded(self) -> tuple[LockEntry, ...]:
        return recorded_entries(self.venv) if self.venv else ()

    @property
    def versions(self) -> dict[str, str]:
        """The versions that TensorFlow uses. The private stack wins over site-packages."""
        return versions_of(self.packages | self.stack)

    @property
    def builds(self) -> list[Package]:
        """The distributions of TensorFlow. `tensorflow` itself comes first."""
        names = self.manifest.plan.build_names if self.manifest else TENSORFLOW_BUILDS
        return [self.packages[name] for name in sorted(names & self.packages.keys(), key=len)]

    @property
    def installed_release(self) -> str | None:
        for build in self.builds:
            with contextlib.suppress(InvalidVersion):
                return build.parsed_version.public
        return None


def read_state(venv: Venv) -> VenvState:
    if not venv.exists:
        return VenvState(venv)
    state = VenvState(venv, venv.python_version, venv.read_manifest(), venv.packages(), stack_packages(venv))
    old_root = moved_from(venv)
    return _moved_along(state, old_root, venv.root) if old_root else state


def _moved_along(state: VenvState, old_root: Path, new_root: Path) -> VenvState:
    """The state with the new paths of the folders that have moved, or been copied, along with the venv."""

    def with_new_paths(text: str) -> str:
        return FILE_URL.sub(lambda url: after_move(path_of(url[0]), old_root, new_root).as_uri(), text)

    manifest = state.manifest
    if manifest:
        folders = tuple(str(after_move(Path(folder), old_root, new_root)) for folder in manifest.recipe_folders)
        manifest = replace(manifest, request=map_strings(manifest.request, with_new_paths), recipe_folders=folders)
    displaced = {}
    for name, package in state.packages.items():
        path = local_path(package.url)
        if path and (package.editable or (manifest and name in manifest.installed)):
            moved = after_move(path, old_root, new_root)
            if moved != path and "git+" not in package.requirement:
                displaced[name] = moved.as_uri()
    return dataclasses.replace(state, manifest=manifest, displaced=displaced)


def recorded_entries(venv: Venv) -> tuple[LockEntry, ...]:
    """The entries of the last install's lock, with the hashes and commits of what it installed."""
    with contextlib.suppress(BadInput):  # the next install writes a missing or damaged lock again
        return read_lock(venv.lock_file).entries
    return ()


def stack_folder(environment: Environment) -> Path:
    """It is laid out like a site-packages, and is not on Python's path."""
    return environment.records / "stack"


def stack_packages(environment: Environment) -> dict[str, Package]:
    return {package.name: package for package in read_packages(stack_folder(environment))}


def library_folder(venv: Venv, manifest: Manifest) -> Path:
    """Where TensorFlow's NVIDIA wheels are. tfsetup 0.1.0, and pip, put them into site-packages."""
    return stack_folder(venv) if manifest.stack else venv.site_packages
