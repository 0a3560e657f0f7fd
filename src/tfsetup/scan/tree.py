"""Lists and reads the files of a folder that may tell what its code needs, within limits."""

import contextlib
import itertools
import os
import re
import warnings
from collections import deque
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfsetup.model.requirement import in_short
from tfsetup.scan.git import Git
from tfsetup.system.files import guess_encoding

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

MAX_ENTRIES = 2_000_000
MAX_SOURCES = 20_000
MAX_TEXT_BYTES = 4 * 2**20
MAX_NOTEBOOK_BYTES = 128 * 2**20
MAX_TOTAL_BYTES = 2**30
SOURCES = (".py", ".ipynb")
COMPILED = (".pyx", ".so", ".pyd")
MODELS = (".h5", ".hdf5", ".keras", "keras_metadata.pb", "saved_model.pb")
_LISTS = (".txt", ".in", ".pip", ".toml", ".yml", ".yaml", ".cfg", "pipfile", "requirements")
_WANTED = (*SOURCES, *COMPILED, *MODELS, ".md", ".rst", "readme")
# Labels of pictures are text files too, so a list must also be named like one.
_STARTS_OF_LISTS = ("req", "dep", "pip", "pyproject", "setup", "env", "conda", "readme")
_NOT_THE_PROJECT = {"site-packages", "dist-packages", "node_modules", "__pycache__", "__MACOSX"}
_PARTS_OF_A_VENV = {"bin", "Scripts", "lib", "lib64", "Lib", "include", "Include", "share", "etc"}
_MAX_IGNORE_RULES = 2000
_MAX_WILDCARDS = 4  # more in one rule can take hours to match

_Rules = tuple[tuple[str, "GitIgnoreSpec"], ...]  # each .gitignore with its folder, the innermost first


def printable(name: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in name)


