"""Turns a request into the file that provisions a machine."""

import contextlib
import enum
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from msgspec.structs import replace as replace_fields

from tfsetup.accelerators.known import accelerator_of
from tfsetup.choose.choice import plan_choice
from tfsetup.choose.chooser import Chooser
from tfsetup.choose.managed.source import holdings_of
from tfsetup.choose.resolver import RemoteResolver
from tfsetup.detect.pythons import version_named
from tfsetup.environment.managed import ManagedProject
from tfsetup.model.base import minor_of, numbers
from tfsetup.model.errors import BadInput, InstallFailed, NothingFits, RetryWith
from tfsetup.model.plan import Plan
from tfsetup.model.redact import redact
from tfsetup.model.request import Request
from tfsetup.packages.indexes import load_index_settings
from tfsetup.packages.lock import Lock
from tfsetup.packages.project_lock import ProjectLock
from tfsetup.packages.uv import Uv
from tfsetup.system.files import write_by_rename
from tfsetup.tools.bundle.pythons import find_download
from tfsetup.tools.provision.dockerfile import Image, dockerfile, files_for
from tfsetup.tools.provision.request import (
    Attachments,
    as_locked,
    carry,
    in_arguments,
    inputs_for_any_host,
    refuse_outside,
)
from tfsetup.tools.provision.script import REQUIREMENT_FILES, Provisioning, ansible, cloud_init, shell
from tfsetup.tools.provision.source import Carried, Location, ToolLock, lock_tools, own_commit, parse_source

_OLDEST_SURE_PYTHON = "3.10"  # uv is asked only about older ones


class Format(str, enum.Enum):
    SHELL = "shell"
    CLOUD_INIT = "cloud-init"
    ANSIBLE = "ansible"
    DOCKERFILE = "dockerfile"


_WRAPPERS = {Format.SHELL: shell, Format.CLOUD_INIT: cloud_init, Format.ANSIBLE: ansible}


@dataclass(frozen=True)
class ProvisionJob:
    kind: Format
    request: Request
    arguments: tuple[str, ...]  # of `tfsetup install`, except the release and what travels as a file
    recipe_folders: tuple[Path, ...]
    lock: Lock | ProjectLock | None
    names_python: bool  # --python was given, so the hosts are assumed to have that Python
    index_url: str | None
    user: str
    venv: str
    source: str | None
    install_driver: bool
    base_image: str | None
    output: Path | None
    project: Path | None  # its folder
    managed: ManagedProject | None


@dataclass(frozen=True)
class ProvisionFile:
    text: str
    mode: int
    release: str | None  # the one that every host gets, if that is settled now
    warnings: tuple[str, ...]
    has_credentials: bool
    others: dict[Path, bytes] = field(default_factory=dict)  # the files that a Dockerfile needs


def make_file(job: ProvisionJob) -> ProvisionFile:
    if job.kind is Format.DOCKERFILE:
        return _make_dockerfile(job)
    if job.base_image:
        raise BadInput("usage", "--base-image is only for --format dockerfile", "Leave it out.")
    request = as_locked(job.request, job.lock) if job.lock else job.request
    attachments = carry(request, job.recipe_folders, job.lock)
    uv = Uv(load_index_settings(job.index_url))
    is_settled = request.tensorflow is not None or bool(request.assume_gpus)
    plan = _plan(job, request, uv, is_settled)
    if not (job.names_python or _can_download_python(plan, uv)):
        raise _no_python(plan)
    release = plan.tensorflow if is_settled else None
    provisioning = _provisioning(job, request, attachments, None if job.lock else release, parse_source(job.source))
    text, tools = _render_with_tools(job, provisioning)
    warnings = (*request.notes, *_warnings(provisioning, tools))
    return ProvisionFile(
        text, 0o755 if job.kind is Format.SHELL else 0o644, release, warnings, _has_credentials(provisioning)
    )


def _make_dockerfile(job: ProvisionJob) -> ProvisionFile:
    request = as_locked(job.request, job.lock) if job.lock else job.request
    if not request.assume_gpus and request.target != "cpu":
        raise BadInput(
            "gpu-needed",
            "an image is built where there is no GPU, so tfsetup has to be told which GPUs it is for",
            "Add --assume-gpu (as in --assume-gpu T4 --assume-gpu H100), or --cpu.",
        )
    holdings, release = None, None
    if job.managed:
        choice = plan_choice(inputs_for_any_host(request, job.recipe_folders, job.managed))
        plan, holdings = choice.plan, holdings_of(choice.source)
        assert holdings.files
        refuse_outside(holdings.files.synced(plan.platform, plan.python), job.managed.root)
        attachments, python = carry(Request(), job.recipe_folders, None), version_named(holdings.interpreter)
    else:
        carried = replace_fields(request, python_range=None)  # the image's Python is settled here
        attachments = in_arguments(carry(carried, job.recipe_folders, job.lock), carried)
        plan = _plan(job, request, Uv(load_index_settings(job.index_url)), is_settled=True)
        python, release = version_named(request.python or plan.python), None if job.lock else plan.tensorflow
        if request.python_range and not job.names_python:
            attachments.arguments.append(f"--python={python}")
    provisioning = _provisioning(job, request, attachments, release, _image_source(job.source))
    lock_file = job.lock.path if isinstance(job.lock, ProjectLock) and job.lock.path.parent == job.project else None
    image = Image(job.base_image, python, accelerator_of(plan).is_gpu, job.output, job.project, holdings, lock_file)
    text = dockerfile(provisioning, image)
    tools = lock_tools(provisioning.source, job.index_url)
    others = files_for(replace(provisioning, tools=tools.lines), image)
    warnings = (*request.notes, *_warnings(provisioning, tools))
    return ProvisionFile(text, 0o644, plan.tensorflow, warnings, _has_credentials(provisioning), others)


