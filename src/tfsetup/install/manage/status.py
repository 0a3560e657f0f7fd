"""A venv's status, with what has changed since the last install (its drift). TensorFlow is never imported."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from msgspec.structs import asdict

from tfsetup.accelerators.known import accelerator_of
from tfsetup.environment.displacement import lost_python, moved_from
from tfsetup.environment.hooks import STARTUP_MODULE
from tfsetup.environment.managed import ManagedProject
from tfsetup.environment.previous import read_previous
from tfsetup.environment.project_venvs import FILE_NAME
from tfsetup.environment.ptx_patch import is_patched
from tfsetup.environment.state import VenvState, library_folder, read_state, recorded_entries
from tfsetup.environment.transaction import Transaction
from tfsetup.environment.venv import Venv, owner_of, require_venv
from tfsetup.install.manage.gpu_drift import gpu_drift
from tfsetup.model.base import Value, minor_of
from tfsetup.model.errors import BadInput
from tfsetup.model.machine import gpu_name
from tfsetup.model.plan import Backend, outside_limits
from tfsetup.model.records import Manifest, State
from tfsetup.model.request import Request
from tfsetup.model.requirement import allows_python, in_short, local_path, rival_builds
from tfsetup.packages.direct_url import changed_sources
from tfsetup.packages.installed import Package, versions_of
from tfsetup.packages.lock import not_among, read_lock
from tfsetup.packages.ownership import fault_of
from tfsetup.packages.project_lock import Variant
from tfsetup.request.options import InstallOptions, Project, merge_request, storable, without_packages
from tfsetup.request.project import find_project, venv_of

_KEYS = {"tensorflow": "tf", "assume_gpus": "assume-gpu"}
_NOT_COMPARED = ("project_keys", "project_lines", "settings", "sources", "listed")


class Status(Value, frozen=True):
    venv: Path
    tensorflow: str | None  # what is installed now
    backend: Backend | None
    python: str
    state: Literal[State, "unmanaged"]  # as of the last verification, whatever has drifted since
    drift: tuple[str, ...] = ()
    fix: str | None = None  # the command that ends the drift
    gpus: tuple[str, ...] = ()
    stack: str | None = None
    other_packages: tuple[str, ...] = ()  # installed by hand
    previous: str | None = None  # the release that `rollback` would give
    project: Path | None = None
    patched: bool = False  # TensorFlow's library is corrected for a Blackwell GPU


def read_status(named: Path | None) -> Status:
    venv = venv_of(find_project(with_lock=False), named)
    require_venv(venv)
    managed = owner_of(venv)
    project = find_project(managed.folder, hooks_only=True) if managed else find_project()
    state = read_state(venv)
    if state.manifest is None and state.installed_release:
        return Status(venv.root, state.installed_release, None, venv.python_version, "unmanaged")
    manifest = state.manifest or venv.require_manifest()
    drift = _find_drift(venv, state, manifest)
    install = f"tfsetup install {venv.option}" if named else "tfsetup install"
    of_gpus, gpu_options = gpu_drift(manifest)
    drift += of_gpus
    install += gpu_options
    if managed:
        drift += _managed_drift(managed, state, manifest)
    if project and (manifest.hooks_only or not managed):
        project_drift, is_lock_stale = _project_drift(project, venv, manifest)
        drift += project_drift
        install = f"tfsetup lock && {install}" if is_lock_stale else install
    return Status(
        venv=venv.root,
        tensorflow=state.installed_release,
        backend=manifest.plan.backend,
        python=venv.python_version,
        state=manifest.state,
        drift=tuple(drift),
        fix=install if drift else None,
        gpus=tuple(map(gpu_name, manifest.plan.gpus)),
        stack=manifest.plan.cuda.name if manifest.plan.cuda else None,
        other_packages=() if manifest.hooks_only else tuple(sorted(state.packages.keys() - manifest.installed.keys())),
        previous=manifest.earlier_release if manifest.hooks_only else _previous_release(venv),
        project=project.file if project else managed.folder / FILE_NAME if managed else None,
        patched=is_patched(state.packages),
    )


def _previous_release(venv: Venv) -> str | None:
    with contextlib.suppress(BadInput):  # there is none, or `rollback` will say what is wrong with it
        previous = read_previous(venv)
        if previous and previous.manifest is None:
            return previous.tensorflow
        return read_lock(venv.previous_lock_file).metadata.tensorflow
    return None


def _find_drift(venv: Venv, state: VenvState, manifest: Manifest) -> list[str]:
    # Where another tool owns the packages, the manifest holds only those that the recipe knows.
    recorded = manifest.installed or {
        name: version for name, version in manifest.plan.packages.items() if name not in manifest.stack
    }
    return [
        *_venv_drift(venv, manifest),
        *_package_drift(recorded, state.packages, manifest),
        *_package_drift(manifest.stack, state.stack, manifest),
        *_source_drift(venv, state, manifest),
        *_harmful_additions(state, manifest, recorded),
        *_patch_drift(state, manifest),
    ]


def _venv_drift(venv: Venv, manifest: Manifest) -> Iterator[str]:
    if python := lost_python(venv):
        yield f"The Python that the venv was made from is gone: {python}."
    if old := moved_from(venv):
        yield f"The venv was moved, and its scripts still name {old}."
    if manifest.needs_reinstall:
        yield "A change was cut short, and the packages may be a mix of two versions."
    if Transaction(venv).has_leftovers:
        yield "An install is running, or was cut short."
    # The hook's content is not compared. An earlier tfsetup wrote another hook, which still works.
    if not all((venv.site_packages / name).is_file() for name in ("tfsetup.pth", f"{STARTUP_MODULE}.py")):
        yield "The start-up hook is missing."
    if not accelerator_of(manifest.plan).files_are_whole(venv.root, library_folder(venv, manifest)):
        yield "The folder that CUDA_HOME names is incomplete."


def _package_drift(recorded: Mapping[str, str], packages: Mapping[str, Package], manifest: Manifest) -> Iterator[str]:
    for name, version in recorded.items():
        package = packages.get(name)
        if package is None:
            yield f"{name} {version} was removed."
        elif package.version != version:
            yield f"{name} is {package.version}, and was {version}."
        elif not manifest.needs_reinstall and (fault := fault_of(package, packages, manifest)):
            yield f"{package} {fault}."


def _source_drift(venv: Venv, state: VenvState, manifest: Manifest) -> Iterator[str]:
    for name, url in state.displaced.items():
        yield f"{name} comes from {local_path(state.packages[name].url)}, and not from {local_path(url)}."
    if not manifest.hooks_only:
        for name in changed_sources(manifest.request.requirements, state.packages, recorded_entries(venv)):
            yield f"{local_path(state.packages[name].url)} has changed since {name} was installed from it."


def _harmful_additions(state: VenvState, manifest: Manifest, recorded: Mapping[str, str]) -> Iterator[str]:
    added = {name: package for name, package in state.packages.items() if name not in {*recorded, *manifest.stack}}
    for build in () if manifest.hooks_only else state.builds:
        if build.name in added:
            yield f"{build} was added, and writes the same files as the installed TensorFlow."
    for name, folder in rival_builds(manifest.plan.packages).items():
        if name in state.packages:
            yield f"{state.packages[name]} was added, and writes over the folder {folder}."
    for name, limit in outside_limits(versions_of(added), manifest.plan.limits).items():
        yield f"{added[name]} was added, and does not suit this TensorFlow: {limit.reason.rstrip('.')}."


def _patch_drift(state: VenvState, manifest: Manifest) -> Iterator[str]:
    if manifest.plan.ptx_patch and not is_patched(state.packages):
        yield "TensorFlow's library has lost the correction that this GPU needs."


def _managed_drift(managed: ManagedProject, state: VenvState, manifest: Manifest) -> Iterator[str]:
    from tfsetup.request.managed import ManagedFiles

    if not manifest.hooks_only:
        yield f"tfsetup installed the packages, and `{managed.tool} sync` would undo that."
        return
    try:
        locked = ManagedFiles(managed, manifest.request.extras).synced(manifest.plan.platform, str(state.python))
    except BadInput as error:
        yield f"The project cannot be compared: {error.summary}."
        return
    versions = versions_of(state.packages)
    if names := [each.name for each in locked if each.is_from_index and versions.get(each.name) != each.version]:
        yield f"The venv lacks what {managed.lock_file.name} has of {in_short(names)}."


def _project_drift(project: Project, venv: Venv, manifest: Manifest) -> tuple[list[str], bool]:
    """How the venv differs from its project, and whether the project's lock is stale."""
    from tfsetup.request.locked import changes_since_lock, under_lock  # only a project needs this import

    if project.lock and (changes := changes_since_lock(project)):
        return [" ".join([f"{project.lock_file.name} is stale.", *changes])], True
    drift = []
    if keys := _changed_keys(under_lock(project) if project.lock else project, manifest):
        drift.append(f"{project.file.name} differs from the last install in: {', '.join(keys)}.")
    return [*drift, *_lock_drift(project, venv, manifest)], False


