"""Machine files: the output of `tfsetup detect --json`, or the same written by hand."""

import difflib
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tfsetup.model.base import decode, parse_json
from tfsetup.model.errors import BadInput
from tfsetup.model.machine import Driver, Gpu, Libc, Machine
from tfsetup.system.files import read_user_text

_FIX = "Correct it, or write a new one on that machine: tfsetup detect --json > machine.json"
_OTHER_SPELLINGS = {
    "amd64": "x86_64",
    "x64": "x86_64",
    "x86-64": "x86_64",
    "arm64": "aarch64",
    "darwin": "macos",
    "osx": "macos",
    "win32": "windows",
}


def read_machine(path: Path) -> Machine:
    data = parse_json(read_user_text(path, "machine file"), str(path), _FIX)
    if isinstance(data, dict):
        data = _tidied(data, path)
    machine = decode(data, Machine, str(path), _FIX, version_key="schema")
    return replace(machine, gpus=tuple(map(_completed, machine.gpus)))


def _tidied(data: dict[str, Any], path: Path) -> dict[str, Any]:
    _refuse_misspelt_keys(data, Machine, path)
    for key, kind in (("gpus", Gpu), ("driver", Driver), ("libc", Libc)):
        value = data.get(key)
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict):
                _refuse_misspelt_keys(item, kind, path)
                if isinstance(item.get("compute_capability"), float):
                    item["compute_capability"] = str(item["compute_capability"])
    for key in ("os", "arch"):
        if isinstance(data.get(key), str):
            word = data[key].strip().lower()
            data[key] = _OTHER_SPELLINGS.get(word, word)
    return {key: value for key, value in data.items() if value is not None}


def _refuse_misspelt_keys(data: dict[str, Any], kind: type[Machine | Gpu | Driver | Libc], path: Path) -> None:
    """Unknown keys are allowed, as notes. But "gpu" for "gpus" would silently plan for the CPU."""
    absent = [key for key in kind.__struct_fields__ if key not in data]
    for key in data.keys() - kind.__struct_fields__:
        if meant := difflib.get_close_matches(key.lower()[:100], absent, n=1, cutoff=0.85):
            raise BadInput("malformed-file", f"{path}: unknown key `{key}`; did you mean `{meant[0]}`?", _FIX)


def _completed(gpu: Gpu) -> Gpu:
    gpu = replace(gpu, vendor=gpu.vendor.strip().lower(), name=" ".join(gpu.name.split()))
    if gpu.vendor != "nvidia" or gpu.compute_capability or not gpu.name:
        return gpu
    from tfsetup.recipes.gpus import parse_gpu

    try:
        return replace(gpu, compute_capability=parse_gpu(gpu.name).compute_capability)
    except BadInput:
        return gpu  # the planner says that its capability is unknown
