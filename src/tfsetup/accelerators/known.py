"""The accelerators that tfsetup has."""

from tfsetup.accelerators.base import Accelerator
from tfsetup.accelerators.cpu import Cpu
from tfsetup.accelerators.cuda.accelerator import CudaAccelerator
from tfsetup.accelerators.metal import Metal
from tfsetup.accelerators.rocm import Rocm
from tfsetup.model.machine import Machine
from tfsetup.model.plan import Backend, Plan
from tfsetup.model.plan_record import PlanRecord

CPU, METAL, CUDA, ROCM = Cpu(), Metal(), CudaAccelerator(), Rocm()
ACCELERATORS: dict[Backend, Accelerator] = {each.backend: each for each in (CPU, METAL, CUDA, ROCM)}


def accelerator_of(plan: Plan | PlanRecord) -> Accelerator:
    return ACCELERATORS[plan.backend]


def gpu_accelerator(machine: Machine) -> Accelerator:
    """The one that `--gpu` means on this machine."""
    return METAL if METAL.is_present(machine) else CUDA
