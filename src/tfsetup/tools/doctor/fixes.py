"""Completes the fixes of findings: with what is known, and so that they work on one environment from any folder."""

import re
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from tfsetup.environment.base import Environment
from tfsetup.model.findings import REPAIR
from tfsetup.model.fixes import PIP, TFSETUP, Command, Step, fix_text
from tfsetup.model.report import Finding
from tfsetup.system.quoting import command_line
from tfsetup.system.templates import fill, placeholders_in

FACTS = ("release", "pythons", "cuda_extra", "package", "module", "library", "gencode")
_TAKE_AN_ENVIRONMENT = ("install", "doctor", "verify", "config")
_CHANGE_NOTHING = (("verify",), ("doctor", "--report"))
_MAKE_A_VENV = Command("tfsetup does not change this Python. Make a venv that works", ("install", "--venv", ".venv"))
_START_AFRESH = Command("No repair cures this. Make a new venv", ("install", "--venv", ".venv-new"))
_OPEN_VERSION = re.compile(r"[=~]=@@\w+@@.*")


def with_facts(found: Finding, facts: Mapping[str, str]) -> Finding:
    commands = tuple(
        replace(command, arguments=tuple(fill(word, facts) for word in command.arguments)) for command in found.commands
    )
    return replace(found, fix=fill(found.fix, facts), commands=commands)


def addressed(
    findings: Iterable[Finding], target: Environment | None = None, *, repair_was_tried: bool = False
) -> tuple[Finding, ...]:
    """Without a `target`, as for a log, the commands are for whichever environment is active."""
    return tuple(_addressed(found, target, repair_was_tried) for found in findings)


def _addressed(found: Finding, target: Environment | None, repair_was_tried: bool) -> Finding:
    commands = [command for command in map(_completed, found.commands) if command]
    if target is None:
        commands = _for_a_log(commands)
    elif target.is_changeable:
        commands = _after_a_repair(commands) if repair_was_tried else _for_a_venv(commands)
    else:
        commands = [_MAKE_A_VENV if _changes_the_target(command) else command for command in commands]
    if target:
        commands = [_naming(target, command) for command in dict.fromkeys(commands)]
    python = command_line([target.python]) if target else "python"
    advice = [fill(line, {"python": python}) for line in found.fix.splitlines() if not _has_a_gap(line)]
    steps: list[Step] = [*commands, *advice]
    return replace(found, fix=fix_text(steps, command_line) or "Nothing to do.", commands=tuple(commands))


def _completed(command: Command) -> Command | None:
    """A requirement can do without a version that is not known. For any other gap, the command is left out."""
    arguments = tuple(_OPEN_VERSION.sub("", word) for word in command.arguments)
    return None if any(map(_has_a_gap, arguments)) else replace(command, arguments=arguments)


def _has_a_gap(text: str) -> bool:
    return not placeholders_in(text).isdisjoint(FACTS)


def _is_repair(command: Command) -> bool:
    return command.program == TFSETUP and command.arguments == REPAIR


def _for_a_log(commands: list[Command]) -> list[Command]:
    """`doctor --fix` repairs only what it finds itself, so a command that names the change is surer."""
    others = [command for command in commands if not _is_repair(command)]
    return others if any(command.program == TFSETUP for command in others) else commands


def _for_a_venv(commands: list[Command]) -> list[Command]:
    """tfsetup's way is verified and can be undone, so pip's is shown only where there is no other."""
    for_pip = {command.arguments for command in commands if command.program == PIP}
    ours = [command for command in commands if command.program != PIP]
    if any(map(_is_repair, ours)):
        return [command for command in ours if command.arguments not in for_pip]
    return ours if any(command.program == TFSETUP for command in ours) else commands


def _after_a_repair(commands: list[Command]) -> list[Command]:
    if not any(map(_is_repair, commands)):
        return _for_a_venv(commands)
    others = _for_a_venv([command for command in commands if not _is_repair(command)])
    return others if any(map(_is_for_the_target, others)) else [*others, _START_AFRESH]


def _is_for_the_target(command: Command) -> bool:
    is_ours = command.program == TFSETUP and command.arguments[0] in _TAKE_AN_ENVIRONMENT
    return is_ours and "--venv" not in command.arguments


def _changes_the_target(command: Command) -> bool:
    return _is_for_the_target(command) and command.arguments not in _CHANGE_NOTHING


def _naming(target: Environment, command: Command) -> Command:
    if command.program == PIP:
        return replace(command, program=(str(target.python), *PIP[1:]))
    if not _is_for_the_target(command):
        return command
    option = ("--venv", str(target.root)) if target.is_changeable else ("--python", str(target.python))
    return replace(command, arguments=(*command.arguments, *option))
