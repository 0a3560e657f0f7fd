"""Gives a venv its own copy of each file that someone may edit.

uv installs hard links into its cache. An edit through one would change every other venv, and every later install.
"""

import os
import stat
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from tfsetup.packages.installed import Package, record_hash

_SMALLEST_LINKED = 2**20  # larger binaries stay links: they are nearly all of the size, and no editor opens them
_BATCH = 200


def copy_linked_files(packages: Iterable[Package], *, own_links: int = 1) -> dict[str, list[str]]:
    """On a stage. Returns, by package, the files that are not as its RECORD says.

    `own_links` is 2 for files that the stage shares with the venv.
    """
    batches, seen = [], set[str]()
    for package in packages:
        paths = [path for path, (digest, _) in package.files.items() if digest.startswith("sha256=")]
        paths = [path for path in paths if package.path_of(path) not in seen]  # two packages may own one file
        seen.update(map(package.path_of, paths))
        batches += [(package, paths[start : start + _BATCH]) for start in range(0, len(paths), _BATCH)]
    altered: dict[str, list[str]] = {}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = [(package, pool.submit(_copy, package, paths, own_links)) for package, paths in batches]
        for package, job in jobs:
            if paths := job.result():
                altered.setdefault(package.name, []).extend(paths)
    return altered


def _copy(package: Package, paths: list[str], own_links: int) -> list[str]:
    altered = []
    unpacked = os.stat(package.info / "METADATA").st_mtime_ns
    for path in paths:
        file, (digest, size) = package.path_of(path), package.files[path]
        try:
            status = os.lstat(file)
        except FileNotFoundError:
            continue
        if not stat.S_ISREG(status.st_mode):
            continue
        is_shared = status.st_nlink > own_links
        stays_linked = status.st_size >= _SMALLEST_LINKED and _is_binary(file)
        # Reading gigabytes takes too long. A program such as patchelf changes the size or the time.
        if stays_linked and str(status.st_size) == size and not (is_shared and status.st_mtime_ns > unpacked):
            continue
        with open(file, "rb", buffering=0) as stream:
            content = stream.read()
        if record_hash(content) != digest:
            altered.append(path)
        if is_shared and not stays_linked:
            _write_anew(file, content, status)
    return altered


def _is_binary(file: str) -> bool:
    with open(file, "rb") as stream:
        return b"\0" in stream.read(8192)


def _write_anew(file: str, content: bytes, status: os.stat_result) -> None:
    os.unlink(file)
    with open(file, "wb") as stream:
        stream.write(content)
    os.chmod(file, stat.S_IMODE(status.st_mode))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))  # bytecode is judged by its source's time
