"""When root installs into another user's venv, the new files must belong to that user."""

import contextlib
import os
import shutil
import stat
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Owner:
    user: int
    group: int
    readers: int  # the read bits of the path whose owner this is


def other_owner(path: Path) -> Owner | None:
    """The owner of `path`, if this process is root's and the owner is not."""
    if sys.platform == "win32" or os.geteuid() != 0:
        return None
    try:
        status = path.stat()
    except OSError:
        return None
    return Owner(status.st_uid, status.st_gid, status.st_mode & 0o444) if status.st_uid else None


def give(path: Path, owner: Owner | None) -> None:
    if owner and sys.platform != "win32":
        with contextlib.suppress(OSError):  # as on NFS, where root is nobody
            os.lchown(path, owner.user, owner.group)


def hand_over(paths: Iterable[Path], owner: Owner) -> None:
    """Give root's new files to `owner`, as readable as the owner's others, whatever root's umask is."""
    for path in filter(os.path.lexists, paths):
        status = path.lstat()
        if status.st_uid == owner.user:
            continue
        if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
            # A link into root's cache would let the owner change what root installs elsewhere.
            copy = path.with_name(f".{os.urandom(8).hex()}.tfsetup-partial")
            shutil.copy2(path, copy)
            os.replace(copy, path)
        if not stat.S_ISLNK(status.st_mode):
            runners = owner.readers >> 2 if status.st_mode & stat.S_IXUSR else 0
            path.chmod(stat.S_IMODE(status.st_mode) | owner.readers | runners)
        give(path, owner)


def can_run(owner: Owner, program: Path) -> bool:
    """Whether `owner` may run `program`. It looks only at the modes, and only at the owner's main group."""
    real = program.resolve()
    for status in (path.stat() for path in (real, *real.parents, *program.parents)):
        is_theirs, is_groups = status.st_uid == owner.user, status.st_gid == owner.group
        if not status.st_mode & (stat.S_IXUSR if is_theirs else stat.S_IXGRP if is_groups else stat.S_IXOTH):
            return False
    return True
