"""Recovers from a work folder that tfsetup 0.1.0 left.

That release staged the whole venv with the user's files, and recorded no identities. So only what packages and tfsetup
own is taken from its stage, and only over files that are older than its journal. Any other file that exists nowhere
else goes to a rescue folder, because nothing tells whether the user saved it last or has deleted it since.
"""

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from tfsetup.accelerators.cuda import toolkit
from tfsetup.environment.users_files import new_rescue_folder
from tfsetup.environment.venv import VENV_SCRIPTS, Venv
from tfsetup.model.progress import Progress
from tfsetup.packages.installed import Package, read_packages
from tfsetup.payload import journal as steps
from tfsetup.payload.journal import BYTECODE, identity, is_folder

if TYPE_CHECKING:
    from tfsetup.payload.journal import Change

_OWN_FILES = {"pyvenv.cfg", "lib64", ".lock"}
_OWN_MODULES = {"tfsetup.pth", "_tfsetup_startup.py", "_virtualenv.py", "_virtualenv.pth"}


def recover_v0_1(venv: Venv, work: Path, progress: Progress) -> list[str]:
    """Returns the packages' files that stay as they are, since they have changed."""
    stage = work / "new" if work.parent == venv.root else work / "new" / venv.root.name
    old, journal = work / "old", work / "merge.json"
    kept = []
    if old.is_dir() and stage.exists() and not (venv.root.is_dir() and any(venv.root.iterdir())):
        os.rename(old, venv.root)  # cut short between its two renames
    elif journal.exists():
        venv.root.mkdir(exist_ok=True)
        kept = steps.apply(_changes_to_merge(venv.root, stage, journal), str(stage), str(venv.root))
        journal.unlink()
    for tree in (old, stage):
        _rescue(tree, venv, progress)
    return kept


def _packages_in(root: Path) -> list[Package]:
    sites = (*root.glob("lib/python*/site-packages"), *root.glob("Lib/site-packages"))
    return [package for site in sites for package in read_packages(site)]


def _files_of(packages: list[Package], root: Path) -> set[str]:
    return {os.path.normpath(each.folder.relative_to(root) / path) for each in packages for path in each.files}


def _files_of_untouched_packages(stage: Path) -> set[str]:
    """The user may have removed or upgraded these since. The folder around a stage is as old as the stage."""
    began = stage.parent.stat().st_mtime_ns if stage.parent.name == "new" else 0
    records = ((each, identity(each.info / "RECORD")) for each in _packages_in(stage))
    return _files_of([package for package, record in records if record and record[-1] < began], stage)


def _ownership(*roots: Path) -> Callable[[str], bool]:
    """Tells whether packages or tfsetup own a path. A merge may have moved a RECORD before its files."""
    recorded: set[str] = set()
    for root in roots:
        recorded |= _files_of(_packages_in(root), root)

    def is_owned(path: str) -> bool:
        parts = path.split(os.sep)
        if path in recorded or path in _OWN_FILES or BYTECODE in parts:
            return True
        if len(parts) == 2 and parts[0] in ("bin", "Scripts"):
            return VENV_SCRIPTS.fullmatch(parts[1]) is not None
        if parts[0] == toolkit.FOLDER:
            return any((root / path).is_symlink() for root in roots)
        if parts[0] == "tfsetup":
            return parts[-1].startswith(("manifest.", "lock.", "activate.", "deactivate."))
        return parts[-2:-1] == ["site-packages"] and parts[-1] in _OWN_MODULES

    return is_owned


def _changes_to_merge(root: Path, stage: Path, journal: Path) -> list["Change"]:
    written = journal.stat().st_mtime_ns

    def as_recorded(path: str) -> list[int] | None:
        """The file's identity if it is older than the journal, and otherwise one that no file has."""
        found = identity(root / path)
        if found is None or is_folder(found):
            return found
        status = (root / path).lstat()
        # A rename shows only in ctime, which also changes with the number of a file's hard links.
        is_newer = status.st_mtime_ns > written or (status.st_nlink == 1 and status.st_ctime_ns > written)
        return [0, 0, 0] if is_newer else found

    is_owned = _ownership(root, stage)
    staged = steps.snapshot(str(stage))
    untouched = _files_of_untouched_packages(stage)
    changes: list[Change] = [(path, as_recorded(path), None) for path in json.loads(journal.read_text("utf-8"))]
    for path, after in staged.items():
        if not is_folder(after) and is_owned(path) and path not in untouched and identity(root / path) != after:
            changes.append((path, as_recorded(path), after))
    return sorted(changes, key=lambda change: change[0])


def _rescue(tree: Path, venv: Venv, progress: Progress) -> None:
    is_owned = _ownership(tree, venv.root)
    folder = new_rescue_folder(venv) if venv.exists else venv.root.with_name(f"{venv.root.name}-rescued")
    count = 0
    for parent, folders, names in os.walk(tree):
        for file in (Path(parent, name) for name in (*names, *folders)):
            path = os.path.relpath(file, tree)
            if (
                (file.is_symlink() or not file.is_dir())
                and not is_owned(path)
                and _is_only_here(file, venv.root / path)
            ):
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(file, folder / path)
                count += 1
    if count:
        progress.warn(
            f"an interrupted tfsetup 0.1.0 held {count} file{'s' * (count > 1)} that the venv lacks, or has in another "
            f"version. Your files were not changed. The other versions are in {folder}"
        )


def _is_only_here(file: Path, live: Path) -> bool:
    import filecmp

    if file.is_symlink():
        return not (live.is_symlink() and os.readlink(live) == os.readlink(file))
    if file.stat().st_nlink > 1 and "site-packages" in file.parts and not os.path.lexists(live):
        return False  # from uv's cache, of a package that was half installed or half removed
    if file.name in (".gitignore", "CACHEDIR.TAG") and file.read_bytes().startswith((b"*", b"Signature: ")):
        return False  # uv's
    return not (live.is_file() and (live.samefile(file) or filecmp.cmp(file, live, shallow=False)))
