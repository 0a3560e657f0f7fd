"""CUDA as an accelerator."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from tfsetup.accelerators.base import Accelerator, Fit, Hosts, PlannerInput
from tfsetup.accelerators.cuda import aliases, toolkit
from tfsetup.accelerators.cuda.fit import fit_stack
from tfsetup.accelerators.cuda.hosts import find_hosts
from tfsetup.accelerators.cuda.wheels import cuda_family, stack_of
from tfsetup.model.machine import Gpu, Machine, gpu_name
from tfsetup.model.plan import Obstacle
from tfsetup.model.records import PlanRecord
from tfsetup.recipes.schema import Build


class CudaAccelerator(Accelerator):
    backend = "cuda"
    label = "the GPU (CUDA)"
    usable_builds = ("cuda",)
    without_build = Obstacle("no-gpu-build", "has no CUDA build")
    has_device_list = True

    def is_present(self, machine: Machine) -> bool:
        return bool(machine.nvidia_gpus)

    def find_hosts(self, inputs: PlannerInput) -> Hosts:
        return find_hosts(inputs)

    def explain_choice(self, hosts: Hosts, inputs: PlannerInput) -> str:
        described = dict.fromkeys(
            f"{gpu_name(gpu)} (capability {gpu.compute_capability})" if gpu.name else gpu_name(gpu)
            for gpu in _required_gpus(hosts)
        )
        why = f"CUDA is used for the {' and the '.join(described)}."
        if len(hosts) < len(inputs.machines) and not inputs.request.assume_gpus:
            why += " Machines without a GPU run the same install on the CPU."
        return why

    def goal(self, hosts: Hosts) -> str:
        names = dict.fromkeys(map(gpu_name, _required_gpus(hosts)))
        drivers = dict.fromkeys(host.driver for host in hosts if host.driver)
        return f"use the {' and the '.join(names)}" + (f" (driver {', '.join(drivers)})" if drivers else "")

    def fit(self, build: Build, release: str, hosts: Hosts, inputs: PlannerInput) -> Fit:
        assert build.cuda
        return fit_stack(build.cuda, release, hosts, inputs)

    def needs_package(self, name: str) -> bool:
        return name in ("tensorflow", "tensorflow-gpu")

    def is_set_up_in(self, names: Collection[str]) -> bool:
        # PyTorch brings NVIDIA wheels too, but not this one.
        return any(cuda_family(name) == "nvidia-cuda-nvcc" for name in names)

    def hook_config(self, root: Path, site_packages: Path, wheels: Path, plan: PlanRecord) -> dict[str, object]:
        def relative(paths: Iterable[Path]) -> list[str]:
            return [Path(os.path.relpath(path, site_packages)).as_posix() for path in paths]

        folder = root / aliases.FOLDER
        own_nccl = (version for name, version in stack_of(plan).items() if cuda_family(name) == "nvidia-nccl")
        return {
            "libraries": relative(toolkit.libraries_in_load_order(wheels)),
            "aliases": relative(folder / name for name in aliases.for_libraries(wheels, plan)),
            "cudnn_parts": relative(toolkit.cudnn_parts_in_load_order(wheels)),
            "cudnn_aliases": relative(folder / name for name in aliases.for_cudnn_parts(wheels, plan)),
            "capabilities": sorted(plan.served_capabilities),
            "ptxas_on_path": bool(plan.cuda and plan.cuda.ptxas_on_path),
            "private_nccl": next(own_nccl, None) if wheels != site_packages else None,
        }

    def hook_libraries(self, root: Path, wheels: Path, plan: PlanRecord) -> dict[Path, bytes]:
        return aliases.files(root, wheels, plan)

    def files_are_whole(self, root: Path, wheels: Path) -> bool:
        return toolkit.toolkit_is_whole(root / toolkit.FOLDER, wheels)

    def write_files(self, root: Path, wheels: Path) -> None:
        toolkit.build_toolkit(root / toolkit.FOLDER, wheels)
        aliases.remove_aliases(root)  # those of an earlier stack

    def remove_files(self, root: Path) -> None:
        toolkit.remove_toolkit(root / toolkit.FOLDER)
        aliases.remove_aliases(root)


def _required_gpus(hosts: Hosts) -> list[Gpu]:
    return [host.gpus[index] for host in hosts for index in host.required]
