"""Carries a request to machines that are not known yet."""

import dataclasses
import hashlib
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import replace

from tfsetup.accelerators.known import ACCELERATORS
from tfsetup.choose.inputs import Inputs, inputs_for_any_machine
from tfsetup.environment.managed import ManagedProject
from tfsetup.model.base import minor_of, numbers
from tfsetup.model.errors import BadInput, NothingFits, RetryWith
from tfsetup.model.machine import Machine
from tfsetup.model.request import Request, Sources
from tfsetup.model.requirement import name_of
from tfsetup.packages.indexes import PUBLIC_INDEX
from tfsetup.packages.lock import Lock
from tfsetup.packages.project_lock import ProjectLock
from tfsetup.packages.ties import tie_table
from tfsetup.request.formats.tool_locks import LockedPackage
from tfsetup.request.lines import FROM_CONDA
from tfsetup.request.options import InstallOptions, without_gpu_options
from tfsetup.system.files import read_user_text
from tfsetup.tools.provision.script import FILES

_FEW_LINES = 8
_ORDINARY_HOST = Machine("linux", "x86_64")


class Attachments(NamedTuple):
    arguments: list[str]  # of `tfsetup install`
    files: dict[str, bytes]  # by their paths below FILES


def inputs_for_any_host(request: Request, recipe_folders: tuple[Path, ...], managed: ManagedProject | None) -> Inputs:
    """The hosts' GPUs are not known here, unless the request assumes some."""
    if not request.assume_gpus:
        request = replace(without_gpu_options(request), target="cpu")
    options = InstallOptions(request, machines=(_ORDINARY_HOST,), recipe_folders=recipe_folders)
    if managed:
        options = dataclasses.replace(options, hooks_only=True, managed=managed, sync=True)
    return inputs_for_any_machine(options, missing_python="avoid")


def as_locked(request: Request, lock: Lock | ProjectLock) -> Request:
    if isinstance(lock, ProjectLock):
        pythons = {variant.python for variant in lock.variants if variant.platform.startswith("linux-")}
        if not pythons:
            raise BadInput("other-platform", f"{lock.path} has nothing for Linux", "Add it to the `platforms`.")
        python = request.python or max(pythons, key=numbers)
        if minor_of(python) not in pythons:
            other = RetryWith("Use one that it has", ("--python", max(pythons, key=numbers)))
            raise NothingFits("lock-does-not-fit", f"{lock.path} has nothing for Python {python} on Linux", other)
        return replace(request, tensorflow=f"=={lock.header.tensorflow}", python=python)
    metadata = lock.metadata
    if not metadata.platform.startswith("linux-"):
        message = f"the lock is for {metadata.platform}, and targets run Linux"
        raise BadInput("other-platform", message, "Make one there.")
    target: Literal["cpu", "gpu"] = "gpu" if ACCELERATORS[metadata.backend].is_gpu else "cpu"
    return replace(request, target=target, tensorflow=f"=={metadata.tensorflow}", python=metadata.python)


def carry(request: Request, recipe_folders: Sequence[Path], lock: Lock | ProjectLock | None) -> Attachments:
    """The requirements or the lock, and the recipes, as files that travel in the script."""
    arguments, files = _carry_lock(lock, request) if lock else _carry_requirements(request)
    for folder in recipe_folders:
        recipes = [read_user_text(path, "recipe").encode() for path in sorted(folder.glob("*.toml"))]
        # Named by content, so that no recipe of an earlier run is in it.
        name = f"recipes-{hashlib.sha256(b''.join(recipes)).hexdigest()[:12]}"
        files |= {f"{name}/{number}.toml": recipe for number, recipe in enumerate(recipes)}
        arguments.append(f"--recipes={FILES}/{name}")
    return Attachments(arguments, files)


def in_arguments(attachments: Attachments, request: Request) -> Attachments:
    """A few plain requirements are easier to read in the command than in a file of their own."""
    is_plain = request.sources == Sources() and not request.constraints and len(request.requirements) <= _FEW_LINES
    if "requirements.txt" not in attachments.files or not is_plain:
        return attachments
    arguments = [word for word in attachments.arguments if word != f"--requirements={FILES}/requirements.txt"]
    files = {name: data for name, data in attachments.files.items() if name != "requirements.txt"}
    return Attachments([*arguments, *(f"--with={line}" for line in request.requirements)], files)


def refuse_outside(packages: Iterable[LockedPackage], root: Path) -> None:
    """A build sees only the project's folder."""
    for package in packages:
        if place := next((each for each in package.places if each.startswith(("..", "/", "file:"))), None):
            message = f"the lock takes {package.name} from {place}, and a build sees only {root}"
            raise BadInput("local-requirement", message, "Move it into that folder, or take it from an index.")


