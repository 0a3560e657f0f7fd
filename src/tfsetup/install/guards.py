"""Which folders tfsetup may make a venv in, or change."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from tfsetup.environment.managed import find_managed_project
from tfsetup.environment.venv import CondaEnvironment, Venv
from tfsetup.install.interpreter import check_keeps_python
from tfsetup.model.errors import BadInput, Command, NothingFits, RetryWith, Step
from tfsetup.model.requirement import TENSORFLOW_BUILDS
from tfsetup.packages.conda_meta import conda_program
from tfsetup.request.options import InstallOptions, merge_request
from tfsetup.system.trees import OWN_PREFIX

_ELSEWHERE = "Name a new or empty folder, or a venv, with --venv DIR."


def check_target(venv: Venv) -> None:
    root = venv.root
    if isinstance(venv, CondaEnvironment):
        _check_conda_environment(venv)
    if venv.exists or not os.path.lexists(root):
        if blocker := next((parent for parent in root.parents if os.path.isfile(parent)), None):
            raise BadInput("not-a-venv", f"{blocker} is a file, so no venv can be made below it", _ELSEWHERE)
        return
    if not root.is_dir():
        raise BadInput("not-a-venv", f"{root} is a file", _ELSEWHERE)
    # The root of a fresh file system counts as empty.
    if any(not path.name.startswith(OWN_PREFIX) and path.name != "lost+found" for path in root.iterdir()):
        raise BadInput("not-a-venv", f"{root} is not empty and is not a venv", _ELSEWHERE)


def _check_conda_environment(conda: CondaEnvironment) -> None:
    root, plain_venv = conda.root, RetryWith("Or let tfsetup make a venv", ("--venv", ".venv"))
    if conda.is_base or conda.is_frozen:
        kind = "conda's base environment" if conda.is_base else "a frozen conda environment"
        another = f"Make another:  {conda_program()} create -p ./env python=3.12\nThen name it with --venv ./env"
        raise BadInput("conda-base", f"{root} is {kind}, which tfsetup never changes", [another, plain_venv])
    if os.name == "nt":  # the stage's launchers would name a Scripts\python.exe, which conda does not have
        venv = RetryWith("Make a venv from its Python", ("--venv", ".venv", "--python", str(conda.python)))
        raise BadInput("not-a-venv", f"{root} is a conda environment, and on Windows tfsetup changes only venvs", venv)
    if not conda.exists:
        fix = f"Add one:  {conda.command('install', 'python=3.12')}"
        raise BadInput("not-a-venv", f"the conda environment {root} has no Python", [fix, plain_venv])
    if builds := sorted(
        {
            package.conda_name
            for name, package in conda.packages().items()
            if name in TENSORFLOW_BUILDS and package.conda_name
        }
    ):
        raise NothingFits(
            "conda-owned",
            f"{root} has conda's own build of TensorFlow, which tfsetup never replaces",
            [f"Remove it first:  {conda.command('remove', *builds)}", plain_venv],
        )


@contextlib.contextmanager
def conda_advice(venv: Venv, options: InstallOptions) -> Iterator[None]:
    """Only conda may change the Python of its environments, so a refusal names conda's command for that."""
    try:
        if options.request.python and venv.exists:
            check_keeps_python(venv, options.request.python)
        yield
    except NothingFits as refusal:
        if isinstance(venv, CondaEnvironment):
            refusal.steps = [_through_conda(step, venv) for step in refusal.steps]
        raise


def _through_conda(step: Step, environment: CondaEnvironment) -> Step:
    if not (isinstance(step, RetryWith) and "--python" in step.options):
        return step
    python = step.options[step.options.index("--python") + 1]
    return f"Change the environment's Python first:  {environment.command('install', f'python={python}')}"


def check_not_own_venv(venv: Venv) -> None:
    """For a venv that the user did not name. tfsetup imports some of its packages late, so they must not change."""
    if venv.runs_tfsetup:
        raise BadInput(
            "own-venv",
            f"tfsetup itself runs from {venv.root}, and would replace its own packages",
            "Name another venv with --venv DIR, or install tfsetup apart from it, with pipx or `uv tool`.",
        )


def check_unnamed_target(venv: Venv, options: InstallOptions, folder: Path | None) -> None:
    """For a venv that the user did not name. It is refused if tfsetup, uv or Poetry owns its packages."""
    if merge_request(options, venv.read_manifest()).hooks_only:
        return
    check_not_own_venv(venv)
    project = find_managed_project(folder or Path.cwd()) or find_managed_project(venv.root.parent)
    if project and project.lock_file.exists():
        raise BadInput(
            "project-owns-venv",
            f"{project.lock_file} is here, and `{project.tool} sync` would undo what tfsetup puts in its venv",
            [
                Command(f"Let {project.name} install the packages", ("install", "--project", str(project.folder))),
                RetryWith("Or name another venv", ("--venv", ".venv-tf")),
            ],
        )
