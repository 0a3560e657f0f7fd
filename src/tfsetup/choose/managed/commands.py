"""The command with which the user's own tool makes a change that tfsetup may not make."""

import os
from collections.abc import Collection, Sequence

from packaging.requirements import Requirement

from tfsetup.choose.managed.holdings import Holdings
from tfsetup.environment.managed import uv_program
from tfsetup.model.base import minor_of, numbers
from tfsetup.model.errors import Command
from tfsetup.model.plan import Constraint, Plan, is_waivable, outside_limits
from tfsetup.model.redact import without_credentials
from tfsetup.model.requirement import allows_python, local_path, name_of, parse_named, url_of
from tfsetup.recipes.schema import Recipes


def adding(purpose: str, lines: Sequence[str], holdings: Holdings) -> list[Command]:
    """The first command is the one to try. A second is for where Poetry refuses that."""
    lines = list({name_of(line): without_credentials(line) for line in lines}.values())
    files = holdings.files
    if files is None:
        return [with_uv_pip(purpose, "install", lines, holdings)]
    words = [*_section_of(lines[0], holdings), *(word for line in lines for word in _as_typed(line, holdings))]
    commands = [files.project.command(purpose, "add", *words)]
    bare = [line for line in lines if parse_named(line) and line == name_of(line)]
    if files.project.tool == "poetry" and bare:  # for these, Poetry takes the newest version or fails
        words = [f"{word}>=0" if word in bare else word for word in words]
        commands.append(files.project.command("Or, if the newest version does not fit", "add", *words))
    return commands


def removing(purpose: str, names: Sequence[str], holdings: Holdings) -> Command:
    if holdings.files is None:
        return with_uv_pip(purpose, "uninstall", names, holdings)
    section = _section_of(names[0], holdings) if holdings.files.project.tool == "uv" else ()
    return holdings.files.project.command(purpose, "remove", *section, *names)


def with_uv_pip(purpose: str, verb: str, words: Sequence[str], holdings: Holdings) -> Command:
    """For a venv that belongs to no project."""
    return Command(purpose, ("pip", verb, "--python", holdings.interpreter, *words), (uv_program(),))


def declaration(name: str, holdings: Holdings) -> tuple[str | None, Requirement] | None:
    return holdings.files.declaration_of(name, holdings.platform, holdings.python) if holdings.files else None


def _section_of(line: str, holdings: Holdings) -> tuple[str, ...]:
    section, _ = declaration(name_of(line), holdings) or (None, None)
    if section is None or holdings.files is None:
        return ()
    return ("--optional" if section in holdings.files.declared.extras else "--group", section)


def _as_typed(line: str, holdings: Holdings) -> list[str]:
    """With the extras and the marker of the project's own line. Otherwise the tool would add a second line."""
    if path := local_path(url_of(line)):
        place = os.path.join(os.curdir, os.path.relpath(path))  # it is checked in, so it must not be absolute
        return ["--editable", place] if line.startswith("-e ") else [place]
    wanted, declared = parse_named(line), declaration(name_of(line), holdings)
    if wanted is None or wanted.url or declared is None:
        return [line.removeprefix("-e ")]
    extras, marker = ",".join(sorted(wanted.extras | declared[1].extras)), declared[1].marker or wanted.marker
    return [f"{wanted.name}{f'[{extras}]' if extras else ''}{wanted.specifier}{f'; {marker}' if marker else ''}"]


def lines_for_release(target: Plan, versions: str, holdings: Holdings, recipes: Recipes) -> list[str]:
    """TensorFlow in these `versions`, and the project's packages that have to move with it."""
    minor, marker = minor_of(target.tensorflow), _python_marker(target, holdings, recipes)
    declared = [name for name in holdings.builds if declaration(name, holdings)]
    lines = [f"{next(iter(declared or holdings.builds), 'tensorflow')}{versions}{marker}"]
    if "tf-keras" in holdings.provided:
        lines.append(f"tf-keras=={minor}.*{marker}")
    if "tensorboard" in target.packages and declaration("tensorboard", holdings):  # TensorFlow itself needs it
        lines.append(f"tensorboard=={minor_of(target.packages['tensorboard'])}.*{marker}")
    limits = [limit for limit in target.limits if limit.package not in {*target.stack_packages, *map(name_of, lines)}]
    binding = [each for each in limits if declaration(each.package, holdings) or not is_waivable(each, target.packages)]
    return lines + lines_within(binding, holdings)


def lines_within(limits: Collection[Constraint], holdings: Holdings) -> list[str]:
    """A line for each package that breaks a limit, with all its limits."""
    allowed = [limit for limit in limits if limit.versions != "<0"]
    return [
        name + ",".join(dict.fromkeys(limit.versions for limit in allowed if limit.package == name))
        for name in outside_limits(holdings.versions, allowed)
    ]


def _python_marker(target: Plan, holdings: Holdings, recipes: Recipes) -> str:
    """Both tools refuse a release that does not run on the oldest Python that the project allows."""
    own = (recipe.platform(target.platform) for recipe in recipes.of_minor(target.tensorflow))
    oldest = min((python for platform in own if platform for python in platform.pythons), key=numbers, default=None)
    allowed = holdings.files.declared.python if holdings.files else ""
    if oldest and allowed and allows_python(allowed, f"3.{numbers(oldest)[1] - 1}"):
        return f'; python_version >= "{oldest}"'
    return ""
