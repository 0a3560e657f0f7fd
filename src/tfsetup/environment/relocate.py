"""Takes the stage's path out of the files that uv wrote it into."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from tfsetup.environment.venv import Venv
from tfsetup.packages.installed import record_hash
from tfsetup.system.files import write_by_rename

_LARGEST_SCRIPT = 4 * 1024 * 1024
_RELOCATABLE = "relocatable = true\n"


@contextlib.contextmanager
def relative_launchers(stage: Venv) -> Iterator[None]:
    """Windows launchers are programs and cannot be edited as text, so uv is asked to give them relative paths."""
    if os.name != "nt":
        yield
        return
    config = stage.config_file.read_text("utf-8")
    write_by_rename(stage.config_file, _RELOCATABLE + config)
    yield
    write_by_rename(stage.config_file, config)


def relocate(stage: Venv, stage_infix: str) -> None:
    """Remove `stage_infix` from the scripts."""
    # Some scripts double the backslashes of a Windows path.
    spellings = (stage_infix.replace("\\", "\\\\"), stage_infix)
    marker = re.compile(b"|".join(re.escape(os.fsencode(spelling)) for spelling in spellings))
    rewrite_scripts(stage, lambda _, content: marker.sub(b"", content))


def rewrite_scripts(stage: Venv, change: Callable[[Path, bytes], bytes]) -> None:
    """Apply `change` to pyvenv.cfg and to each script, and update the hashes in the packages' RECORD files."""
    rewritten: dict[bytes, bytes] = {}
    for path in (stage.config_file, *stage.bin.iterdir()):
        if path.is_symlink() or not path.is_file() or path.stat().st_size > _LARGEST_SCRIPT:
            continue
        before = path.read_bytes()
        if b"\0" not in before and (after := change(path, before)) != before:
            write_by_rename(path, after)
            rewritten[_record_fields(before)] = _record_fields(after)
    for package in stage.packages().values() if rewritten else ():
        record = package.info / "RECORD"
        updated = original = record.read_bytes() if record.exists() else b""
        for stale, fresh in rewritten.items():
            updated = updated.replace(stale, fresh)
        if updated != original:
            write_by_rename(record, updated)


def _record_fields(content: bytes) -> bytes:
    return f"{record_hash(content)},{len(content)}".encode()
