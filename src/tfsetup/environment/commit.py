"""Works out how a stage differs from the venv that it was cloned from, and makes the venv follow."""

import contextlib
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from tfsetup.environment.clone import Clone
from tfsetup.environment.venv import Venv
from tfsetup.model.errors import InstallFailed
from tfsetup.payload import journal as steps
from tfsetup.payload.journal import BYTECODE, GUARD, JOURNAL, identity, is_folder, is_within
from tfsetup.system import owners
from tfsetup.system.files import write_by_rename
from tfsetup.system.quoting import quoted

if TYPE_CHECKING:
    from tfsetup.payload.journal import Change, Snapshot

_AT_FDCWD, _EXCHANGE = -100, 2
_UV_LOCK = ".lock"
_MOST_SYNCED_SINGLY = 1000  # for more files, it is quicker to sync their whole file system
_SYNCS_AT_ONCE = 16
_PROGRAMS = (".dll", ".pyd", ".exe")


def staged_changes(stage: Venv, clone: Clone) -> list["Change"]:
    """What tfsetup did on the stage."""
    now = steps.snapshot(str(stage.root))
    changes: list[Change] = []
    for path, began, after in steps.differences(clone.staged, now):
        before = clone.live.get(path)
        # An edit in the venv shows on the stage too, where the two share the file.
        is_shared = began is not None and began == before and after is not None and after[0] == began[0]
        if not is_shared and path != _UV_LOCK:
            changes.append((path, before, after))
    # With pyvenv.cfg, a new folder counts as a venv. The manifest says that all the rest is in place.
    last = (stage.bin.name, stage.config_file.name, os.path.relpath(stage.manifest_file, stage.root))
    return sorted(changes, key=lambda change: change[0] in last or is_within(change[0], last[0]))


def _is_bytecode(path: str) -> bool:
    return BYTECODE in path.split(os.sep)[-2:]


def _venv_changed(path: Path) -> InstallFailed:
    return InstallFailed(
        "venv-changed", f"another program changed {path} meanwhile\nIt is kept.", "Run the same command again."
    )


class Commit:
    """site-packages is exchanged in one step where that is possible and safe. Otherwise its files move one by one."""

    def __init__(self, venv: Venv, site: Path, work: Path, stage_root: Path) -> None:
        self._venv, self._work, self._stage_root = venv, work, stage_root
        self._site = os.path.relpath(site, venv.root)

    def carry_out(self, changes: list["Change"], clone: Clone) -> list[str]:
        """Returns the paths that stay as someone else has changed them in the last instant."""
        before = {path: each for path, each in clone.live.items() if is_within(path, self._site)}
        before = {path: each for path, each in before.items() if not _is_bytecode(path)}
        is_idle = self._check_unchanged(changes, before)
        live_site, staged_site = self._venv.root / self._site, self._stage_root / self._site
        can_move = is_idle and before and clone.site_can_move and staged_site.is_dir() and not _is_used(live_site)
        can_exchange = can_move and self._file_system_exchanges()
        journal = {
            "format": steps.FORMAT,
            "stage": os.path.relpath(self._stage_root, self._work),
            "site": self._site,
            "changes": changes,
            "exchange": {"inode": staged_site.stat().st_ino, "before": before} if can_exchange else None,
        }
        self._check_writable([each for each in changes if not (can_exchange and is_within(each[0], self._site))])
        if os.name == "nt":
            self._check_not_loaded(changes)
        _sync_files([self._stage_root / path for path, _, after in changes if after])
        with steps.holding(str(self._work)):
            journal["lock"] = identity(self._work / steps.LOCK)
            for path in (self._stage_root, self._work / steps.LOCK):  # the owner's Python may have to finish this
                owners.give(path, owners.other_owner(self._work))
            self._place_guards(live_site, *([staged_site] if can_exchange else []))
            write_by_rename(self._work / JOURNAL, json.dumps(journal))
            steps.sync(str(self._work))
            if can_exchange:
                exchange(staged_site, live_site.resolve())
            return steps.finish(journal, str(self._work), str(self._venv.root))

    def _check_unchanged(self, changes: list["Change"], before: "Snapshot") -> bool:
        """Refuses to go over another program's work. Says whether site-packages is just as it was."""
        root = self._venv.root
        meanwhile = steps.differences(before, steps.snapshot(str(root), self._site, bytecode=False)) if before else []
        touched = {path for path, was, now in meanwhile if not (is_folder(was) and now is not None)}
        touched = {path for path in touched if not self._is_behind_link(path)}
        for path in touched:
            if path.endswith((".dist-info", ".egg-info")):
                raise _venv_changed(root / path)
        for path, was, _ in changes:
            if is_folder(was) or _is_bytecode(path):
                continue
            if path in touched or (was and not is_within(path, self._site) and identity(root / path) != was):
                raise _venv_changed(root / path)
        return not meanwhile

    def _is_behind_link(self, path: str) -> bool:
        """A package's folder that is a link was cloned, but a snapshot does not go into it."""
        top = path.removeprefix(self._site + os.sep).partition(os.sep)[0]
        folder = self._venv.root / self._site / top
        return folder.is_symlink() and folder.is_dir()

    def _file_system_exchanges(self) -> bool:
        first, second = self._work / "first", self._work / "second"
        first.mkdir()
        second.mkdir()
        return exchange(first, second)

    def _check_writable(self, changes: list["Change"]) -> None:
        for parent in sorted({os.path.dirname(path) for path, _, _ in changes if not _is_bytecode(path)}):
            folder = self._venv.root / parent
            if folder.is_dir() and not os.access(folder, os.W_OK):
                raise InstallFailed(
                    "not-writable",
                    f"{folder} has to change, and you may not write to it\nNothing was changed.",
                    f"Run as its owner, or make it yours:  sudo chown -R $USER {quoted(folder)}",
                )

    def _check_not_loaded(self, changes: list["Change"]) -> None:
        """Windows lets nobody write to a program or a library that is running."""
        for path in (self._venv.root / path for path, before, _ in changes if before and path.endswith(_PROGRAMS)):
            try:
                path.open("r+b").close()
            except PermissionError:
                if os.access(path, os.W_OK):  # otherwise it is only marked read-only
                    fix = "Close the programs that use the venv. Then run this again."
                    raise InstallFailed("venv-in-use", f"{path} is in use\nNothing was changed.", fix) from None

    def _place_guards(self, *sites: Path) -> None:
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


def _is_used(folder: Path) -> bool:
    """Whether a program stands in `folder`. Only Linux tells that of other programs."""
    real = os.path.realpath(folder)
    places = []
    with contextlib.suppress(OSError):
        places.append(os.getcwd())
        for process in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                places.append(os.readlink(f"/proc/{process}/cwd"))
    return any(is_within(place + os.sep, real) for place in places)


def exchange(first: Path, second: Path) -> bool:
    """Swap two folders atomically. False where the system or the file system cannot."""
    if sys.platform == "win32":
        return False
    import ctypes

    libc, paths = ctypes.CDLL(None), (os.fsencode(first), os.fsencode(second))
    if hasattr(libc, "renameat2"):
        return bool(libc.renameat2(_AT_FDCWD, paths[0], _AT_FDCWD, paths[1], _EXCHANGE) == 0)
    return hasattr(libc, "renamex_np") and bool(libc.renamex_np(*paths, _EXCHANGE) == 0)
