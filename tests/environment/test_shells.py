"""Real shells, in a folder whose name would run a command under wrong quoting."""

import json
import shutil
import sys

import pytest
from support.running import AWKWARD_NAME, STANDIN, require, run
from support.tiny import Tiny
from uv import find_uv_bin

# Each shell's command line, and how it sources a script, sets a variable and starts a program from variables.
POSIX = ('. "${}/bin/activate"', "export {}={}", '"$PYTHON" "$SHOW"')
SHELLS = {
    "sh": ([], *POSIX),
    "bash": (["--norc", "-eu"], *POSIX),
    "zsh": (["-f"], *POSIX),
    "fish": (["--no-config"], 'source "${}/bin/activate.fish"', "set -gx {} {}", "$PYTHON $SHOW"),
    "tcsh": (["-f"], "source ${}:q/bin/activate.csh", "setenv {} {}", "$PYTHON:q $SHOW:q"),
    "pwsh": (["-NoProfile", "-File"], '& "$env:{}/bin/activate.ps1"', "$env:{} = '{}'", "& $env:PYTHON $env:SHOW"),
}
SHOW = "import json, os; print(json.dumps({k: v for k, v in os.environ.items() if 'CUDA' in k}))"


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    tiny = Tiny(tmp_path_factory.mktemp("shells"))
    (tiny.root / "show.py").write_text(SHOW)
    tiny.cpu = tiny.venv = tiny.project / "made by venv"
    tiny.make_plain_venv()
    tiny.install("--cpu")
    shutil.copy(tiny.venv / "bin/Activate.ps1", tiny.venv / "bin/activate.ps1")
    run(sys.executable, "-m", "venv", "--without-pip", tiny.root / "plain")
    shutil.copy(tiny.root / "plain/bin/Activate.ps1", tiny.root / "plain/bin/activate.ps1")
    run(find_uv_bin(), "venv", "--no-project", "--python", sys.executable, tiny.root / "by-uv")
    tiny.venv = tiny.project / f"{AWKWARD_NAME} !bang"
    tiny.install("--gpu", "--devices", "0", standin=True)
    yield tiny
    tiny.index.close()


def session(world, shell, steps, env=None):
    """The CUDA variables at each "show" step, without tfsetup's markers unless nothing else is left."""
    options, source, assign, show = SHELLS[shell]
    lines = {"show": show, "deactivate": "deactivate", "gpu": source.format("GPU"), "cpu": source.format("CPU")}
    lines |= {"plain": source.format("PLAIN"), "uv": source.format("BY_UV")}
    lines["rehash"] = {"tcsh": "rehash", "fish": "", "pwsh": ""}.get(shell, "hash -r")
    lines["choose"] = assign.format("CUDA_VISIBLE_DEVICES", "3")
    script = world.root / f"session-{shell}.ps1"
    # venv's csh script needs a prompt.
    script.write_text("\n".join([*["set prompt = x"] * (shell == "tcsh"), *map(lines.get, steps.split()), ""]))
    places = {"GPU": world.venv, "CPU": world.cpu, "PYTHON": sys.executable, "SHOW": world.root / "show.py"}
    places |= {"PLAIN": world.root / "plain", "BY_UV": world.root / "by-uv"}
    result = run(require(shell), *options, script, env=places | (env or {}), cwd=world.project)
    assert result.stderr == ""
    assert not (world.project / "pwned").exists()
    shown = [json.loads(line) for line in result.stdout.splitlines()]
    return [
        {k: v for k, v in each.items() if k.removeprefix("TFSETUP_SET_") not in each.keys() - {k}} for each in shown
    ]


@pytest.mark.parametrize("shell", SHELLS)
def test_activate_again_switch_and_deactivate(world, shell):
    gpu = {"CUDA_HOME": f"{world.venv}/cuda", "CUDA_VISIBLE_DEVICES": "0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    cpu = {"CUDA_VISIBLE_DEVICES": "-1"}
    steps = "gpu show gpu show deactivate show cpu show gpu show cpu show deactivate show gpu choose gpu show"
    chosen = {"CUDA_HOME": gpu["CUDA_HOME"], "CUDA_VISIBLE_DEVICES": "3"}
    assert session(world, shell, steps) == [gpu, gpu, {}, cpu, gpu, cpu, {}, chosen]


@pytest.mark.parametrize("shell", SHELLS)
def test_no_variable_outlives_a_switch_to_a_venv_without_hooks(world, shell):
    steps = "cpu rehash show plain show deactivate show gpu uv show gpu choose plain show"
    expected = [{"CUDA_VISIBLE_DEVICES": "-1"}, {}, {}, {}, {"CUDA_VISIBLE_DEVICES": "3"}]
    assert session(world, shell, steps) == expected


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize("value", ["2", "0", ""])
def test_what_was_set_survives(world, shell, value):
    before = {"CUDA_VISIBLE_DEVICES": value, "CUDA_HOME": "/their/cuda"}
    assert session(world, shell, "gpu show gpu show deactivate show", before) == [before] * 3


@pytest.mark.parametrize("shell", SHELLS)
def test_another_venvs_value_inherited_from_a_parent_shell_is_not_the_users(world, shell):
    inherited = {"CUDA_VISIBLE_DEVICES": "-1", "TFSETUP_SET_CUDA_VISIBLE_DEVICES": "-1"}
    assert session(world, shell, "gpu show", inherited)[0]["CUDA_VISIBLE_DEVICES"] == "0"


@pytest.mark.parametrize("shell", ["sh", "bash", "fish", "tcsh"])
def test_the_printed_line_activates(world, shell):
    env = world.env | {"PYTHON": sys.executable, "GPU": world.venv}
    command = "$PYTHON -m tfsetup install --no-verify --venv {}; true".format("$GPU:q" if shell == "tcsh" else '"$GPU"')
    output = run(STANDIN, require(shell), "-c", command, env=env, cwd=world.project).stdout
    line = output.partition("Activate it:")[2].strip()
    (world.root / "line").write_text(f"{line}\nprintenv CUDA_HOME\n")
    assert run(shell, world.root / "line", cwd=world.project).stdout == f"{world.venv}/cuda\n"
