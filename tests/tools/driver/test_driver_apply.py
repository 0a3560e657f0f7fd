"""The order of work and the decision to reboot, on a host that runs nothing."""

import pytest
from msgspec.structs import replace

from tfsetup.model.errors import InstallFailed, RebootNeeded
from tfsetup.model.machine import Distro, Driver, DriverFault, Gpu, Machine
from tfsetup.model.progress import Progress
from tfsetup.system.process import Finished
from tfsetup.tools.driver.apply import apply_plan
from tfsetup.tools.driver.choose import plan_driver

BARE = Machine("linux", "x86_64", kernel="6.1.0-18-cloud-amd64", distro=Distro("debian", "12"), gpus=(Gpu(name="T4"),))
WORKING = replace(BARE, driver=Driver("535.261.03"))
LOCKED = "E: Could not get lock /var/lib/apt/lists/lock. It is held by process 812 (apt-get)"


class PaperHost:
    """`failures` maps a part of a command to the outputs with which it fails before it succeeds."""

    def __init__(self, failures=None, detections=(WORKING,)):
        self.failures, self.detections = failures or {}, list(detections)
        self.commands, self.note, self.boot, self.waited = [], "", "first", 0

    def run(self, command, on_line=None):
        self.commands.append(command)
        for part, outputs in self.failures.items():
            if part in command and outputs:
                return Finished(100, outputs.pop(0), "")
        return Finished(0, "", "")

    def detect(self):
        return self.detections.pop(0) if len(self.detections) > 1 else self.detections[0]

    def pause(self, seconds):
        self.waited += seconds

    def boot_id(self):
        return self.boot

    def read_note(self):
        return self.note

    def write_note(self, text):
        self.note = text

    def remove_note(self):
        self.note = ""

    def count(self, part):
        return sum(part in command for command in self.commands)


def apply(host, machine=BARE):
    plan = plan_driver(machine)
    apply_plan(plan, machine, host, Progress())
    return plan


def test_a_driver_that_loads_needs_no_reboot():
    host = PaperHost()
    plan = apply(host)
    assert host.commands == [command for step in (*plan.steps, *plan.start) for command in step.commands]


def test_it_waits_for_apts_locks_but_not_for_ever():
    host = PaperHost({" update": [LOCKED] * 20})
    apply(host)
    assert host.count(" update") == 21
    host = PaperHost({" update": [LOCKED] * 1000})
    with pytest.raises(InstallFailed, match="held by process 812"):
        apply(host)
    assert 600 <= host.waited <= 900


def test_missing_headers_bring_a_new_kernel_and_one_reboot():
    host = PaperHost({"linux-headers-6.1.0-18": ["E: Unable to locate package linux-headers-6.1.0-18-cloud-amd64"]})
    with pytest.raises(RebootNeeded, match="newer kernel"):
        apply(host)
    assert (host.count("linux-image-cloud-amd64"), host.count("nvidia-kernel-dkms")) == (1, 1)
    assert host.count("modprobe ") == 0


def test_another_failure_stops_the_work_and_leaves_the_kernel():
    host = PaperHost({"linux-headers": ["E: You don't have enough free space in /var/cache/apt/archives/."]})
    with pytest.raises(InstallFailed, match="enough free space") as caught:
        apply(host)
    assert "Free some space" in caught.value.fix
    assert host.count("linux-image") == host.count("nvidia-kernel-dkms") == 0


def test_a_runfile_driver_stops_it_before_any_change():
    host = PaperHost({"nvidia-uninstall": [""]})
    with pytest.raises(InstallFailed) as caught:
        apply(host)
    assert "sudo nvidia-uninstall" in caught.value.fix and len(host.commands) == 1


def test_a_reboot_that_did_not_help_is_not_asked_for_again():
    host = PaperHost({"modprobe nvidia": ["Key was rejected by service"] * 9}, [BARE])
    for _ in range(2):
        with pytest.raises(RebootNeeded):
            apply(host)
    host.boot = "second"
    with pytest.raises(InstallFailed, match="Key was rejected"):
        apply(host)
    with pytest.raises(RebootNeeded):
        apply(host, replace(BARE, kernel="6.1.0-40-cloud-amd64"))


def test_a_module_that_does_not_load_is_reported_by_its_cause_alone():
    said = "modprobe: ERROR: could not insert 'nvidia_current': No such device\nmodprobe: ERROR: running install rule"
    with pytest.raises(RebootNeeded) as caught:
        apply(PaperHost({"modprobe nvidia": [said] * 9}, [BARE]))
    assert caught.value.message.count("No such device") == 1 and "install rule" not in caught.value.message


def test_it_waits_for_fabric_manager():
    working = replace(BARE, driver=Driver("620.70"))
    starting = replace(working, driver_fault=DriverFault("fabric-manager-not-running", "802", ""))
    host = PaperHost(detections=[starting, starting, working])
    apply(host, replace(BARE, nvswitch=True))
    assert host.waited > 0 and host.count("systemctl start nvidia-fabricmanager") == 1


def test_an_old_driver_that_is_still_loaded_does_not_count_as_the_new_one():
    with pytest.raises(RebootNeeded):
        apply(PaperHost(detections=[WORKING]), replace(BARE, nvswitch=True))
