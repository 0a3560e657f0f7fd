"""Makes a bundle, or brings one up to date. An earlier bundle in the folder stays whole until the downloads end."""

import contextlib
import dataclasses
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout
from packaging.specifiers import SpecifierSet

from tfsetup import __version__
from tfsetup.choose.choice import Choice
from tfsetup.choose.chooser import Chooser
from tfsetup.choose.inputs import inputs_for_any_machine
from tfsetup.choose.resolver import RemoteResolver
from tfsetup.model.base import format_size, map_strings, minor_of
from tfsetup.model.errors import BadInput, InstallFailed, NothingFits, RetryWith
from tfsetup.model.machine import Machine
from tfsetup.model.plan import failed_verification
from tfsetup.model.progress import Progress
from tfsetup.model.redact import expanded, without_credentials
from tfsetup.packages.fetch import Download, Downloader
from tfsetup.packages.indexes import load_index_settings
from tfsetup.packages.lock import Lock, LockEntry
from tfsetup.packages.platforms import target_of
from tfsetup.packages.uv import Uv
from tfsetup.recipes.load import read_recipe
from tfsetup.request.options import InstallOptions, merge_request
from tfsetup.system.files import write_by_rename
from tfsetup.tools.bundle.folder import (
    CONDA,
    INDEX,
    LOCK,
    PYTHON,
    RECIPES,
    TOOLS,
    WHEELS,
    Bundle,
    Contents,
    Digest,
    Spare,
    digest_of,
    read_contents,
)
from tfsetup.tools.bundle.own_wheel import WHEEL_NAME, build_own_wheel, own_requirements
from tfsetup.tools.bundle.pythons import fetch_archive, is_missing_on
from tfsetup.tools.bundle.wheels import Gathered, Wheel, gather, locate_wheels

_UNFINISHED = ".tfsetup-unfinished"
_BUSY = ".tfsetup-busy"
_HERE = Path(__file__).parent


@dataclasses.dataclass(frozen=True)
class Extras:
    retries: int = 0  # how many spare candidates
    with_python: bool = False  # even if the machines have it


def make_bundle(folder: Path, options: InstallOptions, extras: Extras, progress: Progress) -> Bundle:
    folder = Path(os.path.abspath(os.path.expanduser(folder)))
    _check_folder(folder)
    merged = merge_request(options, None)
    if editable := next((line for line in merged.request.requirements if line.startswith("-e ")), None):
        fix = "Name its folder without -e, and the bundle gets a wheel of it."
        raise BadInput("local-requirement", f"a bundle cannot hold `{editable}`", fix)
    with tempfile.TemporaryDirectory(prefix="tfsetup-") as name:
        scratch = Path(name)
        cache = scratch / "cache" if options.no_cache else options.cache_dir
        uv = Uv(load_index_settings(merged.index_url), cache, progress)
        resolver = RemoteResolver(uv, scratch)
        first = Chooser(inputs_for_any_machine(options, missing_python="avoid"), resolver).next()
        spares = _spares(first, extras.retries, resolver)
        if len(spares) < extras.retries:
            progress.warn(f"The request allows {len(spares)} of the {extras.retries} retries that were asked for.")
        tools_python = _tools_python(first.plan.python, first.inputs.machines)
        archives = _python_archives(first, tools_python, extras.with_python, uv, scratch)
        return _fill(folder, [first, *spares], tools_python, archives, resolver)


def _spares(first: Choice, count: int, resolver: RemoteResolver) -> list[Choice]:
    """The next `count` candidates that `install` would try after failures on the GPU, all with the same Python."""
    request = msgspec.structs.replace(first.inputs.options.request, python=first.plan.python, target="gpu")
    chooser = Chooser(first.inputs.with_request(request), resolver)
    spares: list[Choice] = []
    last = first
    with contextlib.suppress(NothingFits):
        while len(spares) < count and last.plan.stack:
            chooser.reject(last, failed_verification(last.plan.tensorflow, last.plan.stack.name))
            last = chooser.next()
            spares.append(last)
    return spares


