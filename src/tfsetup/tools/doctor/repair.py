"""Turns findings into the smallest install that cures them."""

import dataclasses

from msgspec.structs import replace

from tfsetup.accelerators.known import CUDA, METAL, accelerator_of
from tfsetup.environment.venv import Venv, owner_of
from tfsetup.install.candidate import Outcome
from tfsetup.install.workflow import install, preview
from tfsetup.model.base import minor_of
from tfsetup.model.errors import Command, NothingFits
from tfsetup.model.findings import has_error, is_repairable
from tfsetup.model.progress import Progress
from tfsetup.model.request import Request
from tfsetup.request.options import InstallOptions, merge_request
from tfsetup.request.project import under_owner
from tfsetup.tools.doctor.context import Context
from tfsetup.tools.doctor.examine import Examination, examine, explain_failure


def propose_repair(
    exam: Examination, venv: Venv, options: InstallOptions, progress: Progress
) -> tuple[InstallOptions, Outcome] | None:
    """The repair's options, and what they would change. None if no change to the packages or hooks would help."""
    managed = owner_of(venv)
    repair = _repair_options(exam, under_owner(options, managed) if managed else options)
    if repair is None:
        return None
    planned = preview(venv, repair, exam.machine, progress)
    return (repair, planned) if planned.changed else None


def apply_repair(
    before: Examination, venv: Venv, repair: InstallOptions, progress: Progress, seconds: float
) -> tuple[Outcome, Examination]:
    """Installs the repair, and examines the venv again."""
    outcome = install(venv, repair, before.machine, progress, explain_failure)
    if outcome.kept_old_venv:
        collected = [*before.collected, *outcome.findings]
        return outcome, dataclasses.replace(before, verification=outcome.verify, collected=collected)
    after = examine(venv, before.machine, progress, run_ops=False, seconds=seconds)
    after.verification = outcome.verify
    if not has_error(after.collected):
        after.collected += outcome.findings
    return outcome, after


def _repair_options(exam: Examination, options: InstallOptions) -> InstallOptions | None:
    """`options` with what the repair needs. None if no finding is one that an install can cure."""
    context = exam.context
    codes = {found.code for found in exam.faults if is_repairable(found) or found.code == "tensorflow-missing"}
    if "base-python-gone" in codes:
        return dataclasses.replace(options, repair=True)
    if context is None or not codes:
        return None
    if context.tensorflow and not (context.has_official_build or context.recipe):
        raise NothingFits(
            "no-recipe",
            f"tfsetup has no recipe for the build {context.tensorflow}, and a repair would replace it",
            Command("To replace it all the same", ("install", "--upgrade", "--venv", str(exam.target.root))),
        )
    needs_keras_2 = not codes.isdisjoint(("keras-3-needs-tf-keras", "tf-keras-for-another-release"))
    if context.manifest and context.manifest.request.keras == 2:
        needs_keras_2 = False  # the venv asks for tf-keras already, and --legacy-keras would replace its --keras 2
    request = replace(_kind_of_venv(context), legacy_keras=needs_keras_2 or None)
    options = dataclasses.replace(options, request=request, repair=True)
    return dataclasses.replace(options, request=replace(request, tensorflow=_other_release(context, options)))


def _kind_of_venv(context: Context) -> Request:
    """The request that keeps a CPU venv on the CPU, and a GPU venv on the GPU. A manifest already holds that."""
    machine = context.machine
    if context.manifest or context.tensorflow is None or context.why_without_cuda:
        return Request()
    if context.accelerator is METAL or (context.accelerator is CUDA and machine.driver and not machine.driver_fault):
        return Request(target="gpu")
    if machine.nvidia_gpus and context.platform_has_cuda and not context.meant_for_cuda:
        return Request(requirements=("tensorflow-cpu",))  # --cpu would hide the GPU from the venv's other packages too
    return Request()


def _other_release(context: Context, options: InstallOptions) -> str | None:
    """The nearest release that can work, where the installed one cannot."""
    if context.tensorflow is None:
        return None
    installed = minor_of(str(context.tensorflow.version))
    request = merge_request(options, context.manifest).request
    if context.manifest and accelerator_of(context.manifest.plan).is_gpu:
        request = replace(request, target="gpu")
    described = context.manifest.described_machines if context.manifest else ()
    plan = context.nearest_plan(request, described)
    minor = minor_of(plan.tensorflow) if plan else installed  # without a plan, the install will say why nothing fits
    return None if minor == installed else f"=={minor}.*"
