"""What Linux tells about itself and its hardware. It sees the cards with or without their driver."""

import contextlib
import os
import re
import shutil
from pathlib import Path

from tfsetup.detect.sysfs import entries, read_bytes, read_text
from tfsetup.model.machine import Distro, Gpu, Libc, Machine
from tfsetup.recipes.gpus import capability_of_pci_id, name_of_pci_id

# Of some 200 flags, those that a build of TensorFlow can depend on.
_INSTRUCTION_SETS = re.compile("sse|ssse|avx|amx|fma|f16c|bmi|popcnt|asimd|sve|sme|bf16|i8mm|atomics|fphp")
_CLOUD_MARKS = (
    ("aws", "sys_vendor", "amazon ec2"),
    ("aws", "bios_version", "amazon"),
    ("gcp", "product_name", "google compute engine"),
    ("azure", "chassis_asset_tag", "7783-7084-3265-9085-8269-3286-77"),
    ("oci", "chassis_asset_tag", "oraclecloud.com"),
)
_CONTAINER_MARKS = (
    ".dockerenv",
    "run/.containerenv",
    ".singularity.d",
    "run/systemd/container",
    "run/secrets/kubernetes.io",
)
_SECURE_BOOT = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
_NVIDIA, _AMD = "0x10de", "0x1002"
_DISPLAY_CLASS, _ACCELERATOR_CLASS, _OTHER_BRIDGE_CLASS = "0x03", "0x1200", "0x0680"
# NVIDIA's old motherboard chipsets have bridges of the same class as NVSwitch, with lower ids.
_FIRST_NVSWITCH_ID = "0x1ac0"


def describe_linux(root: Path, arch: str) -> Machine:
    kernel = read_text(root / "proc/sys/kernel/osrelease") or os.uname().release
    # Only the first processor: on a large machine the kernel is slow to describe them all.
    processor = read_text(root / "proc/cpuinfo", limit=8192)
    is_wsl = "microsoft" in kernel.lower() or os.path.exists(root / "dev/dxg")
    return Machine(
        os="linux",
        arch=arch,
        kernel=kernel,
        libc=_libc(root),
        distro=_distro(root),
        wsl=is_wsl,
        container=_in_container(root),
        rosetta="VirtualApple" in processor,
        jetson=os.path.exists(root / "etc/nv_tegra_release") or read_text(root / "sys/devices/soc0/family") == "Tegra",
        l4t=_jetson_linux(root),
        slurm_login=shutil.which("sbatch") is not None and "SLURM_JOB_ID" not in os.environ,
        cloud=_cloud(root),
        secure_boot=_secure_boot(root),
        nvswitch=_has_nvswitch(root),
        cpu_flags=_cpu_flags(processor),
        gpus=tuple(_amd_cards(root)),
    )


def _libc(root: Path) -> Libc | None:
    # Debian can have musl's loader too, and Alpine's gcompat has no shell linked to glibc.
    if b"/ld-musl-" in read_bytes(root / "bin/sh", 4096):
        return Libc("musl")
    with contextlib.suppress(ValueError, OSError):
        if match := re.match(r"glibc ([0-9]+\.[0-9]+)", os.confstr("CS_GNU_LIBC_VERSION") or ""):
            return Libc("glibc", match[1])
    return Libc("musl") if any(path.name.startswith("ld-musl-") for path in entries(root / "lib")) else None


def _distro(root: Path) -> Distro | None:
    import distro  # slow to import, and other systems do not need it

    try:
        found = distro.LinuxDistribution(root_dir=str(root))
        # distro.id() renames some ids ("ol" to "oracle"), and os-release's own are what scripts compare.
        name = found.os_release_attr("id").lower() or found.id()
        return Distro(name, found.version() or None) if name else None
    except (OSError, ValueError):
        return None


def _in_container(root: Path) -> bool:
    if any(os.path.exists(root / mark) for mark in _CONTAINER_MARKS):
        return read_text(root / "run/systemd/container") != "wsl"
    return bool(re.search("docker|kubepods|containerd|libpod|/lxc/", read_text(root / "proc/1/cgroup")))