def _as_spares(choices: Sequence[Choice], lock_names: Sequence[str]) -> Iterator[Spare]:
    for choice, name in zip(choices, lock_names, strict=True):
        if choice.plan.stack:
            yield Spare(choice.plan.tensorflow, choice.plan.stack.name, name)


def _fill(
    folder: Path, choices: Sequence[Choice], tools_python: str, archives: Sequence[Path], resolver: RemoteResolver
) -> Bundle:
    first, built = choices[0], dict[LockEntry, Wheel]()
    gathered = [gather(choice, resolver.uv_for(choice), built) for choice in choices]
    uv, scratch = resolver.uv_for(first).uv, resolver.scratch
    tools = locate_wheels(own_requirements()[1], target_of(first.inputs.machines, tools_python), uv, scratch)
    wheels = (wheel for found in gathered for wheel in (*found.site, *found.stack))
    places: dict[Path, Download] = {folder / WHEELS / wheel.file_name: wheel for wheel in wheels}
    conda = {folder / path: file for found in gathered for path, file in found.conda.items()}
    places |= conda
    places |= {folder / TOOLS / wheel.file_name: wheel for wheel in tools}
    lock_names = [LOCK, *(f"lock-{number + 1}.txt" for number in range(1, len(choices)))]

    with _working_in(folder):
        _check_space(folder, places)
        uv.progress.step(f"Downloading {len(places)} files")
        indexes = uv.with_sources(first.request.sources, first.plan).indexes
        urls = [expanded(entry.url) for entry in gathered[0].lock.entries if entry.url]
        urls += (file.url for file in conda.values())
        Downloader(indexes, urls, uv.progress).fetch_all(places)
        digests = {path.relative_to(folder).as_posix(): digest_of(path) for path in places}
        locks = [_own_lock(found, digests).text.encode() for found in gathered]
        files = dict(zip(lock_names, locks, strict=True))
        files |= {f"{PYTHON}/{archive.name}": archive.read_bytes() for archive in archives}
        for name, content in (files | _own_files(first.inputs.merged.recipe_folders)).items():
            write_by_rename(folder / name, content, 0o755 if name == "install.sh" else 0o644)
            digests[name] = digest_of(folder / name)
        contents = Contents(
            format=2,
            tfsetup=__version__,
            plan=map_strings(first.record(), without_credentials),
            tools_python=tools_python,
            files=dict(sorted(digests.items())),
            settings=first.request.settings,
            allow_unsupported=first.request.allow_unsupported,
            spares=tuple(_as_spares(choices[1:], lock_names[1:])),
        )
        write_by_rename(folder / INDEX, msgspec.json.format(msgspec.json.encode(contents)) + b"\n")
        _remove_unlisted(folder, contents)
    return Bundle(folder, contents)


def _python_archives(choice: Choice, tools_python: str, always: bool, uv: Uv, scratch: Path) -> list[Path]:
    """The Pythons that the machines lack. A user who gives --python is expected to install it there."""
    plan, archives = choice.plan, []
    for python in dict.fromkeys([plan.python, tools_python]):
        if not always and not is_missing_on(choice.inputs.machines, python):
            continue
        if archive := fetch_archive(python, plan.platform, uv, scratch):
            archives.append(archive)
        elif always or (python == plan.python and choice.inputs.options.machines and not choice.request.python):
            raise NothingFits(
                "no-python",
                f"the bundle needs Python {python} for {plan.platform}, and uv cannot download it",
                RetryWith(
                    "If you will install it on the target", ("--python", plan.python), without=("--with-python",)
                ),
            )
        else:
            uv.progress.warn(f"uv cannot download Python {python} for {plan.platform}, so the bundle lacks it.")
    return archives


