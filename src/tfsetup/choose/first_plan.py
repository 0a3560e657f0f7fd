"""The plan to start from. Where there is none, first the folder's lines give way, and then its hints."""

import contextlib
import dataclasses

from msgspec.structs import replace

from tfsetup.choose.choice import Choice, plan_choice
from tfsetup.choose.inputs import Inputs
from tfsetup.model.errors import BadInput, NothingFits
from tfsetup.model.plan import Rejection
from tfsetup.request.options import without_gpu_options


def first_plan(inputs: Inputs, rejections: tuple[Rejection, ...] = ()) -> Choice:
    """It needs no network."""
    try:
        return plan_choice(inputs, rejections)
    except (NothingFits, BadInput):
        if inputs.folder is None:
            raise
        from tfsetup.choose.loosen import fitted_to_recipes

        fitted = fitted_to_recipes(inputs, rejections)
        if fitted is None and (unbound := with_any_release(inputs)):
            fitted = fitted_to_recipes(unbound, rejections)
        if fitted is None:
            raise
        return plan_choice(fitted, rejections)


def with_any_release(inputs: Inputs) -> Inputs | None:
    """None if the hints rule out nothing, or if the code runs here and only cannot have the GPU that was asked for."""
    if not (inputs.hints.unsuitable and inputs.hints.is_binding):
        return None
    request = inputs.merged.request
    if request.target == "gpu" or request.assume_gpus or request.settings.devices:
        with contextlib.suppress(NothingFits):
            plan_choice(inputs.with_request(replace(without_gpu_options(inputs.options.request), target="cpu")))
            return None
    return dataclasses.replace(inputs, hints=replace(inputs.hints, is_binding=False))
