"""Gets a wheel for every package of a lock. It is downloaded, or built if the package comes only as source."""

import dataclasses
import platform
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from packaging.pylock import Package, PackageWheel
from packaging.tags import create_compatible_tags_selector
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from tfsetup.choose.choice import Choice
from tfsetup.detect.pythons import find_installed
from tfsetup.model.errors import NothingFits
from tfsetup.model.machine import Machine
from tfsetup.model.redact import expanded
from tfsetup.packages.builds import build_wheel, without_wheels
from tfsetup.packages.conda import download_of
from tfsetup.packages.fetch import Download
from tfsetup.packages.lock import Lock, LockEntry
from tfsetup.packages.platforms import Target, target_of
from tfsetup.packages.published import packages_in
from tfsetup.packages.uv import Uv, UvResolver

_PLAIN_WHEEL_NAME = re.compile(r"\w[\w.+!-]*\.whl")


class Wheel(Download):
    @property
    def version(self) -> str:
        return str(parse_wheel_filename(self.file_name)[1])


def locate_wheels(requirements: Sequence[str], target: Target, uv: Uv, scratch: Path, *options: str) -> list[Wheel]:
    """Asks uv for a pylock.toml, which has the address of each wheel."""
    pylock = UvResolver(uv, scratch, target.uv_options).pylock(requirements, ["--only-binary", ":all:", *options])
    return [_best_wheel(package, target, scratch) for package in packages_in(pylock)]


def _best_wheel(package: Package, target: Target, base: Path) -> Wheel:
    candidates = []
    for file in filter(None, (*(package.wheels or ()), package.archive)):
        url = file.url or (base / (file.path or "")).resolve().as_uri()
        name = file.filename if isinstance(file, PackageWheel) else unquote(urlsplit(url).path.rpartition("/")[2])
        if _PLAIN_WHEEL_NAME.fullmatch(name):
            hashes = tuple(f"{algorithm}:{digest}" for algorithm, digest in file.hashes.items() if digest)
            candidates.append((Wheel(package.name, name, url, file.size, hashes), parse_wheel_filename(name)[3]))
    best_first = create_compatible_tags_selector(target.supported_tags())
    if best := next(best_first(candidates), None):
        return best
    raise NothingFits(
        "no-wheel",
        f"{package.name} has no wheel for Python {target.python} on {target.uv_platform}",
        "A bundle holds only wheels. Build one and name that with --with PATH, or choose another version.",
    )


class Gathered(NamedTuple):
    lock: Lock
    site: list[Wheel]
    stack: list[Wheel]
    conda: dict[str, Download]  # by their paths in the channel, which they keep in the bundle


def gather(choice: Choice, resolver: UvResolver, built: dict[LockEntry, Wheel]) -> Gathered:
    """`built` has the wheels that this run has made so far. New ones are added to it."""
    lock, plan = choice.lock, choice.plan
    assert lock is not None
    uv, scratch, target = resolver.uv, resolver.scratch, target_of(choice.inputs.machines, plan.python)
    as_source = without_wheels(lock, plan, resolver)
    for entry in as_source:
        if entry not in built:
            built[entry] = _build(entry, choice, uv, scratch)
            _check_fit(built[entry], target, choice.inputs.machines)
    published = [entry for entry in lock.entries if entry not in as_source]
    site = _locate(published, target, uv.with_sources(lock.metadata.sources, plan), scratch)
    stack = _locate([entry for entry in lock.stack if not entry.conda], target, uv, scratch)
    conda = {entry.conda: download_of(entry, uv.indexes) for entry in lock.stack if entry.conda}
    return Gathered(lock, [*site, *map(built.__getitem__, as_source)], stack, conda)


def _locate(entries: Sequence[LockEntry], target: Target, uv: Uv, scratch: Path) -> list[Wheel]:
    """Where the index gives no hashes, those of the lock are used. uv computed them."""
    locked = {entry.name: entry for entry in entries}
    wheels = (
        locate_wheels([entry.requirement for entry in entries], target, uv, scratch, "--no-deps") if entries else []
    )
    return [
        dataclasses.replace(wheel, hashes=wheel.hashes or entry.hashes, url=expanded(entry.url or wheel.url))
        for wheel in wheels
        for entry in [locked[wheel.package]]
    ]


def _build(entry: LockEntry, choice: Choice, uv: Uv, scratch: Path) -> Wheel:
    """Any Python will do for a package without compiled parts."""
    assert choice.lock is not None
    uv.progress.step(f"Building a wheel of {entry.name or entry.url}")
    python = find_installed(choice.plan.python) or Path(sys.executable)
    path = build_wheel(entry, choice.lock, choice.plan, uv, python, scratch)
    return Wheel(parse_wheel_filename(path.name)[0], path.name, path.as_uri(), path.stat().st_size, ())


def _check_fit(wheel: Wheel, target: Target, machines: Sequence[Machine]) -> None:
    tags = parse_wheel_filename(wheel.file_name)[3]
    if tags.isdisjoint(target.supported_tags()):
        problem = f"Here it becomes {wheel.file_name}, which is not for Python {target.python} on that platform."
    elif any(tag.platform.startswith("linux") for tag in tags) and (older := _older_glibc(machines)):
        problem = f"It has compiled parts, and the target's glibc {older} is older than this machine's."
    else:
        return
    raise NothingFits(
        "no-wheel",
        f"{wheel.package} {wheel.version} has no wheel for {machines[0].platform}, and cannot be built for it here\n"
        f"{problem}",
        "Make the bundle on a machine like the target, or build the wheel on one and name it with --with PATH.",
    )


def _older_glibc(machines: Sequence[Machine]) -> str | None:
    _, own = platform.libc_ver()
    versions = [machine.libc.version for machine in machines if machine.libc and machine.libc.version]
    oldest = min(versions, key=Version, default=None)
    return oldest if oldest and own and Version(oldest) < Version(own) else None
