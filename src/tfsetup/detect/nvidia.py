"""Asks the NVIDIA driver and the PCI bus for the GPUs, and names the fault if CUDA cannot start."""

import contextlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from tfsetup import payload
from tfsetup.detect.linux import nvidia_cards
from tfsetup.detect.sysfs import read_bytes, read_text
from tfsetup.detect.windows import system_folder
from tfsetup.model.base import Value
from tfsetup.model.codes import FindingCode
from tfsetup.model.findings import catalogue
from tfsetup.model.machine import Driver, DriverFault, Gpu, Machine
from tfsetup.system.process import Child, Finished

SECONDS_TO_ANSWER = 30  # each card adds half of this, because a cold driver starts the cards one by one

_DRIVER_VERSION = re.compile(r"(?<![\w.])[0-9]{2,4}(\.[0-9]{1,4}){1,3}(?![0-9.])")
_LIBRARIES = ("libcuda.so.1", "libnvidia-ml.so.1")
_SEARCHED_BY_LOADER = ("lib", "lib64", "usr/lib", "usr/lib64", "usr/lib/{arch}-linux-gnu")
_OFF_THE_LOADERS_PATH = (
    "usr/lib/wsl/lib",
    "usr/local/nvidia/lib64",
    "usr/local/nvidia/lib",
    "run/opengl-driver/lib",
    ".singularity.d/libs",
    "usr/lib/{arch}-linux-gnu/nvidia/current",
    "usr/lib/{arch}-linux-gnu/nvidia",
    "usr/lib/{arch}-linux-gnu/tegra",
)


class Answer(Value, frozen=True):
    """What one of the two libraries said. `status` is its initialisation's result, and None if it is missing."""

    status: int | None
    driver_version: str | None = None
    cuda_version: int | None = None
    library_dir: str | None = None
    gpus: tuple[Gpu, ...] = ()


class Answers(Value, frozen=True):
    nvml: Answer = Answer(None)
    cuda: Answer = Answer(None)
    cut_short: Finished | None = None  # the child, if it ended before both had answered
    seconds: float = 0  # the time that it had


@contextlib.contextmanager
def query_driver(root: Path, os_name: str, arch: str) -> Iterator[Callable[[], Answers]]:
    """Start the questions, and yield a function that waits for the answers."""
    folders = _holding_a_library([root / folder.format(arch=arch) for folder in _OFF_THE_LOADERS_PATH])
    if not folders and not _loader_may_find_a_library(root, os_name, arch):
        yield Answers
        return
    pynvml = importlib.util.find_spec("pynvml")
    assert pynvml and pynvml.origin
    script = Path(payload.__file__).with_name("driver_probe.py")
    env = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    command: list[str | Path] = [sys.executable, "-I", "-S", script, Path(pynvml.origin).parent, *folders]
    seconds = SECONDS_TO_ANSWER * (1 + len(nvidia_cards(root)) / 2)
    with Child(command, env={**env, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}) as child:
        yield lambda: _read_answers(child.wait(seconds), seconds)


def _holding_a_library(folders: list[Path]) -> list[Path]:
    return [folder for folder in folders if any(os.path.exists(folder / name) for name in _LIBRARIES)]


