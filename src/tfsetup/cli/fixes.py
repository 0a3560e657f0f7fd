"""The commands of a fix as whole argument lists, for a person to paste or a program to run."""

import itertools
from collections.abc import Iterable, Sequence

import typer

from tfsetup.cli.app import app
from tfsetup.model.fixes import Command, RetryWith, Step


def commands_of(steps: Iterable[Step], arguments: Sequence[str]) -> list[Command]:
    """`arguments` are those of the command that failed."""
    return [step for step in spelled_out(steps, arguments) if isinstance(step, Command)]


def spelled_out(steps: Iterable[Step], arguments: Sequence[str]) -> list[Step]:
    return [_applied(step, arguments) if isinstance(step, RetryWith) else step for step in steps]


def _applied(step: RetryWith, arguments: Sequence[str]) -> Command:
    options = list(itertools.takewhile(lambda word: word != "--", arguments))
    kept, takes_a_value = [], _options_with_a_value(arguments[0])
    words = iter(options)
    for word in words:
        value = list(itertools.islice(words, 1)) if word in takes_a_value else []
        if word.partition("=")[0] not in step.without:
            kept += [word, *value]
    return Command(step.purpose, (*kept, *step.options, *arguments[len(options) :]))


def _options_with_a_value(name: str) -> set[str]:
    group = typer.main.get_group(app)
    command = group.get_command(typer.Context(group), name)
    parameters = command.params if command else []
    return {option for each in parameters if not getattr(each, "is_flag", True) for option in each.opts}
