"""Notices what differs between a venv and a decision, without the network."""

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from tfsetup import __version__
from tfsetup.accelerators.cuda.sharing import sharing_problems
from tfsetup.accelerators.cuda.wheels import stack_of
from tfsetup.accelerators.known import accelerator_of
from tfsetup.environment.displacement import moved_from
from tfsetup.environment.hooks import hooks_are_current
from tfsetup.environment.state import VenvState
from tfsetup.environment.venv import Venv
from tfsetup.install.decide import Choice
from tfsetup.install.difference import fault_of
from tfsetup.install.failures import describe_hardware, with_failures
from tfsetup.model.base import map_strings
from tfsetup.model.manifest import FORMAT, Manifest
from tfsetup.model.plan import Plan, outside_limits
from tfsetup.model.redact import without_credentials
from tfsetup.model.requirement import name_of, rival_builds
from tfsetup.packages.installed import Package, versions_of
from tfsetup.request.merge import storable


def as_installed(plan: Plan, versions: dict[str, str]) -> Plan:
    """The plan with the versions that the user's requirements moved its pins to."""
    swapped = {"tensorflow-cpu": "tensorflow"} if "tensorflow" in versions else {}
    pins = {swapped.get(name, name): version for name, version in plan.packages.items()}
    packages = {name: versions.get(name, version) for name, version in pins.items()}
    moved = [f"{name} {version}" for name, version in packages.items() if version != pins[name] and name != "pip"]
    reasons = [f"These differ from the recipe, to suit your packages: {', '.join(moved)}."] if moved else []
    # Shown, since the resolver may have gone back to an old version, or to a build for the CPU.
    if yours := [f"{name} {versions[name]}" for name in map(name_of, plan.requirements) if name in versions]:
        reasons.append(f"Your requirements got: {', '.join(yours)}.")
    if pins.keys() != plan.packages.keys():
        reasons.append("The full tensorflow build is used, because another package depends on it by name.")
    return map_strings(replace(plan, packages=packages, reasons=(*plan.reasons, *reasons)), without_credentials)


def next_manifest(decision: Choice, installed: dict[str, str], stack: dict[str, str]) -> Manifest:
    job, old, merged = decision.job, decision.state.manifest, decision.merged
    plan = as_installed(decision.plan, installed | stack)
    problems = sharing_problems(plan, stack, versions_of(decision.state.packages) | installed)
    return Manifest(
        format=FORMAT,
        tfsetup=__version__,
        request=storable(decision.request),
        machine=decision.machine,
        plan=replace(plan, warnings=(*plan.warnings, *problems)),
        state="unverified",
        installed=installed,
        added=old.added if old else (),
        created_venv=old.created_venv if old else not job.venv.exists,
        scripts_digest=old.scripts_digest if old else "",
        hooks_only=merged.hooks_only,
        described_machines=merged.machines,
        recipe_folders=tuple(map(str, merged.recipe_folders)),
        index_url=merged.index_url and without_credentials(merged.index_url),
        cache_dir=str(merged.cache_dir) if merged.cache_dir else None,
        kernel=old.kernel if old else None,
        stack=stack,
        failures=with_failures(old.failures if old else {}, decision.machine, job.given_up),
        fingerprints=old.fingerprints if old else {},
        project=project_record(job.project.file.parent, job.venv) if job.project else old.project if old else None,
    )


def project_record(folder: Path, venv: Venv) -> str:
    """Relative where the venv lies in the project, so that it stays true when both move."""
    folder = Path(os.path.realpath(folder))
    return os.path.relpath(folder, venv.root) if venv.root.is_relative_to(folder) else str(folder)


