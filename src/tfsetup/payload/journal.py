"""Carries out the journal of a commit. This may be interrupted and repeated at any point.

tfsetup runs this code, and so does the guard: a .pth file that holds this source during a commit. So a Python that
starts during a commit waits for its end, and a Python that starts after a kill finishes the commit.

A change is a path, the identity that it had when it was recorded, and its next identity. None means absent. A file
that no longer has the recorded identity is neither replaced nor removed.
"""

from __future__ import annotations

import contextlib
import errno
import json
import os
import shutil
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any, TypeAlias

# These are strings, because Python 3.7 cannot evaluate them.
Identity: TypeAlias = "list[int]"  # a folder's mode, or a file's inode, size and time of change
Snapshot: TypeAlias = "dict[str, Identity]"
Change: TypeAlias = "tuple[str, Identity | None, Identity | None]"

FORMAT = 1
GUARD = "00-tfsetup-change-over.pth"  # Python reads it first. Released versions left this name in venvs
JOURNAL = "journal.json"
LOCK = "journal.lock"
BYTECODE = "__pycache__"
_CONFIG = "pyvenv.cfg"
_INTERPRETER = ("python", "activate", "deactivate", "pydoc")  # how the files that make a venv's bin folder begin


class UnusableJournal(Exception):
    """It is not known how much of the commit was done."""


def identity_of(status: os.stat_result) -> Identity:
    if stat.S_ISDIR(status.st_mode):
        return [status.st_mode]
    return [status.st_ino, status.st_size, status.st_mtime_ns]


