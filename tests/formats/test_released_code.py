"""What the released code stores, made afresh by that code, with real TensorFlow."""

import pytest
from support.running import ROOT, python_in, run, tfsetup

from tfsetup.environment.venv import Venv
from tfsetup.packages.installed import versions_of

pytestmark = pytest.mark.slow
VERSION = "import tensorflow; print(tensorflow.__version__)"


@pytest.fixture(scope="module")
def stored(released, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    (folder / "machine.json").write_text(run(*released, "detect", "--json").stdout)
    run(*released, "install", "--venv", folder / "venv", "--tf", "2.19", "--with", "tabulate", "--no-verify")
    (folder / "lock.txt").write_bytes((folder / "venv/tfsetup/lock.txt").read_bytes())
    run(
        *released,
        "bundle",
        folder / "bundle",
        "--tf",
        "2.19",
        "--with",
        "tabulate",
        "--machine",
        folder / "machine.json",
    )
    return folder


def upgrade_and_check(venv, *options):
    result = tfsetup("install", "--venv", venv, "--tf", "2.22", "--json", *options).json
    assert result["changed"]
    assert python_in(venv, f"import tabulate; {VERSION}").stdout.startswith("2.22.")
    return result


def test_a_venv_stays_as_it_is_when_pins_have_moved_and_then_upgrades(stored, tmp_path):
    venv = stored / "venv"
    before = versions_of(Venv(venv).packages())
    recipe, pin = (ROOT / "recipes/tensorflow-2.19.toml").read_text(), f'six = "{before["six"]}"'
    assert pin in recipe
    (tmp_path / "moved.toml").write_text(recipe.replace(pin, 'six = "1.16.0"'))
    assert tfsetup("install", "--venv", venv, "--json").json["state"] == "verified"
    tfsetup("install", "--venv", venv, "--recipes", tmp_path)
    assert versions_of(Venv(venv).packages()) == before
    assert upgrade_and_check(venv)["state"] == "verified"


@pytest.mark.parametrize(("option", "name"), [("--lock", "lock.txt"), ("--from", "bundle")])
def test_a_lock_and_a_bundle_install_verify_and_upgrade(stored, tmp_path, option, name):
    result = tfsetup("install", "--venv", tmp_path / "venv", option, stored / name, "--json").json
    assert (result["state"], result["verify"]["tensorflow"]) == ("verified", "2.19.1")
    upgrade_and_check(tmp_path / "venv", "--no-verify")


def test_a_machine_file_plans_as_the_machine_does(stored, tmp_path):
    described = tfsetup("plan", "--machine", stored / "machine.json", "--json", cwd=tmp_path).json
    assert described["packages"] == tfsetup("plan", "--json", cwd=tmp_path).json["packages"]