def _cloud(root: Path) -> str | None:
    dmi = root / "sys/class/dmi/id"
    return next((cloud for cloud, name, mark in _CLOUD_MARKS if mark in read_text(dmi / name).lower()), None)


def _secure_boot(root: Path) -> bool | None:
    if variable := read_bytes(root / _SECURE_BOOT):
        return variable[-1] == 1
    booted_by_bios = entries(root / "sys/firmware") and not os.path.exists(root / "sys/firmware/efi")
    return False if booted_by_bios else None


def _cpu_flags(processor: str) -> tuple[str, ...] | None:
    line = re.search(r"(?m)^(?:flags|Features)\s*:(.*)", processor)
    return tuple(sorted(filter(_INSTRUCTION_SETS.match, line[1].split()))) if line else None


def _jetson_linux(root: Path) -> str | None:
    stated = read_text(root / "etc/nv_tegra_release")
    found = re.match(r"# R([0-9]{1,3}) \(\w+\), REVISION: ([0-9]{1,3}(?:\.[0-9]{1,3}){0,2})", stated)
    return f"{found[1]}.{found[2]}" if found else None


def _devices(root: Path, vendor: str, *classes: str) -> list[Path]:
    return [
        device
        for device in entries(root / "sys/bus/pci/devices")
        if read_text(device / "vendor") == vendor and read_text(device / "class").startswith(classes)
    ]


def _card(device: Path, vendor: str, name: str, capability: str | None = None, gfx: str | None = None) -> Gpu:
    driver = device / "driver"
    return Gpu(
        vendor=vendor,
        name=name,
        compute_capability=capability,
        pci_address=device.name,
        pci_id=_hex_id(device / "device") or None,
        pci_subsystem_id=_hex_id(device / "subsystem_device") or None,
        kernel_driver=os.path.basename(os.readlink(driver)) if os.path.islink(driver) else None,
        gfx=gfx,
    )


def _hex_id(path: Path) -> str:
    return read_text(path).removeprefix("0x")


def nvidia_cards(root: Path) -> list[Gpu]:
    ids = {device: _hex_id(device / "device") for device in _devices(root, _NVIDIA, _DISPLAY_CLASS)}
    return [
        _card(device, "nvidia", name_of_pci_id(pci_id), capability_of_pci_id(pci_id)) for device, pci_id in ids.items()
    ]


def _amd_cards(root: Path) -> list[Gpu]:
    devices = _devices(root, _AMD, _DISPLAY_CLASS, _ACCELERATOR_CLASS)
    targets = _amd_targets(root) if devices else {}
    cards = []
    for device in devices:
        name = read_text(device / "product_name") or "AMD GPU"
        cards.append(_card(device, "amd", name, gfx=targets.get(_hex_id(device / "device"))))
    return cards


def _amd_targets(root: Path) -> dict[str, str]:
    """The target of each PCI id. 90010 is gfx90a: the minor and the step are written in hexadecimal."""
    targets = {}
    for node in entries(root / "sys/class/kfd/kfd/topology/nodes"):
        properties = dict(re.findall(r"(?m)^(\w+) ([0-9]{1,20})$", read_text(node / "properties")))
        if version := int(properties.get("gfx_target_version", 0)):
            pci_id = f"{int(properties.get('device_id', 0)):04x}"
            targets[pci_id] = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
    return targets


def _has_nvswitch(root: Path) -> bool:
    """From Blackwell on, the switches are managed through a ConnectX adapter and are not on the PCI bus."""
    bridges = _devices(root, _NVIDIA, _OTHER_BRIDGE_CLASS)
    return (
        any(read_text(bridge / "device") >= _FIRST_NVSWITCH_ID for bridge in bridges)
        or bool(entries(root / "proc/driver/nvidia-nvswitch/devices"))
        or any(
            b"SW_MNG" in read_bytes(adapter / "device/vpd", 1024) for adapter in entries(root / "sys/class/infiniband")
        )
    )
