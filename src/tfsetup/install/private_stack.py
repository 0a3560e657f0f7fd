"""Brings the private stack to what the lock says."""

import contextlib
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from tfsetup.environment.records import copy_linked_files
from tfsetup.environment.state import stack_folder, stack_packages
from tfsetup.environment.venv import Venv
from tfsetup.install.clean_files import make_clean
from tfsetup.model.errors import InstallFailed
from tfsetup.packages.installed import by_name, damaged_files, read_packages
from tfsetup.packages.lock import LockEntry, as_requirements
from tfsetup.packages.uv import TIME_LIMIT, Uv
from tfsetup.system import trees
from tfsetup.system.process import Child


def coming_wheels(entries: Sequence[LockEntry], venv: Venv) -> list[LockEntry]:
    packages = stack_packages(venv)
    whole = {
        name: package.version for name, package in packages.items() if not damaged_files(package, packages.values())
    }
    return [entry for entry in entries if whole.get(entry.name or "") != entry.version]


@contextlib.contextmanager
def installing_stack(
    entries: Sequence[LockEntry], stage: Venv, uv: Uv, scratch: Path, on_line: Callable[[str], None]
) -> Iterator[None]:
    """The stack is the largest download, so it is installed while the `with` block installs the other packages."""
    folder = stack_folder(stage)
    if not entries:
        trees.remove(folder)
    coming = [str(entry.name) for entry in coming_wheels(entries, stage)]
    if not coming and len(stack_packages(stage)) == len(entries):
        yield
        return
    if entries[0].conda:  # then all are
        yield
        _link_conda_packages(entries, folder, uv)
        return
    listing = scratch / "stack-install.txt"
    listing.write_text(as_requirements(entries), "utf-8")

    def arguments(names: Collection[str]) -> list[str | Path]:
        again = [f"--reinstall-package={name}" for name in names if name in stack_packages(stage)]
        options = ["--no-compile-bytecode", "--verify-hashes", "--only-binary=:all:", *uv.index_options, *again]
        return ["pip", "sync", listing.as_uri(), "--target", folder, "--python", stage.python, *options]

    def install(names: Collection[str], supplier: Uv) -> None:
        supplier.run(*arguments(names), on_line=on_line)

    with Child(uv.command(*arguments(coming)), env=uv.environment, on_stderr=on_line) as child:
        yield
        has_passed = child.wait(TIME_LIMIT).ok
    if not has_passed:
        install(coming, uv)  # this tries again, and explains a failure
    make_clean(folder, coming, install, uv, scratch)


def _link_conda_packages(entries: Sequence[LockEntry], folder: Path, uv: Uv) -> None:
    from tfsetup.packages.conda import cached_folder, fetch_unpacked  # slow to import, and only old releases need it

    for _ in range(2):  # someone may have edited or deleted a file in the cache
        trees.remove(folder)
        for unpacked in fetch_unpacked(entries, uv):
            shutil.copytree(unpacked, folder, copy_function=trees.duplicate, dirs_exist_ok=True)
        packages = by_name(read_packages(folder))
        whole = {name for name, package in packages.items() if not package.short_files}
        whole -= copy_linked_files(packages.values()).keys()
        if not (damaged := [entry for entry in entries if entry.name not in whole]):
            return
        for entry in damaged:
            trees.remove(cached_folder(entry, uv.find_cache()))
    raise InstallFailed("wheel-damaged", f"{damaged[0].name} changes as it is unpacked", "Check the cache's disk.")
