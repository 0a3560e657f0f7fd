"""Corrects the paths in the scripts of a stage, or of a venv that was moved or copied. Notices a deleted Python."""

import contextlib
import os
import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path

from tfsetup.environment.venv import Venv
from tfsetup.packages.installed import record_hash
from tfsetup.system.files import write_by_rename
from tfsetup.system.quoting import quote_csh, quote_fish, quote_powershell

# The line of `activate` that has the venv's path. It skips the lines that compute a path, as for Cygwin.
_NAMING_LINE = re.compile(r"""(?m)^[ \t]*(?:export )?VIRTUAL_ENV=(?!["']*\$)(.+?)\r?$""")
# One line, or the three that pip and uv write for a path that is long or has spaces.
_SHEBANG = re.compile(r"""#!/bin/sh\n'''exec' (.+) "\$0" "\$@"\n' '''\n|#!(.+)\n""")
_LONGEST_SHEBANG = 127
_NAME_OF_PROJECT = re.compile(rb"""\bname *= *["']?([\w.-]+)""")
_QUOTES: dict[str, Callable[[str], str]] = {
    "": shlex.quote,
    ".csh": quote_csh,
    ".fish": quote_fish,
    ".ps1": quote_powershell,
    ".nu": lambda text: f"r#'{text}'#",
}
_LARGEST_SCRIPT = 4 * 1024 * 1024
_RELOCATABLE = "relocatable = true\n"


def moved_from(venv: Venv) -> Path | None:
    """The other folder that the venv's activation scripts name."""
    with contextlib.suppress(OSError, ValueError):
        script = (venv.bin / "activate").read_text("utf-8", "surrogateescape") if venv.config_file.exists() else ""
        if match := _NAMING_LINE.search(script):
            named = match[1].strip("'\"") if os.name == "nt" else _unquoted(match[1])
            if os.path.isabs(named) and not (os.path.exists(named) and os.path.samefile(named, venv.root)):
                return Path(named)
    return None


def _unquoted(word: str) -> str:
    """Older Pythons put the path between double quotes as it is."""
    return word[1:-1] if word[0] == word[-1] == '"' else shlex.split(word)[0]


def after_move(path: Path, old_root: Path, new_root: Path) -> Path:
    """Where a file or a folder is now, if it has moved or been copied along with the venv."""
    old_top, new_top = old_root, new_root
    while old_top.name and old_top.name == new_top.name:
        old_top, new_top = old_top.parent, new_top.parent
    if not path.is_relative_to(old_top) or (path.is_relative_to(new_top) and new_top.is_relative_to(old_top)):
        return path
    moved = new_top / path.relative_to(old_top)
    # The venv alone may have been put into another project.
    is_same = os.path.exists(moved) and (not os.path.exists(path) or _project_name(moved) == _project_name(path))
    return moved if is_same else path


def _project_name(folder: Path) -> list[bytes]:
    files = filter(os.path.isfile, (folder / name for name in ("pyproject.toml", "setup.cfg", "setup.py")))
    return [name for file in files for name in _NAME_OF_PROJECT.findall(file.read_bytes())[:1]]


def lost_python(venv: Venv) -> Path | None:
    """The interpreter that the venv was made from, if it is gone."""
    if not venv.config_file.exists():
        return None
    if not os.path.exists(venv.python):
        return Path(os.path.realpath(venv.python))
    home = venv.config.get("home")
    is_copy = not venv.python.is_symlink()  # as on Windows; it still needs the original's standard library
    return Path(home, venv.python.name) if home and is_copy and not os.path.isdir(home) else None


def repair_paths(stage: Venv, old: Path, new: Path) -> None:
    """Make the stage's scripts name `new`. The user's own lines in them stay."""

    def repaired(path: Path, content: bytes) -> bytes:
        text = content.decode("utf-8", "surrogateescape")
        if path.stem.lower() == "activate":
            text = _with_new_root(text, str(old), str(new), _QUOTES.get(path.suffix))
        else:
            text = _with_new_shebang(text, stage.bin.name, old, new)
        return text.encode("utf-8", "surrogateescape")

    rewrite_scripts(stage, repaired)


def _with_new_root(text: str, old: str, new: str, quote: Callable[[str], str] | None) -> str:
    if quote is None:
        return text.replace(old, new.replace("%", "%%"))  # cmd, where the path is inside a quoted word
    spellings = {f'"{old}"', f"'{old}'", shlex.quote(old), *(quote_word(old) for quote_word in _QUOTES.values())}
    word = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    return re.sub(rf"(?<=[\s=(])(?:{word})(?=[\s);]|\Z)", lambda _: quote(new), text)


def _with_new_shebang(text: str, bin_name: str, old: Path, new: Path) -> str:
    match = _SHEBANG.match(text)
    if match is None:
        return text
    command = " ".join(shlex.split(match[1])) if match[1] else match[2]
    rest = command.removeprefix(f"{old / bin_name}{os.sep}")
    if rest == command:
        return text
    name, space, options = rest.partition(" ")
    python = str(new / bin_name / name)
    if " " not in python and len(os.fsencode(f"#!{python}{space}{options}")) <= _LONGEST_SHEBANG:
        return f"#!{python}{space}{options}\n{text[match.end() :]}"
    return f"#!/bin/sh\n'''exec' {shlex.quote(python)}{space}{options} \"$0\" \"$@\"\n' '''\n{text[match.end() :]}"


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
