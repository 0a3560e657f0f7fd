"""From a bare Debian root to a verified TensorFlow, with the real tfsetup, apt, pip, uv and Ansible."""

import json

import pytest
from support.debian import SIMULATING_APT, debian_with_python, fresh_debian
from support.fleet import play
from support.provisioning import LOG, boot, give_stand_in_init, snapshot, status_of
from support.running import run, tfsetup

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("provisioned")]
CHANGEABLE = ("/opt", "/etc", "/usr", "/var/lib")
SUM = "import tensorflow as tf; print(int(tf.reduce_sum([2, 3])))"


@pytest.fixture(scope="module")
def provisioned(tmp_path_factory):
    debian = fresh_debian(tmp_path_factory).copy(tmp_path_factory.mktemp("provisioned") / "vm")
    give_stand_in_init(debian)
    debian.sh("! command -v python3")
    tfsetup("provision", "--user", "ml", "-o", debian / "/root/setup.sh")
    debian.run("/root/setup.sh")
    return debian


def test_a_root_without_python_gets_a_verified_tensorflow(provisioned):
    status = status_of(provisioned)
    assert (status["state"], status["install"]["backend"], status["driver"]["code"]) == ("ready", "cpu", "no-gpu")
    assert status["install"]["verification"] == "verified"
    assert provisioned.run("find", "/opt/venv", "!", "-user", "ml").stdout == ""
    assert provisioned.run("runuser", "-u", "ml", "--", "/opt/venv/bin/python", "-c", SUM).stdout == "5\n"
    assert "== ready" in (provisioned / LOG).read_text() and provisioned.calls("reboot") == []


def test_a_second_run_changes_nothing(provisioned):
    before = snapshot(provisioned, *CHANGEABLE)
    assert json.loads(provisioned.run("/root/setup.sh").stdout)["changed"] is False
    assert snapshot(provisioned, *CHANGEABLE) ^ before == set()


@pytest.mark.long
def test_the_playbook_sets_up_two_hosts_and_then_reports_no_change(provisioned, tmp_path_factory, tmp_path):
    hosts = {"one": {}, "two": {"tfsetup_venv": "~/second venv"}}
    roots = {name: debian_with_python(tmp_path_factory).copy(tmp_path / name) for name in hosts}
    for debian in roots.values():  # They start with the downloads that the first root made.
        debian.run("useradd", "ml")
        run("cp", "-al", provisioned / "/home/ml", debian / "/home/ml")
    playbook = tmp_path / "playbook.yaml"
    tfsetup("provision", "--format", "ansible", "--user", "ml", "-o", playbook)

    assert play(playbook, hosts) == {"one": "changed", "two": "changed"}
    installs = [status_of(debian)["install"] for debian in roots.values()]
    assert [install["venv"] for install in installs] == ["/opt/venv", "/home/ml/second venv"]
    assert all(install["verification"] == "verified" for install in installs)
    assert play(playbook, hosts) == {"one": "ok", "two": "ok"}
    assert play(playbook, hosts, "--check") == {"one": "ok", "two": "ok"}


def test_the_real_driver_command_asks_for_the_reboot(provisioned):
    """A V100 that nouveau holds appears on the bus. apt only simulates, and the card is gone after the reboot."""
    provisioned.plug_in_gpu("1db1", driver="nouveau")
    provisioned.stand_in("apt-get", SIMULATING_APT)
    for program in ("update-initramfs", "modprobe", "dkms"):
        provisioned.stand_in(program)
    as_user = ["runuser", "-u", "ml", "--"]
    assert "needs root" in provisioned.run(*as_user, "tfsetup", "driver", "--install", "--yes", expect=2).stderr
    assert "Add --yes" in provisioned.run("tfsetup", "driver", "--install", expect=2).stderr
    assert provisioned.calls("apt-get") == []
    provisioned.run("/root/setup.sh", expect=6)

    installs = [
        call.split("--no-install-recommends ")[1] for call in provisioned.calls("apt-get") if " install " in call
    ]
    assert installs == [
        "linux-headers-6.1.0-1-cloud-amd64 linux-headers-cloud-amd64",  # which the archive no longer has
        "linux-image-cloud-amd64 linux-headers-cloud-amd64",
        "nvidia-kernel-dkms nvidia-smi libcuda1 libnvidia-nvvm4 nvidia-persistenced",
    ]
    assert "blacklist nouveau" in (provisioned / "/etc/modprobe.d/tfsetup-nouveau.conf").read_text()
    assert (status_of(provisioned)["state"], len(provisioned.calls("reboot"))) == ("rebooting", 1)

    both = ["tfsetup", "install", "--gpu", "--install-driver", "--yes", "--venv", "/new", "--json"]
    assert provisioned.run(*both, expect=6).json["error"]["code"] == "reboot-needed"
    assert not (provisioned / "/new").exists() and len(provisioned.calls("reboot")) == 1

    provisioned.sh("rm -r /sys/bus")
    boot(provisioned)
    assert status_of(provisioned)["state"] == "ready" and boot(provisioned) is None
