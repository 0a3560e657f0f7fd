"""Drafts a recipe's [cuda] table from TensorFlow's wheel and NVIDIA's."""

import re
from collections.abc import Iterable

from msgspec.structs import replace
from packaging.version import Version

from recipe_tools import Unfit
from recipe_tools.contents import Contents, contents_of, contents_of_conda
from recipe_tools.gpu_code import common_code
from recipe_tools.wheels import Target
from tfsetup.accelerators.cuda.fatbin import FatBinary
from tfsetup.model.base import minor_of, numbers
from tfsetup.recipes.gpus import gpu_table
from tfsetup.recipes.schema import Cuda, Limit, Stack

PLATFORM = "linux-x86_64"
_UNUSED_WHEELS = re.compile(r"tensorrt|nvidia-nvshmem")
_UNUSED_LIBRARIES = re.compile(r"(lib)?(cufftw|cusolverMg|checkpoint|nvblas|npp\w+|nvjpeg|nvgraph)(\.|64_)")


def draft_cuda(target: Target, version: str, previous: Cuda | None, distribution: str = "tensorflow") -> Cuda:
    """Keeps the stacks' order, packages and sources, the faults and the limits of `previous`, and reads the rest."""
    tensorflow = contents_of(target, distribution, version)
    machine_code, ptx = common_code(set().union(*tensorflow.libraries.values()))
    if previous:
        stacks = tuple(read_stack(target, stack) for stack in previous.stacks)
        drafted = replace(previous, machine_code=machine_code, ptx=ptx, stacks=stacks)
    else:
        stack = read_stack(target, _lowest_of_extra(target, version))
        cudnn = next(pinned for name, pinned in stack.packages.items() if "cudnn" in name)
        built_with = minor_of(tensorflow.cuda_config["TF_CUDA_VERSION"])
        drafted = Cuda(built_with, ".".join(cudnn.split(".")[:3]), machine_code, ptx, "read", (stack,))
    return replace(drafted, limits=_missing_floors(drafted) + drafted.limits)


def _missing_floors(cuda: Cuda) -> tuple[Limit, ...]:
    lowest: dict[str, Version] = {}
    for name, pinned in (pin for stack in cuda.stacks for pin in stack.packages.items()):
        lowest[name] = min(Version(pinned), lowest.get(name, Version(pinned)))
    limited = {limit.package for limit in cuda.limits if not limit.gpus}
    return tuple(
        Limit(name, f">={floor},<{floor.major + 1}", "TensorFlow was built for this series", "read")
        for name, floor in lowest.items()
        if name not in limited
    )


def _lowest_of_extra(target: Target, version: str) -> Stack:
    """The lowest versions that TensorFlow's own `and-cuda` extra allows. They are a start, and no evidence."""
    plain = target.needs("tensorflow", version)
    packages = {
        need.name: str(min(need.specifier.filter(target.versions(need.name))))
        for need in target.needs("tensorflow", version, extra="and-cuda")
        if need not in plain and not _UNUSED_WHEELS.match(need.name)
    }
    runtime = next((pinned for name, pinned in packages.items() if "cuda-runtime" in name), None)
    if runtime is None:
        raise Unfit(f"TensorFlow {version} has no `and-cuda` extra to start from: write a stack into its recipe")
    return Stack(f"cuda-{minor_of(runtime)}", (), packages, 0, "read")


def read_stack(target: Target, stack: Stack) -> Stack:
    packages = stack.packages
    if stack.conda:  # it has no ptxas, so the driver compiles for XLA
        libraries = _used_libraries(contents_of_conda(name, packages[name], file) for name, file in stack.conda.items())
        held = (gpu for gpu in gpu_table().capabilities if all(_holds_code(library, gpu) for library in libraries))
        return replace(stack, capabilities=tuple(sorted(held, key=numbers)))
    libraries = _used_libraries(contents_of(target, *pin) for pin in packages.items())
    # ptxas.exe cannot be run here, so the same version for Linux is asked.
    compilers = [contents_of(Target(PLATFORM, target.python), *pin) for pin in packages.items() if "nvcc" in pin[0]]
    known = sorted({gpu for wheel in compilers for gpu in wheel.ptxas_knows}, key=numbers)
    served = tuple(gpu for gpu in known if all(_holds_code(library, gpu) for library in libraries))
    if not served:
        raise Unfit(f"no GPU is known to the ptxas of stack {stack.name} and has code in all of its libraries")
    min_glibc = target.oldest_system(packages) if target.platform == PLATFORM else None
    size = target.download_bytes(packages)
    return replace(stack, capabilities=served, download_bytes=size, evidence="read", min_glibc=min_glibc)


def _used_libraries(packages: Iterable[Contents]) -> list[set[FatBinary]]:
    libraries = (library for package in packages for library in package.libraries.items())
    return [binaries for name, binaries in libraries if not _UNUSED_LIBRARIES.match(name)]


def _holds_code(library: set[FatBinary], gpu: str) -> bool:
    """NVIDIA builds each kernel only for the GPUs that use it, so one fat binary is enough."""
    major, minor = numbers(gpu)
    return any(binary.has_machine_code_for((major, minor)) for binary in library)
