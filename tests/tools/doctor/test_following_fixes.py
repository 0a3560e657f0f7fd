"""No dead ends: each command that a fix gives succeeds or meets another obstacle, and never one that it has met."""

import contextlib
import io
import json
import random
import shutil
import sys
from pathlib import Path

import msgspec
import pytest
import typer
from support.running import ROOT, run, tfsetup

from tfsetup.cli.app import COMMANDS, app
from tfsetup.cli.output import commands_of
from tfsetup.model.errors import TFSETUP, Command, RetryWith, TfsetupError
from tfsetup.model.findings import catalogue

MACHINES = [case["machine"] for case in json.loads((ROOT / "tests" / "machines.json").read_text())]
OPTIONS = [
    [[], ["--gpu"], ["--gpu"], ["--cpu"]],
    [[], *(["--tf", release] for release in ("1.15", "2.4", "2.10", "2.13", "2.16", "2.20", "2.22", "2.16.9", "1.4"))],
    [[], [], *(["--python", python] for python in ("3.7", "3.9", "3.12", "3.14"))],
    [[], [], [], ["--devices", "1"], ["--assume-gpu", "B200"], ["--assume-gpu", "K80", "--assume-driver", "470.82"]],
    [[], [], [], *(["--with", line] for line in ("tensorflow==2.10.1", "tensorflow==1.8.0", "numpy>=2", "keras<3"))],
]


