"""The oldest NVIDIA driver that a GPU and a CUDA version need."""

from typing import NamedTuple

from tfsetup.model.base import numbers
from tfsetup.model.machine import Machine
from tfsetup.recipes.schema import DriverTable


class DriverFloor(NamedTuple):
    version: str
    purpose: str  # as in "for CUDA 12"

    def is_reached_by(self, driver: str) -> bool:
        # A bare branch, as in --assume-driver 525, stands for its later builds too.
        needed = numbers(self.version)
        return numbers(driver) >= (needed if "." in driver else needed[:1])


def driver_system(machine: Machine) -> str:
    """WSL2 uses the Windows driver."""
    return "windows" if machine.wsl or machine.os == "windows" else "linux"


def forward_compatible_branch(machine: Machine, drivers: DriverTable) -> str | None:
    """A cuda-compat package puts a later branch's libcuda and PTX compiler on top of an older kernel module."""
    driver = machine.driver
    if not (driver and driver.cuda_version and driver_system(machine) == "linux"):
        return None
    major, minor = numbers(f"{driver.cuda_version}.0")[:2]
    # CUDA 12.5 came with PTX 8.5, and 13.0 with 9.0. From 12.6 to 12.9 the PTX version is one behind.
    newest_ptx = (major - 4, minor - 1 if major == 12 and minor >= 6 else minor)
    branches = [floors["linux"] for ptx, floors in drivers.ptx.items() if numbers(ptx) <= newest_ptx]
    branch = max(branches, key=numbers, default="0")
    return branch if numbers(branch)[0] > numbers(driver.version)[0] else None


def driver_floor(
    drivers: DriverTable, system: str, cuda_major: int, capability: str, ptx_version: str | None = None
) -> DriverFloor:
    """`ptx_version` is that of the code which the driver has to compile for this GPU, if any."""
    floors = [DriverFloor(drivers.cuda_major[str(cuda_major)][system], f"for CUDA {cuda_major}")]
    if ptx_version:
        purpose = f"to compile its PTX {ptx_version} for capability {capability}"
        floors.append(DriverFloor(drivers.ptx[ptx_version][system], purpose))
    if by_system := drivers.capability_major.get(capability.partition(".")[0]):
        floors.append(DriverFloor(by_system[system], f"for capability {capability}"))
    return max(floors, key=lambda floor: numbers(floor.version))
