"""Runs a driver plan, and decides whether a reboot has to follow. It never reboots."""

import contextlib
import os
import re
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tfsetup.detect.machine import detect_machine
from tfsetup.model.base import numbers
from tfsetup.model.errors import BadInput, InstallFailed, RebootNeeded
from tfsetup.model.machine import Machine
from tfsetup.model.progress import Progress
from tfsetup.system.process import Finished, run
from tfsetup.tools.driver.choose import DriverPlan, has_working_driver
from tfsetup.tools.driver.table import Step

_SECONDS_PER_COMMAND = 3600  # DKMS compiles for a long time on a small VM
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_REBOOT_NOTE = Path("/var/lib/tfsetup/driver-reboot")
_SECONDS_BETWEEN_TRIES = 10
_TRIES_FOR_FABRIC = 12
_LINES_SHOWN = 15
_OUT_OF_SPACE = re.compile(r"No space left on device|enough free space|more space (needed )?on the")


class System:
    """Runs commands as root: directly, or through a sudo that needs no password."""

    def __init__(self) -> None:
        self._prefix = [] if os.geteuid() == 0 else ["sudo", "-n"]

    def require_root(self) -> None:
        if self._prefix and not run([*self._prefix, "true"], timeout=30).ok:
            raise BadInput(
                "needs-root",
                "installing a driver needs root, or a sudo that asks for no password",
                'Run:  sudo "$(command -v tfsetup)" driver --install',
            )

    def run(self, command: str, on_line: Callable[[str], None] | None = None) -> Finished:
        # Failures are told apart by their English messages, and a plain `su` leaves sbin off the PATH.
        script = f'export LC_ALL=C PATH="$PATH:/usr/sbin:/sbin"; exec 2>&1; {command}'
        return run([*self._prefix, "/bin/sh", "-c", script], timeout=_SECONDS_PER_COMMAND, on_stdout=on_line)

    def detect(self) -> Machine:
        return detect_machine()

    def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def boot_id(self) -> str:
        return _BOOT_ID.read_text("ascii").strip()

    def read_note(self) -> str:
        """What `write_note` was last given, also in an earlier boot."""
        with contextlib.suppress(OSError):
            return _REBOOT_NOTE.read_text("utf-8", "replace").strip()
        return ""

    def write_note(self, text: str) -> None:
        self.run(f"umask 022; mkdir -p {_REBOOT_NOTE.parent} && echo {shlex.quote(text)} > {_REBOOT_NOTE}")

    def remove_note(self) -> None:
        if self.read_note():
            self.run(f"rm -f {_REBOOT_NOTE}")


@dataclass(frozen=True)
class _TransientFailure:
    """A failure that goes away after a wait."""

    pattern: str
    tries: int
    waiting_for: str


# At first boot, cloud-init and unattended-upgrades hold apt's locks. apt itself cannot wait for the lists' lock.
_TRANSIENT = (
    _TransientFailure(
        r"Could not get lock|Unable to lock|is locked by|lock was locked by", 90, "another package manager"
    ),
    _TransientFailure(
        r"Failed to fetch|Temporary failure resolving|Failed to download|Curl error", 4, "the package mirror"
    ),
)


def apply_plan(plan: DriverPlan, machine: Machine, system: System, progress: Progress) -> Machine:
    """Returns the machine as it is once the driver works. Otherwise it raises RebootNeeded or InstallFailed."""
    reason = plan.reboot
    for step in plan.steps:
        if _run_step(step, system, progress):
            reason = "a newer kernel was installed"
    if reason is None:
        afterwards, reason = _start(plan, system, progress)
        if reason is None:
            system.remove_note()
            return afterwards
    raise _reboot_or_failure(plan, machine, system, reason)


def _run_with_retries(command: str, system: System, progress: Progress) -> Finished:
    tries = dict.fromkeys(_TRANSIENT, 0)
    while True:
        finished = system.run(command, progress.detail)
        cause = next((cause for cause in _TRANSIENT if re.search(cause.pattern, finished.stdout)), None)
        if finished.ok or cause is None:
            return finished
        tries[cause] += 1
        if tries[cause] >= cause.tries:
            return finished
        progress.detail(f"waiting for {cause.waiting_for}")
        system.pause(_SECONDS_BETWEEN_TRIES)


