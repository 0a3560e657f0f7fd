"""Asks uv where each package's wheel for a target is. uv's pylock.toml holds the addresses."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.pylock import Package, PackageWheel
from packaging.tags import create_compatible_tags_selector
from packaging.utils import parse_wheel_filename

from tfsetup.model.errors import NothingFits
from tfsetup.packages.platforms import Target
from tfsetup.packages.published import packages_in
from tfsetup.packages.uv import Uv
from tfsetup.packages.uv_resolver import UvResolver

_PLAIN_WHEEL_NAME = re.compile(r"\w[\w.+!-]*\.whl")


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