class Tree:
    def __init__(self, folder: Path) -> None:
        self.root = Path(os.path.realpath(folder))
        self.git = Git(self.root)
        self.files: list[str] = []  # the shallowest first, so that a limit cuts off what matters least
        self._notes: list[str] = []
        self._problems: dict[str, list[str]] = {}
        self._bytes_left = MAX_TOTAL_BYTES
        self._walk()
        self.sources = [file for file in self.files if file.endswith(SOURCES)]
        if len(self.sources) > MAX_SOURCES:
            self.note(f"Only {MAX_SOURCES:,} of {len(self.sources):,} scripts and notebooks were read.")
            del self.sources[MAX_SOURCES:]

    @property
    def notes(self) -> tuple[str, ...]:
        problems = [f"{problem}: {in_short(files, 5)}." for problem, files in self._problems.items()]
        return tuple(map(printable, [*self._notes, *problems]))

    def note(self, sentence: str) -> None:
        self._notes.append(sentence)

    def note_file(self, problem: str, file: str) -> None:
        """Files with the same problem share one sentence."""
        self._problems.setdefault(problem, []).append(file)

    def head(self, file: str, size: int) -> bytes:
        if self._bytes_left <= 0:
            self.note_file(f"Not read, past the limit of {MAX_TOTAL_BYTES >> 20:,} MiB for a folder", file)
            return b""
        try:
            with open(os.path.join(self.root, file), "rb") as stream:
                data = stream.read(min(size, os.fstat(stream.fileno()).st_size))
        except OSError:
            self.note_file("Could not be read", file)
            return b""
        self._bytes_left -= len(data)
        return data

    def text(self, file: str) -> str:
        """As much as can be read, with plain newlines."""
        limit = MAX_NOTEBOOK_BYTES if file.endswith(".ipynb") else MAX_TEXT_BYTES
        data = self.head(file, limit + 1)
        if len(data) > limit:
            self.note_file(f"Read only up to the limit of {limit >> 20} MiB", file)
        text = data.decode(guess_encoding(data) or "utf-8", "replace")
        return text.replace("\0", "").replace("\N{NO-BREAK SPACE}", " ").replace("\r\n", "\n").replace("\r", "\n")

    def _walk(self) -> None:
        waiting: deque[tuple[str, _Rules, bool]] = deque([("", (), False)])
        entries_left = MAX_ENTRIES
        while waiting and entries_left >= 0:
            prefix, rules, is_in_ignored = waiting.popleft()
            entries = self._list(prefix, entries_left + 1)
            entries_left -= len(entries)
            if _is_environment(entries):
                entries = {name: entries[name] for name in entries if not prefix and name not in _PARTS_OF_A_VENV}
            if ".gitignore" in entries and self._is_plain_file(entries[".gitignore"], prefix):
                rules = ((prefix, _ignore_rules(self.text(f"{prefix}.gitignore"))), *rules)
            for path in sorted(filter(None, (self._wanted(entry, prefix) for entry in entries.values()))):
                is_ignored = is_in_ignored or _is_ignored(path, rules)
                if is_ignored and not self.git.tracks(path.removesuffix("/")):
                    continue
                if path.endswith("/"):
                    waiting.append((path, rules, is_ignored))
                else:
                    self.files.append(path)
        if entries_left < 0:
            self.note(f"The folder has more than {MAX_ENTRIES:,} files, and the rest were not looked at.")

    def _list(self, prefix: str, most: int) -> dict[str, os.DirEntry[str]]:
        try:
            with os.scandir(os.path.join(self.root, prefix)) as entries:
                return {entry.name: entry for entry in itertools.islice(entries, most)}
        except OSError:
            self.note_file("Could not be read", prefix or "./")
            return {}

    def _wanted(self, entry: os.DirEntry[str], prefix: str) -> str | None:
        """The entry's path, which for a folder ends in a slash."""
        name = entry.name.lower()
        if name.startswith(".") or entry.name in _NOT_THE_PROJECT:
            return None
        try:
            if entry.is_dir(follow_symlinks=False):
                is_junction_out = os.name == "nt" and not self._is_inside(entry)
                return None if is_junction_out else f"{prefix}{entry.name}/"
        except OSError:
            return None
        is_list = name.endswith(_LISTS) and (name.startswith(_STARTS_OF_LISTS) or "req" in (prefix + name).lower())
        is_wanted = (is_list or name.endswith(_WANTED)) and self._is_plain_file(entry, prefix)
        return prefix + entry.name if is_wanted else None

    def _is_plain_file(self, entry: os.DirEntry[str], prefix: str) -> bool:
        with contextlib.suppress(OSError):
            if not entry.is_symlink() or self._is_inside(entry):
                return entry.is_file()
            self.note_file("Not read, as links that lead out of the folder", prefix + entry.name)
        return False

    def _is_inside(self, entry: os.DirEntry[str]) -> bool:
        return Path(os.path.realpath(entry)).is_relative_to(self.root)


def _is_environment(entries: dict[str, os.DirEntry[str]]) -> bool:
    # An old virtualenv has no pyvenv.cfg.
    scripts = (os.path.join(entries[name], "activate_this.py") for name in ("bin", "Scripts") if name in entries)
    return "pyvenv.cfg" in entries or "conda-meta" in entries or any(map(os.path.lexists, scripts))


def _ignore_rules(text: str) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec  # slow to import

    patterns: list[Any] = []
    for line in text.split("\n")[:_MAX_IGNORE_RULES]:
        if line and line[0] != "#" and len(re.findall(r"\*+", line)) <= _MAX_WILDCARDS:
            with contextlib.suppress(ValueError, re.error), warnings.catch_warnings():  # git passes over a bad rule
                warnings.simplefilter("ignore")
                patterns += GitIgnoreSpec.from_lines([line], backend="simple").patterns
    return GitIgnoreSpec(patterns, backend="simple")


def _is_ignored(path: str, rules: _Rules) -> bool:
    verdicts = (spec.check_file(path.removeprefix(prefix)).include for prefix, spec in rules)
    return next((verdict for verdict in verdicts if verdict is not None), False)
