"""Asks uv where each package's wheel for a target is. uv's pylock.toml holds the addresses."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec
from packaging.tags import Tag
from packaging.utils import parse_wheel_filename

from tfsetup.model.errors import NothingFits
from tfsetup.packages.platforms import Target
from tfsetup.packages.uv import Uv
from tfsetup.packages.uv_resolver import UvResolver

_PLAIN_WHEEL_NAME = re.compile(r"\w[\w.+!-]*\.whl")


class _File(msgspec.Struct):
    name: str | None = None
    url: str | None = None
    path: str | None = None
    size: int | None = None
    hashes: dict[str, str] = {}


class _Package(msgspec.Struct):
    name: str
    wheels: list[_File] = []
    archive: _File | None = None


class _Pylock(msgspec.Struct):
    packages: list[_Package] = []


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
    pylock = UvResolver(uv, scratch, target.uv_options).pylock(requirements, ["--only-binary", ":all:", *options])
    ranks = target.ranks()
    packages = msgspec.toml.decode(pylock, type=_Pylock).packages
    return [_best_wheel(package, ranks, target, scratch) for package in packages]


def _best_wheel(package: _Package, ranks: dict[Tag, int], target: Target, base: Path) -> Wheel:
    ranked: list[tuple[int, Wheel]] = []
    for file in (*package.wheels, *filter(None, [package.archive])):
        url = file.url or (base / (file.path or "")).resolve().as_uri()
        name = file.name or unquote(urlsplit(url).path.rpartition("/")[2])
        if _PLAIN_WHEEL_NAME.fullmatch(name):
            hashes = tuple(f"{algorithm}:{digest}" for algorithm, digest in file.hashes.items())
            wheel = Wheel(package.name, name, url, file.size, hashes)
            ranked += [(ranks[tag], wheel) for tag in parse_wheel_filename(name)[3] if tag in ranks]
    if not ranked:
        raise NothingFits(
            "no-wheel",
            f"{package.name} has no wheel for Python {target.python} on {target.uv_platform}",
            "A bundle holds only wheels. Build one and name that with --with PATH, or choose another version.",
        )
    return min(ranked, key=lambda pair: pair[0])[1]
