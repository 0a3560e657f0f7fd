"""Errors that a user can act on, and the steps that fix them. Each class of error is one exit code.

A step that is a command is a value, so that a program can follow it.
"""

import shlex
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from tfsetup.model.codes import Code

Quote = Callable[[Iterable[str]], str]
TFSETUP = ("tfsetup",)
PIP = ("python", "-m", "pip")


class Command(Struct, frozen=True):
    """A command to run, other than the one that failed."""

    purpose: str  # as in "Repair the venv"
    arguments: tuple[str, ...]
    program: tuple[str, ...] = TFSETUP

    def text(self, quote: Quote = shlex.join) -> str:
        return _labelled(self.purpose, quote([*self.program, *self.arguments]))


class RetryWith(Struct, frozen=True):
    """The command that failed, with other options. An option that it already has takes the new value."""

    purpose: str  # as in "Use another release"
    options: tuple[str, ...]  # as in ("--tf", "2.19")
    without: tuple[str, ...] = ()  # the names of options that must go, if they were given

    def text(self, quote: Quote = shlex.join) -> str:
        return _labelled(self.purpose, quote(self.options) or f"leave out {' and '.join(self.without)}")


Step = Command | RetryWith | str  # text is for what only a person can do
Fix = Step | Sequence[Step]  # its steps are alternatives, the best first


def parse_command(purpose: str, line: str) -> Command:
    """A command of tfsetup's own data, whose words hold no spaces and need no quotes."""
    first, *rest = line.split()
    if first == "sudo":
        return Command(purpose, tuple(rest[1:]), (first, rest[0]))
    return Command(purpose, tuple(rest), PIP if first == "pip" else (first,))


def steps_of(fix: Fix) -> list[Step]:
    steps = [fix] if isinstance(fix, Command | RetryWith | str) else fix
    return list(dict.fromkeys(step for step in steps if step))


def fix_text(steps: Iterable[Step], quote: Quote = shlex.join) -> str:
    return "\n".join(step if isinstance(step, str) else step.text(quote) for step in steps)


def _labelled(purpose: str, command: str) -> str:
    return f"{purpose}:  {command}" if purpose else command


class TfsetupError(Exception):
    """`message` says what happened (first line) and why (later lines). `fix` says what to type next."""

    exit_code = 1

    def __init__(self, code: Code, message: str, fix: Fix = "") -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.steps: list[Step] = steps_of(fix)

    @property
    def fix(self) -> str:
        return fix_text(self.steps)

    @property
    def summary(self) -> str:
        return self.message.partition("\n")[0]

    @property
    def details(self) -> str:
        return self.message.partition("\n")[2]


class BadInput(TfsetupError):
    exit_code = 2


class NothingFits(TfsetupError):
    exit_code = 3


class InstallFailed(TfsetupError):
    exit_code = 4


class CheckFailed(TfsetupError):
    exit_code = 5


class RebootNeeded(TfsetupError):
    exit_code = 6


class Interrupted(TfsetupError):
    exit_code = 130
