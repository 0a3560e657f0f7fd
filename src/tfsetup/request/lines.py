"""One requirement as pip takes it, in a form that means the same from any folder."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement

from tfsetup.model.errors import BadInput
from tfsetup.model.requirement import URL, local_path

_URL = re.compile(URL)
_NAMED = re.compile(r"([A-Za-z0-9][\w.-]*(?:\[[\w\s,.-]*\])?)\s*@\s*(\S.*)")
_EGG = re.compile(r"([#&])egg=([\w.-]+(?:\[[\w,.-]*\])?)[^&]*&?")
_SCP_STYLE = re.compile(r"^git\+(\w+@[\w.-]+):")
_ARCHIVES = (".whl", ".tar.gz", ".zip", ".tgz", ".tar.bz2")
# conda builds each package in NAME_TIMESTAMP/work, usually below one of a few well-known folders.
_CONDA_BUILD = re.compile(r"_[0-9]{10,13}/work(/|$)|/(conda-bld|feedstock_root|croots?)/")


def normal_form(line: str, place: str, folders: Sequence[Path], *, is_location: bool = False) -> str:
    """A relative path starts from the first of `folders` that has it."""
    target, separator, marker = re.split(r"(\s;|;\s|$)", line, maxsplit=1)
    target = _SCP_STYLE.sub(r"git+ssh://\1/", target.strip())
    marker = f" ; {marker.strip()}" if separator else ""
    if _URL.fullmatch(target):
        egg = _EGG.search(target)
        if egg is None or (is_location and target.startswith("file:")):
            return target + marker
        line = f"{egg[2]} @ {_EGG.sub(lambda match: match[1], target).rstrip('#&')}{marker}"
    elif named := _NAMED.fullmatch(target):
        location = _SCP_STYLE.sub(r"git+ssh://\1/", named[2])
        if not _URL.match(location):
            location = _file_url(location.removeprefix("file:"), place, folders)
        line = f"{named[1]} @ {location}{marker}"
    else:
        path, bracket, extras = target.partition("[")
        if is_location or _is_path(path, folders):
            return _file_url(path.removeprefix("file:"), place, folders) + bracket + extras + marker
    try:
        return str(Requirement(line))
    except (InvalidRequirement, RecursionError) as error:
        raise BadInput(
            "bad-requirement",
            f"{place}: {line[:200]!r} is not a requirement\n{str(error).splitlines()[0]}",
            "Write it as for pip, one at a time: pandas, 'numpy<2', a URL, or the path of a wheel or a project.",
        ) from None


def _is_path(text: str, folders: Sequence[Path]) -> bool:
    if text.startswith((".", "/", "~", "file:")) or text.endswith(_ARCHIVES):
        return True
    return ("/" in text or os.sep in text) and any(os.path.exists(folder / text) for folder in folders)


def _file_url(path: str, place: str, folders: Sequence[Path]) -> str:
    for folder in folders:
        if os.path.exists(location := os.path.abspath(folder / os.path.expanduser(path))):
            return Path(location).as_uri()
    start = "the working folder" if folders[0] == Path() else folders[0]
    raise BadInput("bad-requirement", f"{place}: {path} does not exist", f"Paths start from {start}.")


def is_conda_leftover(url: str | None) -> bool:
    """`pip freeze` in a conda environment names the folders in which conda's packages were once built."""
    if not url or not url.startswith("file:"):
        return False
    return bool(_CONDA_BUILD.search(unquote(url))) and not os.path.exists(local_path(url) or "")
