"""What has changed since the last install, read from files and the driver. TensorFlow is never imported."""

from collections.abc import Iterator, Mapping

from tfsetup.accelerators.known import accelerator_of
from tfsetup.choose.failures import describe_hardware
from tfsetup.detect.machine import detect_machine
from tfsetup.environment.displacement import lost_python, moved_from
from tfsetup.environment.hooks import STARTUP_MODULE
from tfsetup.environment.stack import library_folder
from tfsetup.environment.state import VenvState, recorded_entries
from tfsetup.environment.transaction import Transaction
from tfsetup.environment.venv import Venv
from tfsetup.model.manifest import Manifest
from tfsetup.model.plan import outside_limits
from tfsetup.model.requirement import local_path, rival_builds
from tfsetup.packages.direct_url import changed_sources
from tfsetup.packages.installed import Package, versions_of
from tfsetup.packages.ownership import fault_of


def find_drift(venv: Venv, state: VenvState, manifest: Manifest) -> list[str]:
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
        *_hardware_drift(manifest),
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
    # Only their presence counts. Those of an earlier tfsetup differ from today's, and still work.
    if not all((venv.site_packages / name).is_file() for name in ("tfsetup.pth", f"{STARTUP_MODULE}.py")):
        yield "The start-up hook is missing."
    if not accelerator_of(manifest.plan).files_are_whole(venv.root, library_folder(venv, manifest), manifest.machine):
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
    added = {name: each for name, each in state.packages.items() if name not in {**recorded, **manifest.stack}}
    for build in () if manifest.hooks_only else state.builds:
        if build.name in added:
            yield f"{build} was added, and writes the same files as the installed TensorFlow."
    for name, folder in rival_builds(manifest.plan.packages).items():
        if name in state.packages:
            yield f"{state.packages[name]} was added, and writes over the folder {folder}."
    for name, limit in outside_limits(versions_of(added), manifest.plan.limits).items():
        yield f"{added[name]} was added, and does not suit this TensorFlow: {limit.reason.rstrip('.')}."


def _hardware_drift(manifest: Manifest) -> Iterator[str]:
    if manifest.plan.cuda and manifest.plan.gpus_present:
        before, now = describe_hardware(manifest.machine), describe_hardware(detect_machine())
        if now != before:
            yield f"The machine has {now}, and had {before}."