def _carry_requirements(request: Request) -> Attachments:
    _refuse_local([*request.requirements, *request.constraints, *request.sources.locations])
    texts = {"requirements.txt": as_requirements_file(request), "pyproject.toml": as_project_file(request)}
    arguments = [f"--requirements={FILES}/{name}" for name, text in texts.items() if text]
    texts["constraints.txt"] = "".join(f"{line}\n" for line in request.constraints)
    return Attachments(arguments, {name: text.encode() for name, text in texts.items() if text})


def _carry_lock(lock: Lock | ProjectLock, request: Request) -> Attachments:
    if isinstance(lock, Lock):
        _refuse_local([*(entry.url or "" for entry in lock.entries), *lock.metadata.sources.locations])
        return Attachments([f"--lock={FILES}/lock.txt"], {"lock.txt": lock.text.encode()})
    _refuse_local([*(entry.url or "" for entry in lock.entries), *request.sources.rules.locations])
    if others := request.sources.extra_index_urls + request.sources.find_links:
        raise BadInput(
            "local-requirement",
            f"{lock.path.name} travels alone, and does not say that packages also come from {others[0]}",
            ["Give one --index-url that has them all.", "Or download them here:  tfsetup bundle DIR"],
        )
    return Attachments([f"--lock={FILES}/tfsetup.lock"], {"tfsetup.lock": lock.text.encode()})


def _refuse_local(lines: Iterable[str]) -> None:
    if local := next((line for line in lines if line.removeprefix("-e ").startswith("file:")), None):
        raise BadInput(
            "local-requirement",
            f"the requirement {local} is on this machine, and the target will not have it",
            [
                "Give a URL that the target can reach. For a path on the target: --with 'NAME @ file:///PATH'",
                "Or put a wheel of it into a bundle:  tfsetup bundle DIR",
            ],
        )


def refuse_packages_beside(lock: ProjectLock, given: Request) -> None:
    if given.requirements or given.constraints:
        raise BadInput(
            "usage",
            f"{lock.path.name} sets the packages of every host, so no others can be added",
            [
                "Add them to the project, then run:  tfsetup lock",
                RetryWith("Or leave the project out", ("--no-project",)),
            ],
        )


def as_requirements_file(request: Request) -> str:
    """A file that gives the same request again. Its constraints are to be saved beside it, as constraints.txt."""
    sources = request.sources
    lines = _file_options(sources)
    for line in request.requirements:
        name = name_of(line)
        settings = (setting.partition(":")[2] for setting in sources.config_settings if setting.startswith(f"{name}:"))
        options = [f"--hash={digest}" for digest in sources.hashes.get(line, ())]
        options += [f"--config-settings={shlex.quote(setting)}" for setting in settings]
        if name in sources.from_conda:
            options.append(FROM_CONDA)
        lines.append(" ".join([line, *options]))
    if request.constraints:
        lines.append("-c constraints.txt")
    return "".join(f"{line}\n" for line in lines)


def as_project_file(request: Request) -> str:
    """A pyproject.toml with what no requirements file can say. Empty if there is nothing of that kind."""
    import tomlkit

    sources = request.sources
    if not request.python_range and sources.rules == Sources():
        return ""
    table = tie_table(sources.ties, PUBLIC_INDEX)
    order = [{"url": url or PUBLIC_INDEX} for url in sources.index_order]
    table["index"] += [*order[:-1], *({**index, "default": True} for index in order[-1:])]
    table |= {"override-dependencies": list(sources.overrides), "exclude-newer": sources.exclude_newer}
    project = {"requires-python": request.python_range or "", "dependencies": []}
    return tomlkit.dumps({"project": project, "tool": {"uv": {key: value for key, value in table.items() if value}}})


def _file_options(sources: Sources) -> list[str]:
    public_index = [PUBLIC_INDEX] if sources.with_default_index else []
    lists = {
        "--index-url": [sources.index_url] if sources.index_url else [],
        "--extra-index-url": [*sources.extra_index_urls, *public_index],
        "--find-links": sources.find_links,
        "--trusted-host": sources.trusted_hosts,
        "--no-binary": sources.no_binary,
        "--only-binary": sources.only_binary,
    }
    flags = [flag for flag, is_set in (("--no-index", sources.no_index), ("--pre", sources.prereleases)) if is_set]
    return [*flags, *(f"{option} {value}" for option, values in lists.items() for value in values)]
