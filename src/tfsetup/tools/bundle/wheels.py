"""Gets a wheel for every package of a lock. It is downloaded, or built if the package comes only as source."""

import dataclasses
import os
import platform
import re
import shutil
import sys
import threading
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import requests
from packaging.pylock import Package, PackageWheel
from packaging.tags import create_compatible_tags_selector
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from tfsetup.choose.choice import Choice
from tfsetup.detect.pythons import find_installed
from tfsetup.model.codes import Code
from tfsetup.model.errors import InstallFailed, NothingFits
from tfsetup.model.machine import Machine
from tfsetup.model.progress import Progress
from tfsetup.model.redact import concealed, expanded
from tfsetup.model.requirement import path_of
from tfsetup.packages.builds import build_wheel, without_wheels
from tfsetup.packages.http import IndexSession
from tfsetup.packages.indexes import IndexSettings
from tfsetup.packages.lock import Lock, LockEntry
from tfsetup.packages.platforms import Target, target_of
from tfsetup.packages.published import packages_in
from tfsetup.packages.uv import Uv, UvResolver
from tfsetup.system.files import has_hash

_PLAIN_WHEEL_NAME = re.compile(r"\w[\w.+!-]*\.whl")
_AT_ONCE = 4
_PAUSES_BETWEEN_TRIES = (0.5, 2, 5, 0)
_SECONDS_OF_SILENCE = 60
_BLOCK = 1 << 18
_KEPT = "Finished downloads are kept, so run the same command again."


@dataclass(frozen=True)
class Wheel:
    package: str
    file_name: str
    url: str
    size: int | None
    hashes: tuple[str, ...]  # as in "sha256:9f86...". The file has to match one of them.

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
    return Gathered(lock, [*site, *map(built.__getitem__, as_source)], _locate(lock.stack, target, uv, scratch))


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


class Downloader:
    """Uses the user's index settings. Finished files are kept, and unfinished ones are resumed."""

    def __init__(self, indexes: IndexSettings, other_urls: Iterable[str], progress: Progress) -> None:
        # The session does not retry: only `_fetch` can resume a download.
        self._session = IndexSession(indexes, seconds=_SECONDS_OF_SILENCE, retries=0, other_urls=other_urls)
        self._progress = progress
        self._stop = threading.Event()

    def fetch_all(self, wheels: Mapping[Path, Wheel]) -> None:
        largest_first = sorted(wheels, key=lambda path: -(wheels[path].size or 0))
        with self._session, ThreadPoolExecutor(_AT_ONCE) as pool:
            try:
                jobs = {pool.submit(self._fetch, wheels[path], path): path for path in largest_first}
                for count, job in enumerate(as_completed(jobs), 1):
                    job.result()
                    self._progress.detail(f"{count}/{len(jobs)} {jobs[job].name}")
            finally:
                self._stop.set()

    def _fetch(self, wheel: Wheel, path: Path) -> None:
        if path.is_file() and has_hash(path, wheel.hashes):
            return
        partial = path.with_name(f"{path.name}.partial")
        for pause in _PAUSES_BETWEEN_TRIES:
            if self._stop.is_set():
                return
            problem = self._attempt(wheel, partial)
            if problem is None:
                os.replace(partial, path)
                return
            self._stop.wait(pause)
        if problem:
            raise problem

    def _attempt(self, wheel: Wheel, partial: Path) -> InstallFailed | None:
        """Returns a failure that another try could cure, and raises any other."""
        try:
            if wheel.url.startswith("file:"):
                shutil.copyfile(path_of(wheel.url), partial)
            else:
                self._download(wheel.url, partial)
        except requests.exceptions.SSLError as error:
            self._session.trust_system_authorities()  # as uv is told to
            return _failure("tls-untrusted", wheel, error, "Name your authority's certificate in SSL_CERT_FILE.")
        except requests.RequestException as error:
            status = 500 if error.response is None else error.response.status_code
            if status in (401, 403):
                fix = "Put the login in the index's URL, or in ~/.netrc."
                raise _failure("index-refused", wheel, error, fix) from None
            return _failure("network-failed", wheel, error, f"Check the network and the index. {_KEPT}")
        if self._stop.is_set():
            return _failure("network-failed", wheel, "It was stopped.", _KEPT)
        if wheel.hashes and not has_hash(partial, wheel.hashes):
            partial.unlink()
            return _failure("hash-mismatch", wheel, "It does not have the hash that its index gives.", _KEPT)
        return None

    def _download(self, url: str, partial: Path) -> None:
        start = partial.stat().st_size if partial.exists() else 0
        headers = {"Accept-Encoding": "identity", **({"Range": f"bytes={start}-"} if start else {})}
        with self._session.get(url, headers=headers, stream=True) as response:
            if response.status_code == requests.codes.range_not_satisfiable:
                return  # It is complete, or else its hash will say so.
            response.raise_for_status()
            with partial.open("ab" if response.status_code == requests.codes.partial_content else "wb") as file:
                for block in response.iter_content(_BLOCK):
                    if self._stop.is_set():
                        return
                    file.write(block)


def _failure(code: Code, wheel: Wheel, why: object, fix: str) -> InstallFailed:
    return InstallFailed(code, f"{wheel.file_name} could not be downloaded\n{concealed(str(why))}", fix)