def refusal_of(arguments):
    """In this process, since `plan` changes nothing."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        try:
            app(list(arguments), "tfsetup", standalone_mode=False)
        except TfsetupError as error:
            return error
    return None


def follow_refusal(arguments, met=()):
    """How many commands were followed."""
    error = refusal_of(arguments)
    if error is None:
        return 0
    assert error.fix, f"{arguments} is refused with no way forward: {error.message}"
    assert error.message not in met, f"{arguments} leads back to: {error.message}"
    assert not met or error.exit_code != 2, f"{arguments} was advised, and is bad input: {error.message}"
    assert len(met) < 4, f"{arguments} is the fourth obstacle in a row"
    again = commands_of([step for step in error.steps if isinstance(step, RetryWith)], arguments)
    for command in again:
        options = [word for word in command.arguments if word.startswith("--")]
        assert len(options) == len(set(options)), f"{command.arguments} repeats an option"
    return sum(1 + follow_refusal(command.arguments, (*met, error.message)) for command in again)


@pytest.mark.parametrize(
    "seeds", [range(30), pytest.param(range(30, 400), marks=pytest.mark.long)], ids=["some", "many"]
)
def test_the_options_that_a_refusal_gives(seeds, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    followed = 0
    for seed in seeds:
        generator = random.Random(seed)
        Path("machine.json").write_text(json.dumps(generator.choice(MACHINES)))
        options = [word for choices in OPTIONS for word in generator.choice(choices)]
        followed += follow_refusal(["plan", "--machine", "machine.json", *options])
    assert followed > len(seeds) / 4


def test_an_option_that_has_to_go_takes_its_value_with_it():
    step = RetryWith("", ("--cpu",), without=("--gpu", "--devices", "--assume-gpu"))
    (command,) = commands_of(["text", step], ["install", "--gpu", "pandas", "--devices", "0", "--assume-gpu=T4"])
    assert command == Command("", ("install", "pandas", "--cpu"))


@pytest.mark.parametrize(
    ("typed", "options", "advised"),
    [
        ("install --tf 2.4 --no-verify", "--tf 2.22", "install --no-verify --tf 2.22"),
        ("install --tf=2.4 --python 3.7 a", "--tf 2.22 --python 3.12", "install a --tf 2.22 --python 3.12"),
        ("install --kernel --hooks-only", "--no-hooks-only", "install --kernel --no-hooks-only"),
        ("doctor --fix --venv a --yes", "--cpu", "install --venv a --cpu"),
    ],
)
def test_an_advised_command_has_each_option_once_and_only_its_own(typed, options, advised):
    (command,) = commands_of([RetryWith("", tuple(options.split()))], typed.split())
    assert list(command.arguments) == advised.split()


def test_every_tfsetup_command_in_the_catalogue_exists():
    group = typer.main.get_group(app)
    steps = {step for entry in catalogue().values() for step in entry.steps if isinstance(step, Command)}
    ours = [step.arguments for step in steps if step.program[-1] == "tfsetup"]
    commands = {name: group.get_command(None, name) for name in {arguments[0] for arguments in ours} & set(COMMANDS)}
    for name, *arguments in ours:
        commands[name].make_context(name, arguments)  # raises for an unknown option
    assert len(ours) > 20


def move(tiny):
    tiny.venv = Path(shutil.move(tiny.venv, tiny.project / "moved"))


def lose_python(tiny):
    for link in (tiny.venv / "bin").glob("python*"):
        link.unlink()
        link.symlink_to("/nowhere/python3")


def break_import(tiny):
    main = tiny.site / "tensorflow" / "__init__.py"
    main.write_text(f"{main.read_text()}raise RuntimeError('unheard of')")


DAMAGE = {
    "venv-moved": move,
    "base-python-gone": lose_python,
    "import-failed": break_import,
    "dependency-conflict": lambda tiny: tiny.by_hand("install", "numpy==3.0"),
    "two-tensorflow-distributions": lambda tiny: tiny.by_hand("install", "tensorflow==3.1.0"),
    "package-files-missing": lambda tiny: (tiny.site / "tensorflow" / "__init__.py").unlink(),
    "tensorflow-missing": lambda tiny: tiny.by_hand("uninstall", "tensorflow-cpu"),
}


def follow_doctor(tiny):
    """Follows the first fault's first command until none is left. Returns the faults in the order met."""
    met, arguments = [], ["doctor", "--venv", tiny.venv]
    while True:
        extra = {"doctor": ["--yes"], "install": ["--recipes", tiny.recipes]}[arguments[0]]
        result = tiny.tfsetup(*arguments, *extra, "--no-verify", "--json", expect=None).json
        faults = [found for found in result.get("findings", ()) if found["severity"] != "harmless"]
        obstacle = faults[0] if faults else result.get("error")
        if obstacle is None:
            venv = Path(result["venv"]) if arguments[0] == "install" else tiny.venv
            run(tiny.project / venv / "bin" / "python", "-c", "import tensorflow")
            return [code for code, _ in met]
        commands = msgspec.convert(obstacle["commands"], list[Command])
        arguments = next(command.arguments for command in commands if command.program == TFSETUP)
        assert (obstacle["code"], arguments) not in met, f"{met} leads back to {obstacle}"
        met.append((obstacle["code"], arguments))


@pytest.mark.parametrize("code", DAMAGE)
@pytest.mark.sampled
def test_the_commands_for_a_broken_venv(code, tiny):
    tiny.install("--cpu")
    DAMAGE[code](tiny)
    assert follow_doctor(tiny)[0] == code


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_the_commands_for_a_venv_that_is_broken_in_two_ways(seed, tiny):
    tiny.install("--cpu")
    generator = random.Random(seed)
    inside, outside = generator.choice(list(DAMAGE)[2:]), generator.choice(list(DAMAGE)[:2])
    DAMAGE[inside](tiny)
    DAMAGE[outside](tiny)
    assert follow_doctor(tiny)


def test_a_python_that_cannot_be_repaired_is_sent_to_commands_that_exist(tmp_path):
    python = Path(sys.executable).resolve()
    error = tfsetup("doctor", "--fix", "--python", python, "--json", cwd=tmp_path, expect=2).json["error"]
    result = tfsetup(*error["commands"][0]["arguments"], "--json", cwd=tmp_path, expect=5).json
    assert [str(python), "-m", "pip"] in [command["program"] for command in result["findings"][0]["commands"]]
