"""The lowest layers: the CPU and system, the driver, which GPUs are visible, and whether the release suits them."""

from collections.abc import Iterator

from msgspec.structs import replace

from tfsetup.accelerators.cuda.hosts import driver_fix
from tfsetup.accelerators.vendors import vendor_route
from tfsetup.environment.ptx_patch import is_patched
from tfsetup.model.codes import FindingCode
from tfsetup.model.errors import Command, Step, fix_text
from tfsetup.model.findings import catalogue, finding, finding_code
from tfsetup.model.machine import Gpu, Machine, gpu_name
from tfsetup.model.report import Finding
from tfsetup.model.request import Request
from tfsetup.system.quoting import command_line
from tfsetup.tools.doctor.context import Context

_SYSTEM_OBSTACLES: tuple[FindingCode, ...] = ("cpu-without-avx", "glibc-too-old")


def describe_gpus(gpus: tuple[Gpu, ...]) -> str:
    names = (f"{gpu_name(gpu)} (capability {gpu.compute_capability or 'unknown'})" for gpu in gpus)
    return ", ".join(dict.fromkeys(names)) or "no NVIDIA GPU"


def check_system(context: Context) -> Iterator[Finding]:
    if context.machine.vc_runtime is False:
        yield finding("windows-dll-init-failed", "The Visual C++ runtime is not installed.")
    if verdict := context.judged_by_planner():
        for obstacle in verdict.obstacles:
            if obstacle.code in _SYSTEM_OBSTACLES:
                yield finding(obstacle.code, f"TensorFlow {verdict.recipe.minor} {obstacle.reason}.")


def check_driver(machine: Machine) -> Iterator[Finding]:
    """Why CUDA cannot start, on a machine that has a GPU or a driver."""
    if fault := machine.driver_fault:
        code = finding_code(fault.code, "driver-error")
        yield finding(code, f"{fault.message[0].upper()}{fault.message[1:]}.", fix=fault.fix)
    elif machine.nvidia_gpus and machine.driver is None:
        seen = f"No NVIDIA driver is loaded for the {describe_gpus(machine.nvidia_gpus)}."
        if holder := next((gpu for gpu in machine.nvidia_gpus if gpu.is_held_by_nouveau), None):
            yield finding("nouveau-holds-gpu", f"The {gpu_name(holder)} is bound to {holder.kernel_driver}.")
            return
        cause = "Nothing can use the GPU until its driver runs. A kernel update can leave the driver without a module."
        yield finding("driver-not-loaded", seen, cause=cause, fix=driver_fix(machine))
        if machine.secure_boot:
            maybe = f"If a driver is installed: {catalogue()['secure-boot-rejects-module'].cause}"
            yield finding("secure-boot-rejects-module", "Secure Boot is on.", severity="warning", cause=maybe)


def check_visibility(context: Context) -> Iterator[Finding]:
    if context.visible_gpus:
        return
    chosen = context.setting("CUDA_VISIBLE_DEVICES")
    seen = f"CUDA_VISIBLE_DEVICES={chosen!r} selects none of this machine's {len(context.machine.nvidia_gpus)} GPU(s)."
    fix: Step
    if "CUDA_VISIBLE_DEVICES" in context.env:
        cause = "CUDA shows a process only the GPUs on that list, which ends at its first invalid entry."
        fix = "unset CUDA_VISIBLE_DEVICES" + ("\nUnder Slurm: srun --gpus=1" if "SLURM_JOB_ID" in context.env else "")
    else:
        cause = "This venv's hooks set that variable, from a choice of devices that this machine does not have."
        fix = Command("", ("config", "--devices", "all"))
    yield finding("gpu-not-visible", seen, cause=cause, fix=fix)


def check_release(context: Context) -> Iterator[Finding]:
    """The planner's rules on drivers, GPU code and known faults, for each visible GPU."""
    for gpu in context.visible_gpus:
        verdict = context.judged_by_planner(gpu)
        if verdict is None or gpu.compute_capability is None:
            continue
        has_patch = context.tensorflow and is_patched({context.tensorflow.name: context.tensorflow})
        obstacles = verdict.fit.obstacles + (() if has_patch else verdict.fit.patched_faults)
        specific = [obstacle for obstacle in obstacles if obstacle.code != "gpu-not-supported"]
        for obstacle in specific or obstacles:
            driver = f", driver {context.machine.driver.version}" if context.machine.driver else ""
            yield finding(
                finding_code(obstacle.code, "gpu-not-supported"),
                f"{describe_gpus((gpu,))}{driver}: TensorFlow {verdict.recipe.minor} {obstacle.reason}.",
                severity="warning" if context.served_gpus else "error",
            )


