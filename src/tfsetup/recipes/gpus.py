"""NVIDIA GPUs by model name, compute capability and PCI id, from tables/gpus.toml."""

import functools
import itertools
import re
import unicodedata
from typing import Annotated, Literal

import msgspec

from tfsetup.model.base import Capability, Strict, numbers
from tfsetup.model.errors import BadInput
from tfsetup.model.machine import Gpu
from tfsetup.recipes.load import load_table

MAX_NAME_LENGTH = 200

_CAPABILITY = re.compile(
    r"(?:(?:sm|cc|(?:compute[ _-]?)?(?:capability)?)[ _-]?)([0-9]{1,2})\.([0-9])(?:[af]|\+ptx)?"
    r"|(?:sm|cc|compute)[ _-]?([0-9]{1,2})([0-9])[af]?"
)
# What drivers, shops and clouds put around a model's name. None of it changes the capability.
_DECORATION = re.compile(
    r"\(r\)|\(tm\)|\bmig [0-9].*|-[0-9]{1,2}[abcq]$|\b[0-9]{1,3} ?gi?b?\b|nvidia|geforce|tesla"
    r"|\b(?:grid|hgx|gpu|generation|gen|laptop|mobile|with|max-?q|design|server|workstation|founders|edition|sff|lhr"
    r"|nvl|ac|dgxs|mega|pci-?e|sxm[0-9]?|hbm[0-9]e?)\b"
    r"|(?<![a-z])(?:ti|super)+(?![a-z])"
)
# People leave these out, though they can tell two models apart.
_OPTIONAL_WORDS = frozenset(
    ("gt", "gtx", "rtx", "quadro", "pro", "pascal", "ada", "blackwell", "jetson", "agx", "nx", "dgx")
)
_OTHER_VENDORS = re.compile(r"amd|radeon|instinct|\b(?:mi|rx|gfx) ?[0-9]|intel|\barc\b|apple|^m[1-5]\b|\btpu")
_HOW_TO_NAME = "Give a model (T4, 'RTX 4090') or the number from: nvidia-smi --query-gpu=compute_cap --format=csv"


class Family(Strict, frozen=True):
    generation: str
    pci_ids: tuple[Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{4}-[0-9a-f]{4}\Z")], ...] = ()
    models: tuple[str, ...] = ()


class GpuTable(Strict, frozen=True):
    format: Literal[1]
    capabilities: dict[Capability, Family]
    pci_names: dict[str, tuple[str, ...]]


@functools.cache
def gpu_table() -> GpuTable:
    return load_table("gpus", GpuTable)


def capability_of_pci_id(pci_id: str) -> str | None:
    """`pci_id` is a display-class device's id in hexadecimal, as in "1eb8"."""
    try:
        number = int(pci_id, 16)
    except ValueError:
        return None
    for capability, family in gpu_table().capabilities.items():
        if any(int(span[:4], 16) <= number <= int(span[5:], 16) for span in family.pci_ids):
            return capability
    return None


def name_of_pci_id(pci_id: str) -> str:
    for name, ids in gpu_table().pci_names.items():
        if pci_id in ids:
            return name
    capability = capability_of_pci_id(pci_id)
    return f"NVIDIA {generation_of(capability)} GPU" if capability else f"NVIDIA GPU {pci_id}"


def generation_of(capability: str) -> str:
    """As in "Ampere". A capability that the table lacks takes the name of the nearest earlier one of its major."""
    major, minor = numbers(capability)
    known = gpu_table().capabilities
    earlier = (f"{major}.{number}" for number in range(minor, -1, -1))
    return next((known[name].generation for name in earlier if name in known), "unknown")


def parse_gpu(text: str) -> Gpu:
    """The GPU that a model name or a compute capability stands for."""
    if len(text) > MAX_NAME_LENGTH:
        raise BadInput("unknown-gpu", f"a GPU's name has at most {MAX_NAME_LENGTH} characters", _HOW_TO_NAME)
    plain = unicodedata.normalize("NFKC", text.replace("™", " ").replace("®", " "))
    plain = " ".join(re.sub("[\u2010-\u2015]", "-", plain).lower().split()).strip("\"'\u201c\u201d\u2018\u2019 ")
    if match := _CAPABILITY.fullmatch(plain):
        return _gpu_of_capability(f"{int(match[1] or match[3])}.{match[2] or match[4]}")
    key = _squash(_DECORATION.sub(" ", plain.replace("_", " ")))
    matches = _models_named(key)
    if len({gpu.compute_capability for gpu in matches}) > 1:
        raise BadInput(
            "ambiguous-gpu",
            f"{text!r} can mean GPUs of different compute capabilities\n"
            + ", ".join(f"{gpu.name} ({gpu.compute_capability})" for gpu in matches),
            "Give the full name, or the capability in brackets.",
        )
    if not matches:
        raise _unknown(text, plain, key)
    return matches[0]


def _gpu_of_capability(capability: str) -> Gpu:
    known = gpu_table().capabilities
    if capability in known:
        return Gpu(name=f"{known[capability].generation} GPU", compute_capability=capability)
    if numbers(capability)[0] > max(map(numbers, known))[0]:
        return Gpu(name="GPU", compute_capability=capability)
    raise BadInput(
        "unknown-gpu",
        f"no GPU has compute capability {capability}\n"
        f"A capability is not a CUDA version. The known ones are {', '.join(known)}.",
        _HOW_TO_NAME,
    )


def _squash(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _short_forms(model: str) -> set[str]:
    choices = [(word, "") if word in _OPTIONAL_WORDS else (word,) for word in model.lower().split()]
    return {"".join(words) for words in itertools.product(*choices)}


def _all_models() -> list[Gpu]:
    models = []
    for capability, family in gpu_table().capabilities.items():
        models += [Gpu(name=model, compute_capability=capability) for model in family.models]
    return models


def _models_named(key: str) -> list[Gpu]:
    models, families = _all_models(), gpu_table().capabilities
    return (
        [gpu for gpu in models if key == _squash(gpu.name)]
        or [gpu for gpu in models if key in _short_forms(gpu.name)]
        or [gpu for gpu in models if key == f"quadro{_squash(gpu.name)}"]
        or [_gpu_of_capability(name) for name, family in families.items() if key == _squash(family.generation)]
    )


def _unknown(text: str, plain: str, key: str) -> BadInput:
    import difflib

    cause, fix = "", _HOW_TO_NAME
    as_capability = f"{key[:-1]}.{key[-1:]}" if len(key) > 1 else f"{key}.0"
    by_key = {_squash(gpu.name): gpu.name for gpu in _all_models()}
    if as_capability in gpu_table().capabilities:
        cause, fix = "A compute capability has a dot.", f"Write: {as_capability}"
    elif re.search("[,;+]", plain):
        cause, fix = "It looks like a list.", "Repeat --assume-gpu, once for each GPU."
    elif _OTHER_VENDORS.search(plain):
        cause = "Only NVIDIA GPUs can be assumed."
    elif close := difflib.get_close_matches(key, by_key, cutoff=0.7):
        cause = f"The nearest known names are {', '.join(by_key[name] for name in close)}."
    return BadInput("unknown-gpu", f"{text!r} is not a known GPU model or compute capability\n{cause}".strip(), fix)
