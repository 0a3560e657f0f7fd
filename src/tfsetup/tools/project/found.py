"""What the folder says about a project, as values of [tool.tfsetup]."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tfsetup.choose.first_plan import first_plan
from tfsetup.choose.inputs import inputs_for_any_machine
from tfsetup.environment.project_venvs import FILE_NAME, is_home_or_root
from tfsetup.environment.state import VenvState
from tfsetup.model.base import minor_of
from tfsetup.model.request import Request
from tfsetup.model.requirement import TENSORFLOW_BUILDS, name_of
from tfsetup.request.options import InstallOptions, without_gpu_options


def found_values(
    folder: Path, state: VenvState, given: Request, recipe_folders: tuple[Path, ...]
) -> tuple[dict[str, Any], list[str]]:
    """With notes on them. Where there is a venv, its own release and packages are written in their place."""
    if is_home_or_root(folder):
        return {}, []
    # The release is for the code, and not for this machine's GPU.
    request = replace(without_gpu_options(given), target="cpu")
    options = InstallOptions(request, recipe_folders=recipe_folders, folder=folder, is_folder_named=True)
    inputs = inputs_for_any_machine(options, state, "assume")
    found = inputs.folder
    if found is None or not (found.file.name or found.facts.scripts):
        return {}, []
    choice = first_plan(inputs)
    plan, scan, hints = choice.plan, choice.plan.scan, inputs.hints
    assert scan is not None
    values: dict[str, Any] = {}
    notes, lines = [], [line for line in plan.requirements if name_of(line) in scan.added]
    # A file that is named is followed to the letter, so a broken one cannot be.
    is_broken = scan.dropped and not found.file.request.sources.changes_indexes
    if is_broken:
        lines = list(plan.requirements)
        notes.append(f"Some lines of {scan.dependency_file} cannot be installed, so the rest are written here.")
    elif scan.dependency_file and scan.dependency_file != FILE_NAME:
        values["requirements"] = [scan.dependency_file]
        notes.append(f"{scan.dependency_file} is the list of its dependencies.")
    if state.installed_release:
        return values, notes
    preferred = plan.period.preferred if plan.period else {}
    values["with"] = [f"{line}=={preferred[line]}" if line in preferred else line for line in lines]
    is_pinned = any(name_of(line) in TENSORFLOW_BUILDS and "==" in line for line in choice.request.requirements)
    if is_broken or (hints.release and not is_pinned):
        values |= {"tf": minor_of(plan.tensorflow), "python": plan.python, "keras": choice.request.keras}
        notes += hints.evidence
    return {key: value for key, value in values.items() if value}, notes
