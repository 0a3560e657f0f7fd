"""Compares a project with its lock."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import asdict, replace

from tfsetup.model.base import map_strings
from tfsetup.model.errors import BadInput
from tfsetup.model.redact import without_credentials, without_login
from tfsetup.model.request import Request
from tfsetup.model.requirement import FILE_URL, in_short, path_of
from tfsetup.packages.project_lock import (
    RENEW,
    LockedRequest,
    ProjectLock,
    with_absolute_paths,
    with_relative_paths,
)
from tfsetup.request.options import Project
from tfsetup.system.files import parse_toml

_KEYS = {"python_range": "requires-python", "cpu_only": "target"}
_FIXED_KEYS = ("tf", "tensorboard", "legacy-keras", "keras")


def locked_request(project: Project) -> LockedRequest:
    request, folder = project.request, project.file.parent
    urls = [url for line in request.requirements for url in FILE_URL.findall(line)]
    return LockedRequest(
        tf=request.tensorflow,
        python=request.python,
        python_range=request.python_range and ",".join(sorted(request.python_range.split(","))),
        requirements=portable_lines(request.requirements, folder),
        constraints=portable_lines(request.constraints, folder),
        tensorboard=request.tensorboard is not False,
        legacy_keras=bool(request.legacy_keras),
        keras=request.keras,
        only_wheels=bool(request.only_wheels),
        allow_unsupported=bool(request.allow_unsupported),
        cpu_only=request.target == "cpu",
        platforms=tuple(sorted(project.platforms)),
        local={with_relative_paths(url, folder): _digest_of(path_of(url)) for url in sorted(urls)},
        sources=map_strings(request.sources.rules, lambda text: portable_lines([text], folder)[0]),
    )


def portable_lines(lines: Iterable[str], folder: Path) -> tuple[str, ...]:
    return tuple(sorted({with_relative_paths(without_credentials(line), folder) for line in lines}))


def _digest_of(path: Path) -> str:
    """A hash of a wheel, or of a folder's dependencies. It ignores line endings, which differ between checkouts."""
    if path.is_file():
        return hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    parts: list[object] = []
    if (file := path / "pyproject.toml").is_file():
        document = parse_toml(file, "project file", "Correct that file.")
        parts += [_at(document, "project", key) for key in ("dependencies", "optional-dependencies")]
        parts.append(_at(document, "tool", "poetry", "dependencies"))
    if not any(parts):
        files = [path / name for name in ("setup.py", "setup.cfg", "requirements.txt")]
        parts += [source.read_bytes().decode("latin-1").split() for source in files if source.is_file()]
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def _at(data: object, *keys: str) -> object:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def changes_since_lock(project: Project) -> list[str]:
    assert project.lock
    # One machine may take a login from a variable, and another from its netrc file.
    old, new = (
        map_strings(request, without_login) for request in (project.lock.header.request, locked_request(project))
    )
    return list(_differences(old, new))


def _differences(old: LockedRequest, new: LockedRequest) -> Iterator[str]:
    def shown(lines: Iterable[str]) -> str:
        return in_short(sorted(line.replace("file://${PROJECT_ROOT}", ".") for line in lines))

    before, after = {*old.requirements, *old.constraints}, {*new.requirements, *new.constraints}
    if after - before:
        yield f"Added: {shown(after - before)}."
    if before - after:
        yield f"Removed: {shown(before - after)}."
    if changed := [url for url, digest in new.local.items() if old.local.get(url, digest) != digest]:
        yield f"Changed: what {shown(changed)} requires."
    explained = {"local", *(("requirements", "constraints") if before != after else ())}
    if keys := [key for key, value in asdict(new).items() if key not in explained and value != getattr(old, key)]:
        yield f"Changed: {', '.join(_KEYS.get(key, key.replace('_', '-')) for key in keys)}."


def refuse_stale_lock(project: Project) -> None:
    if changes := changes_since_lock(project):
        message = f"{project.lock_file.name} is stale: the project has changed since it was written"
        raise BadInput("lock-stale", "\n".join([message, *changes]), RENEW)


def under_lock(project: Project) -> Project:
    """Takes the options that the lock fixes from the lock, so that the venv's manifest cannot change them."""
    assert project.lock
    locked = project.lock.header.request
    request = replace(
        project.request,
        tensorboard=locked.tensorboard,
        legacy_keras=locked.legacy_keras or None,
        keras=locked.keras,
        project_keys=tuple(dict.fromkeys((*project.request.project_keys, *_FIXED_KEYS))),
    )
    return dataclasses.replace(project, request=request)


def project_of(lock: ProjectLock) -> Project:
    """The project as its lock describes it."""
    locked = lock.header.request
    requirements, constraints = (
        tuple(with_absolute_paths(line, lock.path.parent) for line in lines)
        for lines in (locked.requirements, locked.constraints)
    )
    request = Request(
        target="cpu" if locked.cpu_only else None,
        tensorflow=locked.tf,
        python=locked.python,
        python_range=locked.python_range,
        requirements=requirements,
        constraints=constraints,
        sources=map_strings(locked.sources, lambda text: with_absolute_paths(text, lock.path.parent)),
        only_wheels=locked.only_wheels or None,
        allow_unsupported=locked.allow_unsupported or None,
        project_lines=requirements + constraints,
    )
    return under_lock(Project(lock.path.with_name("pyproject.toml"), request, lock=lock))
