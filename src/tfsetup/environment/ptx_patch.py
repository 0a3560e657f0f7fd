"""Corrects the one letter that keeps TensorFlow 2.18 to 2.20 from Blackwell GPUs, and puts it back.

Their generated kernels say `.target sm_90a`, which the driver compiles for no later GPU. They use nothing of that
target, and 2.21 says `sm_90`. The line is a literal in each compressed module, so a space can replace the letter.
"""

import mmap
import os
from collections.abc import Mapping
from pathlib import Path

from tfsetup.environment.records import write_record
from tfsetup.environment.venv import Venv
from tfsetup.model.errors import Command, InstallFailed
from tfsetup.packages.installed import Package, record_digest, record_hash
from tfsetup.system import trees
from tfsetup.system.files import sha256_of, write_by_rename

LIBRARY = "tensorflow/libtensorflow_cc.so.2"
PUBLISHED, CORRECTED = b"\n.target sm_90a\n", b"\n.target sm_90 \n"
# It holds the published library's hash. It is one of the package's files, so it goes when pip or uv replaces those.
_MARK = "tfsetup-patch"


def is_patched(packages: Mapping[str, Package]) -> bool:
    return "tensorflow" in packages and (packages["tensorflow"].info / _MARK).exists()


def set_patch(stage: Venv, hashes: Mapping[str, str]) -> None:
    """`hashes` are those of a plan. If there are none, the library becomes as it was published."""
    packages = stage.packages()
    if is_patched(packages) == bool(hashes):
        return
    package = packages["tensorflow"]
    mark, files = package.info / _MARK, dict(package.files)
    recorded_mark, library = f"{package.info.name}/{_MARK}", Path(package.path_of(LIBRARY))
    if hashes:
        before, after = _replace_checked(library, PUBLISHED, CORRECTED, hashes)
        write_by_rename(mark, before)
        files[recorded_mark] = (record_hash(before.encode()), str(len(before)))
    else:
        _, after = _replace_checked(library, CORRECTED, PUBLISHED, {sha256_of(library): mark.read_text()})
        mark.unlink()
        files.pop(recorded_mark, None)
    files[LIBRARY] = (record_digest(bytes.fromhex(after)), str(library.stat().st_size))
    write_record(package, files)


def _replace_checked(library: Path, old: bytes, new: bytes, hashes: Mapping[str, str]) -> tuple[str, str]:
    """Returns the hashes before and after. It works on a copy, since the file is a link into uv's cache."""
    before = sha256_of(library)
    if before in hashes:
        copy = library.with_name(f"{library.name}.tfsetup-partial")
        trees.duplicate(library, copy, link=False)
        replace_in_file(copy, old, new)
        if sha256_of(copy) == hashes[before]:
            os.replace(copy, library)
            return before, hashes[before]
    raise InstallFailed(
        "hash-mismatch",
        f"{LIBRARY} is not a build that tfsetup knows how to correct for this GPU",
        ["Install the published wheel again, or take a later release.", Command("See them", ("recipes",))],
    )


def replace_in_file(path: Path, old: bytes, new: bytes) -> None:
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        position = 0
        while (position := content.find(old, position)) >= 0:
            content[position : position + len(new)] = new
