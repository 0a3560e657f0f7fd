"""A stack whose ops fail leads to the next. Real uv installs tiny wheels; these compute nothing, so a probe that
reads the installed versions stands in for the ops."""

import json
import sys

import pytest
import tomli
import tomli_w
from support.running import STANDIN, run
from support.tiny import CUDA_PINS, contents

WITH_STAND_IN_OPS = """
import json, sys
from tfsetup.cli.main import main
from tfsetup.environment.state import read_state
from tfsetup.model.report import Check
from tfsetup.model.report import Report
from tfsetup.tools.doctor import examine
from tfsetup.verify import runner

working, check, device, detail = json.loads(sys.argv.pop(1))

def verify_venv(venv, *_, **__):
    versions = read_state(venv).versions
    ok = [versions["tensorflow"], versions["nvidia-cudnn-cu12"]] in working
    return Report(ok, (Check(check, device, ok, detail),))

runner.verify_venv, examine.explain_failure = verify_venv, lambda *_: ()
main()
"""


@pytest.fixture
def install(tiny):
    """3.1 has two stacks, and 3.0 one."""
    path = tiny.recipes / "3.1.0.toml"
    recipe = tomli.loads(path.read_text())
    stacks = recipe["cuda"]["stacks"]
    stacks.append(stacks[0] | {"name": "second", "packages": CUDA_PINS | {"nvidia-cudnn-cu12": "9.5"}})
    path.write_text(tomli_w.dumps(recipe))

    def install_where(working, *options, fault=("matmul", "GPU:0", "wrong values"), expect=0, env=None, before=""):
        arguments = (json.dumps([working, *fault]), *tiny.install_arguments(*options, verify=True))
        result = run(
            STANDIN,
            sys.executable,
            "-c",
            before + WITH_STAND_IN_OPS,
            *arguments,
            env=tiny.env | (env or {}),
            expect=expect,
        )
        return result.json, [(each["tensorflow"], each["stack"]) for each in result.json["attempts"]]

    return install_where


def test_the_second_stack_wins_and_an_upgrade_does_not_walk_into_the_first(tiny, install):
    result, _ = install([["3.1.0", "9.5"]])
    assert result["attempts"] == [{"tensorflow": "3.1.0", "stack": "tiny", "failed_checks": ["matmul"]}]
    assert (result["state"], tiny.stack()["nvidia-cudnn-cu12"]) == ("verified", "9.5")
    again, attempts = install([["3.1.0", "9.5"]], "--upgrade")
    assert (again["changed"], attempts) == (False, [])
    newer_driver = {"STANDIN_DRIVER": "580.10"}
    assert install([["3.1.0", "9.1"]], "--upgrade", env=newer_driver)[0]["plan"]["cuda"]["name"] == "tiny"


def test_the_machine_is_detected_once_however_many_candidates_are_tried(tiny, install):
    counting = """
from tfsetup.detect import machine
real_query = machine.query_driver
def query_driver(*arguments):
    with open(%r, "a") as log:
        log.write("detected\\n")
    return real_query(*arguments)
machine.query_driver = query_driver
"""
    log = tiny.root / "detections"
    _, attempts = install([["3.0.1", "9.1"]], "friend", before=counting % str(log))
    assert (len(attempts), log.read_text()) == (2, "detected\n")


def test_an_older_release_wins(tiny, install):
    assert install([["3.0.1", "9.1"]])[1] == [("3.1.0", "tiny"), ("3.1.0", "second")]
    assert tiny.release() == "tensorflow 3.0.1"


def test_after_a_failed_convolution_no_stack_has_the_same_cudnn(tiny, install):
    result, attempts = install([["3.0.1", "9.1"]], "--tf", ">=3", fault=("cnn", "GPU:0", "no configs"), expect=5)
    assert attempts == [("3.1.0", "tiny"), ("3.1.0", "second")]
    assert tiny.index.downloads("tensorflow-3.0") == []
    assert "cache clean" in result["error"]["fix"]


def test_the_printed_command_frees_only_what_failed(tiny, install):
    def cached():
        return {path.name.partition("-")[0] for path in (tiny.root / "cache").glob("archive-*/*/*.dist-info")}

    result, _ = install([["3.1.0", "9.5"]], "friend")
    before = cached()
    run("sh", "-c", result["free_cache"], env=tiny.env)
    assert before - cached() == {"nvidia_cudnn_cu12"}
    assert {"friend", "tensorflow"} <= cached()
    assert install([["3.1.0", "9.5"]])[0]["changed"] is False


def test_a_fault_of_the_release_skips_its_other_stacks(tiny, install):
    found = """
from tfsetup.cli import outcome
from tfsetup.model.findings import finding
outcome._explain_failure = lambda *_: (finding("wsl-allocation-fails", "seen"),)
"""
    assert install([["3.0.1", "9.1"]], before=found)[1] == [("3.1.0", "tiny")]


def test_when_all_three_fail_the_old_venv_is_intact(tiny, install):
    tiny.install("--cpu", "--tf", "3.0")
    before = contents(tiny.venv)
    result, attempts = install([], "--gpu", "--upgrade", expect=5)
    assert attempts == [("3.1.0", "tiny"), ("3.1.0", "second"), ("3.0.1", "tiny")]
    assert result["kept_old_venv"]
    assert "venv-moved" not in [finding["code"] for finding in result["findings"]]
    assert {path for path, _ in contents(tiny.venv).items() ^ before.items()} == {"tfsetup/manifest.json"}
    assert (tiny.release(), tiny.manifest["plan"]["backend"]) == ("tensorflow-cpu 3.0.1", "cpu")


def test_a_venv_that_is_verified_later_moves_to_the_next_stack(tiny, install):
    tiny.install("--gpu", standin=True)
    assert install([["3.1.0", "9.5"]])[0]["state"] == "verified"


@pytest.mark.parametrize(
    ("options", "fault", "given_up"),
    [
        ((), ("open", "GPU:0", "CUDA_ERROR_SYSTEM_NOT_READY: system not yet initialized"), 0),
        ((), ("matmul", "GPU:0", "CUDA-capable device(s) is/are busy or unavailable"), 0),
        ((), ("import keras-hub", "CPU:0", "ImportError"), 0),
        (("--tf", "3.0"), ("convolution", "GPU:0", "wrong values"), 1),
        (("--no-retry",), ("convolution", "GPU:0", "wrong values"), 1),
    ],
    ids=["driver", "busy", "add-on", "one stack", "no-retry"],
)
@pytest.mark.sampled
def test_no_retry_and_never_the_cpu(tiny, install, options, fault, given_up):
    result, attempts = install([["3.1.0", "9.5"]], *options, fault=fault, expect=5)
    assert (result["plan"]["backend"], result["plan"]["cuda"]["name"], len(attempts)) == ("cuda", "tiny", given_up)
