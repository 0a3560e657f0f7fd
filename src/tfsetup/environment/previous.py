"""What a venv was before its last change, for `rollback`.

A lock can bring back a package that has a hash or a commit. It cannot bring back the user's own packages, or those
built from a local folder. So the files of such packages are kept, in a folder that is laid out like the venv.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from tfsetup.environment.base import encode_record
from tfsetup.environment.displacement import repair_paths
from tfsetup.environment.records import remove_packages
from tfsetup.environment.state import VenvState
from tfsetup.environment.venv import Venv
from tfsetup.model.base import Value, decode, parse_json
from tfsetup.model.records import Manifest
from tfsetup.model.requirement import local_path
from tfsetup.packages.installed import Package, by_name, read_packages
from tfsetup.packages.ownership import is_tfsetups
from tfsetup.system import trees
from tfsetup.system.files import read_input, write_by_rename

_FILE = "previous.json"
_FIX = "Delete that file. `rollback` then has only the previous lock to go by."


class Previous(Value, frozen=True):
    format: Literal[1]
    root: str  # the venv's path, which the kept scripts name
    site_packages: str  # from the root
    python: str  # the minor release
    interpreter: str
    tensorflow: str | None
    packages: tuple[str, ...]  # the names of all that it had
    manifest: Manifest | None  # None where tfsetup did not manage its packages


def _folder(venv: Venv) -> Path:
    return venv.records / "previous"


def read_previous(venv: Venv) -> Previous | None:
    path = _folder(venv) / _FILE
    if not os.path.isfile(path):
        return None
    return decode(parse_json(read_input(path, "record"), str(path), _FIX), Previous, str(path), _FIX)


def kept_packages(venv: Venv, previous: Previous) -> dict[str, Package]:
    return by_name(read_packages(_folder(venv) / previous.site_packages))


def packages_to_keep(state: VenvState, stage: Venv) -> list[Package]:
    """The packages that the stage has replaced or removed, and that the venv's lock would not bring back."""
    manifest, staged = _managing(state), stage.packages()
    # Two builds would own the same files, so TensorFlow itself always comes from the lock.
    builds = {build.name for build in state.builds} if manifest else set()
    kept = []
    for name, package in state.packages.items():
        if name in builds or package.conda_name:
            continue
        now = staged.get(name)
        is_same = now and (now.fingerprint, now.url) == (package.fingerprint, package.url)
        is_gone = not is_same or stage.python_version != state.python
        if is_gone and not _is_locked(package, manifest):
            kept.append(package)
    return kept


def _is_locked(package: Package, manifest: Manifest | None) -> bool:
    if manifest is None or package.name not in manifest.installed or not is_tfsetups(package, manifest):
        return False
    return not local_path(package.url) or "git+" in package.requirement


def _managing(state: VenvState) -> Manifest | None:
    return state.manifest if state.manifest and not state.manifest.hooks_only else None


def record_previous(venv: Venv, state: VenvState, stage: Venv, kept: Iterable[Package]) -> None:
    """Records the venv's `state` on the stage. Call this before the new lock is written there."""
    forget_previous(stage)
    manifest = _managing(state)
    if manifest and stage.lock_file.exists():
        os.replace(stage.lock_file, stage.previous_lock_file)
    for package in kept:
        _link_files(package, venv.root, _folder(stage))
    previous = Previous(
        format=1,
        root=str(venv.root),
        site_packages=venv.site_packages.relative_to(venv.root).as_posix(),
        python=venv.python_version,
        interpreter=os.path.join(venv.config.get("home", ""), Path(os.path.realpath(venv.python)).name),
        tensorflow=state.installed_release,
        packages=tuple(state.packages),
        manifest=manifest,
    )
    write_by_rename(_folder(stage) / _FILE, encode_record(previous))


def forget_previous(stage: Venv) -> None:
    trees.remove(_folder(stage))
    stage.previous_lock_file.unlink(missing_ok=True)


def restore_packages(venv: Venv, stage: Venv, previous: Previous) -> None:
    kept = kept_packages(venv, previous)
    remove_packages(stage, [package for package in stage.all_packages() if package.name in kept])
    for package in kept.values():
        _link_files(package, _folder(venv), stage.root)
    if previous.root != str(venv.root):
        repair_paths(stage, Path(previous.root), venv.root)


def _link_files(package: Package, source: Path, target: Path) -> None:
    metadata = package.info.rglob("*") if package.info.is_dir() else [package.info]
    for file in {*map(os.path.normpath, map(package.path_of, package.files)), *map(str, metadata)}:
        path = os.path.relpath(file, source)
        if os.path.isfile(file) and not path.startswith(os.pardir) and not os.path.lexists(target / path):
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            trees.duplicate(file, target / path)