def _lock_drift(project: Project, venv: Venv, manifest: Manifest) -> Iterator[str]:
    if project.lock is None or manifest.hooks_only:
        return
    plan = manifest.plan
    variant = Variant(plan.platform, plan.python, plan.backend)
    if variant not in project.lock.variants:
        yield f"{project.lock_file.name} has no packages for this venv's Python and device."
        return
    entries = project.lock.entries_for(variant)
    names = [entry.name or str(entry.url) for entry in not_among(entries, recorded_entries(venv))]
    if manifest.stack and all(stack.versions != manifest.stack for stack in project.lock.stacks):
        names.append("the CUDA stack")
    if names:
        yield f"{project.lock_file.name} has other versions of {in_short(names)}."


def _changed_keys(project: Project, manifest: Manifest) -> list[str]:
    merged = merge_request(InstallOptions(project=project), manifest).request
    merged = without_packages(merged) if manifest.hooks_only else merged
    old, new = (asdict(request) | asdict(request.settings) for request in (manifest.request, storable(merged)))
    keys = [name for name in new if name not in _NOT_COMPARED and (new[name] or None) != (old[name] or None)]
    if "tensorboard" in keys and new["tensorboard"] is None:  # a venv keeps it unless the project says no
        keys.remove("tensorboard")
    if storable(merged).sources.rules != manifest.request.sources.rules:
        keys.append("sources")
    if not _accepts_python(merged, manifest.plan.python):
        keys.append("python")
    return [_KEYS.get(name, name.replace("_", "-")) for name in keys]


def _accepts_python(request: Request, python: str) -> bool:
    if request.python:
        return minor_of(request.python) == python
    return allows_python(request.python_range or "", python)