def was_resolved_for(decision: Choice) -> bool:
    """Whether the manifest's packages came from the same pins and requirements, and are within today's limits."""
    old, plan, request = decision.state.manifest, decision.plan, storable(decision.request)
    if old is None or old.hooks_only or not decision.source.manages_packages:
        return False
    recorded = old.installed | old.stack
    same_lines = (old.request.requirements, old.request.constraints) == (request.requirements, request.constraints)
    same_lines = same_lines and old.request.sources.rules == request.sources.rules
    # The full build can stand in for the small one, but not the other way round.
    if "tensorflow" in plan.packages and "tensorflow-cpu" in old.installed:
        return False
    same_pins = _pins(as_installed(plan, {} if decision.source.chooses_packages else recorded)) == _pins(old.plan)
    return same_lines and same_pins and old.plan.python == plan.python and not outside_limits(recorded, plan.limits)


def _pins(plan: Plan) -> dict[str, str]:
    """The full build can stand in for the small one, and pip is the user's to upgrade."""
    return {name.removesuffix("-cpu"): version for name, version in plan.packages.items() if name != "pip"}


def packages_are_current(decision: Choice) -> bool:
    manifest, source = decision.state.manifest, decision.source
    if not source.manages_packages:
        wanted = stack_of(decision.plan) if source.has_private_stack(decision.plan) else {}
        return wanted == (manifest.stack if manifest else {}) and _are_whole(wanted, decision.state.stack, manifest)
    if (
        manifest is None
        or decision.wanted_python
        or decision.state.displaced
        or not decision.job.venv.lock_file.exists()
    ):
        return False
    is_met = was_resolved_for(decision) and source.may_be_met_by(manifest, decision.plan)
    return is_met and _are_all_there(manifest, decision.state)


def _are_all_there(manifest: Manifest, state: VenvState) -> bool:
    if any(build.name not in manifest.installed for build in state.builds):
        return False
    if not rival_builds(manifest.plan.packages).keys().isdisjoint(state.packages):
        return False
    return _are_whole(manifest.installed, state.packages, manifest) and _are_whole(
        manifest.stack, state.stack, manifest
    )


def _are_whole(versions: dict[str, str], packages: dict[str, Package], manifest: Manifest | None) -> bool:
    for name, version in versions.items():
        package = packages.get(name)
        if package is None or package.version != version or fault_of(package, packages, manifest):
            return False
    return True


def other_changes(decision: Choice, new: Manifest) -> list[str]:
    """What differs, apart from the packages and the lesser changes."""
    venv, old = decision.job.venv, decision.state.manifest
    if not venv.exists:
        return [f"a new venv with Python {new.plan.python}"]
    found = [f"Python {venv.python_version} -> {decision.wanted_python}"] if decision.wanted_python else []
    if old_root := moved_from(venv):
        found.append(f"its scripts follow it from {old_root}")
    if old is None:
        return [*found, "hooks and a manifest are added"]
    return [*found, *_variable_changes(old, new), *_device_changes(old, new)]


def _variable_changes(old: Manifest, new: Manifest) -> Iterator[str]:
    for name in sorted(old.plan.env.keys() | new.plan.env.keys()):
        if (before := old.plan.env.get(name, "unset")) != (after := new.plan.env.get(name, "unset")):
            yield f"{name} {before} -> {after}"


def _device_changes(old: Manifest, new: Manifest) -> Iterator[str]:
    uses_gpu_here = accelerator_of(new.plan).is_gpu and new.plan.gpus_present
    if old.plan.backend != new.plan.backend:
        yield f"backend {old.plan.backend} -> {new.plan.backend}"
    elif uses_gpu_here and describe_hardware(old.machine) != describe_hardware(new.machine):
        yield f"{describe_hardware(old.machine)} -> {describe_hardware(new.machine)}"


def metadata_changes(decision: Choice, new: Manifest) -> list[str]:
    """Worth a line only where nothing else changes."""
    old = decision.state.manifest
    if old is None:
        return []
    if old.format < FORMAT:
        return ["the venv gets its own copies of the files that it shared with uv's cache"]
    if not hooks_are_current(decision.job.venv, new):
        return ["the hooks are written again"]
    if old.hooks_only != new.hooks_only or old.plan.gpus_present != new.plan.gpus_present:
        return ["the kind of install changes"]
    return ["the packages have changed"] if new.hooks_only and old.plan.packages != new.plan.packages else []
