"""What tfsetup leaves to conda, and the conda commands that it gives for that."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version

from tfsetup.environment.venv import CondaEnvironment
from tfsetup.install.decide import decide
from tfsetup.install.interpreter import check_keeps_python
from tfsetup.install.package_work import lock_inputs, make_uv
from tfsetup.model.base import minor_of
from tfsetup.model.errors import NothingFits, TfsetupError
from tfsetup.model.fixes import RetryWith, Step
from tfsetup.model.progress import Progress
from tfsetup.request.options import InstallOptions


@contextlib.contextmanager
def conda_advice(job: InstallOptions) -> Iterator[None]:
    """In a conda environment, a refusal names the conda command that clears it."""
    environment = job.venv
    try:
        if job.request.python and environment.exists:
            check_keeps_python(environment, job.request.python)
        yield
    except NothingFits as refusal:
        if isinstance(environment, CondaEnvironment):
            refusal.steps = [_through_conda(step, environment) for step in refusal.steps]
            if refusal.code == "requirements-clash" and (versions := _versions_that_would_do(job)):
                refusal.steps.insert(0, f"Change conda's packages:  {environment.command('install', *versions)}")
        raise


def _through_conda(step: Step, environment: CondaEnvironment) -> Step:
    if not (isinstance(step, RetryWith) and "--python" in step.options):
        return step
    python = step.options[step.options.index("--python") + 1]
    return f"Change the environment's Python first:  {environment.command('install', f'python={python}')}"


def _versions_that_would_do(job: InstallOptions) -> list[str]:
    """Resolves again with conda's packages free to move, and names those that did."""
    with contextlib.suppress(TfsetupError), tempfile.TemporaryDirectory(prefix="tfsetup-") as folder:
        decision = decide(job)
        uv, target = make_uv(decision, Path(folder), Progress()), ["--python", os.fspath(job.venv.python)]
        inputs = lock_inputs(decision, uv, Path(folder), target)
        demands = tuple(demand for demand in inputs.survey.demands if not demand.from_conda)
        lock = decision.source.make_lock(
            dataclasses.replace(inputs, survey=dataclasses.replace(inputs.survey, demands=demands))
        )
        # conda's channels may lack the index's very patch release. Only a lock insists on it.
        precision = minor_of if decision.source.chooses_packages else str
        return [
            f"{package.conda_name}={precision(lock.versions[name])}"
            for name, package in decision.state.packages.items()
            if package.conda_name and name in lock.versions and Version(lock.versions[name]) != package.parsed_version
        ]
    return []
