import itertools
import json
import re

import pytest
from support.running import require, run, tfsetup

from tfsetup.model.errors import BadInput, NothingFits
from tfsetup.model.machine import Distro, Driver, DriverFault, Gpu, Machine
from tfsetup.tools.driver.choose import plan_driver
from tfsetup.tools.driver.table import load_routes

PCI_IDS = {"K80": "102d", "V100": "1db1", "T4": "1eb8", "A100": "20b0", "H100": "2330", "GH200": "2342", "B200": "2901"}
DISTROS = [
    *("ubuntu 22.04", "ubuntu 24.04", "ubuntu 26.04", "debian 12", "debian 13", "amzn 2023"),
    *(f"{name} {release}" for name in ("rhel", "rocky", "almalinux") for release in ("9.6", "10.1")),
]


def plan(distro="ubuntu 24.04", models="T4", *, bound=None, subsystem=None, upgrade=False, own_key=False, **facts):
    gpus = tuple(
        Gpu(name=model, pci_id=PCI_IDS.get(model, model), kernel_driver=bound, pci_subsystem_id=subsystem)
        for model in models.split()
    )
    machine = Machine(**{"os": "linux", "arch": "x86_64", "distro": Distro(*distro.split()), "gpus": gpus, **facts})
    return plan_driver(machine, upgrade=upgrade, own_key=own_key)


def script(chosen):
    return "\n".join(command for step in (*chosen.steps, *chosen.start) for command in step.commands)


def refusal(*arguments, **facts):
    with pytest.raises(NothingFits) as caught:
        plan(*arguments, **facts)
    assert caught.value.fix
    return caught.value


@pytest.mark.parametrize("distro", DISTROS)
def test_branch_and_module_follow_the_generation(distro):
    volta, hopper, blackwell = plan(distro, "V100"), plan(distro, "H100"), plan(distro, "B200")
    assert volta.branch <= 580 and volta.module == "proprietary" and "open" not in script(volta)
    assert hopper.branch >= 555
    assert blackwell.branch >= 570 and blackwell.module == "open"
    assert plan(distro, "GH200", arch="aarch64").module == "open"
    for chosen in (volta, hopper, blackwell):
        assert str(chosen.branch) in script(chosen)
        assert not re.search(r"cuda-toolkit|cuda-drivers|xorg|nogpgcheck|unauthenticated|trusted=", script(chosen))


def test_ubuntu_gets_the_signed_modules_of_its_kernel():
    assert (
        "linux-modules-nvidia-580-server-open-6.8.0-1015-aws linux-modules-nvidia-580-server-open-aws "
        "nvidia-headless-no-dkms-580-server-open nvidia-utils-580-server"
    ) in script(plan(kernel="6.8.0-1015-aws", secure_boot=True))
    assert "open-generic-hwe-22.04 " in script(plan("ubuntu 22.04", kernel="6.8.0-40-generic"))
    assert "open-generic " in script(plan("ubuntu 22.04", kernel="5.15.0-119-generic"))


@pytest.mark.parametrize(
    ("distro", "kernel", "package"),
    [
        ("debian 13", "6.12.48+deb13-cloud-amd64", "linux-headers-cloud-amd64"),
        ("rocky 9.6", "5.14.0-570.el9.x86_64", "kernel-devel-matched-5.14.0-570.el9.x86_64"),
        ("amzn 2023", "6.1.150-174.amzn2023.x86_64", "kernel-devel-6.1.150-174.amzn2023.x86_64"),
        ("amzn 2023", "6.12.40-63.amzn2023.x86_64", "kernel6.12-devel-6.12.40-63.amzn2023.x86_64"),
    ],
)
def test_headers_are_those_of_the_running_kernel(distro, kernel, package):
    assert package in script(plan(distro, kernel=kernel)).split()


def test_a_kernel_name_cannot_carry_a_command():
    with pytest.raises(BadInput, match="not a kernel release"):
        plan(kernel="6.8.0-1; reboot")


@pytest.mark.parametrize("distro", DISTROS)
def test_fabric_manager_follows_the_switch_and_not_the_model(distro):
    assert "fabricmanager" not in script(plan(distro, "H100"))
    switched = script(plan(distro, "A100", nvswitch=True))
    assert re.search(r"install .*nvidia-fabricmanager", switched) and "nvlsm" not in switched
    assert "systemctl enable nvidia-fabricmanager" in switched
    assert re.search(r"install .*nvlsm", script(plan(distro, "B200", nvswitch=True)))


