"""Brings the stage's packages to what the lock says, and compiles what an import of TensorFlow needs."""

import contextlib
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfsetup.environment.displacement import relative_launchers
from tfsetup.environment.payloads import compile_bytecode
from tfsetup.environment.records import record_url
from tfsetup.environment.transaction import Transaction
from tfsetup.install.clean_files import make_clean
from tfsetup.install.difference import Difference, damaged_entries, find_package
from tfsetup.install.private_stack import coming_wheels, installing_stack
from tfsetup.model.base import format_size
from tfsetup.model.errors import InstallFailed, NothingFits
from tfsetup.model.plan import Plan
from tfsetup.model.requirement import local_path, name_of
from tfsetup.packages.builds import install_options
from tfsetup.packages.direct_url import recorded_url
from tfsetup.packages.downloads import DownloadMeter
from tfsetup.packages.installed import Package
from tfsetup.packages.lock import Lock, LockEntry
from tfsetup.packages.uv import Uv
from tfsetup.system import trees

_MAIN_FILES = ("tensorflow/__init__.py", "keras/__init__.py")
# How many times larger the wheels are once unpacked.
_PYTHON_GROWTH, _CUDA_GROWTH = 3.6, 1.6


def synchronise(transaction: Transaction, lock: Lock, plan: Plan, change: Difference, uv: Uv) -> None:
    stage = transaction.stage
    packages = stage.packages()
    if going := [name for name in change.going if name in packages]:
        uv.run("pip", "uninstall", "--python", stage.python, *going)
    # After the removals, because two builds of TensorFlow own the same files.
    coming = [*change.coming, *change.again]
    coming += damaged_entries([entry for entry in change.staying if going], stage.packages())
    site_plan = plan if lock.stack else plan.with_stack_in_site_packages()
    installer = _Installer(transaction, lock, site_plan, DownloadMeter(uv.progress))
    cache = uv.find_cache()
    installer.announce([*coming, *coming_wheels(lock.stack, stage)], plan, cache, uv)
    stack = installing_stack(lock.stack, stage, uv, transaction.scratch, installer.meter.listener())
    with relative_launchers(stage), stack:
        installer.install_clean(coming, uv)
        uv.progress.detail("compiling bytecode")
        compile_bytecode(stage, uv_cache=cache)
    if coming or going:
        after = stage.packages()
        restore_shared_files(transaction, (package for name, package in after.items() if packages.get(name) == package))
        _refuse_shared_files(after, site_plan)


def _by_supplier(entries: list[LockEntry], lock: Lock, plan: Plan, uv: Uv) -> list[tuple[list[LockEntry], Uv]]:
    """The indexes of the user's files supply none of the recipe's packages, unless the user moved or tied one."""
    users_uv = uv.with_sources(lock.metadata.sources, plan)
    if users_uv == uv:
        return [(entries, uv)]
    named = set(map(name_of, plan.requirements))
    moved = {name for name, version in lock.versions.items() if name in named and version != plan.packages.get(name)}
    ours = [
        entry for entry in entries if entry.name in {*plan.packages, *plan.build_names} - moved - users_uv.ties.keys()
    ]
    return [(ours, uv), ([entry for entry in entries if entry not in ours], users_uv)]


