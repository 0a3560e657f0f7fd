"""pylock.toml, the standard lock file (PEP 751)."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from packaging.pylock import Package, Pylock, PylockValidationError
from packaging.utils import canonicalize_name

from tfsetup.model.errors import BadInput
from tfsetup.model.request import Tie
from tfsetup.request.formats.declared import (
    FIX,
    Declared,
    cannot_honour,
    check_count,
    convert,
    git_url,
    in_subdirectory,
    located_line,
    requirement_line,
)
from tfsetup.system.files import parse_toml

_CHOICE = re.compile(r"""["']([\w.-]+)["'] (not )?in (?:extras|dependency_groups)""")
_ALGORITHMS = ("sha256", "sha384", "sha512")


def read_pylock(path: Path, extras: Collection[str] = ()) -> Declared:
    try:
        lock = Pylock.from_dict(_tidied(parse_toml(path, "lock", FIX), path))
    except PylockValidationError as error:
        raise BadInput("malformed-file", f"{path} is not a valid pylock.toml: {error}", FIX) from None
    chosen = {*extras, *map(canonicalize_name, lock.default_groups or ())}
    known = map(canonicalize_name, (*(lock.extras or ()), *(lock.dependency_groups or ())))
    declared = Declared(python=str(lock.requires_python or ""), extras=set(known))
    for package in lock.packages:
        marker = _with_choices(str(package.marker or ""), chosen)
        declared.lines.append(_line(package, marker, path))
        if package.index and not package.is_direct:
            declared.ties.append(Tie(package.name, package.index, marker=marker))
    # A package of the same name could be a stranger's. If the lock has no hash for its source, it is never built.
    if names := [package.name for package in lock.packages if package.wheels and not package.sdist]:
        declared.lines.append(f"--only-binary {','.join(names)}")
    return declared


def _tidied(data: dict[str, Any], path: Path) -> dict[str, Any]:
    """Pipenv writes names and dates in other forms than the standard's."""
    packages = convert(data.get("packages", []), list[dict[str, Any]], path)
    check_count(len(packages), path)
    for package in packages:
        package["name"] = canonicalize_name(str(package.get("name", "")))
        for key in package.keys() & {"wheels", "sdist"}:
            for file in package[key] if isinstance(package[key], list) else [package[key]]:
                if isinstance(file, dict):
                    file.pop("upload-time", None)
    return data | {"packages": packages}


def _with_choices(marker: str, chosen: Collection[str]) -> str:
    """Only a lock's markers can ask about extras and groups, so those questions are answered here."""

    def answer(question: re.Match[str]) -> str:
        holds = (canonicalize_name(question[1]) in chosen) != bool(question[2])
        return f'python_version {">" if holds else "<"} "0"'

    return _CHOICE.sub(answer, marker)


def _line(package: Package, marker: str, path: Path) -> str:
    if vcs := package.vcs:
        if vcs.type != "git" or vcs.url is None:
            raise cannot_honour(f"{package.name}.vcs", path, "pip or uv")
        return requirement_line(package.name, (), url=git_url(vcs.url, vcs.commit_id, vcs.subdirectory), marker=marker)
    if folder := package.directory:
        location = f"./{folder.path}" if not Path(folder.path).is_absolute() else folder.path
        location += f"/{folder.subdirectory}" if folder.subdirectory else ""
        return located_line(package.name, (), location, marker, editable=bool(folder.editable))
    return _line_for_files(package, marker, path)


def _line_for_files(package: Package, marker: str, path: Path) -> str:
    files = list(filter(None, (package.archive, package.sdist, *(package.wheels or ()))))
    hashes = [
        f"--hash={name}:{digest}" for file in files for name, digest in file.hashes.items() if name in _ALGORITHMS
    ]
    if not hashes:
        raise cannot_honour(f"{package.name}.hashes", path, "pip or uv")
    location = files[0].url or files[0].path or ""
    is_local = len(files) == 1 and not any((files[0].url, package.index))
    if package.archive:
        location = in_subdirectory(location, package.archive.subdirectory)
    elif package.version and not is_local:
        location = ""  # it is asked for by its version
    return " ".join([requirement_line(package.name, (), f"=={package.version}", location, marker), *hashes])
