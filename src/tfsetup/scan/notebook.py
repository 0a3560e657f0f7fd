"""Jupyter's files, in formats 3 and 4."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_CELL_MAGIC = re.compile(r"\s*%%(\w+)")
_RUN_AS_PYTHON = ("time", "timeit", "capture", "prun")
_MAX_OUTPUT = 20_000  # a version is printed before the log of a training run


class Cell(NamedTuple):
    code: str
    output: str = ""


class Notebook(NamedTuple):
    cells: list[Cell]
    python: str = ""  # the version that ran it
    is_damaged: bool = False


def read_notebook(text: str) -> Notebook | None:
    """None if it is in another language."""
    try:
        document = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return Notebook(_code_cells(list(_whole_cells(text))), is_damaged=bool(text.strip()))
    metadata = _at(document, "metadata")
    language = _at(metadata, "kernelspec", "language") or _at(metadata, "language_info", "name")
    if isinstance(language := language or _at(metadata, "language"), str) and "python" not in language.lower():
        return None
    sheets = [document, *_list(_at(document, "worksheets"))]
    cells = [cell for sheet in sheets for cell in _list(_at(sheet, "cells"))]
    return Notebook(_code_cells(cells), _text(_at(metadata, "language_info", "version")))


def _whole_cells(text: str) -> Iterator[Any]:
    """What is left in a file that was cut off, or that has a merge conflict."""
    for piece in re.split(r'(?=\{\s*"cell_type")', text)[1:]:
        with contextlib.suppress(ValueError, RecursionError):
            yield json.JSONDecoder(strict=False).raw_decode(piece)[0]


def _code_cells(cells: list[Any]) -> list[Cell]:
    found = []
    for cell in cells:
        code = _text(_at(cell, "source") or _at(cell, "input")).replace("\r\n", "\n")
        magic = _CELL_MAGIC.match(code)
        if _at(cell, "cell_type") == "code" and (not magic or magic[1] in _RUN_AS_PYTHON):
            outputs = (
                _at(output, "text") or _at(output, "data", "text/plain") for output in _list(_at(cell, "outputs"))
            )
            found.append(Cell(code, "\n".join(_text(output)[:_MAX_OUTPUT] for output in outputs)))
    return found


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _text(value: Any) -> str:
    return value if isinstance(value, str) else "".join(line for line in _list(value) if isinstance(line, str))
