"""Errors that a user can act on. Each class is one exit code."""

from tfsetup.model.codes import Code
from tfsetup.model.fixes import Fix, Step, fix_text, steps_of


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
