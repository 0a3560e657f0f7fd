"""Going back to the packages from before the last change."""

import dataclasses
import os
import tempfile
from pathlib import Path

from packaging.version import Version

from tfsetup.detect.pythons import find_installed, is_version, version_at
from tfsetup.environment.displacement import relocate
from tfsetup.environment.hooks import remove_hooks
from tfsetup.environment.jupyter import remove_kernel
from tfsetup.environment.previous import (
    Previous,
    kept_packages,
    packages_to_keep,
    read_previous,
    record_previous,
    restore_packages,
)
from tfsetup.environment.ptx_patch import set_patch
from tfsetup.environment.records import remove_packages
from tfsetup.environment.state import VenvState, read_state
from tfsetup.environment.transaction import Transaction
from tfsetup.environment.venv import Venv, owner_of, require_venv
from tfsetup.install import interpreter
from tfsetup.install.sync import restore_shared_files
from tfsetup.model.base import minor_of
from tfsetup.model.errors import BadInput, Command, NothingFits, Step
from tfsetup.model.progress import Progress
from tfsetup.model.records import Manifest
from tfsetup.model.request import Request
from tfsetup.model.requirement import in_short
from tfsetup.packages.indexes import IndexSettings
from tfsetup.packages.installed import Package
from tfsetup.packages.lock import read_lock
from tfsetup.packages.ownership import is_tfsetups, needed_by
from tfsetup.packages.uv import Uv
from tfsetup.request.options import InstallOptions
from tfsetup.request.project import under_owner


def find_previous(venv: Venv, progress: Progress) -> Previous | None:
    """Raises if there is nothing to go back to. Returns None if there is only a lock, or another tool's release."""
    require_venv(venv)
    Transaction(venv).recover_if_needed(progress)  # an interrupted change is the one to undo
    previous = read_previous(venv)
    manifest = venv.read_manifest() if previous and previous.manifest else venv.require_manifest()
    if manifest and manifest.hooks_only:
        return None
    if previous is None and not venv.previous_lock_file.exists():
        raise BadInput(
            "nothing-to-roll-back",
            f"there is no earlier state of {venv.root} to go back to\n"
            "tfsetup has not changed its packages since the first install.",
            [
                Command("To undo what pip or uv changed", ("install", "--venv", str(venv.root))),
                Command("To remove what tfsetup added", ("uninstall", "--venv", str(venv.root))),
            ],
        )
    return previous


def rollback_options(venv: Venv, options: InstallOptions, previous: Previous | None) -> InstallOptions:
    """An install from the lock that the last change kept."""
    if previous is None and (manifest := venv.require_manifest()).hooks_only:
        return _for_earlier_release(venv, manifest, options)
    python = _earlier_python(previous) if previous and previous.python != venv.python_version else None
    options = dataclasses.replace(options, lock=read_lock(venv.previous_lock_file), rollback=True)
    if previous is None or previous.manifest is None or venv.read_manifest():
        return dataclasses.replace(options, request=Request(python=python))
    earlier = previous.manifest  # the last rollback took the manifest away
    request = Request(
        python=python,
        assume_gpus=earlier.request.assume_gpus,
        assume_driver=earlier.request.assume_driver,
        allow_unsupported=earlier.request.allow_unsupported,
        settings=earlier.request.settings,
    )
    return dataclasses.replace(
        options,
        request=request,
        machines=earlier.described_machines,
        recipe_folders=tuple(map(Path, earlier.recipe_folders)),
        index_url=options.index_url or earlier.index_url,
    )


