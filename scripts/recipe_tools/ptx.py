"""Gives ptxas the PTX that a driver would have to compile: that of each module without machine code for the GPU."""

import os
import struct
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lz4.block

from recipe_tools import Unfit
from tfsetup.accelerators.cuda.fatbin import Pair, modules_of, summary_of
from tfsetup.model.base import numbers
from tfsetup.system import process

_HEADER = struct.Struct("<4xIQI20xQ8xQ")  # its size, the payload's, the compressed size, flags, the full size
_LZ4 = 0x2000


def check_ptx(venv: Path, capabilities: Sequence[str]) -> int:
    """How many modules there were. Raises Unfit if ptxas refuses one."""
    libraries = [path for path in venv.glob("lib/*/site-packages/tensorflow/**/*.so*") if not path.is_symlink()]
    gpus = [(major, minor) for major, minor in map(numbers, capabilities)]
    modules = dict(module for library in libraries for module in _needed_ptx(library, gpus))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        answers = pool.map(lambda module: _refusal(venv / "cuda/bin/ptxas", *module), modules.items())
        refusals = list(filter(None, answers))
    if refusals or not modules:
        raise Unfit(f"ptxas refuses {len(refusals)} of {len(modules)} modules\n{''.join(refusals[:3])}")
    return len(modules)


def _needed_ptx(library: Path, gpus: Sequence[Pair]) -> Iterator[tuple[bytes, list[Pair]]]:
    """Each text, with the GPUs for which the driver would take it: it takes that of the nearest capability."""
    with library.open("rb") as file:
        for module in modules_of(library):
            by_start: dict[int, list[Pair]] = {}
            for gpu in (gpu for gpu in gpus if not summary_of(module).has_machine_code_for(gpu)):
                if usable := [entry for entry in module if entry.is_ptx and entry.capability <= gpu]:
                    by_start.setdefault(max(usable, key=lambda entry: entry.capability).start, []).append(gpu)
            for start, its_gpus in by_start.items():
                header = _HEADER.unpack(os.pread(file.fileno(), _HEADER.size, start))
                header_size, size, compressed_size, flags, full_size = header
                text = os.pread(file.fileno(), size, start + header_size)
                text = lz4.block.decompress(text[:compressed_size], full_size) if flags & _LZ4 else text
                yield text.rstrip(b"\0"), its_gpus


def _refusal(ptxas: Path, text: bytes, gpus: Sequence[Pair]) -> str:
    """For a virtual GPU, ptxas checks the target and every instruction, and makes no code. That would take hours."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "module.ptx").write_bytes(text)
        for major, minor in gpus:
            # A target such as sm_90a is for that one GPU. ptxas knows it only as a real one.
            is_specific = b".target sm_%d%da" % (major, minor) in text[:1000]
            target = f"sm_{major}{minor}a" if is_specific else f"compute_{major}{minor}"
            done = process.run([ptxas, f"-arch={target}", "module.ptx"], timeout=600, cwd=Path(folder))
            if not done.ok:
                return f"{major}.{minor}: {done.stderr}"
    return ""
