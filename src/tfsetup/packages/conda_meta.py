"""What conda has installed in an environment, from its records in conda-meta/."""

import functools
import os
import re
from pathlib import Path

import msgspec

from tfsetup.model.errors import BadInput

_METADATA_FOLDER = re.compile(r"(?:^|/)site-packages/([^/]+\.(?:dist|egg)-info)(?:/|$)")


class CondaPackage(msgspec.Struct, frozen=True, dict=True):
    name: str
    files: list[str] = []  # from the environment's root, with forward slashes

    @functools.cached_property
    def metadata_folders(self) -> set[str]:
        """The metadata folders of the Python packages in it. Their names can differ from conda's."""
        return {match[1] for path in self.files if "-info" in path and (match := _METADATA_FOLDER.search(path))}


def read_conda_packages(root: Path) -> list[CondaPackage]:
    return [_read(path, path.stat().st_mtime_ns) for path in sorted(root.glob("conda-meta/*.json"))]


@functools.cache
def _read(path: Path, _changed: int) -> CondaPackage:
    try:
        return msgspec.json.decode(path.read_bytes(), type=CondaPackage)
    except msgspec.DecodeError as error:
        fix = "Install that package again with conda, or make the environment anew."
        raise BadInput("malformed-file", f"conda's record {path} is damaged: {error}", fix) from None


def conda_version(root: Path, name: str) -> str | None:
    """Reads it from the file name of the package's record."""
    for path in root.glob(f"conda-meta/{name}-*.json"):
        found, version, _ = ["", "", *path.stem.rsplit("-", 2)][-3:]
        if found == name:
            return version
    return None


def conda_program() -> str:
    """conda, mamba or micromamba: the one that this user has."""
    import shutil

    if os.environ.get("CONDA_EXE"):
        return "conda"
    if mamba := os.environ.get("MAMBA_EXE"):
        return "micromamba" if "micromamba" in Path(mamba).name else "mamba"
    return next(filter(shutil.which, ("conda", "mamba", "micromamba")), "conda")
