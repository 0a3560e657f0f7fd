"""Whether a GPU venv suits the GPUs of the machine that it is used on."""

import os
from collections.abc import Iterator

from tfsetup.accelerators.cuda.fit import served_by
from tfsetup.accelerators.cuda.wheels import stack_of
from tfsetup.choose.failures import describe_hardware
from tfsetup.detect.machine import detect_machine
from tfsetup.model.machine import Gpu, Machine, gpu_name
from tfsetup.model.records import Manifest, PlanRecord
from tfsetup.payload.gpu_check import unserved
from tfsetup.payload.startup import with_variables
from tfsetup.recipes.load import load_recipes


def gpu_drift(manifest: Manifest) -> tuple[list[str], str]:
    """A sentence for each difference, and what `install` needs in order to end them."""
    if manifest.plan.cuda is None:
        return [], ""
    here = detect_machine()
    gpus = _unserved_gpus(manifest, here)
    return list(_differences(manifest, here, gpus)), _options_for_gpus(manifest, gpus)


def _unserved_gpus(manifest: Manifest, here: Machine) -> list[Gpu]:
    served = manifest.plan.served_capabilities or _served_by_recipe(manifest.plan)
    present = [gpu.compute_capability or "" for gpu in here.nvidia_gpus]
    others = unserved(present, served, with_variables(os.environ, manifest.plan.env, "")) if served else []
    return [gpu for gpu in here.nvidia_gpus if gpu.compute_capability in others]


def _served_by_recipe(plan: PlanRecord) -> set[str]:
    """tfsetup 0.2.0 did not store them."""
    recipes = load_recipes()
    own = recipes.of_minor(plan.tensorflow)
    for cuda in filter(None, (build.cuda for recipe in own for build in recipe.builds)):
        for stack in cuda.stacks:
            if stack.packages == stack_of(plan):
                planned = filter(None, (gpu.compute_capability for gpu in plan.gpus))
                return {*served_by(cuda, stack, recipes.drivers, may_patch=False), *planned}
    return set()


def _differences(manifest: Manifest, here: Machine, unserved_gpus: list[Gpu]) -> Iterator[str]:
    before, now = describe_hardware(manifest.machine), describe_hardware(here)
    if manifest.plan.gpus_present and now != before:
        yield f"The machine has {now}, and had {before}."
    for name in dict.fromkeys(f"{gpu_name(gpu)} (capability {gpu.compute_capability})" for gpu in unserved_gpus):
        yield f"The venv's CUDA stack cannot serve this machine's {name}."


def _options_for_gpus(manifest: Manifest, unserved_gpus: list[Gpu]) -> str:
    """A venv for other machines would be planned for those again, so the command names their GPUs and these."""
    if not unserved_gpus or not (manifest.request.assume_gpus or manifest.described_machines):
        return ""
    capabilities = dict.fromkeys(gpu.compute_capability for gpu in (*manifest.plan.gpus, *unserved_gpus))
    return "".join(f" --assume-gpu {capability}" for capability in capabilities)
