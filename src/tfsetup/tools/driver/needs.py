"""What a machine's GPUs need of a driver."""

from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from tfsetup.accelerators.cuda.driver_floor import driver_floor, driver_system
from tfsetup.model.base import numbers
from tfsetup.model.errors import BadInput, NothingFits
from tfsetup.model.fixes import Command
from tfsetup.model.machine import Gpu, Machine
from tfsetup.recipes.gpus import capability_of_pci_id, parse_gpu
from tfsetup.recipes.schema import DriverTable
from tfsetup.tools.driver.table import Generation, Table


@dataclass(frozen=True)
class Need:
    name: str
    capability: str
    generation: Generation
    oldest_driver: str

    def is_met_by(self, version: str) -> bool:
        return numbers(version) >= numbers(self.oldest_driver) and self.is_known_to(numbers(version)[0])

    def is_known_to(self, branch: int | None) -> bool:
        """Whether `branch` has not yet dropped this GPU. None is the newest branch."""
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


def needs_of(machine: Machine, table: Table, drivers: DriverTable) -> list[Need]:
    """One for each GPU of a known generation, the most capable first."""
    needs = []
    for gpu in machine.nvidia_gpus:
        capability = _capability(gpu)
        for generation in table.generations:
            if capability and matches(generation.capabilities, capability):
                floor = driver_floor(drivers, driver_system(machine), generation.cuda_major, capability)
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
