"""Gives a library a second name, for code that asks the loader for a name that no file of the stack has.

An alias is an empty library with that name, which needs the real one. Once the hook has loaded it, the loader answers
with it, and finds each function in the real one. Unlike a link, it names no folder, so it also suits the driver.
"""

import struct
from pathlib import Path

from tfsetup.accelerators.cuda import toolkit
from tfsetup.accelerators.cuda.wheels import cuda_family, stack_of
from tfsetup.model.records import PlanRecord
from tfsetup.system import trees

FOLDER = "tfsetup/stack/aliases"  # in the environment's root
_ELF_MACHINES = {"linux-x86_64": 62, "linux-aarch64": 183}
_HEADER, _SEGMENT, _ENTRY = struct.Struct("<16sHHIQQQIHHHHHH"), struct.Struct("<IIQQQQQQ"), struct.Struct("<QQ")
_LOAD, _DYNAMIC, _GNU_STACK = 1, 2, 0x6474E551
_NEEDED, _HASH, _STRTAB, _SYMTAB, _STRSZ, _SYMENT, _SONAME = 1, 4, 5, 6, 10, 11, 14
_SHARED_OBJECT, _READ_WRITE, _LARGEST_PAGE, _SYMBOL_SIZE = 3, 6, 2**16, 24


def for_libraries(wheels: Path, plan: PlanRecord) -> dict[str, str]:
    """Each name, with the library that it stands for."""
    aliases = dict(plan.cuda.aliases) if plan.cuda else {}
    if any(part.name.endswith(".so.8") for part in toolkit.cudnn_parts_in_load_order(wheels)):
        # cuDNN 8 asks for these without a version, and aborts at the first convolution if one is missing.
        aliases["libcuda.so"] = "libcuda.so.1"
        for nvrtc in toolkit.libraries_named(wheels, "nvrtc"):
            aliases["libnvrtc.so"] = nvrtc.name
    return aliases if plan.platform in _ELF_MACHINES else {}


def for_cudnn_parts(wheels: Path, plan: PlanRecord) -> dict[str, str]:
    """cuDNN 9 first asks for its parts by their full version, which finds a system's copy of that version."""
    versions = (version for name, version in stack_of(plan).items() if cuda_family(name) == "nvidia-cudnn")
    full = ".".join(next(versions, "").split(".")[:3])
    parts = [part.name for part in toolkit.cudnn_parts_in_load_order(wheels) if part.name.endswith(".so.9")]
    is_possible = full.startswith("9.") and plan.platform in _ELF_MACHINES
    return {part.removesuffix("9") + full: part for part in parts} if is_possible else {}


def files(root: Path, wheels: Path, plan: PlanRecord) -> dict[Path, bytes]:
    aliases = for_libraries(wheels, plan) | for_cudnn_parts(wheels, plan)
    return {root / FOLDER / name: _library(name, real, _ELF_MACHINES[plan.platform]) for name, real in aliases.items()}


def remove_aliases(root: Path) -> None:
    trees.remove(root / FOLDER)


def _library(name: str, needed: str, machine: int) -> bytes:
    """The smallest 64-bit ELF library: its headers, a dynamic section, and empty tables of symbols."""
    strings = f"\0{name}\0{needed}\0".encode()
    symbols, hashes = bytes(_SYMBOL_SIZE), struct.pack("<4I", 1, 1, 0, 0)
    dynamic_at, dynamic_size = _HEADER.size + 3 * _SEGMENT.size, 8 * _ENTRY.size
    symbols_at = dynamic_at + dynamic_size
    hashes_at = symbols_at + len(symbols)
    strings_at = hashes_at + len(hashes)
    size = strings_at + len(strings)
    entries = {_SONAME: 1, _NEEDED: len(name) + 2, _SYMTAB: symbols_at, _SYMENT: _SYMBOL_SIZE, _HASH: hashes_at}
    entries |= {_STRTAB: strings_at, _STRSZ: len(strings), 0: 0}
    sizes = (_HEADER.size, _SEGMENT.size, 3, 0, 0, 0)
    parts = [
        _HEADER.pack(b"\x7fELF\x02\x01\x01", _SHARED_OBJECT, machine, 1, 0, _HEADER.size, 0, 0, *sizes),
        _SEGMENT.pack(_LOAD, _READ_WRITE, 0, 0, 0, size, size, _LARGEST_PAGE),
        _SEGMENT.pack(_DYNAMIC, _READ_WRITE, dynamic_at, dynamic_at, dynamic_at, dynamic_size, dynamic_size, 8),
        _SEGMENT.pack(_GNU_STACK, _READ_WRITE, 0, 0, 0, 0, 0, 16),  # or the loader makes the stack executable
        *(_ENTRY.pack(*entry) for entry in entries.items()),
    ]
    return b"".join([*parts, symbols, hashes, strings])
