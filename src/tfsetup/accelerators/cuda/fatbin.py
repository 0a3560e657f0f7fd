"""Reads which GPUs a CUDA library holds code for, from the headers of the fat binaries inside it."""

import mmap
import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

MAGIC = bytes.fromhex("50ed55ba01001000")
_FAT_HEADER = struct.Struct("<8xQ")  # the magic, and the length of the entries
_ENTRY_HEADER = struct.Struct("<H2xIQ8xHHI")  # kind, header size, payload size, minor, major, architecture
_PTX, _MACHINE_CODE = 1, 2

Pair = tuple[int, int]


@dataclass(frozen=True)
class FatBinary:
    """One group of kernels, compiled for several GPUs. Capabilities and versions are (major, minor)."""

    machine_code: frozenset[Pair]
    ptx: frozenset[tuple[Pair, Pair]]  # (capability, PTX version)

    def has_machine_code_for(self, gpu: Pair) -> bool:
        return any(major == gpu[0] and minor <= gpu[1] for major, minor in self.machine_code)

    def ptx_version_for(self, gpu: Pair) -> Pair | None:
        """The version of the PTX that the driver would compile for `gpu`: that of the nearest capability."""
        usable = [entry for entry in self.ptx if entry[0] <= gpu]
        return max(usable)[1] if usable else None

    def serves(self, gpu: Pair) -> bool:
        return self.has_machine_code_for(gpu) or self.ptx_version_for(gpu) is not None


class Entry(NamedTuple):
    """One module's code for one GPU."""

    is_ptx: bool
    capability: Pair
    version: Pair
    start: int  # of its header in the file


def read_fat_binaries(library: Path) -> Counter[FatBinary]:
    """Each kind of fat binary in `library`, with how many there are of it. A library without GPU code has none."""
    return Counter(map(summary_of, modules_of(library)))


def lacks_code_for(library: Path, gpu: Pair) -> bool:
    """Whether `library` has GPU code, and none of it runs on `gpu`. Many kernels are meant for one GPU only."""
    has_code = False
    for module in modules_of(library):
        if summary_of(module).serves(gpu):
            return False
        has_code = True
    return has_code


def summary_of(module: list[Entry]) -> FatBinary:
    machine_code = frozenset(entry.capability for entry in module if not entry.is_ptx)
    return FatBinary(machine_code, frozenset((entry.capability, entry.version) for entry in module if entry.is_ptx))


def modules_of(library: Path) -> Iterator[list[Entry]]:
    with library.open("rb") as file:
        if file.read(1):  # an empty file cannot be mapped
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                yield from _scan(data)


def _scan(data: mmap.mmap) -> Iterator[list[Entry]]:
    position = 0
    while (found := data.find(MAGIC, position)) >= 0:
        position = found + _FAT_HEADER.size
        if position > len(data):
            return
        end = position + _FAT_HEADER.unpack_from(data, found)[0]
        # The magic also turns up in code that checks for it.
        if end <= len(data) and (module := _read_entries(data, position, end)):
            yield module
            position = end


def _read_entries(data: mmap.mmap, position: int, end: int) -> list[Entry]:
    entries = []
    while position + _ENTRY_HEADER.size <= end:
        kind, header_size, payload_size, minor, major, architecture = _ENTRY_HEADER.unpack_from(data, position)
        if kind in (_PTX, _MACHINE_CODE):
            entries.append(Entry(kind == _PTX, divmod(architecture, 10), (major, minor), position))
        position += header_size + payload_size
        if header_size < _ENTRY_HEADER.size or position > end:
            return []
    return entries