def _image_source(text: str | None) -> Location | Carried:
    return (own_commit() if text is None else None) or parse_source(text)


def _provisioning(
    job: ProvisionJob, request: Request, attachments: Attachments, release: str | None, source: Location | Carried
) -> Provisioning:
    return Provisioning(
        user=job.user,
        venv=job.venv,
        source=source,
        arguments=(*([f"--tf={release}"] if release else []), *job.arguments, *attachments.arguments),
        driver=_driver_policy(job, request),
        index_url=job.index_url,
        files=attachments.files,
    )


def _render_with_tools(job: ProvisionJob, provisioning: Provisioning) -> tuple[str, ToolLock]:
    """The file's text, with tfsetup's own dependencies locked."""

    def render(tools: tuple[str, ...]) -> str:
        return _WRAPPERS[job.kind](replace(provisioning, tools=tools))

    render(())  # so that bad input is refused before the tools are locked
    tools = lock_tools(provisioning.source, job.index_url)
    try:
        return render(tools.lines), tools
    except BadInput as error:
        if error.code != "user-data-too-large" or not tools.short_lines:
            raise
        return render(tools.short_lines), tools


def _plan(job: ProvisionJob, request: Request, uv: Uv, is_settled: bool) -> Plan:
    """If the release is fixed here, it must resolve with the requirements, since no host can then choose another."""
    with tempfile.TemporaryDirectory(prefix="tfsetup-") as scratch:
        chooser = Chooser(inputs_for_any_host(request, job.recipe_folders, None), RemoteResolver(uv, Path(scratch)))
        plan = chooser.plan().plan  # this refuses a request that no host could meet, with no network
        is_named = request.tensorflow in (f"=={plan.tensorflow}", f"=={minor_of(plan.tensorflow)}.*")
        has_choice = is_settled and not job.lock and (job.kind is Format.DOCKERFILE or not is_named)
        only_hosts_can_fetch = any(" @ file:" in line for line in request.requirements)
        if has_choice and (plan.requirements or request.tensorflow == "") and not only_hosts_can_fetch:
            with contextlib.suppress(InstallFailed):  # the hosts may reach an index that this machine cannot
                return chooser.next().plan
    return plan


def _can_download_python(plan: Plan, uv: Uv) -> bool:
    is_old = numbers(plan.python) < numbers(_OLDEST_SURE_PYTHON)
    return not is_old or find_download(plan.python, plan.platform, uv) is not None


def _no_python(plan: Plan) -> NothingFits:
    return NothingFits(
        "no-python",
        f"TensorFlow {plan.tensorflow} needs Python {plan.python}, which a fresh host lacks and uv cannot download",
        [
            RetryWith("If the hosts have it", ("--python", plan.python)),
            "Or build an image, which starts from that Python: --format dockerfile",
        ],
    )


def _warnings(provisioning: Provisioning, tools: ToolLock) -> Iterator[str]:
    if tools.why_unlocked:
        yield (
            f"The packages that tfsetup itself needs are not locked: {tools.why_unlocked}.\n"
            "Each host will take their newest versions. To lock them, write the file where an index can be reached."
        )
    source = provisioning.source
    if isinstance(source, Location) and not source.is_url:
        yield f"{source.text} is not on this machine. Every target must have it."
    for name in provisioning.variables:
        yield f"The value of {name} is not in the file. Each target needs that variable, or /run/secrets/{name}."
    if _has_credentials(provisioning):
        yield "The file holds credentials from a URL. Whoever can read it has them."


def _driver_policy(job: ProvisionJob, request: Request) -> Literal["required", "optional", "no"]:
    if not job.install_driver or job.kind is Format.DOCKERFILE or request.target == "cpu":
        return "no"
    return "required" if (request.target or request.settings.devices) and not request.assume_gpus else "optional"


def _has_credentials(provisioning: Provisioning) -> bool:
    texts = [*provisioning.arguments, provisioning.source.text if isinstance(provisioning.source, Location) else ""]
    texts += [provisioning.files.get(name, b"").decode() for name in REQUIREMENT_FILES]
    return any(redact(text) != text for text in texts)


def is_stream(path: Path) -> bool:
    """A pipe or a device, which a rename would replace."""
    return path.exists() and not path.is_file()


def write_files(file: ProvisionFile, output: Path | None) -> None:
    """A file that may hold credentials is only for its owner to read."""
    private = 0o700 if file.has_credentials else 0o777
    if output and output.is_dir():
        raise BadInput("bad-path", f"--output {output} is a folder", "Give a file's name.")
    for path, content in file.others.items():
        write_by_rename(path, content, 0o644 & private)
    if output and is_stream(output):
        output.write_bytes(file.text.encode())
    elif output:
        write_by_rename(Path(os.path.realpath(output)), file.text, file.mode & private)
