"""Keeps a user's file safe when a package has a file of the same name."""

import filecmp
import os
import re
import time
from collections.abc import Iterable
from pathlib import Path

from tfsetup.accelerators.cuda import toolkit
from tfsetup.environment.records import write_record
from tfsetup.environment.state import stack_packages
from tfsetup.environment.venv import Venv
from tfsetup.model.progress import Progress
from tfsetup.model.requirement import in_short
from tfsetup.packages.installed import Package, record_hash
from tfsetup.payload.journal import Change, identity, is_folder, is_within
from tfsetup.system import trees

_NOT_EDITED_BY_HAND = re.compile(
    r"\.pyc$|\.(dist|egg)-info/|/(_virtualenv\.(py|pth)|tfsetup\.pth|_tfsetup_startup\.py)$"
)
_LARGEST_ALWAYS_READ = 2**24


def users_work(venv: Venv, paths: Iterable[str]) -> list[str]:
    """The files among `paths` that the user has edited or added. Paths are relative to the root."""
    paths = [path for path in paths if not _NOT_EDITED_BY_HAND.search(path.replace(os.sep, "/"))]
    if not paths:
        return []
    owners: dict[str, list[tuple[Package, str]]] = {}
    for package in (*venv.all_packages(), *stack_packages(venv).values()):
        folder = os.path.relpath(package.folder, venv.root)
        for recorded in package.files:
            owners.setdefault(os.path.normpath(os.path.join(folder, recorded)), []).append((package, recorded))
    site = os.path.relpath(venv.site_packages, venv.root)
    found = []
    for path in paths:
        if not (path in owners or is_within(path, site)):
            continue
        file = venv.root / path
        is_regular_file = file.is_file() and not file.is_symlink()
        if is_regular_file and not any(_is_as_recorded(*owner) for owner in owners.get(path, ())):
            found.append(path)
    return sorted(found)


def _is_as_recorded(package: Package, path: str) -> bool:
    digest, size = package.files[path]
    status = os.stat(package.path_of(path))
    if not digest.startswith("sha256=") or status.st_size == 0:  # nothing to compare with, or nothing to lose
        return True
    if size.isdigit() and status.st_size != int(size):
        return False
    if status.st_size > _LARGEST_ALWAYS_READ and status.st_mtime_ns <= _time_of_install(package):
        return True
    return record_hash(Path(package.path_of(path)).read_bytes()) == digest


def _time_of_install(package: Package) -> int:
    """The time of RECORD would be wrong, because that file is written again when the venv moves."""
    found = identity(package.info / "INSTALLER")
    return found[-1] if found else 0


def rescue_edited_files(venv: Venv, stage: Venv, changes: list[Change], progress: Progress) -> bool:
    """Copy the user's work that the changes would replace into a rescue folder, on the stage. Says if there is any."""
    site = os.path.relpath(venv.site_packages, venv.root)
    staged_site = os.path.relpath(stage.site_packages, stage.root)
    replaced = users_work(venv, (path for path, before, _ in changes if before and not is_folder(before)))
    paths = [
        path for path in replaced if not _has_same(stage.root / path.replace(site, staged_site, 1), venv.root / path)
    ]
    rescue(venv, paths, stage, progress)
    return bool(paths)


def rescue(venv: Venv, paths: list[str], stage: Venv, progress: Progress) -> None:
    """The copies are made on the `stage`, which may be the venv itself."""
    site = os.path.relpath(venv.site_packages, venv.root)
    folder = stage.records / "rescued" / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    names = [path.removeprefix(site + os.sep) for path in paths]
    for path, name in zip(paths, names, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        trees.duplicate(venv.root / path, folder / name, link=False)
    if paths:
        progress.warn(f"you had edited {in_short(names, 1)}. A copy is in {venv.root / folder.relative_to(stage.root)}")


def _has_same(staged: Path, live: Path) -> bool:
    return staged.is_file() and filecmp.cmp(staged, live, shallow=False)


def unstage_users_paths(venv: Venv, stage: Venv, changes: list[Change]) -> list[str]:
    """Take off the stage what would replace a user's file, such as a README or a script. Returns those paths."""
    taken = _names_in_use(venv, stage, changes)
    for path in taken:
        trees.remove(stage.root / path)
    if taken:
        for package in stage.packages().values():
            _disown(package, {stage.root / path for path in taken})
    return sorted(taken)


def _disown(package: Package, paths: set[Path]) -> None:
    """Takes `paths` out of the package's RECORD. Otherwise removing the package would remove the user's files."""
    lost = {path for path in package.files_outside() if Path(os.path.normpath(package.folder / path)) in paths}
    if lost and (package.info / "RECORD").exists():
        write_record(package, {path: fields for path, fields in package.files.items() if path not in lost})


def _names_in_use(venv: Venv, stage: Venv, changes: list[Change]) -> set[str]:
    """The new paths, outside site-packages, where the user has a file already."""
    site = os.path.relpath(stage.site_packages, stage.root)
    taken: set[str] = set()
    for path, before, after in changes:
        if before is not None or is_within(path, site):
            continue
        live = venv.root / path
        is_free = live.is_dir() and is_folder(after) and not (path == toolkit.FOLDER and live.is_symlink())
        if os.path.dirname(path) in taken or (os.path.lexists(live) and not is_free):
            taken.add(path)
    return taken
