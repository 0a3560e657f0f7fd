"""Brings the private stack to what the lock says."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from tfsetup.environment.state import VenvState, stack_folder, stack_packages
from tfsetup.environment.venv import Venv
from tfsetup.install.clean_files import make_clean
from tfsetup.packages.damage import damaged_files
from tfsetup.packages.lock import LockEntry, as_requirements
from tfsetup.packages.ownership import fault_of
from tfsetup.packages.uv import TIME_LIMIT, Uv
from tfsetup.system import trees
from tfsetup.system.process import Child


def stack_changes(entries: Sequence[LockEntry], state: VenvState) -> list[str]:
    """A line for each change. A wheel that moves here from site-packages is compared with that one."""
    lines = [
        f"remove {package}" for name, package in state.stack.items() if name not in {entry.name for entry in entries}
    ]
    for entry in entries:
        present = state.stack.get(entry.name or "")
        if present is None:
            lines.append(f"add {entry.name} {entry.version} to TensorFlow's own stack")
        elif present.version != entry.version:
            lines.append(f"{present} -> {entry.version}")
        elif fault := fault_of(present, state.stack, state.manifest):
            lines.append(f"reinstall {present.name}, which {fault}")
    return lines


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
    """Its download is the longest, so it goes on while the block installs the other packages."""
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
