"""What a bundle's folder holds, and the check that it is whole."""

import dataclasses
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace
from uv import find_uv_bin

from tfsetup.detect.host import host_platform
from tfsetup.detect.pythons import find_installed, find_pythons
from tfsetup.environment.venv import Venv
from tfsetup.model.base import Value, decode, parse_json
from tfsetup.model.errors import BadInput, InstallFailed, NothingFits, RetryWith
from tfsetup.model.records import PlanRecord
from tfsetup.model.request import Settings
from tfsetup.packages.lock import read_lock
from tfsetup.request.options import InstallOptions, overlay
from tfsetup.system.files import read_user_text, sha256_of
from tfsetup.tools.bundle.starter import unpack_python

INDEX = "bundle.json"
LOCK = "lock.txt"
WHEELS = "wheels"
TOOLS = "tools"
RECIPES = "recipes"
PYTHON = "python"
CONDA = "linux-64"  # so the bundle is laid out like a channel
_FIX = "Copy the whole folder again, or make it anew: tfsetup bundle DIR"
_PROBLEMS_SHOWN = 10

FileName = Annotated[str, msgspec.Meta(pattern=rf"^(({WHEELS}|{TOOLS}|{RECIPES}|{PYTHON}|{CONDA})/)?\w[\w.+!-]*\Z")]


class Digest(Value, frozen=True):
    sha256: str
    size: int


class Spare(Value, frozen=True):
    """A candidate to try if the one before it fails on the GPU."""

    tensorflow: str
    stack: str
    lock: FileName


class Contents(Value, frozen=True):
    """bundle.json. It is written last, so a folder that has it was complete."""

    format: Literal[1, 2]  # 2 added Pythons and spares
    tfsetup: str
    plan: PlanRecord
    tools_python: str  # the minor release that runs tfsetup itself
    files: dict[FileName, Digest]
    settings: Settings = Settings()
    allow_unsupported: bool | None = None
    spares: tuple[Spare, ...] = ()


@dataclass(frozen=True)
class Bundle:
    folder: Path
    contents: Contents

    @property
    def lock_file(self) -> Path:
        return self.folder / LOCK

    def python_archive(self, python: str) -> Path | None:
        start = f"{PYTHON}/cpython-{python}."
        return next((self.folder / name for name in self.contents.files if name.startswith(start)), None)

    def lock_files_for(self, venv: Venv) -> list[Path]:
        """In the order to try them. A venv that already uses a spare skips the locks that failed before."""
        spares = self.contents.spares
        files = [self.lock_file, *(self.folder / spare.lock for spare in spares)]
        manifest = venv.read_manifest() if spares else None
        if manifest and manifest.failures and manifest.plan.cuda:
            for place, spare in enumerate(spares, 1):
                if (spare.tensorflow, spare.stack) == (manifest.plan.tensorflow, manifest.plan.cuda.name):
                    return files[place:]
        return files

    def applied_to(self, options: InstallOptions) -> InstallOptions:
        """With this bundle as the only source. Its own options count where the user gave none."""
        request = replace(
            options.request,
            settings=overlay(self.contents.settings, options.request.settings),
            allow_unsupported=options.request.allow_unsupported or self.contents.allow_unsupported,
        )
        has_recipes = any(name.startswith(f"{RECIPES}/") for name in self.contents.files)
        folders = options.recipe_folders or ((self.folder / RECIPES,) if has_recipes else ())
        return dataclasses.replace(options, wheel_folder=self.folder / WHEELS, request=request, recipe_folders=folders)


def with_bundle(options: InstallOptions, folder: Path, venv: Venv, *, dry_run: bool) -> InstallOptions:
    """The options for --from."""
    bundle = open_bundle(folder)
    has_python = venv.exists and venv.python_version == bundle.contents.plan.python
    if not has_python and not os.path.isabs(options.request.python or ""):
        _provide_python(bundle, dry_run)
    lock, *spares = map(read_lock, bundle.lock_files_for(venv))
    return dataclasses.replace(bundle.applied_to(options), lock=lock, spare_locks=tuple(spares))


def _provide_python(bundle: Bundle, dry_run: bool) -> None:
    """Unpacks the bundle's Python into the folder where uv keeps its own downloads."""
    plan = bundle.contents.plan
    archive = bundle.python_archive(plan.python)
    if archive is None or plan.platform != "-".join(host_platform()) or find_installed(plan.python):
        return
    if dry_run:
        message = f"the bundle's Python {plan.python} is not unpacked yet, and --dry-run changes nothing"
        raise NothingFits("no-python", message, RetryWith("Install it", (), without=("--dry-run",)))
    with tempfile.TemporaryDirectory(prefix="tfsetup-") as scratch:
        if complaint := unpack_python(Path(find_uv_bin()), archive, Path(scratch)):
            fix = "Set UV_PYTHON_INSTALL_DIR to a folder that you can write to, and that stays."
            raise InstallFailed("no-python", f"the bundle's Python could not be unpacked\n{complaint}", fix)
    find_pythons.cache_clear()


def digest_of(path: Path) -> Digest:
    return Digest(sha256_of(path), path.stat().st_size)


def read_contents(folder: Path) -> Contents:
    index = folder / INDEX
    if not os.path.isfile(index):
        raise BadInput("not-a-bundle", f"{folder} is not a finished bundle: it has no {INDEX}", _FIX)
    data = parse_json(read_user_text(index, "bundle index"), str(index), _FIX)
    return decode(data, Contents, str(index), _FIX, newest=2)


def _problem(folder: Path, name: str, expected: Digest) -> str | None:
    path = folder / name
    if not os.path.isfile(path):
        return f"{name} is missing."
    try:
        if (size := path.stat().st_size) != expected.size:
            return f"{name} has {size:,} bytes in place of {expected.size:,}."
        return None if digest_of(path) == expected else f"{name} has been altered: its hash is wrong."
    except OSError as error:
        return f"{name} cannot be read: {error.strerror}."


def open_bundle(folder: Path) -> Bundle:
    """The bundle in `folder`, once every file has matched its hash."""
    folder = Path(os.path.abspath(os.path.expanduser(folder)))
    contents = read_contents(folder)
    with ThreadPoolExecutor(4) as pool:
        problems = list(filter(None, pool.map(lambda file: _problem(folder, *file), contents.files.items())))
    locks = (LOCK, *(spare.lock for spare in contents.spares))
    problems += [f"{INDEX} does not list {name}." for name in locks if name not in contents.files]
    if problems:
        more = [f"And {len(problems) - _PROBLEMS_SHOWN} more."] if len(problems) > _PROBLEMS_SHOWN else []
        lines = [f"the bundle {folder} is damaged", *problems[:_PROBLEMS_SHOWN], *more]
        raise BadInput("bundle-damaged", "\n".join(lines), _FIX)
    return Bundle(folder, contents)
