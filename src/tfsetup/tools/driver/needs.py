"""What a machine needs of a driver, and the machines on which tfsetup must not install one."""

from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from tfsetup.accelerators.cuda.hosts import driver_floor, driver_system
from tfsetup.model.base import numbers
from tfsetup.model.errors import BadInput, Command, NothingFits
from tfsetup.model.machine import Gpu, Machine
from tfsetup.recipes.gpus import capability_of_pci_id, parse_gpu
from tfsetup.recipes.load import driver_table
from tfsetup.tools.driver.table import Generation, Table, VirtualGpu, load_routes

_THEN = "Then run: tfsetup install --gpu"


@dataclass(frozen=True)
class Need:
    name: str
    capability: str
    generation: Generation
    oldest_driver: str

    def is_met_by(self, version: str) -> bool:
        return numbers(version) >= numbers(self.oldest_driver) and self.is_known_to(numbers(version)[0])

    def is_known_to(self, branch: int | None) -> bool:
        """Whether `branch` still supports this GPU. None is the newest branch."""
        last = self.generation.last_branch
        return last is None or (branch is not None and branch <= last)


def matches(specifier: str, capability: str) -> bool:
    return SpecifierSet(specifier).contains(capability)


def name_of(gpu: Gpu) -> str:
    return gpu.name or (f"NVIDIA GPU {gpu.pci_id}" if gpu.pci_id else "NVIDIA GPU")


def _capability(gpu: Gpu) -> str | None:
    if known := gpu.compute_capability or (gpu.pci_id and capability_of_pci_id(gpu.pci_id)):
        return known
    try:
        return parse_gpu(gpu.name).compute_capability
    except BadInput:
        return None


def needs_of(machine: Machine) -> list[Need]:
    """One for each GPU of a known generation, the most capable first."""
    needs = []
    for gpu in machine.nvidia_gpus:
        capability = _capability(gpu)
        for generation in load_routes().generations:
            if capability and matches(generation.capabilities, capability):
                floor = driver_floor(driver_table(), driver_system(machine), generation.cuda_major, capability)
                needs.append(Need(name_of(gpu), capability, generation, floor.version))
    if not needs:
        raise NothingFits(
            "unknown-gpu",
            f"tfsetup knows no driver for the {name_of(machine.nvidia_gpus[0])}\n"
            "It is older than Kepler, newer than this tfsetup, or of a generation that cannot be told.",
            [
                "Install a driver by NVIDIA's driver installation guide.",
                Command("Or use the CPU", ("install", "--cpu")),
            ],
        )
    return sorted(needs, key=lambda need: numbers(need.capability), reverse=True)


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
