"""The values of options as people type them: versions, devices and sizes."""

import os
import re
from collections.abc import Mapping

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from tfsetup.model.errors import BadInput
from tfsetup.model.request import NIGHTLY

_MAX_LENGTH = 200
_CLAUSE = re.compile(r"(===|==|!=|~=|<=|>=|<|>|=)?v?([0-9][0-9a-z.*]*)")


def parse_release(text: str) -> str:
    """--tf as a specifier set. A minor release stands for all its patches: `<=2.19` includes 2.19.1."""
    cleaned = re.sub(r"^(tensorflow|tf)[-\s]*", "", text.strip().strip("'\"").lower())
    if cleaned in ("latest", "newest", "*"):
        return ""
    if cleaned == "nightly":
        return NIGHTLY
    bad = BadInput(
        "bad-release",
        f"--tf {text[:_MAX_LENGTH]!r} is not a TensorFlow version",
        "Write it as 2.19, 2.19.1, '>=2.18,<2.21', latest or nightly.",
    )
    parts = re.split(r"\s*,\s*|(?<=[0-9*])\s+", cleaned) if len(cleaned) <= _MAX_LENGTH else [""]
    matches = [match for part in parts if (match := _CLAUSE.fullmatch(part.replace(" ", "")))]
    if len(matches) < len(parts) or (len(parts) > 1 and not all(match[1] for match in matches)):
        raise bad
    try:
        specifiers = SpecifierSet(",".join(_clause(match[1], match[2]) for match in matches))
        for specifier in specifiers:
            Version(specifier.version.removesuffix(".*"))  # after ===, a specifier takes any text
        return str(specifiers)
    except (InvalidSpecifier, InvalidVersion):
        raise bad from None


def _clause(operator: str | None, version: str) -> str:
    operator = "==" if operator in (None, "=") else operator
    version = re.sub(r"\.x$", ".*", version)
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", version):
        return f"{operator}{version}"
    if operator in ("==", "!="):
        return f"{operator}{version}.*"
    if operator in ("<=", ">"):
        *head, last = version.split(".")
        return ("<" if operator == "<=" else ">=") + ".".join([*head, str(int(last) + 1)])
    return f"{operator}{version}"


def parse_python(text: str) -> str:
    """--python as a version ("3.11", "3.11.7"), or else as the absolute path of an interpreter."""
    if match := re.fullmatch(r"(?i)(?:c?python|py)?[-@ ]?v?(3\.[0-9]{1,2}(?:\.[0-9]{1,3})?)", text.strip()):
        return match[1]
    import shutil

    path = os.path.expanduser(text)
    found = path if os.path.isfile(path) else shutil.which(path)
    if not found:
        raise BadInput(
            "bad-python",
            f"--python {text!r} is neither a version nor an interpreter",
            "Give a version such as 3.12, or the path of a python program.",
        )
    return os.path.abspath(found)


def parse_driver(text: str) -> str:
    match = re.fullmatch(r"(?i)[rv]?([0-9]{3,4}(?:\.[0-9]{1,4}){0,2})", text.strip())
    if not match:
        raise BadInput(
            "bad-driver",
            f"--assume-driver {text!r} is not a driver version",
            "Give the driver's version as nvidia-smi shows it, such as 550.54.15, and not a CUDA version.",
        )
    return match[1]


def refuse_together(one_of: Mapping[str, object], none_of: Mapping[str, object] | None = None) -> None:
    """At most one of `one_of` may be given, and with it none of `none_of`. Each maps an option to its value."""
    first = [name for name, value in one_of.items() if value]
    given = first + [name for name, value in (none_of or {}).items() if value]
    if first and len(given) > 1:
        raise BadInput("usage", f"{given[0]} cannot go with {given[1]}", "Give one of them.")


_MIB_PER_UNIT = {"m": 1, "g": 1024, "t": 1024**2}
_SMALLEST_MIB, _LARGEST_MIB = 64, 16 * 1024**2


def parse_memory_limit(text: str) -> str:
    """As "4096MiB" or "50%". GB means GiB, as it does on a graphics card's box."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,6})?) ?(%|([mgt])(?:i?b)?)", text.strip().lower())
    if match and match[2] == "%" and 1 <= float(match[1]) <= 100:
        return f"{float(match[1]):g}%"
    mib = round(float(match[1]) * _MIB_PER_UNIT[match[3]]) if match and match[3] else 0
    if _SMALLEST_MIB <= mib <= _LARGEST_MIB:
        return f"{mib}MiB"
    raise BadInput(
        "bad-memory-limit",
        f"--memory-limit {text!r} is not a usable size",
        "Give a size with its unit, from 64MiB to 16TiB (4GiB), or a share from 1% to 100% (50%).",
    )


_INDEX = re.compile(r"[0-9]{1,4}")
_UUID = re.compile(r"(?i)(GPU|MIG)-((?:GPU-)?[0-9a-f][0-9a-f/-]{0,60})")
_FIX = "Give indices (0,1), UUIDs (GPU-8f2c...) or all. `tfsetup detect` lists them."


def parse_devices(text: str) -> tuple[str, ...]:
    """CUDA silently drops what follows a bad entry, and sees no GPU after a repeated one, so both are refused."""
    words = text.replace(",", " ").split()
    if [word.lower() for word in words] == ["all"]:
        return ("all",)
    if words in ([], ["-1"], ["none"]):
        raise BadInput("bad-devices", f"--devices {text!r} names no GPU", "To use no GPU: --cpu")
    devices = tuple(_parse_device(word) for word in words)
    if len(set(devices)) < len(devices):
        raise BadInput("bad-devices", f"--devices {text!r} names a GPU twice", _FIX)
    if len({device.isdigit() for device in devices}) > 1:
        raise BadInput("bad-devices", f"--devices {text!r} mixes indices and UUIDs, which CUDA does not allow", _FIX)
    return devices


def _parse_device(word: str) -> str:
    if _INDEX.fullmatch(word):
        return str(int(word))
    if match := _UUID.fullmatch(word):
        return f"{match[1].upper()}-{match[2].lower().replace('gpu', 'GPU')}"
    raise BadInput("bad-devices", f"{word!r} in --devices is neither an index nor a UUID", _FIX)
