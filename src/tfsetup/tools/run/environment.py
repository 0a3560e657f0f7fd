"""The environment in which `run` starts a command."""

import os
from pathlib import Path

from tfsetup import payload
from tfsetup.accelerators.cuda.devices import as_cuda_knows_them, select_devices
from tfsetup.accelerators.known import accelerator_of
from tfsetup.detect.machine import detect_machine
from tfsetup.environment.venv import Venv
from tfsetup.model.codes import stored_code
from tfsetup.model.errors import NothingFits
from tfsetup.model.machine import Machine
from tfsetup.model.manifest import Manifest
from tfsetup.model.variables import device_environment
from tfsetup.payload.startup import MARKER, with_variables
from tfsetup.request.values import refuse_together


def activated_environment(venv: Venv, manifest: Manifest | None) -> dict[str, str]:
    """What activating `venv` would give."""
    env = with_variables(os.environ, manifest.plan.env if manifest else {}, str(venv.root))
    env.pop("PYTHONHOME", None)
    env[venv.root_variable] = str(venv.root)
    env["PATH"] = os.pathsep.join((str(venv.bin), env.get("PATH") or os.defpath))
    return env


def with_overrides(env: dict[str, str], overrides: dict[str, str]) -> dict[str, str]:
    """Without their markers, the overrides count as the user's own, and the start-up hook leaves them."""
    markers = {MARKER + name for name in overrides}
    return {name: value for name, value in env.items() if name not in markers} | overrides


def device_overrides(
    venv: Venv, manifest: Manifest | None, cpu: bool, devices: tuple[str, ...] | None
) -> dict[str, str]:
    """The variables for --cpu or --devices. CUDA would answer a wrong device by quietly using none."""
    refuse_together({"--cpu": cpu, "--devices": devices})
    if cpu:
        return {"CUDA_VISIBLE_DEVICES": "-1"}
    if not devices:
        return {}
    if manifest and not accelerator_of(manifest.plan).has_device_list:
        raise NothingFits(
            "not-a-gpu-venv",
            f"--devices chooses among NVIDIA GPUs, and {venv.root} was not installed for them",
            "Leave out --devices, or run: tfsetup install --gpu",
        )
    return device_environment(_checked(devices, detect_machine()))


def _checked(devices: tuple[str, ...], machine: Machine) -> tuple[str, ...]:
    if fault := machine.driver_fault:
        raise NothingFits(stored_code(fault.code), fault.message, fault.fix)
    if not (machine.nvidia_gpus and machine.driver):
        raise NothingFits("no-gpu", "this machine has no NVIDIA GPU with a driver", "See: tfsetup detect")
    positions = select_devices(machine.nvidia_gpus, devices)
    return as_cuda_knows_them(tuple(map(str, positions)) if devices == ("all",) else devices, machine.nvidia_gpus)


def with_placement_logging(env: dict[str, str]) -> dict[str, str]:
    hook = str(Path(payload.__file__).with_name("placement"))
    return {**env, "PYTHONPATH": os.pathsep.join(filter(None, (hook, env.get("PYTHONPATH"))))}
