"""What a project's folder holds. Paths of files are relative to the folder, with forward slashes."""

import datetime
from pathlib import Path
from typing import Literal

from tfsetup.model.base import Value


class Script(Value, frozen=True):
    """A Python file or a notebook."""

    file: str
    # Dotted, as in "sklearn.metrics". Without the project's own modules, the standard library and optional imports.
    imports: tuple[str, ...] = ()
    own_imports: tuple[str, ...] = ()  # the project's files that it imports
    # Dotted names that it always needs from its `imports`, with aliases resolved: "tensorflow.keras.layers.Dense".
    names: tuple[str, ...] = ()
    pip_lines: tuple[str, ...] = ()  # from `%pip install`: only names and versions, never an option, a URL or a path
    old_calls: tuple[str, ...] = ()  # keys of scan.old_calls.OLD_CALLS
    is_python2: bool = False  # it has syntax that only Python 2 accepts


class WrittenVersion(Value, frozen=True):
    """A version that a saved model, a notebook or the README states."""

    subject: Literal["tensorflow", "keras", "python"]
    version: str  # dotted numbers, as in "2.19.0", "2.3" or "1"
    source: Literal["model", "output", "notebook", "readme"]  # "output" is what a notebook's cell has printed
    file: str
    is_minimum: bool = False  # as in "TensorFlow 2.9+"


class LastChange(Value, frozen=True):
    day: datetime.date
    source: Literal["commit", "files", "uncommitted"]  # "files" in an unpacked archive


class ProjectFacts(Value, frozen=True):
    folder: Path
    dependency_file: str | None = None
    scripts: tuple[Script, ...] = ()
    last_change: LastChange | None = None  # of the code
    versions: tuple[WrittenVersion, ...] = ()
    standalone_keras: str | None = None  # a notebook that has printed "Using TensorFlow backend"
    notes: tuple[str, ...] = ()  # whole sentences, on what could not be read
