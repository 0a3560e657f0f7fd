"""Real mounts, each in a mount namespace that ends with its command."""

import json
import os
import shlex

import pytest
from support.running import TFSETUP, missing, run
from support.wheels import make_wheel


@pytest.fixture
def with_mounts(tiny):
    if run("unshare", "--mount", "true", expect=None).returncode:
        missing("root, to mount file systems")

    def run_script(script, *arguments, expect=0):
        """In `script`, `install` stands for the tfsetup command."""
        install = shlex.join(map(str, [*TFSETUP, *tiny.install_arguments(*arguments)]))
        text = f'set -e; install() {{ {install} "$@"; }}; {script}'
        return run("unshare", "--mount", "sh", "-c", text, env=tiny.env, cwd=tiny.project, expect=expect).stdout

    return run_script


def test_a_mount_point_under_a_read_only_parent(tiny, with_mounts):
    tiny.venv.mkdir()
    mounts = "mount --bind venv venv; mount --rbind $PWD $PWD; mount -o remount,bind,ro $PWD; cd /"
    with_mounts(f"{mounts}; install --tf 3.0; echo stray > {tiny.venv}/notes.txt; install --upgrade")
    assert tiny.release() == "tensorflow-cpu 3.1.0"
    assert (tiny.venv / "notes.txt").read_text() == "stray\n"
    assert tiny.litter() == []


def test_a_read_only_target(tiny, with_mounts):
    output = with_mounts("mount -t tmpfs -o ro none $PWD; install", expect=4)
    assert json.loads(output)["error"]["code"] == "not-writable"


def test_a_mount_is_kept_and_refused_only_among_the_packages(tiny, with_mounts):
    tiny.install("--tf", "3.0")
    (tiny.root / "data").mkdir()
    (tiny.root / "data/set").write_text("precious")
    inside = tiny.site / "data"
    output = with_mounts(f"mkdir {inside}; mount --bind ../data {inside}; install --upgrade", expect=4)
    assert json.loads(output)["error"]["code"] == "mount-in-venv"
    with_mounts("mkdir venv/data; mount --bind ../data venv/data; install --upgrade; test -f venv/data/set")
    assert tiny.release() == "tensorflow-cpu 3.1.0"
    assert (tiny.root / "data/set").read_text() == "precious"


@pytest.mark.parametrize("small", ["cache", "project"])
def test_free_space_is_checked_before_any_download(tiny, with_mounts, small):
    recipe = tiny.recipes / "3.1.0.toml"
    recipe.write_text(recipe.read_text().replace("cpu-build = 10", "cpu-build = 100000000"))
    output = with_mounts(f"mkdir -p ../{small}; mount -t tmpfs -o size=20m none ../{small}; install", expect=4)
    error = json.loads(output)["error"]
    assert error["code"] == "disk-full"
    assert ("--cache-dir" if small == "cache" else "--venv") in error["fix"]
    assert tiny.index.downloads() == []


@pytest.mark.parametrize("small", ["cache", "project"])
@pytest.mark.sampled
def test_a_disk_that_fills_up_leaves_the_old_venv_working(tiny, with_mounts, small):
    tiny.index.wheels.update([make_wheel("bulky", "1.0", {"bulky/data": os.urandom(6_000_000)})])
    script = (
        f"mkdir -p ../{small}; mount -t tmpfs -o size=4m none ../{small}; cd $PWD; install >/dev/null; "
        "install --with bulky || test $? = 4; venv/bin/python -c 'import tensorflow'; test \"$(ls -A)\" = venv"
    )
    assert json.loads(with_mounts(script))["error"]["code"] == "disk-full"
