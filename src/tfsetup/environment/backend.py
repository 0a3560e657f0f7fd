"""Which accelerator an environment is for."""

from collections.abc import Iterable

from tfsetup.accelerators.base import Accelerator
from tfsetup.accelerators.known import CPU, CUDA, METAL, ROCM, accelerator_of
from tfsetup.model.machine import Machine
from tfsetup.model.records import Manifest
from tfsetup.model.requirement import OFFICIAL_BUILDS, TENSORFLOW_BUILDS
from tfsetup.packages.installed import Package

_BUILDS_WITHOUT_CUDA = ("tensorflow-cpu", "tf-nightly-cpu", "intel-tensorflow")
_ROCM_BUILDS = ("tensorflow-rocm", "tf-nightly-rocm")
_PLATFORM_OF_CUDA_WHEELS = "linux-x86_64"
_LAST_WITH_CUDA_ON_WINDOWS = (2, 10)


def intended_accelerator(manifest: Manifest | None, packages: Iterable[Package], machine: Machine) -> Accelerator:
    """The manifest's accelerator, or else the one that the installed build can use. The device may be absent."""
    if manifest:
        return accelerator_of(manifest.plan)
    by_name = {package.name: package for package in packages}
    if machine.os == "macos":
        return METAL if METAL.is_set_up_in(by_name) else CPU
    return _accelerator_of_builds(by_name, machine)


def _accelerator_of_builds(by_name: dict[str, Package], machine: Machine) -> Accelerator:
    builds = [package for name, package in by_name.items() if name in TENSORFLOW_BUILDS and package.is_valid]
    if by_name.keys() & _ROCM_BUILDS or any("+rocm" in build.version for build in builds):
        return ROCM
    if not builds:
        return CUDA if machine.platform == _PLATFORM_OF_CUDA_WHEELS else CPU
    return CUDA if any(_has_cuda(build, machine) for build in builds) else CPU


def usable_accelerator(manifest: Manifest | None, packages: Iterable[Package], machine: Machine) -> Accelerator:
    """What TensorFlow should be able to use here and now."""
    intended = intended_accelerator(manifest, packages, machine)
    # A Jetson always has its GPU, even where CUDA does not answer.
    return intended if intended.is_present(machine) or (intended is CUDA and machine.jetson) else CPU


def is_official(build: Package) -> bool:
    """False for conda's, a vendor's or a nightly build."""
    return build.name in OFFICIAL_BUILDS and not build.from_conda and "+" not in build.version


def _has_cuda(build: Package, machine: Machine) -> bool:
    if build.name in _BUILDS_WITHOUT_CUDA:
        return False
    if machine.os == "windows":
        return build.parsed_version.release[:2] <= _LAST_WITH_CUDA_ON_WINDOWS
    return machine.platform == _PLATFORM_OF_CUDA_WHEELS or machine.jetson or not is_official(build)
