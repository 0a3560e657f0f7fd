"""Works out how a stage differs from the venv that it was cloned from, and applies those changes to the venv."""

import contextlib
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tfsetup.environment.clone import Clone
from tfsetup.environment.users_files import rescue_edited_files, unstage_users_paths
from tfsetup.environment.venv import Venv
from tfsetup.model.errors import InstallFailed
from tfsetup.model.progress import Progress
from tfsetup.payload import journal as steps
from tfsetup.payload.journal import (
    GUARD,
    JOURNAL,
    Change,
    Snapshot,
    identity,
    is_bytecode,
    is_folder,
    is_within,
)
from tfsetup.system import owners
from tfsetup.system.files import write_by_rename
from tfsetup.system.quoting import quoted

_AT_FDCWD, _EXCHANGE = -100, 2
_UV_LOCK = ".lock"
_MOST_SYNCED_SINGLY = 1000  # for more files, it is quicker to sync their whole file system
_SYNCS_AT_ONCE = 16
_PROGRAMS = (".dll", ".pyd", ".exe")


def _venv_changed(path: Path) -> InstallFailed:
    return InstallFailed(
        "venv-changed", f"another program changed {path} meanwhile\nIt is kept.", "Run the same command again."
    )


class Commit:
    """site-packages is exchanged in one step where that is possible and safe. Otherwise its files move one by one."""

    def __init__(self, venv: Venv, stage: Venv, work: Path, clone: Clone | None = None) -> None:
        self._venv, self._stage, self._work = venv, stage, work
        self._clone = clone or Clone()
        existing = venv if venv.exists else stage
        self._site = os.path.relpath(existing.site_packages, existing.root)

    def prepare(self, progress: Progress) -> tuple[list[Change], list[str]]:
        """Returns the changes to make, and the paths that are left out because the user has a file there."""
        venv, stage = self._venv, self._stage
        owner = owners.other_owner(venv.site_packages if venv.exists else venv.root)
        changes = self._staged_changes()
        if venv.exists and rescue_edited_files(venv, stage, changes, progress):
            changes = self._staged_changes()
        users_paths = unstage_users_paths(venv, stage, changes)
        if owner:
            owners.hand_over((stage.root / path for path, _, after in changes if after), owner)
        if users_paths or owner:
            changes = self._staged_changes()
        return changes, users_paths

    def _staged_changes(self) -> list[Change]:
        """What tfsetup did on the stage."""
        stage = self._stage
        changes: list[Change] = []
        for path, began, after in steps.differences(self._clone.staged, steps.snapshot(str(stage.root))):
            before = self._clone.live.get(path)
            # An edit in the venv shows on the stage too, where the two share the file.
            is_shared = began is not None and began == before and after is not None and after[0] == began[0]
            if not is_shared and path != _UV_LOCK:
                changes.append((path, before, after))
        # These come last: pyvenv.cfg makes a folder a venv, and the manifest says that the install is complete.
        last = (stage.bin.name, stage.config_file.name, os.path.relpath(stage.manifest_file, stage.root))
        return sorted(changes, key=lambda change: change[0] in last or is_within(change[0], last[0]))

    def carry_out(self, changes: list[Change]) -> list[str]:
        """Returns the paths that were not changed, because another program had just changed them."""
        live_site, staged_site = self._venv.root / self._site, self._stage.root / self._site
        before = self._site_as_cloned()
        is_idle = self._check_unchanged(changes, before)
        journal = {
            "format": steps.FORMAT,
            "stage": os.path.relpath(self._stage.root, self._work),
            "site": self._site,
            "changes": changes,
            "exchange": None,
        }
        single_changes, guarded_sites = changes, [live_site]
        if is_idle and before and self._can_exchange(live_site, staged_site):
            journal["exchange"] = {"inode": staged_site.stat().st_ino, "before": before}
            single_changes = [change for change in changes if not is_within(change[0], self._site)]
            guarded_sites.append(staged_site)
        self._check_writable(single_changes)
        if os.name == "nt":
            self._check_not_loaded(changes)
        _sync_files([self._stage.root / path for path, _, after in changes if after])
        with steps.holding(str(self._work)):
            journal["lock"] = identity(self._work / steps.LOCK)
            for path in (self._stage.root, self._work / steps.LOCK):  # the owner's Python may have to finish this
                owners.give(path, owners.other_owner(self._work))
            self._place_guards(guarded_sites)
            write_by_rename(self._work / JOURNAL, json.dumps(journal))
            steps.sync(str(self._work))
            if journal["exchange"]:
                _exchange(staged_site, live_site.resolve())
            return steps.finish(journal, str(self._work), str(self._venv.root))

    def _site_as_cloned(self) -> Snapshot:
        cloned = self._clone.live.items() if self._clone.has_packages else ()
        return {path: found for path, found in cloned if is_within(path, self._site) and not is_bytecode(path)}

    def _check_unchanged(self, changes: list[Change], before: Snapshot) -> bool:
        """Raises if the commit would overwrite another program's work. Says whether site-packages is unchanged."""
        root = self._venv.root
        meanwhile = steps.differences(before, steps.snapshot(str(root), self._site, bytecode=False)) if before else []
        touched = self._touched_paths(meanwhile)
        for path in touched:
            if path.endswith((".dist-info", ".egg-info")):
                raise _venv_changed(root / path)
        for path, was, _ in changes:
            if is_folder(was) or is_bytecode(path):
                continue
            if path in touched or (was and path not in before and identity(root / path) != was):
                raise _venv_changed(root / path)
        return not meanwhile

    def _touched_paths(self, meanwhile: list[Change]) -> set[str]:
        """A folder counts only if it was added or removed."""
        touched = {path for path, was, now in meanwhile if not (is_folder(was) and now is not None)}
        return {path for path in touched if not self._is_behind_link(path)}

    def _is_behind_link(self, path: str) -> bool:
        """A snapshot does not follow a link to a package's folder, so the files there only seem to be gone."""
        top = path.removeprefix(self._site + os.sep).partition(os.sep)[0]
        folder = self._venv.root / self._site / top
        return folder.is_symlink() and folder.is_dir()

    def _can_exchange(self, live_site: Path, staged_site: Path) -> bool:
        if not self._clone.site_can_move or not staged_site.is_dir() or _is_working_folder(live_site):
            return False
        # Not every file system can do it, so try it on two empty folders.
        first, second = self._work / "first", self._work / "second"
        first.mkdir()
        second.mkdir()
        return _exchange(first, second)

    def _check_writable(self, changes: list[Change]) -> None:
        for parent in sorted({os.path.dirname(path) for path, _, _ in changes if not is_bytecode(path)}):
            folder = self._venv.root / parent
            if folder.is_dir() and not os.access(folder, os.W_OK):
                raise InstallFailed(
                    "not-writable",
                    f"{folder} has to change, and you may not write to it\nNothing was changed.",
                    f"Run as its owner, or make it yours:  sudo chown -R $USER {quoted(folder)}",
                )

    def _check_not_loaded(self, changes: list[Change]) -> None:
        """Windows lets nobody write to a program or a library that is running."""
        for path in (self._venv.root / path for path, before, _ in changes if before and path.endswith(_PROGRAMS)):
            try:
                path.open("r+b").close()
            except PermissionError:
                if os.access(path, os.W_OK):  # otherwise it is only marked read-only
                    fix = "Close the programs that use the venv. Then run this again."
                    raise InstallFailed("venv-in-use", f"{path} is in use\nNothing was changed.", fix) from None

    def _place_guards(self, sites: list[Path]) -> None:
        source = Path(steps.__file__).read_text("utf-8")
        call = f"guard({os.path.relpath(self._work, self._venv.root)!a}, {self._site!a})"
        program = f"{source}\n{call}\n"
        for site in sites:
            if site.is_dir():
                # It is written in the work folder, so that a kill leaves no half of it in the venv.
                draft = self._work / GUARD
                write_by_rename(draft, f"import os; exec({program!a}, {{}})\n", mode=0o644)
                steps.apply([(GUARD, identity(site / GUARD), identity(draft))], str(self._work), str(site))


