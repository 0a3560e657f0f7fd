"""Brings the private stack to what the lock says."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from tfsetup.environment.state import stack_folder, stack_packages
from tfsetup.environment.venv import Venv
from tfsetup.install.clean_files import make_clean
from tfsetup.packages.installed import damaged_files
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
