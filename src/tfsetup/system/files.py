"""Reads text and TOML as people save them, and writes files without ever editing one in place."""

import codecs
import contextlib
import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import tomli

from tfsetup.model.base import T
from tfsetup.model.errors import BadInput
from tfsetup.payload.journal import sync
from tfsetup.system import owners

MAX_INPUT_BYTES = 16 * 1024 * 1024
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def guess_encoding(data: bytes) -> str | None:
    """None if `data` is not text."""
    with contextlib.suppress(UnicodeDecodeError):
        if "\0" not in data.decode("utf-8"):
            return "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"
    import chardet  # slow to import, and most files are UTF-8

    return chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=MAX_INPUT_BYTES)["encoding"]


def read_input(path: Path, what: str, limit: int = MAX_INPUT_BYTES) -> bytes:
    """`what` names the file's kind in errors: "machine file"."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput(
            "unreadable-file", f"cannot read the {what} {path}: {error.strerror}", "Check the path."
        ) from None
    if len(data) > limit:
        message = f"{path} is larger than {limit >> 20} MiB, the limit for a {what}"
        raise BadInput("file-too-large", message, "Check the path.")
    return data


def read_user_text(path: Path, what: str, limit: int = MAX_INPUT_BYTES) -> str:
    """The text of a user's file, with plain newlines."""
    data = read_input(path, what, limit)
    encoding = guess_encoding(data)
    if encoding is None or "\0" in (text := data.decode(encoding, "replace")):
        raise BadInput("not-text", f"the {what} {path} is not text", "Check the path, or save the file as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def has_hash(path: Path, hashes: Iterable[str]) -> bool:
    """`hashes` are written as in "sha256:9f86..."."""
    wanted = set(hashes)
    digests = {name: hashlib.new(name) for name in {text.partition(":")[0] for text in wanted}}
    with path.open("rb") as file:
        while block := file.read(2**18):
            for digest in digests.values():
                digest.update(block)
    return any(f"{name}:{digest.hexdigest()}" in wanted for name, digest in digests.items())


def write_by_rename(path: Path, content: str | bytes, mode: int | None = None) -> None:
    """Replace `path` atomically, keeping its mode and owner. A venv shares its files with its stage."""
    path.parent.mkdir(parents=True, exist_ok=True)
    owner = owners.other_owner(path if path.exists() else path.parent)
    if mode is None and path.exists():
        mode = stat.S_IMODE(path.stat().st_mode)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tfsetup-partial")  # another writer has its own
    try:
        with partial.open("wb") as file:
            if mode is not None:  # first, since the content may be a secret
                partial.chmod(mode)
            file.write(content.encode("utf-8", "surrogateescape") if isinstance(content, str) else content)
        sync(str(partial))
        owners.give(partial, owner)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def exclusively(lock_file: Path) -> Iterator[None]:
    """Waits for every other process that holds `lock_file`, and leaves no such file behind."""
    from filelock import FileLock

    with FileLock(lock_file):
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                lock_file.unlink()  # while it is held: a waiting process then opens a new one


def parse_toml(path: Path, what: str, fix: str) -> dict[str, Any]:
    try:
        return tomli.loads(read_user_text(path, what))
    except (tomli.TOMLDecodeError, RecursionError) as error:
        raise BadInput("malformed-file", f"{path} is not valid TOML: {error}", fix) from None


def load_data(path: Path, kind: type[T]) -> T:
    """One of tfsetup's own data files. The tests check that they are valid."""
    return msgspec.convert(tomli.loads(path.read_text("utf-8")), kind)
