"""The accelerators that tfsetup has."""

from tfsetup.accelerators.base import Accelerator, Fit, Hosts
from tfsetup.accelerators.cuda.accelerator import CudaAccelerator
from tfsetup.accelerators.metal import Metal
from tfsetup.accelerators.planner_input import PlannerInput
from tfsetup.model.machine import Machine
from tfsetup.model.plan import Backend, Obstacle, Plan
from tfsetup.model.plan_record import PlanRecord
from tfsetup.recipes.schema import Build


class Cpu(Accelerator):
    backend = "cpu"
    label = "the CPU"
    device_kind = "CPU"
    usable_builds = ("cpu", "cuda")
    without_build = Obstacle("no-wheel", "has no build for the CPU")
    check_variables = {"CUDA_VISIBLE_DEVICES": "-1"}

    def fit(self, build: Build, release: str, hosts: Hosts, inputs: PlannerInput) -> Fit:
        return Fit(variables=self.check_variables if inputs.request.target == "cpu" else {})


class Rocm(Accelerator):
    """AMD's GPUs. tfsetup verifies AMD's own build of TensorFlow, and does not install it."""

    backend = "rocm"
    label = "the GPU (ROCm)"
    usable_builds = ()
    is_default = False

    def is_present(self, machine: Machine) -> bool:
        """WSL2 shows no card on the bus, so there the build has to say whether it finds one."""
        return machine.wsl or any(gpu.vendor == "amd" for gpu in machine.gpus)


CPU, METAL, CUDA, ROCM = Cpu(), Metal(), CudaAccelerator(), Rocm()
ACCELERATORS: dict[Backend, Accelerator] = {known.backend: known for known in (CPU, METAL, CUDA, ROCM)}


def accelerator_of(plan: Plan | PlanRecord) -> Accelerator:
    return ACCELERATORS[plan.backend]


def gpu_accelerator(machine: Machine) -> Accelerator:
    """The one that `--gpu` means on this machine."""
    return METAL if METAL.is_present(machine) else CUDA
