import pytest
from support.running import ROOT, require_python, run
from uv import find_uv_bin

# Between them, these use every dependency.
TESTS = [
    *("cli/test_boundary.py", "recipes/test_check.py", "request/test_inputs.py", "detect/test_detect_command.py"),
    *("install/test_first_install.py", "install/test_conda_stack.py", "packages/test_fetch.py"),
]


@pytest.mark.slow
def test_the_lowest_python_and_dependencies_that_are_allowed_work(tmp_path):
    python = tmp_path / "env/bin/python"
    run(find_uv_bin(), "venv", "--no-project", "--python", require_python("3.10"), tmp_path / "env")
    install = (find_uv_bin(), "pip", "install", "--python", python)
    run(*install, "--resolution", "lowest-direct", "-e", ROOT)
    run(*install, "pytest", "hypothesis", "tomli-w", "trustme")
    assert "urllib3==2.2.0" in run(find_uv_bin(), "pip", "freeze", "--python", python).stdout
    run(python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *(f"tests/{name}" for name in TESTS), cwd=ROOT)
