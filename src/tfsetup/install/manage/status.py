"""A venv at a glance."""

import contextlib
from pathlib import Path
from typing import Literal

from tfsetup.environment.previous import read_previous
from tfsetup.environment.state import read_state
from tfsetup.environment.venv import Venv, require_venv
from tfsetup.install.manage.drift import find_drift
from tfsetup.model.base import Value
from tfsetup.model.errors import BadInput
from tfsetup.model.machine import gpu_name
from tfsetup.model.manifest import State
from tfsetup.model.plan import Backend
from tfsetup.packages.lock import read_lock
from tfsetup.request.project import find_project, venv_of


class Status(Value, frozen=True):
    venv: Path
    tensorflow: str | None  # what is installed now
    backend: Backend | None
    python: str
    state: Literal[State, "unmanaged"]  # as of the last verification, whatever has drifted since
    drift: tuple[str, ...] = ()
    fix: str | None = None  # the command that ends the drift
    gpus: tuple[str, ...] = ()
    stack: str | None = None
    other_packages: tuple[str, ...] = ()  # installed by hand
    previous: str | None = None  # the release that `rollback` would give
    project: Path | None = None


def read_status(named: Path | None) -> Status:
    project = find_project()
    venv = venv_of(project, named)
    require_venv(venv)
    state = read_state(venv)
    if state.manifest is None and state.installed_release:
        return Status(venv.root, state.installed_release, None, venv.python_version, "unmanaged")
    manifest = state.manifest or venv.require_manifest()
    drift = find_drift(venv, state, manifest)
    install = f"tfsetup install {venv.option}" if named else "tfsetup install"
    if project:
        from tfsetup.install.manage.project_drift import is_lock_stale, project_drift

        drift += project_drift(project, venv, manifest)
        install = f"tfsetup lock && {install}" if is_lock_stale(project) else install
    return Status(
        venv=venv.root,
        tensorflow=state.installed_release,
        backend=manifest.plan.backend,
        python=venv.python_version,
        state=manifest.state,
        drift=tuple(drift),
        fix=install if drift else None,
        gpus=tuple(map(gpu_name, manifest.plan.gpus)),
        stack=manifest.plan.cuda.name if manifest.plan.cuda else None,
        other_packages=() if manifest.hooks_only else tuple(sorted(state.packages.keys() - manifest.installed.keys())),
        previous=None if manifest.hooks_only else _previous_release(venv),
        project=project.file if project else None,
    )


def _previous_release(venv: Venv) -> str | None:
    with contextlib.suppress(BadInput):  # there is none, or `rollback` will say what is wrong with it
        previous = read_previous(venv)
        if previous and previous.manifest is None:
            return previous.tensorflow
        return read_lock(venv.previous_lock_file).metadata.tensorflow
    return None