def _for_earlier_release(venv: Venv, manifest: Manifest, options: InstallOptions) -> InstallOptions:
    """Another tool owns the packages. So this install names that tool's command, or follows it with the stack."""
    managed, state = owner_of(venv), read_state(venv)
    installed, earlier = state.installed_release, manifest.earlier_release
    has_moved_since_install = installed is None or installed not in (earlier, manifest.plan.tensorflow)
    if has_moved_since_install:
        has_gone_back = earlier is None and installed and Version(installed) < Version(manifest.plan.tensorflow)
        earlier = installed if has_gone_back else manifest.plan.tensorflow
    if earlier is None:
        steps: list[Step] = [Command("To remove what tfsetup added", ("uninstall", "--venv", str(venv.root)))]
        if managed:
            lower = f"{state.builds[0].name}<{minor_of(str(installed))}"
            steps.insert(0, managed.command("To take the release before", "add", lower))
            steps.append(f"For other packages, restore {managed.lock_file.name} from version control, and install.")
        message = f"{venv.root} has had no other TensorFlow since tfsetup first saw it"
        raise BadInput("nothing-to-roll-back", f"{message}\nAnother tool changes its packages.", steps)
    options = dataclasses.replace(options, request=Request(tensorflow=f"=={earlier}"))
    return under_owner(options, managed) if managed else options


def _earlier_python(previous: Previous) -> str:
    is_there = os.path.isfile(previous.interpreter)
    if is_there and is_version(version_at(previous.interpreter), previous.python):
        return previous.interpreter
    return previous.python


def give_back(venv: Venv, previous: Previous, progress: Progress, *, dry_run: bool) -> list[str]:
    """Undoes the first install into the user's own venv, and returns the changes. It needs no index."""
    if dry_run:
        return _changes(venv, read_state(venv), previous)
    transaction = Transaction(venv)
    with transaction.begin(progress):
        state, stage = read_state(venv), transaction.stage
        changes = _changes(venv, state, previous)
        transaction.clone(repair=True)
        remove_hooks(stage)
        to_remove = {package.name for package in _packages_to_remove(venv, state, previous)}
        remove_packages(stage, [package for package in stage.all_packages() if package.name in to_remove])
        if previous.python != state.python:
            _go_back_to_python(stage, previous, state.packages.keys() - to_remove)
        restore_packages(venv, stage, previous)
        set_patch(stage, {})
        restore_shared_files(transaction, stage.packages().values())
        relocate(stage, transaction.stage_infix)
        record_previous(venv, state, stage, packages_to_keep(state, stage))
        stage.manifest_file.unlink()
        transaction.commit()
    if state.manifest and state.manifest.kernel and "ipykernel" not in venv.packages():
        remove_kernel(Path(state.manifest.kernel), venv)
    return changes


def _packages_to_remove(venv: Venv, state: VenvState, previous: Previous) -> list[Package]:
    """The packages that tfsetup added, except the dependencies of those that the user has installed since."""
    manifest = venv.require_manifest()
    new = [package for name, package in state.packages.items() if name not in previous.packages]
    ours = [package for package in new if package.name in manifest.added and is_tfsetups(package, manifest)]
    builds = {build.name for build in state.builds}
    others = {name: package for name, package in state.packages.items() if name not in builds}
    needed = needed_by([package for package in new if package not in ours], others, manifest.plan)
    return [package for package in ours if package.name not in needed]


def _changes(venv: Venv, state: VenvState, previous: Previous) -> list[str]:
    changes = [f"Python {state.python} -> {previous.python}"] if previous.python != state.python else []
    changes += [f"remove {package}" for package in _packages_to_remove(venv, state, previous)]
    changes += [f"restore {package}" for package in kept_packages(venv, previous).values()]
    return [*changes, "the hooks and the manifest are removed"]


def _go_back_to_python(stage: Venv, previous: Previous, staying: set[str]) -> None:
    if later := sorted(staying - {*previous.packages}):
        message = f"going back to Python {previous.python} would lose what you have installed since: {in_short(later)}"
        raise NothingFits("cannot-roll-back", message, "Uninstall those packages first.")
    wanted = _earlier_python(previous)
    python = Path(wanted) if os.path.isabs(wanted) else find_installed(wanted)
    if python is None:
        raise NothingFits("no-python", f"the venv had Python {wanted}, which is gone", "Install it again first.")
    with tempfile.TemporaryDirectory(prefix="tfsetup-") as cache:
        interpreter.change_python(stage, python, Uv(IndexSettings(uv_environment={"UV_NO_CONFIG": "1"}), Path(cache)))
