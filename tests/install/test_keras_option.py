"""--keras reaches everything that records or carries a request."""

import pytest
from support.provisioning import settings_of
from support.tiny_keras import TF_KERAS, WHICH_KERAS, add_keras
from support.wheels import make_wheel


@pytest.fixture(autouse=True)
def _keras(team):
    add_keras(team.tiny)


def test_it_can_be_added_kept_removed_and_rolled_back(tiny):
    tiny.install()
    tiny.install("--keras", "2")
    assert tiny.python(WHICH_KERAS) == "2.0"
    assert not tiny.install()["changed"]
    tiny.install("--keras", "3")
    assert (tiny.python(WHICH_KERAS), "tf-keras" in tiny.packages()) == ("3.0", False)
    tiny.tfsetup("rollback", "--no-verify", "--venv", tiny.venv)
    assert (tiny.python(WHICH_KERAS), tiny.manifest["request"]["keras"]) == ("2.0", 2)


def test_a_venvs_lock_carries_it(tiny):
    tiny.install("--tf", "3.1", "--keras", "2")
    lock, tiny.venv = tiny.venv / "tfsetup/lock.txt", tiny.root / "second"
    tiny.install("--lock", lock)
    assert tiny.python(WHICH_KERAS) == "2.0"
    refused = tiny.tfsetup("provision", "--lock", lock, "--keras", "3", expect=2)
    assert "--keras" in refused.stderr


def test_doctor_repairs_it_and_keeps_it(tiny):
    tiny.install("--tf", "3.1", "--keras", "2")
    tiny.by_hand("uninstall", "tf-keras")
    tiny.tfsetup("doctor", "--fix", "--yes", "--no-verify", "--venv", tiny.venv, expect=None)
    assert tiny.python(WHICH_KERAS) == "2.0"


def test_a_project_and_its_lock_carry_it(team):
    team.write(keras=2)
    team.run("lock")
    team.install()
    assert team.tiny.python(WHICH_KERAS) == "2.0"
    assert team.run("status")["drift"] == []

    team.write()
    assert "Changed: keras." in team.install(expect=2)["error"]["message"]
    team.run("lock")
    team.install()
    assert team.tiny.python(WHICH_KERAS) == "3.0"


def test_provisioning_passes_it_on(team):
    def arguments(*options):
        return settings_of(team.run("provision", "--source", "https://example.org/tfsetup.git", *options)["content"])

    team.write(keras=2)
    assert "--keras=2" in arguments()
    assert "--keras=3" in arguments("--keras", "3")


def test_with_hooks_only_the_venv_must_have_tf_keras(tiny):
    tiny.make_plain_venv()
    tiny.by_hand("install", "tensorflow==3.1.0", "numpy==2.0", "keras")
    assert "tf-keras==3.1.*" in tiny.install("--hooks-only", "--keras", "2", expect=3)["error"]["fix"]
    tiny.index.wheels.update([make_wheel("tf-keras", "3.1.0", TF_KERAS)])
    tiny.by_hand("install", "tf-keras==3.1.*")
    tiny.install("--hooks-only", "--keras", "2")
    assert tiny.python(WHICH_KERAS) == "2.0"
