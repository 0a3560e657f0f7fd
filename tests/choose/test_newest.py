"""The newest patch, and the next release after a crash."""

import pytest
from support.forked import install
from support.scripted import scripted_module
from support.tiny import PLATFORM, PYTHON
from support.wheels import make_wheel


def publish(tiny, version, code="", **options):
    for name in ("tensorflow", "tensorflow-cpu"):
        files = {"tensorflow/__init__.py": f"__version__, BUILD = {version!r}, {name!r}\n{code}"}
        tiny.index.wheels.update([make_wheel(name, version, files, ["numpy"], **options)])


@pytest.mark.parametrize("options", [["--tf", "latest"], ["--upgrade"]])
@pytest.mark.sampled
def test_a_patch_that_is_newer_than_the_recipe_is_taken_when_the_newest_is_asked_for(tiny, options):
    publish(tiny, "3.1.1")
    publish(tiny, "3.1.2", tag="py3-none-win_amd64")
    publish(tiny, "3.1.3rc0")
    plan = install(tiny).json["plan"]
    assert "TensorFlow 3.1.0 is the newest tested release." in plan["reasons"]
    install(tiny, *options)
    assert tiny.release() == "tensorflow-cpu 3.1.1"
    assert not install(tiny, *options).json["changed"]
    publish(tiny, "3.1.4")
    assert not install(tiny).json["changed"]


def test_a_range_bounds_the_patch_and_a_lock_follows_it(tiny):
    for version in ("3.0.2", "3.1.1"):
        publish(tiny, version)
    keys = ("--tf", "<3.1", "--python", PYTHON, "--platform", PLATFORM, "--recipes", tiny.recipes)
    tiny.tfsetup("init", *keys)
    assert tiny.tfsetup("lock", "--json").json["tensorflow"] == "3.0.1"
    assert tiny.tfsetup("lock", "--upgrade", "--json").json["tensorflow"] == "3.0.2"
    assert tiny.tfsetup("lock", "--json").json["tensorflow"] == "3.0.2"


@pytest.mark.parametrize(
    ("options", "ending", "release"),
    [
        ([], "SIGSEGV", "3.0.1"),
        (["--tf", "3.1"], "SIGSEGV", "3.1.0"),
        (["--no-retry"], "SIGABRT", "3.1.0"),
        ([], "SIGKILL", "3.1.0"),
    ],
)
@pytest.mark.sampled
def test_a_crash_on_the_cpu_leads_to_the_next_release_where_that_is_open(tiny, options, ending, release):
    crash = f"if name == 'matmul': import signal; os.kill(os.getpid(), signal.{ending})"
    for version, script in (("3.1.0", crash), ("3.0.1", "")):
        files = {"tensorflow/__init__.py": scripted_module(script, gpus=0)}
        tiny.index.wheels.update([make_wheel("tensorflow-cpu", version, files, ["numpy"])])
    result = tiny.install("--cpu", *options, verify=True, expect=0 if release == "3.0.1" else 5)
    assert result["plan"]["tensorflow"] == release
    assert [attempt["tensorflow"] for attempt in result["attempts"]] == ["3.1.0"] * (ending != "SIGKILL")
    assert tiny.manifest["failures"] == {}