@dataclass(frozen=True)
class _Installer:
    transaction: Transaction
    lock: Lock
    plan: Plan
    meter: DownloadMeter

    def install_clean(self, entries: Sequence[LockEntry], uv: Uv) -> None:
        if not entries:
            return
        stage = self.transaction.stage
        self._install(entries, uv)
        packages = stage.packages()
        by_name = {package.name: entry for entry in entries if (package := find_package(entry, packages))}

        def reinstall(names: Collection[str], other_uv: Uv) -> None:
            self._install([by_name[name] for name in names], other_uv)

        make_clean(stage.site_packages, by_name, reinstall, uv, self.transaction.scratch)
        packages = stage.packages()
        for name, entry in by_name.items():
            url = recorded_url(entry) if entry.url else None
            if url and not local_path(url) and packages[name].url != url:
                record_url(packages[name], url)

    def _install(self, entries: Sequence[LockEntry], uv: Uv) -> None:
        packages = self.transaction.stage.packages()
        for group, supplier in _by_supplier(list(entries), self.lock, self.plan, uv):
            # uv would keep a package of the same version, whatever its hash or commit.
            present = ((entry, find_package(entry, packages)) for entry in group)
            again = [package.name for entry, package in present if package and entry.version in (None, package.version)]
            if group:
                with self._arguments(group, supplier) as arguments:
                    options = [f"--reinstall-package={name}" for name in again]
                    supplier.run(*arguments, *options, on_line=self.meter.listener())

    @contextlib.contextmanager
    def _arguments(self, entries: Iterable[LockEntry], uv: Uv) -> Iterator[list[str | Path]]:
        options = ["--no-deps", "--no-compile-bytecode", "--verify-hashes", *install_options(self.plan, self.lock)]
        with uv.reading(entry.text for entry in entries) as files:
            wanted = [f"--requirements={file}" for file in files]
            yield ["pip", "install", "--python", self.transaction.stage.python, *wanted, *options, *uv.index_options]

    def announce(self, entries: Sequence[LockEntry], plan: Plan, cache: Path, uv: Uv) -> None:
        """Checks that the disk has room, and says how many packages are coming."""
        if not entries:
            return
        named = [entry for entry in entries if entry.name]
        names = [str(entry.name) for entry in named]
        check_space(plan, names, self.transaction.stage.root, cache, lambda: self._is_cached(named, uv))
        noun = "packages" if len(entries) > 1 else "package"
        uv.progress.step(f"Downloading and installing {len(entries)} {noun}")

    def _is_cached(self, entries: Sequence[LockEntry], uv: Uv) -> bool:
        if any(entry.conda for entry in entries):
            return False
        with self._arguments(entries, uv) as arguments:
            return not uv.would_download(*arguments)


def restore_shared_files(transaction: Transaction, untouched: Iterable[Package]) -> None:
    """Removing a package also removes files that it shares with another, such as the tensorboard script."""
    site = transaction.stage.site_packages
    old_site = transaction.venv.root / site.relative_to(transaction.stage.root)
    for package in untouched:
        for path in package.files:
            if not os.path.lexists(site / path) and os.path.isfile(old_site / path):
                (site / path).parent.mkdir(parents=True, exist_ok=True)
                trees.duplicate(old_site / path, site / path, link=False)


def _refuse_shared_files(packages: dict[str, Package], plan: Plan) -> None:
    if packages.keys() <= plan.packages.keys():
        return
    owners: dict[str, tuple[str, str]] = {}
    for name, package in packages.items():
        for path, (digest, size) in package.files.items():
            # Loose files such as a README, and namespace packages' __init__.py, collide without harm.
            is_loose = "/" not in path or path.startswith("..") or path.partition("/")[2] == "__init__.py"
            if size in ("", "0") or (is_loose and path not in _MAIN_FILES):
                continue
            other, other_digest = owners.setdefault(path, (name, digest))
            pinned = {name, other} & plan.packages.keys()
            if other != name and (len(pinned) < 2 if path in _MAIN_FILES else pinned and other_digest != digest):
                raise NothingFits(
                    "requirements-clash",
                    f"{name} and {other} would both own {path}",
                    "Leave one of them out, or use separate venvs.",
                )


def check_space(plan: Plan, coming: Collection[str], target: Path, cache: Path, is_cached: Callable[[], bool]) -> None:
    """`coming` names the packages to install. On one file system, the venv's files are links into the cache."""
    cuda_bytes = plan.stack.download_bytes if plan.stack else 0
    needed = 0.0
    if plan.build_names.intersection(coming):
        needed += (plan.download_bytes - cuda_bytes) * _PYTHON_GROWTH
    if cuda_wheels := plan.stack_packages:
        needed += cuda_bytes * _CUDA_GROWTH * sum(name in coming for name in cuda_wheels) / len(cuda_wheels)
    cache_disk = next(folder for folder in (cache, *cache.parents) if os.path.exists(folder))
    if (free := shutil.disk_usage(cache_disk).free) < needed and not is_cached():
        raise _too_little(f"the download cache {cache}", needed, free, "--cache-dir DIR")
    if cache_disk.stat().st_dev != target.stat().st_dev and (free := shutil.disk_usage(target).free) < needed:
        raise _too_little("the venv", needed, free, "--venv DIR")


def _too_little(place: str, needed: float, free: int, option: str) -> InstallFailed:
    return InstallFailed(
        "disk-full",
        f"{place} needs about {format_size(needed)}, and its disk has {format_size(free)} free",
        f"Free some space (`uv cache clean` empties the cache), or use another disk with {option}.",
    )
