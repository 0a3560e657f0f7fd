"""Asks the NVIDIA driver what it has. A driver can hang or crash, so this runs in a process of its own.

Usage: driver_probe.py PYNVML_FOLDER [LIBRARY_FOLDER...]
Prints one JSON line for NVML and then one for CUDA, so that the first survives a hang in the second.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import sys
from typing import Any

WINDOWS = os.name == "nt"
CAPABILITY_MAJOR, CAPABILITY_MINOR, VIRTUAL_MEMORY_MANAGEMENT = 75, 76, 102


def load(name: str, folders: list[str]) -> tuple[ctypes.CDLL | None, str | None]:
    """The library, and its folder if the loader needed to be told."""
    for folder in ["", *folders]:
        with contextlib.suppress(OSError):
            return ctypes.CDLL(os.path.join(folder, name)), folder or None
    return None, None


def pci_address(bus_id: str) -> str:
    """As sysfs writes it. NVML pads the domain to eight digits."""
    domain, _, rest = bus_id.lower().partition(":")
    return domain.lstrip("0").rjust(4, "0") + ":" + rest


def optional(query: str, *arguments: Any) -> Any:
    """The answer of a function of NVML, or None if it fails."""
    import pynvml

    try:
        return getattr(pynvml, query)(*arguments)
    except (pynvml.NVMLError, UnicodeError):  # under WSL2, driver 555 answers with garbage for a name
        return None


def mig_uuids(handle: Any) -> list[str]:
    uuids = []
    for slot in range(optional("nvmlDeviceGetMaxMigDeviceCount", handle) or 0):
        instance = optional("nvmlDeviceGetMigDeviceHandleByIndex", handle, slot)
        if instance:
            uuids.append(optional("nvmlDeviceGetUUID", instance))
    return [uuid for uuid in uuids if uuid]


def describe_nvml_device(handle: Any) -> dict[str, Any]:
    if not handle:  # it stays in the list, so that the other GPUs keep their numbers
        return {"name": "NVIDIA GPU that does not answer"}
    capability = optional("nvmlDeviceGetCudaComputeCapability", handle)
    memory = optional("nvmlDeviceGetMemoryInfo", handle)
    pci = optional("nvmlDeviceGetPciInfo", handle)
    mig_mode = optional("nvmlDeviceGetMigMode", handle)
    has_mig = bool(mig_mode and mig_mode[0])
    return {
        "name": optional("nvmlDeviceGetName", handle) or "",
        "uuid": optional("nvmlDeviceGetUUID", handle),
        "compute_capability": capability and f"{capability[0]}.{capability[1]}",
        "memory_bytes": memory and memory.total,
        "pci_address": pci and pci_address(os.fsdecode(pci.busId)),
        "pci_id": f"{pci.pciDeviceId >> 16:04x}" if pci and pci.pciDeviceId else None,
        "mig": has_mig,
        "mig_uuids": mig_uuids(handle) if has_mig else [],
    }


def ask_nvml(folders: list[str]) -> dict[str, Any]:
    import pynvml

    if not WINDOWS:
        load("libnvidia-ml.so.1", folders)  # pynvml asks for it by name, and then gets this copy
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        return {"status": None if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND else error.value}
    handles = [optional("nvmlDeviceGetHandleByIndex", index) for index in range(count)]
    return {
        "status": 0,
        "driver_version": optional("nvmlSystemGetDriverVersion"),
        "cuda_version": optional("nvmlSystemGetCudaDriverVersion"),
        "gpus": [describe_nvml_device(handle) for handle in handles],
    }


def number(function: Any, *arguments: int) -> int | None:
    """The answer of a function of CUDA, or None if it fails."""
    answer = ctypes.c_int()
    return None if function(ctypes.byref(answer), *arguments) else answer.value


def text(function: Any, device: int) -> str:
    answer = ctypes.create_string_buffer(256)
    return "" if function(answer, len(answer), device) else answer.value.decode(errors="replace")


def describe_cuda_device(cuda: ctypes.CDLL, device: int) -> dict[str, Any]:
    major = number(cuda.cuDeviceGetAttribute, CAPABILITY_MAJOR, device)
    minor = number(cuda.cuDeviceGetAttribute, CAPABILITY_MINOR, device)
    vmm = number(cuda.cuDeviceGetAttribute, VIRTUAL_MEMORY_MANAGEMENT, device)
    bus_id = text(cuda.cuDeviceGetPCIBusId, device)
    return {
        "name": text(cuda.cuDeviceGetName, device),
        "compute_capability": f"{major}.{minor or 0}" if major else None,
        "vmm": None if vmm is None else bool(vmm),
        "pci_address": pci_address(bus_id) if bus_id else None,
    }


def ask_cuda(folders: list[str]) -> dict[str, Any]:
    cuda, folder = load("nvcuda.dll" if WINDOWS else "libcuda.so.1", folders)
    if cuda is None:
        return {"status": None}
    status = cuda.cuInit(0)
    count = 0 if status else number(cuda.cuDeviceGetCount) or 0
    devices = [number(cuda.cuDeviceGet, ordinal) for ordinal in range(count)]
    return {
        "status": status,
        "cuda_version": number(cuda.cuDriverGetVersion),
        "library_dir": folder,
        "gpus": [describe_cuda_device(cuda, device) for device in devices if device is not None],
    }


def main() -> None:
    sys.path.append(sys.argv[1])
    for name, ask in (("nvml", ask_nvml), ("cuda", ask_cuda)):
        try:
            print(json.dumps({name: ask(sys.argv[2:])}), flush=True)
        except Exception:
            if name == "cuda":
                raise
            print(json.dumps({name: {"status": 0}}), flush=True)  # NVML is there, and CUDA can name the GPUs
    os._exit(0)  # a driver's own clean-up can take seconds


if __name__ == "__main__":
    main()
