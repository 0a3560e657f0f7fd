"""Checks new packages against their wheels, and gives the venv its own copies of their files."""

import dataclasses
from collections.abc import Callable, Collection
from pathlib import Path

from tfsetup.environment.records import copy_linked_files, record_as_they_are
from tfsetup.model.requirement import in_short
from tfsetup.packages.installed import Package, by_name, read_packages, record_hash
from tfsetup.packages.uv import Uv
from tfsetup.system.quoting import command_line

Reinstall = Callable[[Collection[str], Uv], None]


def make_clean(folder: Path, names: Collection[str], reinstall: Reinstall, uv: Uv, scratch: Path) -> None:
    """Another venv may have a hard link to uv's cache, and someone may have edited a file through it."""
    altered = _copy_and_compare(folder, names)
    if not altered:
        return
    uv.progress.detail(f"downloading {in_short(altered)} again")
    reinstall(altered, dataclasses.replace(uv, cache_dir=scratch / "empty-cache"))
    still_altered = _copy_and_compare(folder, altered)
    packages = by_name(read_packages(folder))
    for name, paths in still_altered.items():  # these differ again, so the wheel's RECORD is wrong
        record_as_they_are(packages[name], paths)
    if edited := [name for name in altered if altered[name] != still_altered.get(name)]:
        clean = command_line([*uv.command("cache", "clean", "--cache-dir", uv.find_cache(), *edited)])
        uv.progress.warn(f"uv's cache has edited files of {in_short(edited)}, so it was not used. Run:  {clean}")


def _copy_and_compare(folder: Path, names: Collection[str]) -> dict[str, list[str]]:
    packages = by_name(read_packages(folder))
    altered = copy_linked_files(packages[name] for name in names)
    for name, paths in altered.items():
        altered[name] = [path for path in paths if not _is_anothers(packages[name].path_of(path), path, packages)]
    return {name: paths for name, paths in altered.items() if paths}


def _is_anothers(file: str, path: str, packages: dict[str, Package]) -> bool:
    """Whether another package has written its own file over it."""
    digests = {package.files[path][0] for package in packages.values() if path in package.files}
    return len(digests) > 1 and record_hash(Path(file).read_bytes()) in digests
