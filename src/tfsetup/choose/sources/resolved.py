"""Packages from the recipe's pins and the user's requirements, resolved against an index."""

import dataclasses

from msgspec.structs import replace

from tfsetup.choose.sources.base import LockInputs, PackageSource
from tfsetup.model.base import minor_of
from tfsetup.model.errors import NothingFits
from tfsetup.model.hints import Period, day_of_wheels
from tfsetup.model.plan import Plan
from tfsetup.model.records import Manifest
from tfsetup.model.request import Request
from tfsetup.model.requirement import OFFICIAL_BUILDS, TENSORFLOW_BUILDS, local_path, name_of, parse_named, url_of
from tfsetup.packages.direct_url import changed_sources, with_installed_commits
from tfsetup.packages.lock import Lock, metadata_of
from tfsetup.packages.resolve import resolve
from tfsetup.packages.resolve_stack import resolve_stack
from tfsetup.plan.limits import with_add_ons
from tfsetup.plan.recorded_pins import has_dropped_lines, with_recorded_pins


class Resolve(PackageSource):
    def plan(self) -> tuple[Request, Plan]:
        request, manifest = self.inputs.merged.request, self.state.manifest
        if manifest is None and self.options.request.target is None:
            self._refuse_to_replace_other_build()
        if request.tensorboard is None and manifest is None and not self.state.builds:
            request = replace(request, tensorboard=True)  # Keras's callback needs it
        plan = self._with_folder(self._plan_for_same_device(request), request)
        if "TFSETUP_KERAS" in plan.env:  # also where only the code has asked for it
            request = replace(request, keras=2)
        if manifest is None or manifest.hooks_only or self.options.upgrade:
            return request, plan
        plan = with_recorded_pins(plan, request, manifest, self.failures)
        if plan.tensorflow != manifest.plan.tensorflow or has_dropped_lines(manifest.request, request):
            return request, plan
        already_relaxed = {limit.package for limit in manifest.plan.waived_limits}
        return request, with_add_ons(plan, manifest.installed, already_relaxed)

    def _with_folder(self, plan: Plan, request: Request) -> Plan:
        folder, hints, release = self.inputs.folder, self.inputs.hints, minor_of(plan.tensorflow)
        if folder is None:
            return plan
        from tfsetup.choose.scan_report import with_scan

        if (day := hints.days.get(release)) and not request.sources.exclude_newer:
            typed = folder.own.difference(request.listed, map(name_of, request.project_lines), TENSORFLOW_BUILDS)
            keras = {"keras": hints.standalone_keras[release]} if release in hints.standalone_keras else {}
            period = Period(max(day, day_of_wheels(plan.python)), tuple(filter(parse_named, sorted(typed))), keras)
            plan = replace(plan, period=period if plan.requirements else None)
        return with_scan(replace(plan, unbuildable=folder.unbuildable), folder, self.inputs)

    def _refuse_to_replace_other_build(self) -> None:
        """A vendor's or nightly build may serve a GPU that no recipe can."""
        venv, packages = self.state.venv, self.state.packages
        for name in TENSORFLOW_BUILDS & packages.keys():
            if venv and (name not in OFFICIAL_BUILDS or "+" in packages[name].version):
                raise NothingFits(
                    "other-build",
                    f"{venv.root} has {name} {packages[name].version}, which an install would replace",
                    "To replace it, add --gpu or --cpu. To keep it, choose another --venv.",
                )

    def is_open(self, plan: Plan, request: Request) -> bool:
        has_users_lines = plan.requirements or plan.constraints or request.sources.overrides
        has_conda_packages = any(package.conda_name for package in self.state.packages.values())
        return bool(has_users_lines or has_conda_packages or not plan.qualified or self.wants_newest_patch(request))

    def wants_newest_patch(self, request: Request) -> bool:
        """Under --upgrade and `--tf latest`. A venv that only remembers `latest` stays as it is."""
        is_new = self.state.installed_release is None
        return self.options.upgrade or self.options.request.tensorflow == "" or (is_new and request.tensorflow == "")

    def is_met_by(self, manifest: Manifest, plan: Plan) -> bool:
        if self.options.upgrade and (plan.requirements or not plan.qualified):
            return False
        old, given = manifest.request, self.options.request
        sources = (self.inputs.merged.request if self.inputs.folder else given).sources.without_credentials()
        has_new_hashes = not sources.hashes.items() <= old.sources.hashes.items()
        has_new_indexes = not set(sources.locations) <= set(old.sources.locations)
        is_stricter = given.only_wheels and not old.only_wheels
        has_local_lines = any(local_path(url_of(line)) for line in plan.requirements)
        recorded = self.state.recorded if has_local_lines else ()
        has_new_code = changed_sources(plan.requirements, self.state.packages, recorded)
        return not (has_new_hashes or has_new_indexes or is_stricter or has_new_code)

    def make_lock(self, inputs: LockInputs) -> Lock:
        plan, installed = inputs.plan, inputs.installed
        inputs.resolver.uv.progress.step(f"Resolving TensorFlow {plan.tensorflow} for Python {plan.python}")
        if not self.options.upgrade:
            plan = with_installed_commits(plan, self.state.manifest, self.state.packages)
        if plan.python != self.state.python:
            self._check_sources_of(installed.by_hand, inputs)
        lock = resolve(plan, inputs.request, inputs.resolver, installed, strict=inputs.strict)
        versions = lock.versions
        moving = [package for package in installed.by_hand if versions.get(package.name) not in (None, package.version)]
        self._check_sources_of(moving, inputs)
        stack = resolve_stack(plan, installed.staying | versions, inputs.resolver)
        return dataclasses.replace(lock, metadata=metadata_of(inputs.plan, inputs.request), stack=stack)
