"""What reaches the disk before the old files go, and journals that no longer fit their venv."""

import re
import signal
import sys

import pytest
from support.forked import forked, install
from support.running import TFSETUP, python_in, require, run
from support.wheels import make_wheel

IMPORT = "import numpy, tensorflow; print(tensorflow.__version__, numpy.__version__)"


def kill_an_upgrade(tiny, step=12):
    install(tiny, "--tf", "3.0")
    install(tiny, "--tf", "3.1", at=("journal", step), send=signal.SIGKILL, exchange=False, expect=-signal.SIGKILL)


@pytest.mark.parametrize("files", [1, 1100])
@pytest.mark.sampled
def test_the_new_files_and_the_journal_are_on_the_disk_before_any_old_file_goes(tiny, files):
    tiny.index.wheels.update([make_wheel("many", "1.0", {f"many/m{number}.py": "" for number in range(files)})])
    install(tiny, "--tf", "3.0")
    trace = [
        require("strace"),
        "-f",
        "--seccomp-bpf",
        "-y",
        "-o",
        tiny.root / "calls",
        "-e",
        "trace=fsync,syncfs,%file",
    ]
    run(*trace, *TFSETUP, *tiny.install_arguments("--tf", "3.1", "many"), env=tiny.env)
    new_file = r"syncfs\(" if files > 1 else r"fsync\(.*new/lib/.*many/m0\.py"
    steps = [new_file, r"fsync\(.*journal\.json", r"fsync\(.*\.tfsetup-work>", r"rename.*venv/tfsetup/manifest\.json"]
    steps += [r"fsync\(.*venv/tfsetup>", r"unlink.*journal\.json\""]
    calls = iter((tiny.root / "calls").read_text().splitlines())
    assert [step for step in steps if not any(re.search(step, call) for call in calls)] == []


@pytest.mark.parametrize("left", [b"", b'{"format": 1, "sta', bytes(100)], ids=["empty", "torn", "zeros"])
@pytest.mark.sampled
def test_a_damaged_journal_gets_a_repair(tiny, left):
    kill_an_upgrade(tiny)
    (tiny.venv / ".tfsetup-work/journal.json").write_bytes(left)
    assert "tfsetup install" in run(tiny.venv / "bin/python", "-c", "pass").stderr
    forked(tiny, "config", "--venv", tiny.venv, "--threads", "2")  # any command clears the work folder
    assert "cut short" in forked(tiny, "status", "--venv", tiny.venv).stdout
    install(tiny)
    assert tiny.python(IMPORT) == "3.0.1 1.0"
    assert sorted(path.name for path in tiny.site.glob("[nt]*-info")) == [
        "numpy-1.0.dist-info",
        "tensorflow_cpu-3.0.1.dist-info",
    ]
    assert (forked(tiny, "status", "--venv", tiny.venv, "--json").json["drift"], tiny.litter()) == ([], [])


def test_a_copy_made_after_a_kill_finishes_the_change_too(tiny):
    kill_an_upgrade(tiny)
    run("cp", "-a", tiny.venv, tiny.root / "copy")
    for venv in (tiny.root / "copy", tiny.venv):
        assert python_in(venv, IMPORT).stdout == "3.1.0 2.0\n"


def test_a_copy_without_its_times_says_so_and_is_repaired(tiny):
    kill_an_upgrade(tiny)
    run("cp", "-r", tiny.venv, tiny.root / "copy")
    tiny.venv = tiny.root / "copy"
    assert "not finished" in run(tiny.venv / "bin/python", "-c", "pass").stderr
    install(tiny)
    assert tiny.python(IMPORT) == "3.0.1 1.0"


@pytest.mark.parametrize("step", [0, 20])
def test_a_venv_that_is_made_again_after_a_killed_uninstall_stays(tiny, step):
    install(tiny)
    forked(tiny, "uninstall", "--venv", tiny.venv, at=("journal", step), send=signal.SIGKILL, expect=-signal.SIGKILL)
    run(sys.executable, "-m", "venv", "--without-pip", tiny.venv)
    for _ in range(2):
        assert tiny.python("import sys; print(sys.prefix)") == str(tiny.venv)
    install(tiny)
    assert tiny.python(IMPORT) == "3.1.0 2.0"