def _last_lines(finished: Finished) -> str:
    return "\n".join((finished.stdout + finished.stderr).strip().splitlines()[-_LINES_SHOWN:])


def _is_package_missing(finished: Finished) -> bool:
    pattern = r"Unable to locate package|no installation candidate|unmet dependencies|No match for argument"
    return bool(re.search(pattern, finished.stdout, re.IGNORECASE))


def _run_step(step: Step, system: System, progress: Progress) -> bool:
    """Whether it had to install a newer kernel."""
    progress.step(step.title)
    has_new_kernel = False
    for command in step.commands:
        finished = _run_with_retries(command, system, progress)
        if not finished.ok and step.otherwise and _is_package_missing(finished):
            progress.warn("The mirror no longer has the packages for the running kernel. Installing the newest kernel.")
            command, has_new_kernel = step.otherwise, True
            finished = _run_with_retries(command, system, progress)
        if not finished.ok:
            cure = "Free some space" if _OUT_OF_SPACE.search(finished.stdout) else "Fix that"
            raise InstallFailed(
                "driver-step-failed",
                f"this step failed: {step.title}\n`{command}` {finished.ending}.\n{_last_lines(finished)}".strip(),
                step.fix or f"{cure}, then run the same command again. Every step is safe to repeat.",
            )
    return has_new_kernel


def _works(plan: DriverPlan, machine: Machine) -> bool:
    """Whether the new driver works. The old one may still be loaded, and that does not count."""
    is_replaced = plan.branch is None or (machine.driver and numbers(machine.driver.version)[0] >= plan.branch)
    return bool(is_replaced) and has_working_driver(machine)


def _run_until_failure(step: Step, system: System, progress: Progress) -> str:
    """What the first failing command said, or nothing."""
    for command in step.commands:
        finished = system.run(command, progress.detail)
        if not finished.ok:
            # modprobe names the cause first. The rest repeats it for each alias and install rule.
            said = finished.stdout.partition("\n")[0] if command.startswith("modprobe ") else _last_lines(finished)
            return f"\n`{command}` {finished.ending}.\n{said}".rstrip()
    return ""


def _start(plan: DriverPlan, system: System, progress: Progress) -> tuple[Machine, str | None]:
    """Starts the driver. Returns the machine afterwards, and what is wrong if the driver does not work."""
    complaint = ""
    for step in plan.start:
        progress.step(step.title)
        complaint += _run_until_failure(step, system, progress)
    for _ in range(_TRIES_FOR_FABRIC):
        machine = system.detect()
        if _works(plan, machine):
            return machine, None
        if complaint or not machine.driver_fault or machine.driver_fault.code != "fabric-manager-not-running":
            break
        progress.detail("waiting for Fabric Manager")
        system.pause(_SECONDS_BETWEEN_TRIES)
    fault = f"\n{machine.driver_fault.message}" if machine.driver_fault else ""
    return machine, f"the driver is installed but has not started{complaint or fault}"


def _reboot_or_failure(plan: DriverPlan, machine: Machine, system: System, reason: str) -> RebootNeeded | InstallFailed:
    """Asks for a reboot, unless one has been tried already with the same kernel and driver."""
    attempt = f"{machine.kernel} {plan.action} {plan.branch} {plan.module}"
    noted_boot, _, noted_attempt = system.read_note().partition(" ")
    enrol = "Enrol the module's key:  sudo mokutil --import /var/lib/dkms/mok.pub\n" if plan.enrol_key else ""
    if noted_attempt == attempt and noted_boot != system.boot_id():
        return InstallFailed(
            "driver-did-not-start",
            f"a reboot did not help: {reason}",
            f"{enrol}See what the kernel says:  sudo dmesg | grep -i -e nvrm -e nvidia\nThen run: tfsetup doctor",
        )
    system.write_note(f"{system.boot_id()} {attempt}")
    return RebootNeeded(
        "reboot-needed", f"a reboot is needed: {reason}", f"{enrol}Reboot, then run the same command again."
    )
