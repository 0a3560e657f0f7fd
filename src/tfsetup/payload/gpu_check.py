"""Warns at `import tensorflow` if this machine has a GPU that the venv's stack cannot serve.

tfsetup adds this file to the start-up hook of a CUDA venv. The rules of startup.py hold here too.
"""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Mapping


def _gpu_capabilities() -> "list[str]":
    """From NVML, since starting CUDA here would break a later fork. Empty if it does not answer."""
    import ctypes

    try:
        nvml = ctypes.CDLL("nvml.dll" if os.name == "nt" else "libnvidia-ml.so.1")
    except OSError:
        return []
    count, major, minor, handle = ctypes.c_uint(), ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
    if nvml.nvmlInit_v2():
        return []
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    found = []
    for index in range(count.value):
        failed = nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle))
        failed = failed or nvml.nvmlDeviceGetCudaComputeCapability(handle, ctypes.byref(major), ctypes.byref(minor))
        found.append("" if failed else f"{major.value}.{minor.value}")
    nvml.nvmlShutdown()
    return found


def unserved(present: "list[str]", served: "Collection[str]", environment: "Mapping[str, str]") -> "list[str]":
    """Those of the machine's capabilities that a process would certainly use, and that its stack cannot serve."""
    others = [capability for capability in present if capability and capability not in served]
    visible = environment.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return others
    entries = [entry.strip() for entry in visible.split(",")]
    if entries[0] in ("", "-1"):
        return []
    if environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" and all(entry.isdigit() for entry in entries):
        return [
            capability for index, capability in enumerate(present) if str(index) in entries and capability in others
        ]
    return others if len(others) == len(present) else []  # the list is in an order that only CUDA knows


def check_gpus(served: "list[str]", warn: "Callable[[str], None]") -> None:
    others = ", ".join(sorted(set(unserved(_gpu_capabilities(), served, os.environ))))
    if others:
        warn(f"this venv's CUDA stack cannot serve this machine's GPU (capability {others}). Run: tfsetup status")
