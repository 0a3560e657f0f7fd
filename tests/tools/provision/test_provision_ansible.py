"""The playbook's own logic, under the real Ansible, with a stand-in for tfsetup."""

import pytest
from support.debian import debian_with_python
from support.fleet import play
from support.provisioning import scripted_tfsetup, status_of
from support.running import AWKWARD_NAME, tfsetup

pytestmark = pytest.mark.slow
VENV = f"/srv/{{{{ 6 * 7 }}}} {{% if %}} {AWKWARD_NAME}"


def test_reboots_a_failed_host_and_check_mode(tmp_path_factory, tmp_path):
    good, bad = (debian_with_python(tmp_path_factory).copy(tmp_path / name) for name in ("good", "bad"))
    good.write("/driver-exits", "6 6")
    bad.write("/driver-exits", "4")
    good.stand_in("shutdown", "cat /proc/sys/kernel/random/uuid > /proc/sys/kernel/random/boot_id")
    playbook = tmp_path / "playbook.yaml"
    tfsetup("provision", "--format", "ansible", "--source", scripted_tfsetup(tmp_path), "--venv", VENV, "-o", playbook)

    assert play(playbook, {"good": {}}, "--check") == {"good": "changed"}
    assert not (good / "/opt/tfsetup").exists()

    assert play(playbook, {"bad": {}, "good": {}}, expect=2) == {"bad": "failed", "good": "changed"}
    assert len(good.calls("shutdown")) == 2
    assert (status_of(good)["install"]["venv"], status_of(bad)["state"]) == (VENV, "failed")

    assert play(playbook, {"bad": {}, "good": {}}, "--check") == {"bad": "changed", "good": "ok"}
    (good / VENV / "arguments").unlink()
    assert play(playbook, {"good": {}}, "--check") == {"good": "changed"}
    assert not (good / VENV / "arguments").exists() and not (bad / VENV).exists()