def _sync_files(paths: list[Path]) -> None:
    """After a power failure, a file that was renamed into place before it was written is empty."""
    if len(paths) > _MOST_SYNCED_SINGLY and sys.platform == "linux":
        import ctypes

        descriptor = os.open(paths[0].parent, os.O_RDONLY)
        try:
            if ctypes.CDLL(None).syncfs(descriptor) == 0:
                return
        finally:
            os.close(descriptor)
    files = [path for path in paths if not path.is_symlink()]
    with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:
        pool.map(steps.sync, map(str, {*files, *(path.parent for path in paths)}))


def _is_working_folder(folder: Path) -> bool:
    """Whether a program's working folder is within `folder`. Only Linux shows that for other programs."""
    real = os.path.realpath(folder)
    places = []
    with contextlib.suppress(OSError):
        places.append(os.getcwd())
        for process in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                places.append(os.readlink(f"/proc/{process}/cwd"))
    return any(is_within(place + os.sep, real) for place in places)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders atomically. False where the system or the file system cannot."""
    if sys.platform == "win32":
        return False
    import ctypes

    libc, paths = ctypes.CDLL(None), (os.fsencode(first), os.fsencode(second))
    if hasattr(libc, "renameat2"):
        return bool(libc.renameat2(_AT_FDCWD, paths[0], _AT_FDCWD, paths[1], _EXCHANGE) == 0)
    return hasattr(libc, "renamex_np") and bool(libc.renamex_np(*paths, _EXCHANGE) == 0)
