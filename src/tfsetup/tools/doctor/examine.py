"""Examines an environment layer by layer, from the machine up. It skips the layers that a lower fault would break."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path

from tfsetup.accelerators.known import CPU, CUDA
from tfsetup.environment.base import Environment
from tfsetup.environment.payloads import unactivated_environment
from tfsetup.environment.venv import Venv
from tfsetup.install.verification import chosen_gpu_count
from tfsetup.model.base import numbers
from tfsetup.model.errors import BadInput, CheckFailed
from tfsetup.model.findings import finding, has_error, root_cause_first
from tfsetup.model.machine import Machine
from tfsetup.model.progress import Progress
from tfsetup.model.records import Manifest
from tfsetup.model.report import Finding, Report
from tfsetup.recipes.load import load_recipes
from tfsetup.tools.doctor import hardware, libraries, packages, user_config, xla
from tfsetup.tools.doctor.context import Context
from tfsetup.tools.doctor.environments import PythonDoesNotStart, take_inventory
from tfsetup.tools.doctor.fixes import addressed, root_cause_error, with_facts, with_pip_steps
from tfsetup.tools.doctor.import_probe import ImportProbe, check_start, faults_in, start_tensorflow
from tfsetup.verify.runner import verify_venv

_OLDEST_PYTHON = (3, 7)
_SECONDS_AFTER_A_FAILURE = 120


@dataclass
class Examination:
    target: Environment
    machine: Machine
    context: Context | None = None  # None if the environment's Python does not start
    probe: ImportProbe | None = None
    compiler: xla.Compiler | None = None
    verification: Report | None = None
    collected: list[Finding] = field(default_factory=list)
    repair_was_tried: bool = False  # if so, no fix suggests `doctor --fix` again

    @property
    def _ordered(self) -> tuple[Finding, ...]:
        findings = root_cause_first(self.collected)
        if self.context:
            findings = tuple(with_facts(found, self.context.facts) for found in with_pip_steps(self.context, findings))
        return findings

    @property
    def findings(self) -> tuple[Finding, ...]:
        return addressed(self._ordered, self.target, repair_was_tried=self.repair_was_tried)

    @property
    def error(self) -> CheckFailed | None:
        return root_cause_error(self._ordered, self.target, repair_was_tried=self.repair_was_tried)

    @property
    def faults(self) -> tuple[Finding, ...]:
        return tuple(found for found in self.findings if found.severity != "harmless")


def examine(target: Environment, machine: Machine, progress: Progress, *, run_ops: bool, seconds: float) -> Examination:
    """Changes nothing. The ops run only if the lower layers have no error."""
    exam = Examination(target, machine)
    progress.step("Reading the packages")
    context = exam.context = _read_context(exam)
    if context is None:
        return exam
    gpu_is_reachable = _check_machine(context, exam.collected)
    _check_packages(context, exam.collected)
    if any(found.code == "tensorflow-missing" for found in exam.collected):
        return exam
    if numbers(context.inventory.python) < _OLDEST_PYTHON:
        exam.collected.append(finding("python-too-old", f"{target.python} is Python {context.inventory.python}."))
        return exam

    progress.step("Starting TensorFlow")
    probe = exam.probe = start_tensorflow(context, seconds, list_gpus=gpu_is_reachable)
    exam.collected += list(check_start(context, probe, exam.collected))
    uses_cuda = gpu_is_reachable and _check_build(context, probe, exam.collected)
    if uses_cuda and probe.gpu_count is not None:
        progress.step("Reading the CUDA libraries")
        _check_cuda(context, probe, exam)
    if context.accelerator is CUDA:
        exam.collected += list(hardware.check_for_other_gpus(context, exam.collected))

    if run_ops and not has_error(exam.collected):
        accelerator = CPU if context.accelerator is CUDA and not uses_cuda else context.accelerator
        expected = chosen_gpu_count(context.manifest) if context.manifest else None
        exam.verification = verify_venv(
            target, accelerator, progress, expected_gpus=expected, seconds_per_check=seconds, isolated=False
        )
        exam.collected += _explain_checks(exam.verification, context)
    return exam


def explain_failure(target: Environment, machine: Machine, report: Report) -> tuple[Finding, ...]:
    """The faults behind a failed verification, as `tfsetup doctor` would name them. It runs no ops again."""
    exam = examine(target, machine, Progress(), run_ops=False, seconds=_SECONDS_AFTER_A_FAILURE)
    # The scripts of a staged venv already name its final folder, so it looks moved. No check runs them.
    exam.collected = [found for found in exam.collected if found.code != "venv-moved"]
    if not has_error(exam.collected):
        exam.collected += _explain_checks(report, exam.context)
    return exam.faults


def _read_context(exam: Examination) -> Context | None:
    env = unactivated_environment()
    if isinstance(exam.target, Venv):
        exam.collected += user_config.check_place(exam.target)
    if any(found.code == "base-python-gone" for found in exam.collected):
        return None
    try:
        inventory = take_inventory(exam.target, env)
    except PythonDoesNotStart as error:
        exam.collected += [*hardware.check_driver(exam.machine), finding("python-broken", str(error))]
        return None
    manifest: Manifest | None = None
    try:
        manifest = exam.target.read_manifest()
    except BadInput as error:
        exam.collected.append(finding("manifest-unreadable", error.message, fix=error.steps))
    folders = [Path(folder) for folder in manifest.recipe_folders] if manifest else []
    recipes = load_recipes([folder for folder in folders if folder.is_dir()])
    if manifest:
        inventory = dataclasses.replace(inventory, build_names=manifest.plan.build_names)
    return Context(exam.target, exam.machine, manifest, inventory, recipes, env)


def _check_machine(context: Context, findings: list[Finding]) -> bool:
    """Whether TensorFlow should be able to reach a GPU through CUDA."""
    findings += hardware.check_system(context)
    findings += hardware.check_vendor_gpu(context)
    if not context.meant_for_cuda:
        findings += hardware.check_unused_gpu(context)
        return False
    obstacles = list(hardware.check_driver(context.machine))
    if not obstacles and context.accelerator is not CUDA:
        findings += hardware.check_absent_gpu(context)
        return False
    obstacles = obstacles or list(hardware.check_visibility(context))
    findings += obstacles or hardware.check_release(context)
    return not obstacles


def _check_packages(context: Context, findings: list[Finding]) -> None:
    findings += user_config.check_local_files(context)
    findings += packages.check_files(context)
    findings += packages.check_versions(context)
    findings += packages.check_add_ons(context)
    findings += packages.check_tensorboard(context)
    findings += packages.check_stack(context)
    findings += user_config.check_keras_settings(context)
    findings += user_config.check_hook(context)


def _check_build(context: Context, probe: ImportProbe, findings: list[Finding]) -> bool:
    """Whether the installed TensorFlow can use CUDA."""
    if context.why_without_cuda and not probe.gpu_count:
        seen = f"{context.tensorflow} {context.why_without_cuda.rstrip('.')}."
        findings[:] = (found for found in findings if found.code != "cuda-10-on-ampere")  # the GPU is not used
        findings.append(finding("release-without-cuda-wheels", seen))
        return False
    if probe.imported and not probe.cuda_build and len(context.inventory.tensorflow_builds) == 1:
        seen = f"{context.tensorflow} has no CUDA support."
        findings.append(finding("cpu-only-build", seen, severity="error" if context.manifest else None))
    return probe.cuda_build


def _check_cuda(context: Context, probe: ImportProbe, exam: Examination) -> None:
    if context.machine.os == "windows":
        exam.collected += libraries.check_dlls(context, probe)
    else:
        exam.collected += libraries.check_loading(context, probe)
        exam.collected += libraries.check_origins(context, probe)
        exam.collected += libraries.check_gpu_code(context, probe)
    exam.collected += libraries.check_cudnn_version(context, probe)
    # Without any CUDA wheel, a missing compiler is the same fault as the missing libraries.
    if context.tensorflow and (probe.gpu_count or context.inventory.nvidia_wheels):
        exam.compiler = xla.find_compiler(context, probe, context.tensorflow.parsed_version.release)
        exam.collected += xla.check_compiler(context, exam.compiler)
    if probe.gpu_count == 0 and not has_error(exam.collected):
        unexplained = finding("gpu-not-visible", "The driver offers a GPU, and TensorFlow lists none.")
        exam.collected += faults_in(probe.log, context.facts, on_gpu=True, guess=True) or [unexplained]


def _explain_checks(report: Report, context: Context | None) -> list[Finding]:
    """What the failed checks and their log show. Every lower layer has been examined, so this does not guess."""
    failed = [check for check in report.checks if check.failed]
    if not failed:
        return []
    lines = [f"{check.name} on {check.device}: {check.detail}" for check in failed]
    on_gpu = any(check.device.startswith("GPU") for check in failed)
    recognised = faults_in("\n".join([*lines, *report.log_excerpt]), context.facts if context else {}, on_gpu=on_gpu)
    others = f"\nAlso failed: {', '.join(dict.fromkeys(check.name for check in failed[1:]))}." if failed[1:] else ""
    return recognised if has_error(recognised) else [*recognised, finding("ops-failed", lines[0] + others)]
