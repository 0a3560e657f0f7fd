"""Turns a request into the file that provisions a machine."""

import contextlib
import enum
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from tfsetup.accelerators.known import accelerator_of
from tfsetup.choose.chooser import Chooser
from tfsetup.choose.resolver import RemoteResolver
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
from tfsetup.tools.provision.request import as_locked, carry, inputs_for_any_host
from tfsetup.tools.provision.script import REQUIREMENT_FILES, Provisioning, ansible, cloud_init, dockerfile, shell
from tfsetup.tools.provision.source import Location, ToolLock, lock_tools, parse_source

_OLDEST_IMAGE_PYTHON = "3.10"  # tfsetup runs on the image's Python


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


@dataclass(frozen=True)
class ProvisionFile:
    text: str
    mode: int
    release: str | None  # the one that every host gets, if that is settled now
    warnings: tuple[str, ...]
    has_credentials: bool


def make_file(job: ProvisionJob) -> ProvisionFile:
    is_image = job.kind is Format.DOCKERFILE
    request = as_locked(job.request, job.lock) if job.lock else job.request
    _check_image_options(request, job.base_image, is_image)
    attachments = carry(request, job.recipe_folders, job.lock)
    uv = Uv(load_index_settings(job.index_url))
    is_settled = is_image or request.tensorflow is not None or bool(request.assume_gpus)
    plan = _plan(job, request, uv, is_settled)
    has_download = _can_download_python(plan, uv)
    if not (has_download or is_image or job.names_python):
        raise _no_python(plan)
    release = plan.tensorflow if is_settled else None
    pinned = [f"--tf={release}"] if release and not job.lock else []
    provisioning = Provisioning(
        user=job.user,
        venv=job.venv,
        source=parse_source(job.source),
        arguments=(*pinned, *job.arguments, *attachments.arguments),
        driver=_driver_policy(job, request),
        index_url=job.index_url,
        files=attachments.files,
    )
    python = max(plan.python, _OLDEST_IMAGE_PYTHON, key=numbers) if has_download else plan.python
    text, tools = _render_with_tools(job, provisioning, plan, python)
    has_credentials = _has_credentials(provisioning)
    mode = 0o755 if job.kind is Format.SHELL else 0o644
    if has_credentials:
        mode &= 0o700
    return ProvisionFile(text, mode, release, (*request.notes, *_warnings(provisioning, tools)), has_credentials)


def _render_with_tools(job: ProvisionJob, provisioning: Provisioning, plan: Plan, python: str) -> tuple[str, ToolLock]:
    """The file's text, with tfsetup's own dependencies locked. `python` is that of the default base image."""

    def render(tools: tuple[str, ...]) -> str:
        with_tools = replace(provisioning, tools=tools)
        if job.kind is Format.DOCKERFILE:
            image = job.base_image or f"python:{python}-slim"
            return dockerfile(with_tools, image, for_gpu=accelerator_of(plan).is_gpu)
        return _WRAPPERS[job.kind](with_tools)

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
        chooser = Chooser(inputs_for_any_host(request, job.recipe_folders), RemoteResolver(uv, Path(scratch)))
        plan = chooser.plan().plan  # this refuses a request that no host could meet, with no network
        is_named = request.tensorflow in (f"=={plan.tensorflow}", f"=={minor_of(plan.tensorflow)}.*")
        has_choice = is_settled and not job.lock and (job.kind is Format.DOCKERFILE or not is_named)
        only_hosts_can_fetch = any(" @ file:" in line for line in request.requirements)
        if has_choice and (plan.requirements or request.tensorflow == "") and not only_hosts_can_fetch:
            with contextlib.suppress(InstallFailed):  # the hosts may reach an index that this machine cannot
                return chooser.next().plan
    return plan


def _can_download_python(plan: Plan, uv: Uv) -> bool:
    is_old = numbers(plan.python) < numbers(_OLDEST_IMAGE_PYTHON)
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


def _check_image_options(request: Request, base_image: str | None, is_image: bool) -> None:
    if is_image and not request.assume_gpus and request.target != "cpu":
        raise BadInput(
            "gpu-needed",
            "an image is built where there is no GPU, so tfsetup has to be told which GPUs it is for",
            "Add --assume-gpu (as in --assume-gpu T4 --assume-gpu H100), or --cpu.",
        )
    if base_image and not is_image:
        raise BadInput("usage", "--base-image is only for --format dockerfile", "Leave it out.")


def _driver_policy(job: ProvisionJob, request: Request) -> Literal["required", "optional", "no"]:
    if not job.install_driver or job.kind is Format.DOCKERFILE or request.target == "cpu":
        return "no"
    return "required" if (request.target or request.settings.devices) and not request.assume_gpus else "optional"


def _has_credentials(provisioning: Provisioning) -> bool:
    texts = [*provisioning.arguments, provisioning.source.text if isinstance(provisioning.source, Location) else ""]
    texts += [provisioning.files.get(name, b"").decode() for name in REQUIREMENT_FILES]
    return any(redact(text) != text for text in texts)


def write_file(path: Path, text: str, mode: int) -> None:
    if path.is_dir():
        raise BadInput("bad-path", f"--output {path} is a folder", "Give a file's name.")
    if path.exists() and not path.is_file():  # a pipe or a device, which a rename would replace
        path.write_bytes(text.encode())
    else:
        write_by_rename(Path(os.path.realpath(path)), text, mode)
