"""What all kinds of Python environment have in common."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tfsetup.model.base import decode, map_strings, parse_json
from tfsetup.model.errors import BadInput
from tfsetup.model.records import FORMAT, Manifest
from tfsetup.system.files import read_input, write_by_rename
from tfsetup.system.quoting import quoted


def encode_record(record: msgspec.Struct) -> bytes:
    # The path of a log need not be valid UTF-8.
    readable = map_strings(record, lambda text: text.encode("utf-8", "backslashreplace").decode())
    return msgspec.json.format(msgspec.json.encode(readable)) + b"\n"


@dataclass(frozen=True)
class Environment(ABC):
    root: Path

    @property
    def is_changeable(self) -> bool:
        """Whether tfsetup installs into it."""
        return False

    @property
    @abstractmethod
    def python(self) -> Path: ...

    @property
    @abstractmethod
    def option(self) -> str:
        """The option that selects this environment, for a command that is shown to the user."""

    @property
    def bin(self) -> Path:
        return self.root / ("Scripts" if os.name == "nt" else "bin")

    @property
    def records(self) -> Path:
        """The folder of the manifest, the locks and the activation hooks."""
        return self.root / "tfsetup"

    @property
    def manifest_file(self) -> Path:
        return self.records / "manifest.json"

    @property
    def lock_file(self) -> Path:
        return self.records / "lock.txt"

    @property
    def previous_lock_file(self) -> Path:
        return self.records / "lock.previous.txt"

    def read_manifest(self) -> Manifest | None:
        if not os.path.isfile(self.manifest_file):
            return None
        source = str(self.manifest_file)
        fix = "Delete that file, then run `tfsetup install` with your options to adopt the venv again."
        data = parse_json(read_input(self.manifest_file, "manifest"), source, fix)
        return decode(data, Manifest, source, fix, newest=FORMAT)

    def require_manifest(self) -> Manifest:
        manifest = self.read_manifest()
        if manifest is None:
            raise BadInput(
                "no-install",
                f"tfsetup has installed nothing in {self.root}",
                "Name the venv with --venv DIR, or run: tfsetup install",
            )
        return manifest

    def write_manifest(self, manifest: Manifest) -> None:
        write_by_rename(self.manifest_file, encode_record(manifest))


@dataclass(frozen=True)
class ForeignPython(Environment):
    """An interpreter that tfsetup examines and never changes, such as a system's."""

    interpreter: Path

    @property
    def python(self) -> Path:
        return self.interpreter

    @property
    def option(self) -> str:
        return f"--python {quoted(self.python)}"
