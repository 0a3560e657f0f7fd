"""The requirements that setup.py and setup.cfg spell out. setup.py is parsed, and never run."""

import ast
import configparser
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from tfsetup.model.errors import BadInput
from tfsetup.model.requirement import logical_lines
from tfsetup.request.formats.declared import MAX_REQUIREMENTS, Declared, all_of, check_count, convert, malformed
from tfsetup.system.files import read_user_text

_Lines = str | list[str]


def read_setup_py(path: Path, extras: Collection[str] = ()) -> Declared:
    module = _parse(path)
    given = {node.arg: node.value for node in ast.walk(module) if isinstance(node, ast.keyword)}
    if "install_requires" not in given and path.with_name("setup.cfg").is_file():
        return read_setup_cfg(path.with_name("setup.cfg"), extras)
    values = {
        key: _literal(given.get(key), module) for key in ("install_requires", "extras_require", "python_requires")
    }
    for key in ("install_requires", *(["extras_require"] if extras and "extras_require" in given else [])):
        if values[key] is None:
            raise _not_spelled_out(key, path)
    return _declared(
        convert([values["install_requires"]], list[_Lines], path)[0],
        convert(values["extras_require"] or {}, dict[str, _Lines], path),
        convert(values["python_requires"] or "", str, path),
        extras,
        path,
    )


def read_setup_cfg(path: Path, extras: Collection[str] = ()) -> Declared:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(read_user_text(path, "project file"), path.name)
    except configparser.Error as error:
        raise malformed(path, " ".join(str(error).split())) from None
    sections = {name: dict(section) for name, section in parser.items()}
    options = {key.replace("-", "_"): value for key, value in sections.get("options", {}).items()}
    if "install_requires" not in options:
        raise _not_spelled_out("install_requires", path)
    optional = {name: _cfg_lines(value) for name, value in sections.get("options.extras_require", {}).items()}
    return _declared(
        _cfg_lines(options["install_requires"]), optional, options.get("python_requires", ""), extras, path
    )


def _cfg_lines(value: str) -> _Lines:
    if value.startswith("file:"):
        return [f"-r {name.strip()}" for name in value.removeprefix("file:").split(",")]
    return value if "\n" in value else value.split(";")  # as in setuptools


def _declared(main: _Lines, optional: dict[str, _Lines], python: str, extras: Collection[str], path: Path) -> Declared:
    lines = _lines(main)
    names: set[str] = set()
    for key, its_lines in optional.items():
        name, _, marker = key.partition(":")  # as in "gpu:sys_platform == 'linux'", where the name may be empty
        names.add(canonicalize_name(name))
        if not name or canonicalize_name(name) in extras:
            lines += [_with_marker(line, marker) for line in _lines(its_lines)]
    check_count(len(lines), path)
    return Declared(lines=lines, python=python, extras=names - {""})


def _lines(value: _Lines) -> list[str]:
    return [line for _, line in logical_lines(value if isinstance(value, str) else "\n".join(value))]


def _with_marker(line: str, marker: str) -> str:
    requirement, _, own_marker = line.partition(";")
    return f"{requirement} ; {all_of([own_marker.strip(), marker])}" if marker else line


def _parse(path: Path) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(read_user_text(path, "project file"))
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise malformed(path, f"it is not valid Python 3: {error}") from None


def _literal(node: ast.expr | None, module: ast.Module) -> Any:
    """None if only running the script would tell."""
    variables: dict[str, Any] = {}
    changed = _changed_names(module)
    for statement in module.body:
        match statement:
            case ast.Assign([ast.Name(name), *_], value) | ast.AnnAssign(ast.Name(name), _, value):
                variables[name] = None if name in changed else _value(value, variables)
    return _value(node, variables)


def _changed_names(module: ast.Module) -> set[str]:
    assigned: set[str] = set()
    changed: set[str] = set()
    for node in ast.walk(module):
        match node:
            case ast.Name(name, ast.Store()):
                (changed if name in assigned else assigned).add(name)
            case ast.Attribute(ast.Name(name)) | ast.Subscript(ast.Name(name), _, ast.Store() | ast.Del()):
                changed.add(name)
    return changed


def _value(node: ast.expr | None, variables: dict[str, Any], depth: int = 0) -> Any:
    def values(nodes: list[Any]) -> list[Any] | None:
        found = [_value(inner, variables, depth + 1) for inner in nodes] if depth < 20 else [None]
        return None if None in found else found

    match node:
        case ast.Constant(str(text)):
            return text
        case ast.Name(name):
            return variables.get(name)
        case ast.List(items) | ast.Tuple(items):
            return values(items)
        case ast.Dict(keys, items):
            names, lists = values(keys), values(items)
            if names is not None and lists is not None and all(isinstance(name, str) for name in names):
                return dict(zip(names, lists, strict=True))
        case ast.BinOp(left, ast.Add(), right):
            match values([left, right]):
                case [list(first), list(second)] if len(first) + len(second) <= MAX_REQUIREMENTS:
                    return first + second
    return None


def _not_spelled_out(key: str, path: Path) -> BadInput:
    return BadInput(
        "bad-requirement",
        f"{path} does not spell out `{key}`, and tfsetup does not run a file to read it",
        f"Install the project itself, with -e and its folder ({path.parent}).",
    )
