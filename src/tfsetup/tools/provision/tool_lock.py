"""Pins by hash what root installs on a target for tfsetup itself, for any Linux and any Python that it runs on."""

import importlib.metadata
import io
import itertools
import re
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import tomlkit
from packaging.markers import Marker
from packaging.metadata import parse_email

from tfsetup.model.errors import BadInput
from tfsetup.packages.indexes import load_index_settings
from tfsetup.packages.platforms import for_python
from tfsetup.packages.uv import Uv
from tfsetup.packages.uv_failures import UvFailure
from tfsetup.system import process
from tfsetup.tools.bundle.own_wheel import own_requirements
from tfsetup.tools.provision.source import Carried, Location

BUILD_REQUIREMENTS = ("hatchling>=1.27",)  # as in pyproject.toml
_PYTHONS = [f"3.{minor}" for minor in range(10, 20)]
_ARCHITECTURES = ("x86_64", "aarch64")
# Leaves out PyPy, free-threaded builds and musl, which TensorFlow has no wheels for. Each hash costs user data.
_FOR_A_TARGET = re.compile(r"-(cp3\d+-(cp3\d+|abi3)|[py23.]+-none)-(any|manylinux\S*_(x86_64|aarch64)\S*)\.whl$")
_SECONDS_TO_RESOLVE = 120


class _Wheel(msgspec.Struct):
    hashes: dict[str, Annotated[str, msgspec.Meta(pattern="^[0-9a-f]+$")]] = {}
    url: str = ""
    path: str = ""
    name: str = ""

    @property
    def location(self) -> str:
        return self.name or self.path or self.url.partition("?")[0]


class _Package(msgspec.Struct):
    name: str
    version: str = ""
    marker: str = ""
    wheels: list[_Wheel] = []


class _Pylock(msgspec.Struct):
    packages: list[_Package] = []


class ToolLock(NamedTuple):
    lines: tuple[str, ...]  # of a requirements file
    why_unlocked: str | None = None
    short_lines: tuple[str, ...] = ()  # the same, but a package that has a pure Python wheel is held to that


def lock_tools(source: Location | Carried, index_url: str | None) -> ToolLock:
    """Asks the targets' index first. This machine may not reach it, and a mirror's files have the same hashes."""
    requirements = _requirements_of(source)
    for index in dict.fromkeys([index_url, None]):
        lock = _resolve(requirements, Uv(load_index_settings(index)))
        if not lock.why_unlocked:
            break
    return lock


def _requirements_of(source: Location | Carried) -> tuple[str, ...]:
    own = own_requirements()[1]
    if isinstance(source, Location):
        return (*own, *(() if source.is_wheel else BUILD_REQUIREMENTS))
    try:
        with zipfile.ZipFile(io.BytesIO(source.wheel)) as wheel:
            name = next(name for name in wheel.namelist() if name.endswith(".dist-info/METADATA"))
            declared = parse_email(wheel.read(name))[0].get("requires_dist", [])
    except (zipfile.BadZipFile, StopIteration):
        raise BadInput(
            "bad-source", f"--source {source.name} is not a whole wheel", "Build or fetch it again."
        ) from None
    installer = [line for line in own if line.startswith("uv")]
    return tuple(dict.fromkeys([*(line for line in declared if "extra ==" not in line), *installer]))


def _resolve(requirements: Sequence[str], uv: Uv) -> ToolLock:
    with tempfile.TemporaryDirectory(prefix="tfsetup-") as scratch:
        wanted, answer = Path(scratch, "tools.in"), Path(scratch, "pylock.toml")
        wanted.write_text("\n".join(requirements), "utf-8")
        answer.write_text(_running_versions(), "utf-8")
        options = ["--universal", "--only-binary", ":all:", *for_python(_PYTHONS[0])]
        finished = process.run(
            uv.command("pip", "compile", wanted.as_uri(), "-o", answer, *options),
            env=uv.environment | {"UV_HTTP_RETRIES": "1", "UV_SYSTEM_CERTS": "1"},
            timeout=_SECONDS_TO_RESOLVE,
        )
        if not finished.ok:
            return ToolLock(tuple(requirements), UvFailure(finished).cause.summary)
        packages = msgspec.toml.decode(answer.read_bytes(), type=_Pylock).packages
    lines = tuple(filter(None, map(_line, packages)))
    if bare := [line for line in lines if "--hash=" not in line]:
        return ToolLock(tuple(requirements), f"the index gives no hash for {bare[0]}")
    return ToolLock(lines, short_lines=tuple(filter(None, map(_line, map(_pure_if_possible, packages)))))


def _pure_if_possible(package: _Package) -> _Package:
    pure = [wheel for wheel in package.wheels if wheel.location.endswith("-none-any.whl")]
    return msgspec.structs.replace(package, wheels=pure or package.wheels)


def _running_versions() -> str:
    """uv keeps these where it can. They are known to work, and a file written again then changes nothing on a host."""
    found = (distribution.metadata for distribution in importlib.metadata.distributions())
    packages = [{"name": each["Name"], "version": each["Version"]} for each in found if "Version" in each]
    return tomlkit.dumps({"lock-version": "1.0", "created-by": "tfsetup", "packages": packages})


def _line(package: _Package) -> str | None:
    """None for a package that no target needs."""
    needed = [
        not package.marker or Marker(package.marker).evaluate(_target(python, arch))
        for python, arch in itertools.product(_PYTHONS, _ARCHITECTURES)
    ]
    if not any(needed):
        return None
    hashes = {
        f"--hash=sha256:{wheel.hashes['sha256']}"
        for wheel in package.wheels
        if "sha256" in wheel.hashes and _FOR_A_TARGET.search(wheel.location)
    }
    marker = [] if all(needed) else [";", package.marker]
    return " ".join([f"{package.name}=={package.version}", *marker, *sorted(hashes)])


def _target(python: str, arch: str) -> dict[str, str]:
    return {
        "python_version": python,
        "python_full_version": f"{python}.0",
        "platform_machine": arch,
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "os_name": "posix",
        "sys_platform": "linux",
        "platform_system": "Linux",
    }
