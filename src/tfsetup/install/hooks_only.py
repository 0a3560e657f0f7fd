"""Which venv `install --hooks-only` means, where none is named."""

import dataclasses
from pathlib import Path

from tfsetup.environment.project_venvs import find_managed_project
from tfsetup.environment.venv import choose_venv
from tfsetup.request.options import InstallOptions


def in_managed_project(job: InstallOptions) -> InstallOptions:
    """uv and Poetry work from any folder of their project, so this does too."""
    if not job.hooks_only or job.venv.exists:
        return job
    project = find_managed_project([Path.cwd(), *Path.cwd().parents])
    return dataclasses.replace(job, venv=choose_venv(project.find_venv())) if project else job
