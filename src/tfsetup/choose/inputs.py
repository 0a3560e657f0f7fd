"""All that a choice is made from. It is read once, however many candidates are tried."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tfsetup.accelerators.base import MissingPython
from tfsetup.detect.machine import detect_machine
from tfsetup.detect.pythons import downloads_allowed
from tfsetup.environment.state import VenvState
from tfsetup.model.errors import BadInput
from tfsetup.model.hints import Hints
from tfsetup.model.machine import Machine
from tfsetup.model.request import Request
from tfsetup.model.requirement import name_of
from tfsetup.packages.direct_url import line_installed_as
from tfsetup.recipes.load import load_recipes
from tfsetup.recipes.schema import Recipes
from tfsetup.request.options import InstallOptions, MergedRequest, merge_request

if TYPE_CHECKING:
    from tfsetup.choose.folder import Folder
    from tfsetup.request.managed import ManagedFiles


@dataclass(frozen=True)
class Inputs:
    options: InstallOptions
    state: VenvState
    machine: Machine  # the one that is installed on
    machines: tuple[Machine, ...]  # those that the plan has to serve: the described ones, or else `machine`
    recipes: Recipes
    missing_python: MissingPython
    folder: "Folder | None" = None
    hints: Hints = dataclasses.field(default_factory=Hints)
    may_move: bool = False  # from the venv's release and Python, since the user's check has failed on them

    @cached_property
    def merged(self) -> MergedRequest:
        if self.folder is None:
            return _merge(self.options, self.state)
        merged = _merge(self.options, self.state, self.folder.names)
        return dataclasses.replace(merged, request=self.folder.added_to(merged.request, self.options))

    @cached_property
    def managed(self) -> "ManagedFiles | None":
        if self.options.managed is None:
            return None
        from tfsetup.request.managed import ManagedFiles

        return ManagedFiles(self.options.managed, self.merged.request.extras)

    def with_request(self, request: Request, *, upgrade: bool = False) -> "Inputs":
        """As if the user had typed another request."""
        options = dataclasses.replace(self.options, request=request, upgrade=upgrade or self.options.upgrade)
        return dataclasses.replace(self, options=options)

    def with_folder(self, folder: "Folder") -> "Inputs":
        return dataclasses.replace(self, folder=folder)


def inputs_for_install(options: InstallOptions, state: VenvState, here: Machine) -> Inputs:
    merged = _merge(options, state, _maybe_in_folder(options))
    machines = tuple(_as_this_machine(described, here) for described in merged.machines) or (here,)
    recipes = load_recipes(merged.recipe_folders)
    return _with_folder(Inputs(options, state, here, machines, recipes, _download_policy(options)), merged)


def inputs_for_any_machine(
    options: InstallOptions, state: VenvState | None = None, missing_python: MissingPython | None = None
) -> Inputs:
    """For a choice that is not installed here, so a described machine may be of any platform."""
    state = state or VenvState()
    merged = _merge(options, state, _maybe_in_folder(options))
    machines = merged.machines or (detect_machine(),)
    recipes = load_recipes(merged.recipe_folders)
    missing_python = missing_python or _download_policy(options)
    return _with_folder(Inputs(options, state, machines[0], machines, recipes, missing_python), merged)


def _with_folder(inputs: Inputs, merged: MergedRequest) -> Inputs:
    options, manifest = inputs.options, inputs.state.manifest
    is_decided = merged.hooks_only or (options.project and options.project.lock)
    # A venv that was made without reading its folder stays that way, until the folder is named.
    is_bare = manifest and manifest.request.folder is None and not options.is_folder_named
    path = None if is_decided or is_bare else options.folder
    if path is None and options.loose_file is None:
        return inputs
    from tfsetup.choose.folder import open_folder  # most runs read no folder

    folder, hints = open_folder(path, options, inputs.state, merged.request)
    return dataclasses.replace(inputs, folder=folder, hints=hints)


def _maybe_in_folder(options: InstallOptions) -> frozenset[str]:
    return frozenset(map(name_of, options.without))


def _download_policy(options: InstallOptions) -> MissingPython:
    return "download" if downloads_allowed() and not options.wheel_folder else "refuse"


def _merge(options: InstallOptions, state: VenvState, in_folder: frozenset[str] = frozenset()) -> MergedRequest:
    """--without takes a package's name, also where its requirement is a folder or a URL, or is yet to be read."""
    stored = set(map(name_of, state.manifest.request.requirements)) if state.manifest else set()
    lines = (line_installed_as(name, state.manifest, state.packages) for name in options.without)
    without = tuple(line for line in lines if name_of(line) not in in_folder - stored)
    return merge_request(dataclasses.replace(options, without=without), state.manifest)


def _as_this_machine(described: Machine, here: Machine) -> Machine:
    if described.platform != here.platform:
        raise BadInput(
            "other-platform",
            f"the described machine is {described.platform}, and this one is {here.platform}",
            "Install on that machine, or prepare for it with: tfsetup bundle DIR --machine FILE",
        )
    return replace(described, pythons=here.pythons)