def _tools_python(planned: str, machines: Sequence[Machine]) -> str:
    """The Python that runs tfsetup there: the venv's, unless that is too old for it."""
    supported = SpecifierSet(own_requirements()[0])
    everywhere = [
        version
        for version in map(minor_of, machines[0].pythons or ())
        if all(version in map(minor_of, machine.pythons or ()) for machine in machines)
    ]
    later = (f"3.{minor}" for minor in range(100))
    return next(version for version in (planned, *everywhere, *later) if version in supported)


def _own_lock(gathered: Gathered, digests: Mapping[str, Digest]) -> Lock:
    """A lock of the bundle's own wheels. It keeps the user's indexes, for a later install with a network."""

    def entry(wheel: Wheel) -> LockEntry:
        hashes = (f"sha256:{digests[f'{WHEELS}/{wheel.file_name}'].sha256}",)
        return LockEntry(f"{wheel.package}=={wheel.version}", wheel.package, wheel.version, None, hashes)

    sources = msgspec.structs.replace(gathered.lock.metadata.sources, no_binary=(), only_binary=(), config_settings=())
    metadata = msgspec.structs.replace(gathered.lock.metadata, sources=sources)
    stack = gathered.lock.stack if gathered.conda else tuple(map(entry, gathered.stack))
    return Lock(metadata, tuple(map(entry, gathered.site)), stack)


def _own_files(recipe_folders: Sequence[Path]) -> dict[str, bytes]:
    # They share one folder there, so of two files with the same builds only the later one travels.
    recipes = {}
    for path in (path for folder in recipe_folders for path in sorted(folder.glob("*.toml"))):
        recipe, replaces_release = read_recipe(path)
        builds = "" if replaces_release else "".join(f"-{build.name}" for build in recipe.builds)
        recipes[f"{RECIPES}/tensorflow-{recipe.minor}{builds}.toml"] = path.read_bytes()
    return {
        f"{TOOLS}/{WHEEL_NAME}": build_own_wheel(),
        "install.py": (_HERE / "starter.py").read_bytes(),
        "install.sh": (_HERE / "starter.sh").read_bytes(),
        **recipes,
    }


def _check_folder(folder: Path) -> None:
    if (folder / INDEX).is_file():
        read_contents(folder)
        return
    is_empty = folder.is_dir() and all(path.name == "lost+found" for path in folder.iterdir())
    if os.path.lexists(folder) and not is_empty and not (folder / _UNFINISHED).exists():
        raise BadInput("not-a-bundle", f"{folder} is neither an empty folder nor a bundle", "Name a new folder.")


@contextlib.contextmanager
def _working_in(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _UNFINISHED).touch()
    lock = FileLock(folder / _BUSY)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InstallFailed("bundle-busy", f"another tfsetup is writing {folder}", "Wait for it to end.") from None
    try:
        for name in (WHEELS, TOOLS):
            (folder / name).mkdir(exist_ok=True)
        yield
        (folder / _UNFINISHED).unlink()
    finally:
        with contextlib.suppress(OSError):
            (folder / _BUSY).unlink()
        lock.release()


def _check_space(folder: Path, places: dict[Path, Download]) -> None:
    needed = sum(wheel.size or 0 for path, wheel in places.items() if not path.exists())
    if needed > (free := shutil.disk_usage(folder).free):
        message = f"the bundle needs {format_size(needed)} more, and its disk has {format_size(free)} free"
        raise InstallFailed("disk-full", message, "Free some space, or name a folder on another disk.")


def _remove_unlisted(folder: Path, contents: Contents) -> None:
    packages = (f"{WHEELS}/*.whl*", f"{TOOLS}/*.whl*", f"{CONDA}/*.conda*", f"{CONDA}/*.tar.bz2*")
    for pattern in (*packages, f"{RECIPES}/*.toml", f"{PYTHON}/*.tar.gz", "lock-?.txt"):
        for path in folder.glob(pattern):
            if path.relative_to(folder).as_posix() not in contents.files:
                path.unlink()