def check_vendor_gpu(context: Context) -> Iterator[Finding]:
    """For a GPU that only its vendor's build can use."""
    route = vendor_route(context.machine)
    if route is None or (context.manifest and context.manifest.request.target == "cpu"):
        return
    seen = f"{route.message[0].upper()}{route.message[1:]}".replace("\n", ".\n", 1)
    if context.tensorflow is None or context.has_official_build:
        if route.has_build:
            fix = fix_text(route.steps, command_line)  # its last command has to follow the others
            yield finding("vendor-build-needed", seen, fix=fix)
    elif context.tensorflow.name == "tensorflow-rocm" and not route.has_build:
        cpu = Command("For the CPU", ("install", "--cpu", "--venv", ".venv-cpu"))
        yield finding("rocm-gfx-not-supported", seen, severity="warning", fix=cpu)


def check_unused_gpu(context: Context) -> Iterator[Finding]:
    """For an environment that is not meant for CUDA: whether the machine has a GPU that the user expects to use."""
    machine, gpus = context.machine, describe_gpus(context.machine.nvidia_gpus)
    if not machine.nvidia_gpus or context.tensorflow is None:
        return
    if context.manifest is None:
        if machine.os == "windows":
            yield finding("native-windows-no-gpu", f"{context.tensorflow} on Windows, with {gpus}.")
        elif context.platform_has_cuda:
            yield finding("cpu-only-build", f"{context.tensorflow} is installed, and the machine has {gpus}.")
    elif context.manifest.request.target != "cpu":
        has_changed = _gpus_and_driver(context.manifest.machine) != _gpus_and_driver(machine)
        if has_changed and context.plan_for(Request(target="gpu")):
            seen = f"The venv was planned for the CPU, and the machine now has a usable {gpus}."
            yield finding("machine-changed", seen, fix=Command("", ("install", "--gpu")))
        for fault in check_driver(machine):  # the reason why the install fell back to the CPU
            yield replace(fault, severity="warning")


def _gpus_and_driver(machine: Machine) -> tuple[object, ...]:
    return describe_gpus(machine.nvidia_gpus), machine.driver, machine.driver_fault


def check_absent_gpu(context: Context) -> Iterator[Finding]:
    """For an environment that is meant for CUDA, on a machine that shows no GPU."""
    if context.manifest and context.manifest.plan.gpus_present and not context.machine.slurm_login:
        planned = describe_gpus(context.manifest.plan.gpus)
        seen = f"The venv was installed for {planned}, and the machine now shows none."
        fix = "In a container: docker run --gpus all\nUnder Slurm: srun --gpus=1"
        cause = "The GPU was taken away, or this container or job was not given one."
        yield finding("gpu-not-visible", seen, cause=cause, fix=fix)
        yield finding("machine-changed", seen, fix=Command("If the GPU is gone for good", ("install", "--cpu")))
    else:
        yield finding("harmless-no-gpu", "No NVIDIA GPU was found, so only the CPU was examined.")


def check_for_other_gpus(context: Context, findings: list[Finding]) -> Iterator[Finding]:
    """Whether a CUDA venv has moved to other GPUs. That is harmless unless `findings` has a fault of the GPU."""
    if context.manifest is None:
        return
    planned = context.manifest.plan.gpus
    known = {gpu.compute_capability for gpu in planned}
    if all(gpu.compute_capability in known for gpu in context.visible_gpus):
        return
    seen = f"The venv was planned for {describe_gpus(planned)}. It now sees {describe_gpus(context.visible_gpus)}."
    if not any(catalogue()[found.code].gpu and found.severity != "harmless" for found in findings):
        cause = "The machine has changed since the install, and the installed stack serves it too."
        yield finding("machine-changed", seen, severity="harmless", cause=cause, fix="Nothing to do.")
    else:
        yield finding("machine-changed", seen)
