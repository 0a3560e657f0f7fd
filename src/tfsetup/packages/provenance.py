"""pip and uv do not record which index a package came from. So we compare it with the index's wheel."""

import functools
import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tfsetup.model.errors import NothingFits, RetryWith
from tfsetup.model.requirement import in_short
from tfsetup.packages.installed import Package, read_packages
from tfsetup.packages.platforms import for_python
from tfsetup.packages.uv import Uv
from tfsetup.packages.uv_failures import UvFailure

_AT_ONCE = 4
# A search for a release asks about the same packages many times.
_answers: dict[Package, bool] = {}


def refuse_unknown_sources(packages: Sequence[Package], python: str, uv: Uv) -> None:
    """`packages` were installed for `python`, and are about to be taken from the index by name."""
    unasked = [package for package in packages if package not in _answers]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        _answers.update(zip(unasked, pool.map(functools.partial(_is_on_index, python, uv), unasked), strict=True))
    if unknown := [package for package in packages if not _answers[package]]:
        raise NothingFits(
            "unknown-source",
            f"this would replace your {in_short(map(str, unknown))}, and the index has no such wheel\n"
            "A package of the same name there may be someone else's. Nothing was changed.",
            [
                "Say where it comes from: add -r with a file that names it and its index, or add its URL or folder.",
                RetryWith(
                    "Or, if the one on the index is right", tuple(f"--with={package.name}" for package in unknown)
                ),
            ],
        )


def _is_on_index(python: str, uv: Uv, package: Package) -> bool:
    """Only a wheel is tried. Building a source package would run the code that is in doubt."""
    with tempfile.TemporaryDirectory(prefix="tfsetup-") as folder:
        options = ["--no-deps", "--only-binary=:all:", "--prefix", folder, *for_python(python), *uv.index_options]
        options += [] if os.name == "nt" else ["--link-mode=symlink"]
        with uv.reading([f"{package.name}=={package.version}"]) as files:
            finished = uv.attempt("pip", "install", *(f"--requirements={file}" for file in files), *options)
        if not finished.ok and UvFailure(finished).cause.code not in ("no-solution", "no-wheel"):
            raise UvFailure(finished).error()
        sites = [*Path(folder).glob("lib*/*/site-packages"), *Path(folder).glob("Lib/site-packages")]
        return any(published.fingerprint == package.fingerprint for site in sites for published in read_packages(site))
