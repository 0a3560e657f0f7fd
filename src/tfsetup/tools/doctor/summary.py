"""What an examination saw, layer by layer, and the bug report that is made from it."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from tfsetup import __version__
from tfsetup.model.base import map_strings
from tfsetup.model.errors import Step, fix_text
from tfsetup.model.machine import Machine
from tfsetup.model.report import Finding
from tfsetup.model.requirement import TENSORFLOW_BUILDS
from tfsetup.system.quoting import command_line
from tfsetup.tools.doctor.anonymous import anonymise
from tfsetup.tools.doctor.context import Context
from tfsetup.tools.doctor.examine import Examination
from tfsetup.tools.doctor.hardware import describe_gpus

Row = tuple[str, str]
_NOTABLE = ("keras", "tf-keras", "numpy", "protobuf")
_NOTABLE_IN_A_REPORT = re.compile(r"(nvidia|tensorflow|tensorboard|tf)-.*|tensorboard|torch|jax(lib)?|setuptools|h5py")
_VARIABLES = re.compile(
    r"LD_(LIBRARY_PATH|PRELOAD)|PYTHONPATH|KERAS_BACKEND|TFSETUP_KERAS|XLA_FLAGS|CUDA_(HOME|VISIBLE_DEVICES|DEVICE_ORDER)|TF_(USE_LEGACY_KERAS|XLA_FLAGS|FORCE_GPU_ALLOW_GROWTH|ENABLE_ONEDNN_OPTS)"
)


def layers(exam: Examination) -> Iterator[Row]:
    machine, context, probe = exam.machine, exam.context, exam.probe
    yield "Machine", _describe_system(machine)
    yield "GPUs", describe_gpus(machine.nvidia_gpus)
    if machine.driver:
        yield "Driver", machine.driver.version
    yield "Python", f"{context.inventory.python if context else 'unknown'} at {exam.target.python}"
    if context is None:
        return
    named = [*context.inventory.tensorflow_builds, *filter(None, map(context.inventory.get, _NOTABLE))]
    yield "Packages", ", ".join(map(str, named)) or "none of TensorFlow's"
    if probe:
        yield "Import", "works" if probe.imported else "fails"
        yield from (("Library", path) for path in probe.libraries)
        yield from (("Library", f"{name} does not load") for name in probe.not_loaded if probe.gpu_count is not None)
    yield from _xla_and_ops(exam)


def _xla_and_ops(exam: Examination) -> Iterator[Row]:
    if compiler := exam.compiler:
        yield "ptxas", f"{compiler.version} at {compiler.ptxas}" if compiler.ptxas else "not found"
        yield "libdevice", str(compiler.libdevice or "not found")
    checks = exam.verification.checks if exam.verification else ()
    yield "Ops", f"{sum(check.ok for check in checks)} of {len(checks)} checks pass" if checks else "not run"


def _describe_system(machine: Machine) -> str:
    distro = f"{machine.distro.id} {machine.distro.version or ''}".strip() if machine.distro else machine.os_version
    libc = f"{machine.libc.name} {machine.libc.version or ''}".strip() if machine.libc else None
    kinds = ("WSL2" if machine.wsl else None, "container" if machine.container else None, machine.cloud)
    return ", ".join(filter(None, (machine.platform, distro, libc, *kinds)))


def anonymous_report(findings: Sequence[Finding], exam: Examination | None) -> tuple[tuple[Finding, ...], str]:
    """The findings without names, and the bug report."""
    masked = (replace(map_strings(found, anonymise), code=found.code, severity=found.severity) for found in findings)
    return tuple(masked), _bug_report(findings, exam)


def anonymous_step(step: Step) -> Step:
    """A command with a masked name can no longer be run, so it becomes text."""
    text = fix_text([step], command_line)
    masked = anonymise(text)
    return step if masked == text else masked


def _bug_report(findings: Sequence[Finding], exam: Examination | None) -> str:
    """Markdown. Whatever came from the machine or a log is anonymised, and fenced so that it stays text."""

    def section(title: str, lines: Sequence[str]) -> str:
        text = anonymise("\n".join(lines))
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
        return f"### {title}\n\n{fence}text\n{text}\n{fence}\n" if lines else ""

    parts = [f"## tfsetup {__version__} doctor report\n"]
    for found in findings:
        lines = [f"Seen:  {found.evidence}", f"Cause: {found.cause}", f"Fix:   {found.fix}"]
        parts.append(section(f"{found.severity}: {found.code}", [line.replace("\n", "\n       ") for line in lines]))
    if not findings:
        parts.append("No findings.\n")
    if exam:
        parts += (section(title, lines) for title, lines in _details(exam))
    return "\n".join(filter(None, parts)).rstrip()


def _details(exam: Examination) -> Iterator[tuple[str, list[str]]]:
    yield "Environment", [f"{name:<10} {text}" for name, text in layers(exam)]
    if exam.context:
        yield from _installed(exam.context)
    if report := exam.verification:
        ran = (check for check in report.checks if check.ran)
        lines = [f"{'ok' if check.ok else 'FAILED'}: {check.name} on {check.device}: {check.detail}" for check in ran]
        yield "Checks", lines
        yield "TensorFlow's log", list(report.log_excerpt)


def _installed(context: Context) -> Iterator[tuple[str, list[str]]]:
    names, packages = {*_NOTABLE, *TENSORFLOW_BUILDS}, context.inventory.packages
    shown = (package for package in packages if package.name in names or _NOTABLE_IN_A_REPORT.fullmatch(package.name))
    yield "CUDA stack", [f"{package.name}=={package.version}" for package in context.inventory.stack]
    yield "Packages", [f"{package.name}=={package.version}" for package in shown]
    yield "Variables", [f"{name}={context.env[name]}" for name in sorted(context.env) if _VARIABLES.fullmatch(name)]
    if manifest := context.manifest:
        release = f"TensorFlow {manifest.plan.tensorflow}"
        yield "Install", [f"tfsetup {manifest.tfsetup}: {release}, {manifest.plan.backend}, {manifest.state}"]
