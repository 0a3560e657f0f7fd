import functools
import os
import shutil
import signal
import sys
from importlib.metadata import version

import pytest
from hypothesis import settings
from support.managed import Managed, poetry_folder
from support.once import made_once
from support.running import REAL_RELEASE, ROOT, missing, run, tfsetup
from support.team import Team
from support.tiny import Tiny
from uv import find_uv_bin

from tfsetup.detect.pythons import find_pythons

# Started in the background or under nohup, the tests would pass ignored signals on to the programs that they interrupt.
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since a worker often waits: for the disk, or for a time limit that is under test."""
    return (os.cpu_count() or 1) + 1


@pytest.hookimpl(tryfirst=True)  # before tests are selected by their markers
def pytest_collection_modifyitems(items):
    started = set()
    for item in items:
        if item.get_closest_marker("sampled"):
            if item.function in started:
                item.add_marker("thorough")
            started.add(item.function)


def pytest_report_header():
    return ", ".join(f"{name} {version(name)}" for name in ("uv", "typer"))


@pytest.fixture
def monkeypatch(monkeypatch):
    """The Pythons that were found under a test's own variables must not reach the next test."""
    was_cached = find_pythons.cache_info().currsize
    yield monkeypatch
    if not was_cached:
        find_pythons.cache_clear()


@pytest.fixture(scope="session")
def cpu_venv(tmp_path_factory):
    """A real TensorFlow for the CPU, for slow tests. Shared: a test that changes it must put it back."""
    venv = tmp_path_factory.mktemp("cpu") / "venv"
    tfsetup("install", "--tf", REAL_RELEASE, "--no-verify", "--venv", venv)
    yield venv
    shutil.rmtree(venv)


@pytest.fixture(scope="session")
def gpu_venv(tmp_path_factory):
    """A real TensorFlow with its CUDA wheels, for slow tests on the stand-in. Shared like `cpu_venv`."""
    venv = tmp_path_factory.mktemp("gpu") / "venv"
    tfsetup("install", "--gpu", "--tf", REAL_RELEASE, "--no-verify", "--venv", venv, standin=True)
    yield venv
    shutil.rmtree(venv)


def _install_commit(commit, folder):
    if run("git", "archive", "-o", folder / "code.tar", commit, cwd=ROOT, expect=None).returncode:
        missing("a clone with its whole history")
    run("tar", "-xf", "code.tar", cwd=folder)
    run(find_uv_bin(), "venv", "--no-project", "--python", sys.executable, folder / "env")
    run(find_uv_bin(), "pip", "install", "--python", folder / "env/bin/python", folder)
    run(folder / "env/bin/tfsetup", "--help", env={"PYTHONDONTWRITEBYTECODE": None})  # or each run would compile it


def _command_at(commit, tmp_path_factory):
    folder = made_once(tmp_path_factory, commit, functools.partial(_install_commit, commit))
    return [folder / "env/bin/tfsetup"]


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The command of tfsetup 0.1.0 as it was released, from this repository's history."""
    return _command_at("c0a32f8", tmp_path_factory)


@pytest.fixture(scope="session")
def last_released(tmp_path_factory):
    """Likewise, of 0.2.0."""
    return _command_at("503a3dc", tmp_path_factory)


@pytest.fixture
def tiny(tmp_path):
    world = Tiny(tmp_path)
    yield world
    world.index.close()


@pytest.fixture
def team(tiny):
    return Team(tiny)


@pytest.fixture
def uv_project(tiny):
    return Managed(tiny, "uv")


@pytest.fixture
def poetry_project(tiny, tmp_path_factory):
    return Managed(tiny, "poetry", poetry_folder(tmp_path_factory))


@pytest.fixture(params=["uv", pytest.param("poetry", marks=pytest.mark.thorough)])  # Poetry takes seconds to start
def managed(request):
    return request.getfixturevalue(f"{request.param}_project")
