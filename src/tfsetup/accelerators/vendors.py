"""The way to a GPU that only its vendor's build of TensorFlow can use. The facts are in vendors.toml."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from packaging.specifiers import SpecifierSet

from tfsetup.model.base import Strict
from tfsetup.model.errors import Command, Step
from tfsetup.model.machine import Gpu, Machine, gpu_name
from tfsetup.system.files import load_data
from tfsetup.system.templates import fill

_JETSON_WHEELS = "https://developer.download.nvidia.com/compute/redist/jp/"


class _Route(Strict, frozen=True):
    needs: str
    commands: tuple[str, ...]
    venv: str = ""  # the one that the commands make
    check: str = ""  # how to verify the result, where that is no venv


class _AmdTargets(Strict, frozen=True):
    targets: tuple[str, ...]
    verdict: str
    route: str


class _JetPack(Strict, frozen=True):
    l4t: str
    jetpack: str
    route: str | None = None


class _Table(Strict, frozen=True):
    format: Literal[1]
    routes: dict[str, _Route]
    amd: tuple[_AmdTargets, ...]
    jetson: tuple[_JetPack, ...]


@dataclass(frozen=True)
class VendorRoute:
    message: str
    steps: tuple[Step, ...]
    has_build: bool = True  # False where it is known that no build serves the GPU


@functools.cache
def _table() -> _Table:
    return load_data(Path(__file__).with_name("vendors.toml"), _Table)


def vendor_route(machine: Machine) -> VendorRoute | None:
    """None if the machine has no GPU, or one that TensorFlow's own wheels are made for."""
    if machine.os != "linux":
        return None
    if machine.jetson:
        return _for_jetson(machine)
    if machine.nvidia_gpus:
        return for_arm_server(machine.platform) if machine.arch == "aarch64" else None
    routes = [_for_amd(gpu) for gpu in machine.gpus if gpu.vendor == "amd"]
    return max(routes, key=lambda route: route.has_build, default=None)  # a card, before the CPU's own graphics


def for_arm_server(platform: str) -> VendorRoute:
    message = f"TensorFlow's wheels for {platform} are built without CUDA\nNVIDIA's build is an image on NGC."
    return VendorRoute(message, _steps("ngc", "NVIDIA"))


def _for_amd(gpu: Gpu) -> VendorRoute:
    needs = "needs AMD's ROCm build of TensorFlow, which tfsetup does not install"
    if gpu.gfx is None:
        step = "To learn whether tensorflow-rocm serves it, load the amdgpu driver and run this command again."
        return VendorRoute(f"the {gpu_name(gpu)} {needs}\nIts gfx target is not known.", (step,))
    known = next((row for row in _table().amd if gpu.gfx in row.targets), None)
    if known is None:
        served = ", ".join(target for row in _table().amd for target in row.targets)
        message = f"no build of TensorFlow is known to serve the {gpu_name(gpu)} ({gpu.gfx})"
        return VendorRoute(f"{message}\nAMD's tensorflow-rocm serves {served}.", (), has_build=False)
    message = f"the {gpu_name(gpu)} {needs}\nIts target is {gpu.gfx}, and {known.verdict}."
    return VendorRoute(message, _steps(known.route, "AMD", gfx=gpu.gfx))


def _for_jetson(machine: Machine) -> VendorRoute:
    message = "on Jetson, only NVIDIA's own TensorFlow builds can use the GPU"
    known = next((row for row in _table().jetson if machine.l4t and machine.l4t in SpecifierSet(row.l4t)), None)
    if known is None:
        return VendorRoute(message, (f"Take the wheel for your JetPack from {_JETSON_WHEELS}",))
    message += f"\nThis is JetPack {known.jetpack} (Jetson Linux {machine.l4t})"
    if known.route is None:
        steps = (f"Look for a newer one in {_JETSON_WHEELS}",)
        return VendorRoute(f"{message}, for which no wheel is known.", steps, has_build=False)
    return VendorRoute(f"{message}.", _steps(known.route, "NVIDIA"))


def _steps(name: str, vendor: str, **values: str) -> tuple[Step, ...]:
    route = _table().routes[name]
    lines = [f"Install {vendor}'s build (as reported; tfsetup has not run this). It needs {route.needs}:"]
    lines += (f"  {fill(command, values)}" for command in route.commands)
    check = Command("Then check its GPU", ("verify", "--venv", route.venv)) if route.venv else route.check
    return ("\n".join(lines), check) if check else ("\n".join(lines),)
