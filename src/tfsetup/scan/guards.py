"""Tells which statements the code can do without: those under `try`, or under a test of what is installed."""

import re
from dataclasses import dataclass, field

from tfsetup.scan.statements import Statement

_FORGIVING = re.compile(r"^except\W*$|\b(ImportError|ModuleNotFoundError|AttributeError|(Base)?Exception)\b")
_GIVES_UP = re.compile(r"raise\b|(sys\.)?(exit|quit)\(")
_TESTS_THE_SETUP = re.compile(
    r"TYPE_CHECKING|\bplatform\b|\bos\.name|\bsys\.(version|hexversion|modules)|__version__|VERSION|Version\(|\bPY[23]"
    r"|\bhasattr\b|find_spec|\b_?HA(S|VE)_|\bbackend\(\)|BACKEND|^(el)?if (False|0)$"
    r"|(?i:(tf|tensorflow|keras|py|python)_?(ver|major)|\b_?(is_)?(tf|keras|py|python)_?v?[123]\b|_available\b"
    r"|colab|\b_?(is|on)_(windows|win|linux|mac|macos)\b)"
)


@dataclass
class Block:
    """A compound statement, with all its branches."""

    indent: int
    is_in_function: bool = False
    is_forgiving: bool = False  # it has an `except` for a missing module or name
    gives_up: bool = False  # and that ends the program
    tests_the_setup: bool = False
    tried: set[str] = field(default_factory=set)  # the packages that its `try` imports


@dataclass
class Branch:
    block: Block
    keyword: str
    outer: "Branch | None"
    is_optional: bool = False


def branches(statements: list[Statement]) -> list[Branch | None]:
    """The innermost branch of each statement. A header lies in the branch that it opens."""
    found: list[Branch | None] = []
    opened: list[Branch] = []
    current: Branch | None = None
    for indent, keyword, text in statements:
        previous = None
        while current and indent <= current.block.indent:
            previous, current = current.block, current.outer
        if keyword:
            goes_on = keyword in ("elif", "else", "except", "finally")
            is_in_function = keyword == "def" or bool(current and current.block.is_in_function)
            block = previous if previous and goes_on else Block(indent, is_in_function=is_in_function)
            block.is_forgiving |= bool(
                (keyword == "except" or (keyword == "with" and "suppress(" in text)) and _FORGIVING.search(text)
            )
            block.tests_the_setup |= bool(keyword in ("if", "elif") and _TESTS_THE_SETUP.search(text))
            current = Branch(block, keyword, current, is_optional=block.tests_the_setup)
            opened.append(current)
        elif current and current.keyword == "except" and _GIVES_UP.match(text):
            current.block.gives_up = not current.block.is_in_function
        found.append(current)
    for branch in opened:  # only now are the handlers of each `try` known
        is_forgiven = branch.block.is_forgiving and not branch.block.gives_up and branch.keyword != "finally"
        branch.is_optional |= is_forgiven or branch.keyword == "except" or is_optional(branch.outer)
    return found


def is_optional(branch: Branch | None) -> bool:
    return branch is not None and branch.is_optional