@pytest.mark.parametrize("distro", DISTROS)
def test_persistence_is_enabled_and_starts_after_the_module(distro):
    commands = [command.partition(" ||")[0] for command in script(plan(distro)).splitlines()]
    assert "systemctl enable nvidia-persistenced" in commands
    assert commands.index("modprobe nvidia") < commands.index("systemctl restart nvidia-persistenced")
    assert ("--persistence-mode" in script(plan(distro))) == distro.startswith("ubuntu")


@pytest.mark.parametrize(
    ("distro", "model", "library"),
    [
        ("debian 12", "K80", "libnvidia-tesla-470-nvvm4"),
        ("debian 12", "T4", "libnvidia-nvvm4"),
        ("debian 13", "T4", "libnvidia-nvvm4"),
        ("ubuntu 24.04", "H100", "libnvidia-gl-580-server"),
        ("amzn 2023", "H100", "libnvidia-gpucomp-580"),
    ],
)
def test_the_drivers_compiler_is_named_where_no_dependency_is_known_to_bring_it(distro, model, library):
    assert library in script(plan(distro, model))


def test_fabric_manager_has_its_own_versions_from_branch_620():
    for distro in ("ubuntu 24.04", "debian 13"):
        steps = script(plan(distro, "B200", nvswitch=True))
        assert 'nvidia-fabricmanager-direct "libnvidia-fmdrv1=$version*"' in steps
    assert '"nvidia-fabricmanager=$version*"' in script(plan("debian 12", "B200", nvswitch=True))


def test_nvidias_repositories_call_arm_sbsa():
    assert "/rhel9/sbsa/" in script(plan("rhel 9.6", arch="aarch64"))
    assert "/amzn2023/sbsa/" in script(plan("amzn 2023", arch="aarch64"))


def test_nouveau_is_blocked_and_needs_a_reboot():
    assert "blacklist nouveau" in script(plan(bound="nouveau")) and plan(bound="nouveau").reboot
    assert "grubby" in script(plan("rhel 9.4", bound="nouveau"))
    assert "nouveau" not in script(plan()) and plan().reboot is None


def test_secure_boot_takes_signed_modules_or_refuses():
    assert plan("almalinux 9.6", secure_boot=True).signed
    assert not plan("almalinux 9.6").signed
    assert refusal("almalinux 9.6", "V100", secure_boot=True).code == "secure-boot-rejects-module"
    assert "--own-key" in refusal("debian 12", secure_boot=True).fix
    assert plan("debian 12", secure_boot=True, own_key=True).enrol_key


def test_amazons_advice_for_g4dn_applies_only_there():
    assert plan(cloud="aws").module == "proprietary" and "NVreg_EnableGpuFirmware=0" in script(plan(cloud="aws"))
    assert plan(cloud="gcp").module == "open" and "NVreg" not in script(plan(cloud="gcp"))


def test_mixed_gpus_share_a_module_where_one_exists():
    assert (plan(models="V100 A100").module, plan(models="V100 A100").warnings) == ("proprietary", ())
    assert plan(models="V100 B200").module == "open"
    assert "V100 will not work" in plan(models="V100 B200").warnings[0]


@pytest.mark.parametrize(
    ("model", "version", "action"),
    [
        *(("T4", "535.183.01", "none"), ("T4", "470.256.02", "install"), ("K80", "470.256.02", "none")),
        *(("V100", "580.95.05", "none"), ("V100", "595.58.03", "install"), ("B200", "565.57.01", "install")),
    ],
)
def test_only_a_sufficient_driver_is_left_alone(model, version, action):
    assert plan(models=model, driver=Driver(version)).action == action


def test_a_working_driver_is_replaced_only_on_request():
    assert "--upgrade" in plan(driver=Driver("535.183.01")).reasons[-1]
    assert plan(driver=Driver("535.183.01"), upgrade=True).action == "install"
    assert plan(driver=Driver("595.58.03"), upgrade=True).action == "none"
    assert plan("arch", driver=Driver("595.58.03"), wsl=True).action == "none"


def test_a_fault_decides_between_a_reboot_packages_and_its_own_remedy():
    def faulty(code):
        return {"driver": Driver("580.95.05"), "driver_fault": DriverFault(code, "message", "its own remedy")}

    assert plan(**faulty("driver-library-mismatch")).action == "reboot"
    assert plan(**faulty("fabric-manager-not-running"), nvswitch=True).action == "install"
    assert plan(models="B200", **faulty("gpu-not-visible")).module == "open"
    assert refusal(**faulty("gpu-access-denied")).fix == "its own remedy"


