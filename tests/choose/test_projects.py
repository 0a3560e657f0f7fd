"""Dependency files as projects have them, with the real index."""

import json
import shutil
from pathlib import Path

import pytest
from support.running import python_in, require_python, tfsetup

from tfsetup.model.base import minor_of

CASES = json.loads(Path(__file__).with_name("projects.json").read_text())
# It takes the newest release, whose wheels other slow tests fetch too.
INSTALLED_IN_CI = "a dependency with no wheel"


def install(case, folder, *options):
    expected = case["expect"]
    if "python" in expected:
        require_python(expected["python"])
    (folder / case["file"]).write_text(case["text"])
    arguments = ("install", "-r", case["file"], *case["args"], "--venv", "venv", "--json", *options)
    result = tfsetup(*arguments, cwd=folder, env={"UV_PYTHON_DOWNLOADS": "never"}, timeout=3600).json
    chosen = {"tensorflow": minor_of(result["plan"]["tensorflow"]), "python": result["plan"]["python"]}
    assert chosen == {key: expected.get(key, value) for key, value in chosen.items()}
    return result


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_it_resolves(case, tmp_path):
    added = {change.split()[1] for change in install(case, tmp_path, "--dry-run")["changes"]}
    assert {module.partition(".")[0].replace("_", "-") for module in case["expect"].get("imports", ())} <= added


def marked(case):
    mark = pytest.mark.slow if case["name"] == INSTALLED_IN_CI else pytest.mark.long
    return pytest.param(case, marks=mark, id=case["name"])


@pytest.mark.parametrize("case", [marked(case) for case in CASES])
def test_it_installs_verifies_and_imports(case, tmp_path):
    try:
        assert install(case, tmp_path)["state"] == "verified"
        if modules := case["expect"].get("imports"):
            python_in(tmp_path / "venv", f"import {', '.join(modules)}")
    finally:
        shutil.rmtree(tmp_path / "venv", ignore_errors=True)
