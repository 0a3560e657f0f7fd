"""Splits Python of any age into statements.

`ast` refuses a whole file for one line of Python 2, of a newer Python or of a mistake, and it is several times slower.
"""

import ast
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

_STRING_OR_COMMENT = re.compile(
    r"""\#[^\n]*
    | \"\"\"[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*(?:\"\"\")? | '''[^'\\]*(?:(?:\\.|'(?!''))[^'\\]*)*(?:''')?
    | "[^"\\\n]*(?:\\.[^"\\\n]*)*"? | '[^'\\\n]*(?:\\.[^'\\\n]*)*'?""",
    re.VERBOSE | re.DOTALL,
)
_BRACKETS = str.maketrans("[{]}", "(())")
_NEVER_IN_BRACKETS = ("import ", "def ", "class ")
_OPENS_A_BLOCK = re.compile(r"(?:async +)?(if|elif|else|try|except|finally|with|for|while|def|class)\b")
_MAX_LENGTH = 5000  # a longer statement is data
# Each form that only Python 2 has, and a form of Python 3 to stand in for it.
_PYTHON_2 = {
    re.compile(r"^(?:print|exec)(?: *>>| +(?=[\w{])| *(?=\"))(.+)"): r"print(\1)",
    re.compile(r"^except\b(.+), *[a-z_]+ *$"): r"(\1)",  # Python 3.14 has `except A, B`
    re.compile(r"^raise +([\w.]+) *,"): r"\1,",
    re.compile(r"^def +\w+ *\((?:[\w ]+,)* *\([\w, ]+\).*"): "pass",
    re.compile(r"<>"): "!=",
    re.compile(r"(?<=[=(+,]) ?`([^`]+)`"): r"(\1)",
    re.compile(r"\bur\"|\bUR\""): '"',
    re.compile(r"(?<![\w.])(?<![0-9.][eE][+-])(?:[0-9]+L|0x[0-9a-fA-F]+L|0+[1-7][0-7]*)(?![\w.])"): "1",
}
# Quick tests, which spare most statements the table above.
_STARTS_LIKE_PYTHON_2 = re.compile(r"print(?!\()|exec|except|raise|def .*[(,] *\(")
_HAS_A_SIGN_OF_PYTHON_2 = re.compile(r'<>|`|ur"|UR"|L\b|0(?<![\w.]0)[0-9]')


class Statement(NamedTuple):
    indent: int
    keyword: str  # of a statement that opens a block, and else empty
    text: str  # on one line, with every string empty, and without the colon that opens a block


def parse(code: str) -> ast.Module | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(code)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None


def statements(code: str) -> Iterator[Statement]:
    for line in _logical_lines(code):
        text = line.lstrip()
        indent, text = len(line) - len(text), text[:_MAX_LENGTH].rstrip()
        if opener := _OPENS_A_BLOCK.match(text):
            colon = _end_of_header(text)
            yield Statement(indent, opener[1], text[:colon])
            indent, text = indent + 1, text[colon + 1 :]
        for part in text.split(";"):
            if part := part.strip():
                yield Statement(indent, "", part)


def is_python2(its_statements: list[Statement]) -> bool:
    """Whether some statement is in a form of Python 2, and is otherwise sound."""
    for _, keyword, text in its_statements:
        if not (_STARTS_LIKE_PYTHON_2.match(text) or _HAS_A_SIGN_OF_PYTHON_2.search(text)):
            continue
        modern = text
        for pattern, replacement in _PYTHON_2.items():
            modern = pattern.sub(replacement, modern)
        if modern != text and parse(modern.removeprefix(keyword).strip()):
            return True
    return False


def _logical_lines(code: str) -> Iterator[str]:
    bare = _STRING_OR_COMMENT.sub(lambda found: "" if found[0][0] == "#" else '""', code)
    bare = bare.replace("\\\n", " ").expandtabs()
    parts: list[str] = []
    depth = 0
    for line, shape in zip(bare.split("\n"), bare.translate(_BRACKETS).split("\n"), strict=True):
        if parts and (line.lstrip().startswith(_NEVER_IN_BRACKETS) or line.startswith("from ")):
            yield " ".join(parts)  # a bracket was left open
            parts, depth = [], 0
        depth += shape.count("(") - shape.count(")")
        if line:
            parts.append(line.lstrip() if parts else line)
        if parts and depth <= 0:
            yield " ".join(parts)
            parts, depth = [], 0
    yield " ".join(parts)


def _end_of_header(text: str) -> int:
    if text.find(":") == len(text) - 1:  # the usual case, and much quicker
        return len(text) - 1
    depth = 0
    for mark in re.finditer(r"[][(){}]|:(?!=)", text):
        if mark[0] == ":" and depth == 0:
            return mark.start()
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
    return len(text)
