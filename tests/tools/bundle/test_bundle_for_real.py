"""Bundles of the real TensorFlow, installed where there is no network."""

import json
import os
import shutil

import pytest
from packaging.utils import parse_wheel_filename
from support.debian import debian_with_python
from support.running import AWKWARD_NAME, TFSETUP, missing, require, run, tfsetup

from tfsetup.tools.bundle.folder import open_bundle

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("bundle")]


def offline():
    return [require("unshare"), "--net"] if os.geteuid() == 0 else missing("root")


def machine_file(folder, **facts):
    (folder / "machine.json").write_text(json.dumps({"os": "linux", "arch": "x86_64", **facts}))
    return folder / "machine.json"


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle") / AWKWARD_NAME
    debian_12 = machine_file(folder.parent, pythons=["3.11.2"], libc={"name": "glibc", "version": "2.36"})
    no_python_in_sight = {"UV_PYTHON_SEARCH_PATH": folder.parent, "UV_PYTHON_INSTALL_DIR": folder.parent / "pythons"}
    options = ["--machine", debian_12, "--with", "tqdm", "--threads", "1"]
    made = tfsetup("bundle", folder, *options, env=no_python_in_sight | {"UV_PYTHON_DOWNLOADS": "never"})
    assert "must be linux-x86_64 and have Python 3.11." in made.stdout
    return folder


def linked_copy(bundle, folder):
    return shutil.copytree(bundle, folder, copy_function=os.link)


def test_it_installs_and_verifies_with_no_network_pip_or_tfsetup(bundle, tmp_path_factory, tmp_path):
    debian = debian_with_python(tmp_path_factory).copy(tmp_path / "vm")
    debian.sh("apt-get purge -y python3.11-venv python3-pip-whl; ! python3 -c 'import ensurepip'; useradd -m ml")
    linked_copy(bundle, debian / f"/mnt/{AWKWARD_NAME}")
    start = [*offline(), debian.enter, "runuser", "-u", "ml", "--", "sh", f"/mnt/{AWKWARD_NAME}/install.sh"]

    result = run(*start, "--venv", "/home/ml/venv", "--json").json
    assert (result["state"], result["verify"]["ok"]) == ("verified", True)
    code = "import tqdm, tensorflow as tf; print(int(tf.add(2, 3)))"
    assert debian.run("/home/ml/venv/bin/python", "-c", code).stdout == "5\n"
    assert result["plan"]["env"]["TF_NUM_INTRAOP_THREADS"] == "1"
    assert run(*start, "--venv", "/home/ml/venv", "--json").json["changed"] is False


def test_an_altered_wheel_is_refused(bundle, tmp_path):
    wheel = next(linked_copy(bundle, tmp_path / "copy").glob("wheels/tqdm-*"))
    content = bytearray(wheel.read_bytes())
    content[100] ^= 1
    wheel.unlink()
    wheel.write_bytes(content)
    install = ["install", "--from", tmp_path / "copy", "--venv", tmp_path / "venv", "--json"]
    error = run(*offline(), *TFSETUP, *install, expect=2).json["error"]
    assert error["code"] == "bundle-damaged" and wheel.name in error["message"]
    assert not (tmp_path / "venv").exists()


def test_making_it_again_keeps_the_wheels_and_drops_the_unwanted(bundle, tmp_path):
    copy = linked_copy(bundle, tmp_path / "copy")
    tfsetup("bundle", copy, "--machine", bundle.parent / "machine.json")
    assert not list(copy.glob("wheels/tqdm-*")) and "tqdm" not in open_bundle(copy).lock_file.read_text()
    assert all(wheel.samefile(bundle / "wheels" / wheel.name) for wheel in copy.glob("wheels/*"))


def test_a_bundle_for_another_platform_holds_its_tools_and_is_refused_here(tmp_path):
    windows = machine_file(tmp_path, os="windows", pythons=["3.9.13", "3.12.4"])
    made = tfsetup("bundle", tmp_path / "b", "--machine", windows, "--python", "3.9", "--json").json
    assert (made["python"], made["tools_python"]) == ("3.9", "3.12")
    for part, python in (("wheels", "cp39"), ("tools", "cp312")):
        tags = [tag for wheel in (tmp_path / "b" / part).iterdir() for tag in parse_wheel_filename(wheel.name)[3]]
        assert {tag.platform for tag in tags} == {"any", "win_amd64"}
        assert {tag.abi for tag in tags} - {"none", "abi3"} == {python}
    assert {"uv", "tfsetup"} <= {wheel.name.split("-")[0] for wheel in (tmp_path / "b" / "tools").iterdir()}
    refusal = tfsetup("install", "--from", tmp_path / "b", "--venv", tmp_path / "venv", expect=3)
    assert "windows-x86_64" in refusal.stderr
