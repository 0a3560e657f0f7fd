"""Unpacks an x86-64 wheel and reads what it holds for GPUs. Each answer is kept, since a wheel never changes."""

import re
import sys
import tempfile
from pathlib import Path

import msgspec
import platformdirs
from uv import find_uv_bin

from recipe_tools import Unfit
from recipe_tools.wheels import Target
from tfsetup.accelerators.cuda.fatbin import FatBinary, read_fat_binaries
from tfsetup.model.machine import PLATFORMS
from tfsetup.model.plan import CondaFile
from tfsetup.packages.conda import fetch_unpacked
from tfsetup.packages.indexes import load_index_settings
from tfsetup.packages.lock import conda_entry
from tfsetup.packages.platforms import for_python
from tfsetup.packages.uv import Uv
from tfsetup.system import process


class Contents(msgspec.Struct, frozen=True):
    libraries: dict[str, set[FatBinary]]  # by file name; only those with GPU code
    ptxas_knows: list[str]
    cuda_config: dict[str, str]


def cache_folder() -> Path:
    return platformdirs.user_cache_path("tfsetup-recipes", ensure_exists=True)


def uv_cache() -> Path:
    """The script's own, which it may empty: all releases and stacks together take about 100 GB."""
    return cache_folder() / "uv"


def contents_of(target: Target, name: str, version: str) -> Contents:
    suffix = "" if target.platform.startswith("linux") else f"-{target.platform}"
    saved = cache_folder() / f"{name}-{version}{suffix}.json"
    if not saved.exists():
        print(f"reading {name} {version}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=cache_folder()) as folder:
            unpack(target, f"{name}=={version}", Path(folder), "--cache-dir", str(uv_cache()))
            saved.write_bytes(msgspec.json.encode(_read(Path(folder))))
    return msgspec.json.decode(saved.read_bytes(), type=Contents)


def contents_of_conda(name: str, version: str, file: CondaFile) -> Contents:
    [folder] = fetch_unpacked([conda_entry(name, version, file)], Uv(load_index_settings(), uv_cache()))
    return _read(folder)


def unpack(target: Target, pin: str, folder: Path, *cache: str) -> None:
    where = [
        "--python-platform",
        PLATFORMS[target.platform].uv_name(),
        *for_python(target.python),
        "--target",
        str(folder),
    ]
    options = ["--no-config", *cache, "--no-deps", "--only-binary", ":all:"]
    done = process.run([find_uv_bin(), "pip", "install", *where, *options, pin], timeout=3600)
    if not done.ok:
        raise Unfit(f"uv cannot unpack {pin}:\n{done.stderr.strip()}")


def _read(folder: Path) -> Contents:
    paths = [path for path in folder.rglob("*") if re.search(r"\.(so(\.\d+)*|dll|pyd)$", path.name)]
    libraries = {path.name: set(binaries) for path in paths if (binaries := read_fat_binaries(path))}
    usage = "".join(process.run([ptxas, "--help"], timeout=60).stdout for ptxas in folder.rglob("bin/ptxas"))
    known = sorted({f"{major}.{minor}" for major, minor in re.findall(r"'sm_(\d+)(\d)'", usage)})
    header = "".join(path.read_text() for path in folder.rglob("cuda_config.h"))
    return Contents(libraries, known, dict(re.findall(r'^#define (TF_\w+) "?(.*?)"?$', header, re.MULTILINE)))
