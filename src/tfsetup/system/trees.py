"""Duplicates files, and merges and removes folder trees, without following links."""

import contextlib
import os
import shutil
import stat
from pathlib import Path

OWN_PREFIX = ".tfsetup-"


def duplicate(source: Path | str, target: Path | str, *, link: bool = True) -> None:
    if link and not os.path.islink(source):
        with contextlib.suppress(OSError):  # some file systems have no hard links, or none to another's files
            os.link(source, target)
            return
    shutil.copyfile(source, target, follow_symlinks=False)
    copy_attributes(source, target)


def copy_attributes(source: Path | str, target: Path | str) -> None:
    status = os.lstat(source)
    if hasattr(os, "lchown"):
        with contextlib.suppress(OSError):
            os.lchown(target, status.st_uid, status.st_gid)
    with contextlib.suppress(OSError):
        shutil.copystat(source, target, follow_symlinks=False)


def mount_points() -> list[str]:
    """Linux's table, which unlike `os.path.ismount` shows bind mounts too."""
    try:
        lines = Path("/proc/self/mounts").read_bytes().splitlines()
    except OSError:
        return []
    return [os.fsdecode(line.split(b" ")[1].decode("unicode_escape").encode("latin-1")) for line in lines]


def merge(source: Path, target: Path) -> None:
    """Move all of `source` into `target`, over whatever is there. For use on a stage."""
    for entry in list(source.iterdir()):
        destination = target / entry.name
        if _is_folder(entry) and _is_folder(destination):
            merge(entry, destination)
            continue
        if _is_folder(entry) or _is_folder(destination):
            remove(destination)
        os.replace(entry, destination)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def remove(path: Path) -> None:
    if not _is_folder(path):
        with contextlib.suppress(NotADirectoryError):
            path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if not path.exists():
        return
    for folder, folders, _ in os.walk(path):
        for inner in (folder, *(os.path.join(folder, name) for name in folders)):
            if not os.path.islink(inner):
                with contextlib.suppress(OSError):
                    os.chmod(inner, stat.S_IRWXU)
    # Another user's files stay, and on NFS and Windows those that a program still has open.
    shutil.rmtree(path, ignore_errors=True)
