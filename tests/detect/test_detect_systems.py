"""Detection on made-up /sys, /proc and /etc trees, and on made-up answers of macOS and Windows."""

import sys
from pathlib import Path

import pytest
from support.running import on_standin, run

from tfsetup.detect.machine import detect_machine
from tfsetup.detect.macos import describe_macos
from tfsetup.detect.windows import describe_windows
from tfsetup.model.machine import Distro, Driver, Libc

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads a Linux tree")
SECURE_BOOT = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
MODULE = {"proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.14  Thu Feb 22 2024\n"}


def card(slot, device, vendor="10de", kind="030200"):
    values = {"vendor": vendor, "device": device, "class": kind, "subsystem_device": "12a2"}
    return {f"sys/bus/pci/devices/0000:{slot:02x}:00.0/{name}": f"0x{value}\n" for name, value in values.items()}


@pytest.fixture
def detect(tmp_path, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)

    def with_files(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return detect_machine(tmp_path)

    return with_files


def test_an_empty_tree_means_unknown(detect):
    machine = detect({})
    assert (machine.gpus, machine.driver, machine.driver_fault) == ((), None, None)
    assert (machine.cpu_flags, machine.distro, machine.cloud, machine.secure_boot) == (None, None, None, None)


@pytest.mark.parametrize(
    ("files", "field", "value"),
    [
        ({"etc/os-release": 'ID="ol"\nVERSION_ID="9.4"\n'}, "distro", Distro("ol", "9.4")),
        ({"etc/os-release": b"ID=\xff\xfe'"}, "distro", None),
        ({"bin/sh": b"\x7fELF\0/lib/ld-musl-x86_64.so.1\0"}, "libc", Libc("musl")),
        ({"proc/cpuinfo": "vmx flags\t: avx\nflags\t\t: fpu sse2 ssse3\n"}, "cpu_flags", ("sse2", "ssse3")),
        ({"proc/cpuinfo": "flags\t\t: fpu avx2 avx\n"}, "cpu_flags", ("avx", "avx2")),
        ({"proc/cpuinfo": "Features\t: fp asimd\n"}, "cpu_flags", ("asimd",)),
        ({"proc/cpuinfo": "vendor_id\t: VirtualApple\n"}, "rosetta", True),
        ({"proc/sys/kernel/osrelease": "5.15.167.4-microsoft-standard-WSL2\n"}, "wsl", True),
        ({"proc/sys/kernel/osrelease": "6.8.0-1015-azure\n"}, "kernel", "6.8.0-1015-azure"),
        ({".dockerenv": ""}, "container", True),
        ({"proc/1/cgroup": "0::/kubepods/burstable/pod1\n"}, "container", True),
        ({"run/systemd/container": "wsl\n"}, "container", False),
        ({"etc/nv_tegra_release": "# R36 (release), REVISION: 3.0\n"}, "jetson", True),
        ({"etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 38968081\n"}, "l4t", "36.4.3"),
        ({"sys/class/dmi/id/sys_vendor": "Amazon EC2\n"}, "cloud", "aws"),
        ({"sys/class/dmi/id/bios_version": "4.11.amazon\n"}, "cloud", "aws"),
        ({"sys/class/dmi/id/product_name": "Google Compute Engine\n"}, "cloud", "gcp"),
        ({"sys/class/dmi/id/chassis_asset_tag": "7783-7084-3265-9085-8269-3286-77\n"}, "cloud", "azure"),
        ({"sys/class/dmi/id/chassis_asset_tag": "OracleCloud.com\n"}, "cloud", "oci"),
        ({"sys/class/dmi/id/sys_vendor": "Microsoft Corporation\n"}, "cloud", None),
        ({SECURE_BOOT: b"\6\0\0\0\1"}, "secure_boot", True),
        ({SECURE_BOOT: b"\6\0\0\0\0"}, "secure_boot", False),
        ({"sys/firmware/acpi/pm_profile": "0"}, "secure_boot", False),
        (card(9, "22a3", kind="068000"), "nvswitch", True),
        (card(9, "03ef", kind="068000"), "nvswitch", False),
        ({"sys/class/infiniband/mlx5_0/device/vpd": b"\x82SMDL=SW_MNG\0"}, "nvswitch", True),
        (MODULE, "driver", Driver("550.54.14")),
    ],
)
def test_each_mark_is_read(detect, files, field, value):
    assert getattr(detect(files), field) == value


def test_cards_are_found_without_a_driver(detect, tmp_path):
    audio, intel = card(2, "1ef0", kind="040300"), card(0, "3e92", vendor="8086", kind="030000")
    files = {**card(5, "2684", kind="030000"), **card(1, "1eb8"), **card(7, "fff0"), **audio, **intel}
    detect(files)
    (tmp_path / "sys/bus/pci/devices/0000:01:00.0/driver").symlink_to("../../drivers/nouveau")
    machine = detect({})
    assert [(gpu.name, gpu.compute_capability, gpu.kernel_driver) for gpu in machine.gpus] == [
        ("Tesla T4", "7.5", "nouveau"),
        ("NVIDIA Ada GPU", "8.9", None),
        ("NVIDIA GPU fff0", None, None),
    ]
    assert (machine.gpus[0].pci_id, machine.gpus[0].pci_subsystem_id) == ("1eb8", "12a2")
    assert (machine.driver, machine.driver_fault) == (None, None)


def test_an_amd_accelerator_gets_its_target(detect):
    nodes = "sys/class/kfd/kfd/topology/nodes"
    files = {
        f"{nodes}/0/properties": "gfx_target_version 0\ndevice_id 0\n",
        f"{nodes}/1/properties": f"gfx_target_version 90010\ndevice_id {0x740F}\n",
    }
    [gpu] = detect({**files, **card(3, "740f", vendor="1002", kind="120000")}).gpus
    assert (gpu.vendor, gpu.gfx) == ("amd", "gfx90a")


@pytest.mark.parametrize(("more", "code"), [({".dockerenv": ""}, "gpu-not-visible"), ({}, "libcuda-missing")])
def test_a_kernel_module_without_its_libraries(detect, more, code):
    assert detect({**MODULE, **card(1, "1eb8"), **more}).driver_fault.code == code


@pytest.fixture(scope="module")
def standin_libraries():
    folder = run(*on_standin(True), "sh", "-c", 'printf %s "${LD_LIBRARY_PATH%%:*}"').stdout
    return {name: Path(folder, name).read_bytes() for name in ("libcuda.so.1", "libnvidia-ml.so.1")}


@pytest.mark.parametrize("folder", ["usr/lib/wsl/lib", "usr/local/nvidia/lib64", "run/opengl-driver/lib"])
def test_a_driver_off_the_loaders_path_is_found(detect, tmp_path, standin_libraries, folder):
    libraries = {f"{folder}/{name}": content for name, content in standin_libraries.items()}
    machine = detect({**libraries, **card(1, "2237"), **card(2, "2237")})
    assert (machine.driver.version, machine.driver_library_dir) == ("575.57.08", str(tmp_path / folder))
    # Of the two cards on the bus, the driver offers one, as in a container.
    assert [(gpu.name, gpu.pci_id, gpu.vmm) for gpu in machine.gpus] == [("Stand-in GPU", "2237", True)]


@pytest.mark.parametrize(
    ("present", "code"), [("libcuda.so.1", "nvml-missing"), ("libnvidia-ml.so.1", "libcuda-missing")]
)
def test_half_a_driver_is_named(detect, standin_libraries, present, code):
    machine = detect({f"usr/local/nvidia/lib64/{present}": standin_libraries[present], **MODULE})
    assert (machine.driver_fault.code, machine.gpus[0].compute_capability) == (code, "8.6")


def test_a_hung_driver_gives_a_message(detect, standin_libraries, monkeypatch):
    monkeypatch.setenv("STANDIN_HANG", "600")
    monkeypatch.setattr("tfsetup.detect.nvidia.SECONDS_TO_ANSWER", 0.5)
    machine = detect(
        {**{f"usr/lib/wsl/lib/{name}": each for name, each in standin_libraries.items()}, **card(1, "1eb8")}
    )
    assert (machine.driver_fault.code, machine.gpus[0].name) == ("driver-hung", "Tesla T4")
    assert "within 0.75 seconds" in machine.driver_fault.message  # each card adds half


def sysctl_answering(answers):
    def encoded(value):
        return value.encode() + b"\0" if isinstance(value, str) else value.to_bytes(8, sys.byteorder)

    return lambda name: encoded(answers[name]) if name in answers else b""


def test_a_mac_under_rosetta_is_still_apple_silicon():
    answers = {"sysctl.proc_translated": 1, "machdep.cpu.brand_string": "Apple M2", "kern.osproductversion": "14.5"}
    machine = describe_macos(sysctl_answering(answers))
    assert (machine.arch, machine.rosetta, machine.os_version) == ("aarch64", True, "14.5")
    assert [(gpu.vendor, gpu.name) for gpu in machine.gpus] == [("apple", "Apple M2")]


def test_an_intel_mac():
    machine = describe_macos(sysctl_answering({"hw.optional.avx1_0": 1, "hw.optional.avx2_0": 0}))
    assert (machine.arch, machine.cpu_flags, machine.gpus) == ("x86_64", ("avx",), ())


def test_windows_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("SYSTEMROOT", str(tmp_path))
    values = {"CurrentMajorVersionNumber": 10, "CurrentMinorVersionNumber": 0, "CurrentBuildNumber": "22631"}
    bare = describe_windows("x86_64", lambda key, name: values.get(name))
    assert (bare.os_version, bare.vc_runtime, bare.long_paths, bare.gpus) == ("10.0.22631", False, False, ())

    (tmp_path / "System32").mkdir()
    for name in ("msvcp140.dll", "msvcp140_1.dll", "vcruntime140_1.dll"):
        (tmp_path / "System32" / name).touch()
    values["LongPathsEnabled"] = 1
    ready = describe_windows(
        "x86_64", lambda key, name: "AMD Radeon RX 6800" if key.endswith("0001") else values.get(name)
    )
    assert (ready.vc_runtime, ready.long_paths, [gpu.vendor for gpu in ready.gpus]) == (True, True, ["amd"])
