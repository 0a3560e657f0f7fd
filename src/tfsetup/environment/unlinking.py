"""Gives a venv its own copy of each file that someone may edit.

uv installs hard links into its cache. An edit through one would change every other venv, and every later install.
"""

import contextlib
import os
import stat
from collections.abc import Iterable

from tfsetup.packages.installed import Package, record_hash

_SMALLEST_LINKED = 2**20  # larger binaries stay links: they are nearly all of the size, and no editor opens them
_BINARY_MODE = getattr(os, "O_BINARY", 0)


def copy_linked_files(packages: Iterable[Package], *, own_links: int = 1) -> dict[str, list[str]]:
    """Use this only on a stage. Returns, by package, the files that differ from its RECORD.

    `own_links` is 2 for files that the stage shares with the venv.
    """
    altered = {package.name: _copy_files_of(package, own_links) for package in packages}
    return {name: paths for name, paths in altered.items() if paths}


def _copy_files_of(package: Package, own_links: int) -> list[str]:
    altered, binaries, unpacked = [], {}, 0
    for path, (digest, _) in package.files.items():
        file = package.path_of(path)
        status = _status_of(file)
        if status is None or not digest.startswith("sha256="):
            continue
        if status.st_size >= _SMALLEST_LINKED and b"\0" in _read(file, 8192):
            binaries[path] = status
            continue
        content = _read(file, status.st_size)
        is_linked = status.st_nlink > own_links
        if record_hash(content) != digest:
            altered.append(path)
        elif is_linked:
            unpacked = max(unpacked, status.st_mtime_ns)
        if is_linked:
            _write_anew(file, content, status)
    # Reading gigabytes takes too long. A program such as patchelf changes the size, or leaves a later time.
    for path, status in binaries.items():
        digest, size = package.files[path]
        is_suspect = str(status.st_size) != size or (status.st_nlink > own_links and status.st_mtime_ns > unpacked)
        if is_suspect and record_hash(_read(package.path_of(path), status.st_size)) != digest:
            altered.append(path)
    return altered


def _status_of(file: str) -> os.stat_result | None:
    """None unless it is a regular file."""
    with contextlib.suppress(FileNotFoundError):
        status = os.lstat(file)
        return status if stat.S_ISREG(status.st_mode) else None
    return None


def _read(file: str, size: int) -> bytes:
    with open(file, "rb") as stream:
        return stream.read(size)


def _write_anew(file: str, content: bytes, status: os.stat_result) -> None:
    os.unlink(file)
    with open(os.open(file, os.O_WRONLY | os.O_CREAT | _BINARY_MODE, stat.S_IMODE(status.st_mode)), "wb") as stream:
        stream.write(content)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))  # another time would make the bytecode stale