def identity(path: str | os.PathLike[str]) -> Identity | None:
    try:
        return identity_of(os.lstat(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_folder(found: Identity | None) -> bool:
    return found is not None and len(found) == 1


def is_within(path: str, folder: str) -> bool:
    return path.startswith(folder + os.sep)


def is_bytecode(path: str) -> bool:
    return BYTECODE in path.split(os.sep)[-2:]


def snapshot(root: str, folder: str = "", *, bytecode: bool = True) -> Snapshot:
    """Everything below `folder`, by its path from `root`. Others may be changing it meanwhile."""
    found = {}
    waiting = [folder]
    while waiting:
        parent = waiting.pop()
        try:
            names = os.listdir(os.path.join(root, parent))
        except (FileNotFoundError, NotADirectoryError):
            continue
        for name in names:
            if name == GUARD or (name == BYTECODE and not bytecode):
                continue
            path = parent + os.sep + name if parent else name
            entry = identity(root + os.sep + path)
            if entry is not None:
                found[path] = entry
                if is_folder(entry):
                    waiting.append(path)
    return found


def differences(before: Snapshot, after: Snapshot) -> list[Change]:
    paths = sorted(before.keys() | after.keys())
    return [(path, before.get(path), after.get(path)) for path in paths if before.get(path) != after.get(path)]


def apply(changes: list[Change], source: str, target: str) -> list[str]:
    """Move the changes from one tree to the other. Returns the paths that stay, as someone else has changed them."""
    kept = []
    # Removals come first, because a file system may take Name and name for one file.
    for path, before, after in reversed(changes):
        is_going = before is not None and (after is None or is_folder(before) != is_folder(after))
        if is_going and not _remove(os.path.join(target, path), before, source):
            kept.append(path)
    for path, before, after in changes:
        if after is not None and not _put(source, target, (path, before, after)):
            kept.append(path)
    return kept


def _remove(path: str, recorded: Identity | None, source: str) -> bool:
    if is_folder(recorded):
        _remove_folder(path, source)
    elif is_bytecode(path):
        with contextlib.suppress(OSError):  # it may be root's, and Python checks it against its source
            os.unlink(path)
    else:
        found = identity(path)
        if found != recorded:
            return found is None or is_folder(found)
        _unlink(path, os.path.dirname(source))
    return True


def _unlink(path: str, work: str) -> None:
    try:
        os.unlink(path)
    except PermissionError:
        if sys.platform != "win32":
            raise
        os.rename(path, os.path.join(work, "in-use-" + os.urandom(8).hex()))  # a loaded DLL can still be moved


def _remove_folder(path: str, source: str) -> None:
    """Removes a folder that has only bytecode. If it stayed, Python would import it as an empty package."""
    with contextlib.suppress(OSError):
        if os.listdir(path) == [BYTECODE]:
            shutil.rmtree(os.path.join(path, BYTECODE), ignore_errors=True)
        if os.listdir(path) == [BYTECODE] and not os.path.islink(path):  # root owns the bytecode: move it away
            os.rename(path, os.path.join(os.path.dirname(source), "bytecode-" + os.urandom(8).hex()))
        else:
            os.rmdir(path)


def _put(stage: str, root: str, change: tuple[str, Identity | None, Identity]) -> bool:
    path, recorded, wanted = change
    source, target = os.path.join(stage, path), os.path.join(root, path)
    if not os.path.lexists(source):  # it has been moved already, perhaps with its folder
        return True
    if is_folder(wanted) and os.path.isdir(target):
        if is_folder(recorded):
            os.chmod(target, stat.S_IMODE(wanted[0]))
        return True
    if is_bytecode(target):
        with contextlib.suppress(OSError):
            _move(source, target)
        return True
    found = identity(target)
    if found is not None and found != recorded:
        return found[1:] == wanted[1:]  # a copy from another disk was made already
    try:
        os.makedirs(os.path.dirname(target), exist_ok=True)
    except (FileExistsError, NotADirectoryError):  # a file has the name of one of its folders
        return False
    if found is not None and sys.platform == "win32":
        _unlink(target, os.path.dirname(stage))
    _move(source, target)
    return True


def _move(source: str, target: str) -> None:
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        _copy_from_other_disk(source, target)


def _copy_from_other_disk(source: str, target: str) -> None:
    status = os.lstat(source)
    if stat.S_ISDIR(status.st_mode):  # each of its files is a change of its own
        os.mkdir(target)
        shutil.copymode(source, target)
    else:
        partial = target + ".tfsetup-partial"
        with contextlib.suppress(FileNotFoundError):
            os.unlink(partial)
        shutil.copy2(source, partial, follow_symlinks=False)
        os.replace(partial, target)
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.lchown(target, status.st_uid, status.st_gid)


@contextlib.contextmanager
def holding(work: str, *, required: bool = False) -> Iterator[None]:
    """Only one process may carry out a journal. Where locks are not supported, it fails only if `required`."""
    descriptor = os.open(os.path.join(work, LOCK), os.O_RDWR | os.O_CREAT, 0o666)
    try:
        try:
            _lock(descriptor)
        except OSError:
            if required:
                raise
        yield
    finally:
        os.close(descriptor)


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        while True:
            try:
                return msvcrt.locking(descriptor, msvcrt.LK_LOCK, 1)
            except OSError as error:
                if error.errno != errno.EDEADLOCK:  # this error only means that ten seconds have passed
                    raise
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX)


def sync(path: str) -> None:
    """Have a file, or a folder's list of names, written to the disk. Windows cannot do that for folders."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def read_journal(work: str) -> dict[str, Any] | None:
    try:
        with open(os.path.join(work, JOURNAL), encoding="utf-8") as file:
            journal = json.load(file)
    except FileNotFoundError:
        return None
    except ValueError:
        journal = None
    if not isinstance(journal, dict) or not isinstance(journal.get("format"), int):
        raise UnusableJournal("its journal is damaged")
    return journal


def _for_this_copy(journal: dict[str, Any], work: str, root: str) -> dict[str, Any]:
    """In a copy of the venv, every file has another inode. The lock file shows whether this is one."""
    recorded, found = journal.get("lock"), identity(os.path.join(work, LOCK))
    if recorded is None or found == recorded:
        return journal
    if found is None or found[1:] != recorded[1:]:
        raise UnusableJournal("the venv was copied without the times of its files")
    changes = []
    for path, before, after in journal["changes"]:
        now = identity(os.path.join(root, path))
        is_same_file = before and now and not is_folder(before) and now[1:] == before[1:]
        changes.append((path, now if is_same_file else before, after))
    return {**journal, "changes": changes, "exchange": None}


def _without_new_venv(changes: list[Change], root: str, site: str) -> list[Change]:
    """`python -m venv` may have made the venv again since the kill. Its files then stay as they are."""
    found = identity(os.path.join(root, _CONFIG))
    recorded = [(before, after) for path, before, after in changes if path == _CONFIG]
    if found is None or not recorded or any(known and known[1:] == found[1:] for known in recorded[0]):
        return changes

    def is_the_venvs(path: str) -> bool:
        folder, name = os.path.split(path)
        if folder in ("bin", "Scripts"):
            return name.lower().startswith(_INTERPRETER)
        return path in (_CONFIG, "lib64") or is_within(site + os.sep, path)

    return [change for change in changes if not is_the_venvs(change[0])]


def finish(journal: dict[str, Any], work: str, root: str) -> list[str]:
    """The caller is `holding` the work folder. Returns the paths that stay as someone else has changed them."""
    journal = _for_this_copy(journal, work, root)
    stage, site = os.path.join(work, journal["stage"]), journal["site"]
    changes = _without_new_venv(journal["changes"], root, site)
    kept = []
    if journal["exchange"] and _inode(os.path.join(root, site)) == journal["exchange"]["inode"]:
        # The stage now has the old site-packages, with whatever was saved there in the last instant.
        late = differences(journal["exchange"]["before"], snapshot(stage, site, bytecode=False))
        for path in apply(late, stage, root):
            _rescue(path, stage, root)
            kept.append(path)
        changes = [change for change in changes if not is_within(change[0], site)]
    kept += apply(changes, stage, root)
    # The journal and the stage go next, so the renames must be on the disk by then.
    for folder in {os.path.dirname(path) for path in (site, *(change[0] for change in changes))}:
        sync(os.path.join(root, folder))
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(os.path.join(root, site, GUARD))
    for path, before, after in reversed(changes):  # these folders held the guard until now
        if is_folder(before) and after is None and is_within(site + os.sep, path):
            _remove_folder(os.path.join(root, path), stage)
    os.unlink(os.path.join(work, JOURNAL))
    return kept


def _rescue(path: str, stage: str, root: str) -> None:
    """Keeps a file that was saved during the commit, where the new site-packages has one of the same name."""
    if os.path.lexists(os.path.join(stage, path)):
        target = os.path.join(root, "tfsetup", "rescued", "late-" + os.urandom(4).hex(), path)
        os.makedirs(os.path.dirname(target))
        shutil.move(os.path.join(stage, path), target)


def _inode(folder: str) -> int | None:
    return os.stat(folder).st_ino if os.path.isdir(folder) else None


def guard(work: str, site: str) -> None:
    """Runs when the environment's Python starts. The paths are relative to its root."""
    root = sys.prefix
    work, interpreter = os.path.normpath(os.path.join(root, work)), os.path.realpath(sys.executable)
    try:
        with holding(work, required=True):
            journal = read_journal(work)
            if journal is not None:
                finish(journal, work, root)
    except Exception as error:  # a guard must never be why Python does not start
        if os.path.exists(os.path.join(root, site, GUARD)) and sys.stderr and "_tfsetup_warned" not in vars(sys):
            vars(sys)["_tfsetup_warned"] = True  # Python may read a .pth file twice
            import shlex

            sys.stderr.write(
                f"tfsetup: a change of these packages is not finished ({error}).\n"
                f"Run as their owner: tfsetup install --venv {shlex.quote(root)}\n"
            )
        return
    import importlib

    importlib.invalidate_caches()
    if os.path.realpath(sys.executable) != interpreter and os.path.exists(sys.executable):
        _start_again()


def _start_again() -> None:
    """The environment has another Python now, and this one's packages are gone."""
    arguments = getattr(sys, "orig_argv", None)  # from Python 3.10
    if arguments and sys.platform != "win32":
        os.execv(sys.executable, [sys.executable, *arguments[1:]])
    sys.stderr.write("tfsetup: this environment has just got another Python. Start your program again.\n")
