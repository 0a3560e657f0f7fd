"""Finds the files of a package that are missing or cut short. It compares only sizes, so it is quick."""

import re
from collections.abc import Iterable

from tfsetup.model.requirement import KERAS_BUILDS, TENSORFLOW_BUILDS
from tfsetup.packages.installed import Package

# Slim images delete these on purpose.
NOT_NEEDED_TO_RUN = re.compile(r"/(include|tests?)/|^\.")
# Several NVIDIA wheels own the same empty files, so removing one of these wheels deletes them.
_SHARED_BY_NVIDIA = re.compile(r"nvidia/.*__init__\.py")


def damaged_files(package: Package, neighbours: Iterable[Package]) -> list[str]:
    """`neighbours` are in the same folder. One of them may have written its own file over this package's."""
    if package.conda_name:  # conda moves and drops files after RECORD is written
        return []
    short = {path: size for path, size in package.short_files.items() if not _SHARED_BY_NVIDIA.fullmatch(path)}
    if package.name not in TENSORFLOW_BUILDS | KERAS_BUILDS and not package.name.startswith(("tf-keras", "nvidia-")):
        short = {path: size for path, size in short.items() if not NOT_NEEDED_TO_RUN.search(path)}
    for other in neighbours if short else ():
        short = {path: size for path, size in short.items() if other.files.get(path, ("", ""))[1] != str(size)}
    return sorted(short)
