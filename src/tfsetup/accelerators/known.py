"""The accelerators that tfsetup has."""

from collections.abc import Collection
from pathlib import Path

from tfsetup.accelerators.base import Accelerator, Fit, Hosts, PlannerInput
from tfsetup.accelerators.cuda.accelerator import CudaAccelerator
from tfsetup.model.errors import NothingFits
from tfsetup.model.machine import Machine
from tfsetup.model.plan import Backend, Obstacle, Plan
from tfsetup.model.records import PlanRecord
from tfsetup.recipes.schema import Build

PLATFORM = "macos-aarch64"
PLUGIN = "tensorflow-metal"


class Metal(Accelerator):
    backend = "metal"
    label = "the GPU (Metal)"
    usable_builds = ("metal",)
    without_build = Obstacle("metal-plugin-mismatch", "has no working Metal plugin")
    is_default = False
    unsupported_checks = ("inverse", "fft", "xla", "jit-kernels", "sparse", "mixed-precision", "large-tensor")
    known_faults = {
        "dense-relu": "In Apple's plugin, a Dense layer with ReLU gives wrong results in `fit` and `predict`. "
        "Run such models on the CPU:  tfsetup install --cpu"
    }

    def is_present(self, machine: Machine) -> bool:
        return machine.platform == PLATFORM

    def find_hosts(self, inputs: PlannerInput) -> Hosts:
        if inputs.request.settings.devices not in (None, ("all",), ("0",)):
            raise NothingFits("no-such-device", "Apple silicon has one GPU", "Use --gpu without --devices.")
        return ()

    def explain_choice(self, hosts: Hosts, inputs: PlannerInput) -> str:
        return "The Apple GPU is used through the Metal plugin."

    def goal(self, hosts: Hosts) -> str:
        return "use the Apple GPU"

    def needs_package(self, name: str) -> bool:
        return name in ("tensorflow", PLUGIN)

    def is_set_up_in(self, names: Collection[str]) -> bool:
        return PLUGIN in names

    def hook_config(self, root: Path, site_packages: Path, wheels: Path, plan: PlanRecord) -> dict[str, object]:
        return {"metal": True}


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
