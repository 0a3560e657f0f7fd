"""Which GPUs a list of indices or UUIDs names."""

import re
from collections.abc import Sequence

from tfsetup.model.errors import BadInput, NothingFits
from tfsetup.model.machine import Gpu, gpu_name


def _positions_of(device: str, gpus: Sequence[Gpu]) -> list[int]:
    """A UUID may be cut short, so it can match several."""
    whole_gpu = device.removeprefix("MIG-").partition("/")[0]  # the older form is MIG-GPU-uuid/1/0

    def is_named(index: int, gpu: Gpu) -> bool:
        uuids = filter(None, (gpu.uuid, *gpu.mig_uuids))
        return device == str(index) or any(uuid.startswith((device, whole_gpu)) for uuid in uuids)

    return [index for index, gpu in enumerate(gpus) if is_named(index, gpu)]


def select_devices(gpus: tuple[Gpu, ...], devices: tuple[str, ...]) -> tuple[int, ...]:
    """The positions in `gpus` of a --devices list."""
    if devices == ("all",):
        return tuple(range(len(gpus)))
    chosen: list[int] = []
    for device in devices:
        matches = _positions_of(device, gpus)
        if len(matches) != 1:
            listing = "\n".join(f"{index}: {gpu_name(gpu)} {gpu.uuid or ''}".rstrip() for index, gpu in enumerate(gpus))
            problem = "matches several GPUs" if matches else "is not a GPU of this machine"
            raise NothingFits("no-such-device", f"{device} in --devices {problem}\n{listing}", "Choose among these.")
        if matches[0] in chosen and not device.startswith("MIG-"):
            raise BadInput("bad-devices", f"--devices names GPU {matches[0]} twice", "Name each GPU once.")
        chosen += matches
    return tuple(dict.fromkeys(chosen))


def selected_by(visible_devices: str | None, gpus: list[Gpu]) -> tuple[Gpu, ...]:
    """Reads CUDA_VISIBLE_DEVICES as CUDA does: it stops at an invalid entry, and a repeated one hides every GPU."""
    if visible_devices is None:
        return tuple(gpus)
    chosen: list[int] = []
    for entry in map(str.strip, visible_devices.split(",")):
        if index := re.match("0*([0-9]+)", entry):  # what follows the digits is ignored
            named = _positions_of(index[1], gpus)
        else:
            named = _positions_of(entry, gpus) if entry.startswith(("GPU-", "MIG-")) else []
        if len(named) != 1:
            break
        if named[0] in chosen:
            return (gpus[chosen[0]],) if entry.startswith("MIG-") else ()
        chosen += named
    return tuple(gpus[index] for index in chosen)


def as_cuda_knows_them(devices: Sequence[str], gpus: Sequence[Gpu]) -> tuple[str, ...]:
    """For CUDA_VISIBLE_DEVICES. The indices are nvidia-smi's, which also counts a GPU that CUDA skips."""
    if all(gpu.uuid for gpu in gpus):
        return tuple(devices)
    uuids = {str(index): gpu.uuid for index, gpu in enumerate(gpus) if gpu.uuid}
    return tuple(uuids.get(device, device) for device in devices)