@pytest.mark.parametrize(
    ("facts", "code", "advice"),
    [
        ({"wsl": True}, "driver-on-wsl", "Windows"),
        ({"container": True}, "driver-in-container", "--gpus all"),
        ({"jetson": True}, "driver-on-jetson", "JetPack"),
        ({"os": "windows"}, "unsupported-os", "nvidia.com"),
        ({"models": ""}, "no-gpu", "tfsetup install"),
        ({"models": "ffff"}, "unknown-gpu", "--cpu"),
        ({"distro": "fedora 44"}, "unsupported-distro", "distribution's packages"),
        ({"distro": "ubuntu 20.04"}, "unsupported-distro", "distribution's packages"),
        ({"models": "K80"}, "no-driver-package", "debian 12"),
        ({"distro": "debian 13", "models": "V100", "nvswitch": True}, "no-driver-package", "ubuntu 24.04"),
        ({"models": "2236", "cloud": "azure"}, "vgpu-needs-cloud-driver", "Azure"),
        ({"models": "27b8", "subsystem": "1733", "cloud": "aws"}, "vgpu-needs-cloud-driver", "AWS"),
        ({"models": "2bb5", "subsystem": "216f", "cloud": "gcp"}, "vgpu-needs-cloud-driver", "Google"),
    ],
)
def test_refusals_say_what_to_do(facts, code, advice):
    error = refusal(**facts)
    assert error.code == code and advice in error.fix


def test_a_whole_gpu_is_not_taken_for_a_virtual_one():
    assert plan(models="27b8", subsystem="16ca", cloud="aws").action == "install"
    assert plan(models="2236", subsystem="1482", cloud="oci").action == "install"


def test_every_step_is_used_and_passes_shellcheck(tmp_path):
    commands, titles = set(), set()
    for distro, model, nvswitch, secure_boot, bound in itertools.product(
        DISTROS, PCI_IDS, (False, True), (False, True), (None, "nouveau")
    ):
        try:
            chosen = plan(distro, model, nvswitch=nvswitch, secure_boot=secure_boot, bound=bound, cloud="aws")
        except NothingFits:
            continue
        titles.update(step.title for step in (*chosen.steps, *chosen.start))
        commands.update(script(chosen).splitlines(), (step.otherwise for step in chosen.steps if step.otherwise))
    assert titles == {step.title for step in load_routes().steps.values()}
    assert not any(re.search(r"\{\{|None|reboot", command) for command in commands)
    (tmp_path / "steps.sh").write_text("\n".join(sorted(commands)))
    run(require("shellcheck"), "--shell=sh", tmp_path / "steps.sh")


def test_the_command_prints_steps_for_a_machine_file(tmp_path):
    machine = {"os": "linux", "arch": "x86_64", "distro": {"id": "rocky", "version": "9.6"}, "gpus": [{"name": "V100"}]}
    file = tmp_path / "machine.json"
    file.write_text(json.dumps(machine))
    result = tfsetup("driver", "--machine", file, "--json").json
    assert (result["changed"], result["branch"], result["module"]) == (False, 580, "proprietary")
    printed = [line for line in tfsetup("driver", "--machine", file).stdout.splitlines() if line and line[0] != "#"]
    assert printed == [command for step in result["steps"] + result["start"] for command in step["commands"]]
    file.write_text(json.dumps({**machine, "wsl": True}))
    assert tfsetup("driver", "--machine", file, "--json", expect=3).json["error"]["code"] == "driver-on-wsl"
    fault = {"code": "driver-library-mismatch", "message": "", "fix": ""}
    file.write_text(json.dumps({**machine, "driver": {"version": "580.95.05"}, "driver_fault": fault}))
    assert "a reboot is needed" in tfsetup("driver", "--machine", file, expect=6).stderr
    assert "cannot go with --machine" in tfsetup("driver", "--machine", file, "--install", expect=2).stderr


@pytest.mark.parametrize("holder", ["nouveau", "nova", "nova_core", "nova-core", "NovaCore"])
def test_each_of_the_kernels_own_drivers_needs_a_reboot(holder):
    machine = Machine("linux", "x86_64", distro=Distro("debian", "12"), gpus=(Gpu(name="T4", kernel_driver=holder),))
    plan = plan_driver(machine)
    assert plan.reboot
    assert any("blacklist" in command for step in plan.steps for command in step.commands)
