"""Machines on which a package repository's driver is the wrong thing, with what to do there."""

from tfsetup.model.errors import NothingFits
from tfsetup.model.fixes import Command
from tfsetup.model.machine import Gpu, Machine
from tfsetup.tools.driver.needs import name_of
from tfsetup.tools.driver.table import Table, VirtualGpu

_THEN = "Then run: tfsetup install --gpu"


def refuse_platform(machine: Machine) -> None:
    if machine.wsl:
        raise NothingFits(
            "driver-on-wsl",
            "WSL2 uses the Windows driver, and a Linux driver would break it",
            f"Install or update NVIDIA's driver in Windows, and run `wsl --shutdown` there.\n{_THEN}",
        )
    if machine.container:
        raise NothingFits(
            "driver-in-container",
            "a container uses its host's driver",
            "On the host, run `tfsetup driver --install` and install the NVIDIA Container Toolkit.\n"
            "Then start the container with: docker run --gpus all",
        )
    if machine.jetson:
        raise NothingFits("driver-on-jetson", "a Jetson's driver is part of JetPack", "Install or update JetPack.")
    if machine.os == "windows":
        raise NothingFits(
            "unsupported-os", "tfsetup installs drivers only on Linux", "Get the driver from nvidia.com/drivers."
        )
    if machine.os == "macos":
        raise NothingFits("unsupported-os", "macOS has no NVIDIA driver, and needs none", Command("Run", ("install",)))


def refuse_without_gpu(machine: Machine) -> None:
    if not machine.nvidia_gpus:
        raise NothingFits(
            "no-gpu",
            "there is no NVIDIA GPU, so there is no driver to install",
            [Command("For the CPU", ("install",)), "For another machine's steps:  tfsetup driver --machine FILE"],
        )


def _is_virtual(gpu: Gpu, cloud: str | None, rule: VirtualGpu) -> bool:
    if (gpu.pci_id or "").lower() != rule.pci_id or rule.cloud not in (None, cloud):
        return False
    subsystem = (gpu.pci_subsystem_id or "").lower()
    return not rule.subsystems or any(low <= subsystem <= high for low, high in rule.subsystems)


def refuse_virtual_gpus(machine: Machine, table: Table) -> None:
    for gpu in machine.nvidia_gpus:
        if any(_is_virtual(gpu, machine.cloud, rule) for rule in table.virtual_gpus):
            raise NothingFits(
                "vgpu-needs-cloud-driver",
                f"the {name_of(gpu)} is a virtual GPU, which works only with its provider's GRID driver",
                table.grid_advice.get(machine.cloud or "other", table.grid_advice["other"]),
            )


def supported_distro(machine: Machine, table: Table) -> str:
    """The table's name for the machine's distribution, as in "rocky 9"."""
    name = "an unknown distribution"
    if machine.distro:
        name = f"{machine.distro.id} {machine.distro.version or ''}".strip()
        for known in table.distros:
            if name == known or name.startswith(f"{known}."):
                return known
    raise NothingFits(
        "unsupported-distro",
        f"tfsetup has no driver steps for {name}\nIt has them for {', '.join(table.distros)}.",
        f"Install the driver from your distribution's packages, or by NVIDIA's driver installation guide.\n{_THEN}",
    )