def _loader_may_find_a_library(root: Path, os_name: str, arch: str) -> bool:
    if os_name != "linux":
        return os_name == "windows" and os.path.exists(system_folder() / "nvcuda.dll")
    folders = [Path(folder) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    folders += [root / folder.format(arch=arch) for folder in _SEARCHED_BY_LOADER]
    named = read_bytes(root / "etc/ld.so.cache", 1 << 24) + os.fsencode(os.environ.get("LD_PRELOAD", ""))
    return any(name.encode() in named for name in _LIBRARIES) or bool(_holding_a_library(folders))


def _read_answers(child: Finished, seconds: float) -> Answers:
    answers: dict[str, Answer] = {}
    for line in child.stdout.splitlines():
        with contextlib.suppress(msgspec.DecodeError):  # a driver may print too
            answers |= msgspec.json.decode(line, type=dict[str, Answer])
    missing = Answer(None)
    cut_short = None if "cuda" in answers else child
    return Answers(answers.get("nvml", missing), answers.get("cuda", missing), cut_short, seconds)


def with_nvidia(machine: Machine, root: Path, answers: Answers) -> Machine:
    cards = nvidia_cards(root)
    # A container sees all of its host's cards on the bus, and the driver numbers only those that it was given.
    listed = answers.nvml.gpus or answers.cuda.gpus or cards
    from_cuda = list(answers.cuda.gpus)
    in_same_place = from_cuda if len(from_cuda) == len(listed) else [Gpu()] * len(listed)
    gpus = tuple(_completed(gpu, from_cuda, same, cards) for gpu, same in zip(listed, in_same_place, strict=True))
    machine = replace(
        machine,
        gpus=gpus + machine.gpus,
        driver=_driver(root, answers),
        driver_library_dir=answers.cuda.library_dir,
        slurm_login=machine.slurm_login and not (answers.nvml.gpus or answers.cuda.gpus),
    )
    return replace(machine, driver_fault=_name_fault(machine, answers))


def _driver(root: Path, answers: Answers) -> Driver | None:
    stated = answers.nvml.driver_version or read_text(root / "proc/driver/nvidia/version").partition("\n")[0]
    if not (version := _DRIVER_VERSION.search(stated)):
        return None
    cuda = answers.cuda.cuda_version or answers.nvml.cuda_version
    return Driver(version[0], f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None)


def _completed(gpu: Gpu, from_cuda: list[Gpu], in_same_place: Gpu, cards: list[Gpu]) -> Gpu:
    def twin_in(others: list[Gpu]) -> Gpu | None:
        return next((other for other in others if gpu.pci_address and other.pci_address == gpu.pci_address), None)

    # Under WSL2 and on virtual GPUs the two libraries may disagree on the address.
    cuda = twin_in(from_cuda) or next((other for other in from_cuda if other.name == gpu.name), in_same_place)
    card = twin_in(cards) or Gpu()
    return replace(
        gpu,
        name=gpu.name or cuda.name or card.name or "NVIDIA GPU",
        compute_capability=gpu.compute_capability or cuda.compute_capability or card.compute_capability,
        vmm=cuda.vmm,
        pci_id=card.pci_id or gpu.pci_id,
        pci_subsystem_id=card.pci_subsystem_id,
        kernel_driver=card.kernel_driver,
    )


_NVML_DRIVER_NOT_LOADED = 9
_NVML_NO_GPU = 28
_CUDA_NO_DEVICE = 100
_WITHOUT_A_MODULE = (None, 34, _CUDA_NO_DEVICE, 999)  # what cuInit can say where no kernel module is loaded

_MESSAGES: dict[FindingCode, str] = {
    "driver-library-mismatch": "the NVIDIA driver's libraries and its loaded kernel module have different versions",
    "gpu-access-denied": "the system does not let this process open the GPU",
    "gpu-lost": "the GPU has stopped answering its driver",
    "libcuda-stub": "a CUDA toolkit's stub library is loaded in place of the driver's",
    "gpu-unavailable": "the GPU is busy or its compute mode forbids new processes",
    "gpu-unlicensed": "the virtual GPU has no licence",
    "fabric-manager-not-running": "the GPUs are joined by NVSwitch, and Fabric Manager is not running",
    "cuinit-unknown-uvm": "CUDA cannot start, most often because /dev/nvidia-uvm is missing or stale after a suspend",
    "mig-without-instances": "the GPU is in MIG mode and has no instance",
    "driver-error": "the NVIDIA driver cannot start",
}
_BY_NVML_STATUS: dict[int | None, FindingCode] = {
    4: "gpu-access-denied",
    15: "gpu-lost",
    16: "gpu-lost",
    17: "gpu-access-denied",
    18: "driver-library-mismatch",
}
_BY_CUDA_STATUS: dict[int | None, FindingCode] = {
    34: "libcuda-stub",
    46: "gpu-unavailable",
    102: "gpu-unlicensed",
    304: "gpu-access-denied",
    802: "fabric-manager-not-running",
    803: "driver-library-mismatch",
    804: "driver-library-mismatch",
    999: "cuinit-unknown-uvm",
}


def _name_fault(machine: Machine, answers: Answers) -> DriverFault | None:
    """`machine` already has its driver and its GPUs."""
    nvml, cuda = answers.nvml.status, answers.cuda.status
    if answers.cut_short:
        return _why_no_answer(answers.cut_short, answers.seconds)
    if machine.jetson and cuda == 0:
        return None  # its NVML is missing or partial
    if nvml in _BY_NVML_STATUS:
        return _of_status(_BY_NVML_STATUS[nvml], "NVML", nvml)
    if machine.driver is None and nvml in (None, _NVML_DRIVER_NOT_LOADED) and cuda in _WITHOUT_A_MODULE:
        return None  # libraries without a kernel module are no driver
    if cuda in (None, _CUDA_NO_DEVICE):
        return _why_no_device(machine, answers)
    if cuda:
        return _of_status(_BY_CUDA_STATUS.get(cuda, "driver-error"), "cuInit", cuda)
    if nvml is None and machine.os == "linux":
        return _missing_library("nvml-missing", "libnvidia-ml.so.1", "utility", machine)
    if nvml in (None, 0, _NVML_DRIVER_NOT_LOADED, _NVML_NO_GPU):
        return None
    return _of_status("driver-error", "NVML", nvml)


def _fault(code: FindingCode, message: str, fix: str = "") -> DriverFault:
    """Without `fix`, it has the general fix for `code`."""
    return DriverFault(code, message, fix or catalogue()[code].fix)


def _of_status(code: FindingCode, call: str, status: int | None) -> DriverFault:
    return _fault(code, f"{_MESSAGES[code]} ({call} error {status})")


def _why_no_answer(child: Finished, seconds: float) -> DriverFault:
    if child.timed_out:
        return _fault("driver-hung", f"the NVIDIA driver did not answer within {seconds:g} seconds")
    return _fault("driver-crashed", f"the process that queried the NVIDIA driver {child.ending}{child.last_error}")


def _why_no_device(machine: Machine, answers: Answers) -> DriverFault | None:
    if not machine.nvidia_gpus:
        return None
    if machine.container and not answers.nvml.gpus:
        message = "the host has an NVIDIA driver, but this container was given no GPU"
        return _fault("gpu-not-visible", message, "Start the container with `--gpus all` (Apptainer: `--nv`).")
    if answers.cuda.status is None:
        return _missing_library("libcuda-missing", "libcuda.so.1", "compute", machine)
    if all(gpu.mig and not gpu.mig_uuids for gpu in machine.nvidia_gpus):
        return _fault("mig-without-instances", _MESSAGES["mig-without-instances"])
    fix = "In a container or a job, ask for a GPU (`--gpus all`, `--gres=gpu:1`). Otherwise see: tfsetup driver"
    return _fault("gpu-not-visible", "the NVIDIA driver is loaded, but offers this process no GPU", fix)


def _missing_library(code: FindingCode, library: str, container_capability: str, machine: Machine) -> DriverFault:
    in_container = f"Start the container with `{container_capability}` in NVIDIA_DRIVER_CAPABILITIES."
    fix = in_container if machine.container else "Install the driver's libraries, in its kernel module's version."
    return _fault(code, f"the NVIDIA driver is loaded, but its library {library} is missing", fix)
