"""All that a choice is made from. It is read once, however many candidates are tried."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from tfsetup.accelerators.base import MissingPython
from tfsetup.detect.machine import detect_machine
from tfsetup.detect.pythons import downloads_allowed
from tfsetup.environment.state import VenvState
from tfsetup.model.errors import BadInput
from tfsetup.model.machine import Machine
from tfsetup.model.request import Request
from tfsetup.packages.direct_url import line_installed_as
from tfsetup.recipes.load import load_recipes
from tfsetup.recipes.schema import Recipes
from tfsetup.request.options import InstallOptions, MergedRequest, merge_request


@dataclass(frozen=True)
class Inputs:
    options: InstallOptions
    state: VenvState
    machine: Machine  # the one that is installed on
    machines: tuple[Machine, ...]  # those that the plan has to serve: the described ones, or else `machine`
    recipes: Recipes
    missing_python: MissingPython

    @cached_property
    def merged(self) -> MergedRequest:
        return _merge(self.options, self.state)

    def with_request(self, request: Request, *, upgrade: bool = False) -> "Inputs":
        """As if the user had typed another request."""
        options = dataclasses.replace(self.options, request=request, upgrade=upgrade or self.options.upgrade)
        return dataclasses.replace(self, options=options)


def inputs_for_install(options: InstallOptions, state: VenvState, here: Machine) -> Inputs:
    merged = _merge(options, state)
    machines = tuple(_as_this_machine(described, here) for described in merged.machines) or (here,)
    return Inputs(options, state, here, machines, load_recipes(merged.recipe_folders), _download_policy(options))


def inputs_for_any_machine(
    options: InstallOptions, state: VenvState | None = None, missing_python: MissingPython | None = None
) -> Inputs:
    """For a choice that is not installed here, so a described machine may be of any platform."""
    state = state or VenvState()
    merged = _merge(options, state)
    machines = merged.machines or (detect_machine(),)
    recipes = load_recipes(merged.recipe_folders)
    return Inputs(options, state, machines[0], machines, recipes, missing_python or _download_policy(options))


def _download_policy(options: InstallOptions) -> MissingPython:
    return "download" if downloads_allowed() and not options.wheel_folder else "refuse"


def _merge(options: InstallOptions, state: VenvState) -> MergedRequest:
    """--without takes a package's name, also where its requirement is a folder or a URL."""
    without = tuple(line_installed_as(name, state.manifest, state.packages) for name in options.without)
    return merge_request(dataclasses.replace(options, without=without), state.manifest)


def _as_this_machine(described: Machine, here: Machine) -> Machine:
    if described.platform != here.platform:
        raise BadInput(
            "other-platform",
            f"the described machine is {described.platform}, and this one is {here.platform}",
            "Install on that machine, or prepare for it with: tfsetup bundle DIR --machine FILE",
        )
    return replace(described, pythons=here.pythons)
