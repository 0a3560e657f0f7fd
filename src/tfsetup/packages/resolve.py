"""Turns a plan into a lock. The recipe's pins are relaxed for the user's requirements, but only within its limits."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from tfsetup.accelerators.cuda.wheels import beyond_driver, bounds_for_driver, rival_wheels
from tfsetup.model.errors import BadInput, NothingFits
from tfsetup.model.plan import Constraint, Plan, is_waivable
from tfsetup.model.redact import redact
from tfsetup.model.request import Request, Sources, Tie
from tfsetup.model.requirement import (
    applies,
    exact_version,
    in_short,
    local_path,
    name_of,
    other_requirements,
    parse_named,
    rival_builds,
    url_of,
)
from tfsetup.packages.builds import SLOW_TO_BUILD, build_options, is_source_location
from tfsetup.packages.conflict import ResolutionConflict, describe_conflict, refuse_broken_requirements
from tfsetup.packages.hashes import on_default_index, with_given_hashes, with_hashes
from tfsetup.packages.lock import Lock, LockEntry, metadata_of
from tfsetup.packages.ownership import EMPTY_VENV, InstalledConstraints
from tfsetup.packages.period import DATED_PINS, Cutoff
from tfsetup.packages.published import describe_conda_changes, fitted_to_index, has_compiled_wheels, look_up
from tfsetup.packages.uv import UvResolver
from tfsetup.packages.uv_failures import BuildFailed, UvFailure
from tfsetup.system.quoting import quoted


def resolve(
    plan: Plan,
    request: Request,
    resolver: UvResolver,
    installed: InstalledConstraints = EMPTY_VENV,
    *,
    strict: bool = False,
) -> Lock:
    """The lock for site-packages. The stack is left out, so that it never holds the user's packages back.

    Unless it is `strict`, it relaxes as a last resort: it compiles, waives an add-on's limit, or frees a conda pin.
    """
    refuse_broken_requirements(dict.fromkeys(rival_wheels(plan.packages)), installed.requirements)
    _refuse_missing_paths(plan)
    lock = _Resolution(plan, request, installed, resolver, strict).run()
    if plan.driver_cuda and beyond_driver(lock.versions.keys() - installed.staying.keys(), plan.driver_cuda):
        # Where the user's own lines rule out an earlier build, they stand, and the plan gets a warning.
        with contextlib.suppress(ResolutionConflict, BuildFailed):
            bounded = replace(plan, constraints=(*plan.constraints, *bounds_for_driver(plan.driver_cuda)))
            lock = _Resolution(bounded, request, installed, resolver, strict=True).run()
            note = f"Your packages are held to builds for CUDA {plan.driver_cuda}, the newest that the driver can run."
            return dataclasses.replace(lock, notes=(*lock.notes, note))
    return lock


class _Resolution:
    """Asks uv until the answer is good. Each answer or failure adds a rule or lifts one, and none happens twice."""

    def __init__(
        self, plan: Plan, request: Request, installed: InstalledConstraints, default: UvResolver, strict: bool
    ) -> None:
        self._plan, self._request, self._installed, self._strict = plan, request, installed, strict
        self._default = default
        resolver = default.with_sources(request.sources, plan)
        self._resolver = dataclasses.replace(resolver, has_fresh_cache=True, expects_conflicts=plan.scan is not None)
        _refuse_overridden_ties(request.sources, self._resolver.uv.ties)
        self._only_wheels = bool(request.only_wheels) or not (plan.requirements or installed.re_resolve)
        kept = {name: pin for name, pin in installed.preferred.items() if name not in plan.build_names}
        self._preferred = plan.packages | (plan.period.preferred if plan.period else {}) | kept
        pinned = (name_of(line) for line in (*plan.requirements, *plan.constraints) if exact_version(line))
        self._cutoff = Cutoff(plan.period, {*plan.packages.keys() - DATED_PINS, "tensorflow", *kept, *pinned})
        self._lines = fitted_to_index(plan.requirements, request.sources.from_conda, default.uv.indexes)
        certain = set(map(name_of, plan.requirements)) | installed.staying.keys()
        self._add_ons = {add_on for add_on in plan.add_ons if add_on.package in certain and not add_on.versions}
        self._as_wheels = set(SLOW_TO_BUILD)
        self._may_compile: set[str] = set()
        self._waived: set[Constraint] = set()
        self._foreign: list[str] = []  # versions of the recipe's packages that only the user's indexes have
        self._built: list[str] = []

    def run(self) -> Lock:
        while True:
            answer = self._compile(self._cutoff.options)
            if isinstance(answer, UvFailure) and self._cutoff.day and not answer.is_index_lacking_package:
                if not isinstance(undated := self._compile([]), UvFailure):
                    self._cutoff.postpone(answer, self._plan.packages)
                    continue
                answer = undated
            if isinstance(answer, UvFailure):
                self._learn_from(answer)
                continue
            entries = _with_one_build(answer, self._plan)
            is_sound = self._meets_add_ons(entries) and self._avoids_compiling(entries)
            if is_sound and (final := self._settle(entries)) is not None:
                return Lock(metadata_of(self._plan, self._request), final, notes=self._notes())

    @property
    def _needs(self) -> list[Constraint]:
        add_ons = (add_on for add_on in self._plan.add_ons if add_on in self._add_ons)
        return [need for add_on in add_ons for need in add_on.needs if need not in self._waived]

    def _compile(self, options: list[str]) -> tuple[LockEntry, ...] | UvFailure:
        plan, installed = self._plan, self._installed
        limits = [*(limit for limit in plan.site_limits if limit not in self._waived), *self._needs]
        bounds = [*(f"{limit.package}{limit.versions}" for limit in limits), *_bounds(plan, installed), *self._foreign]
        preferred = {f"{name}=={version}" for name, version in self._preferred.items()}
        for roots in self._roots_to_try():
            answer = self._resolver.compile(
                roots,
                self._options() + options,
                bounds=bounds,
                excluded=_excluded(plan, installed),
                # uv looks for a preferred version on one index only, so what is required exactly is left out.
                preferred=sorted(preferred - set(roots)),
                overrides=other_requirements(self._request.sources.overrides),
            )
            if not isinstance(answer, UvFailure) or not answer.has_no_solution:
                break
            # A pin that the index lacks is the index's fault, and no reason to leave the recipe.
            pins = {} if options else plan.packages
            if any(self._preferred[name] == pin and answer.lacks(name, pin) for name, pin in pins.items()):
                raise answer.error()
        return answer

    def _options(self) -> list[str]:
        plan, sources = self._plan, self._request.sources
        as_wheels = self._as_wheels.union(plan.unbuildable)
        options = build_options(plan, sources, only_wheels=self._only_wheels, as_wheels=as_wheels)
        if sources.prereleases:
            options.append("--prerelease=allow")
        if sources.exclude_newer:  # it is for the user's packages, since a recipe's pins are qualified as a set
            options.append(f"--exclude-newer={sources.exclude_newer}")
            options += [f"--exclude-newer-package={name}=false" for name in sorted({*plan.packages, "tensorflow"})]
        return options

    def _roots_to_try(self) -> list[list[str]]:
        """The exact pins where nothing is likely to move them, and then only their names."""
        plan = self._plan
        # The user's come first, so that they get their newest versions. Against fixed pins, uv would go back years.
        # So would it for a package with a limit, once the others have taken versions from beyond that limit's time.
        limited = {limit.package for limit in plan.limits} - plan.packages.keys()
        users = [
            *sorted(self._lines, key=lambda line: name_of(line) not in limited),
            *self._installed.re_resolve,
            *(need.package for need in self._needs if need.versions != "<0"),
        ]
        if any(need.requirement.name == "tensorflow" for need in self._installed.requirements):
            users.append("tensorflow")
        exact = {name: f"{name}=={self._preferred[name]}" for name in plan.packages}
        loose = [exact[name] if name in plan.build_names else name for name in plan.packages]
        return [users + loose] if plan.requirements else [[*users, *exact.values()], users + loose]

    def _learn_from(self, failure: UvFailure) -> None:
        """Raises unless a rule has changed."""
        if failure.failed_build:
            if not self._avoid_build_of(failure.failed_build):
                raise failure.error()
            return
        if self._drop_conda_names(failure.unknown_packages):
            return
        can_relax = self._relax(failure)
        if self._strict or not can_relax:
            only_wheels = bool(self._request.only_wheels or self._request.sources.only_binary)
            conflict = describe_conflict(failure, self._plan, self._installed.requirements, only_wheels=only_wheels)
            conflict.can_relax = can_relax
            raise conflict

    def _avoid_build_of(self, package: str) -> bool:
        name, _, version = package.partition("==")
        if version and self._needs_compiler(name, version):
            self._as_wheels.add(name)
            return True
        return not self._strict and (self._free_conda_pins({name}) or self._drop_conda_names([name]))

    def _needs_compiler(self, name: str, version: str) -> bool:
        is_decided = name in self._as_wheels | self._may_compile or name in self._request.sources.no_binary
        if name in self._resolver.uv.ties:  # the default index says nothing about it
            return False
        return not is_decided and has_compiled_wheels(name, version, self._plan.platform, self._default.uv.indexes)

    def _relax(self, failure: UvFailure) -> bool:
        """Lifts the least important of the rules that the failure names."""
        if self._free_conda_pins(failure.packages):
            return True
        to_compile = self._as_wheels.intersection(failure.packages_needing_wheels)
        if to_compile and not self._only_wheels:
            self._as_wheels -= to_compile
            self._may_compile |= to_compile
            return True
        waivable = [limit for limit in self._plan.site_limits if is_waivable(limit, self._plan.packages)]
        for limit in waivable + self._needs:
            if limit.package in failure.packages and limit not in self._waived:
                self._waived.add(limit)
                return True
        return False

    def _free_conda_pins(self, names: set[str]) -> bool:
        """conda's builds of a version go with other packages and Pythons than the index's do."""
        names = names.intersection(self._request.sources.from_conda)
        before, self._lines = self._lines, [name_of(line) if name_of(line) in names else line for line in self._lines]
        return self._lines != before

    def _drop_conda_names(self, names: Sequence[str]) -> bool:
        dropped = set(names).intersection(self._request.sources.from_conda)
        before, self._lines = self._lines, [line for line in self._lines if name_of(line) not in dropped]
        return self._lines != before

    def _meets_add_ons(self, entries: Sequence[LockEntry]) -> bool:
        """False if the answer has brought an add-on whose needs were not asked for."""
        before = self._needs
        versions = {entry.name: entry.version or "" for entry in entries if entry.name}
        self._add_ons |= {add_on for add_on in self._plan.add_ons if add_on.is_among(versions)}
        return self._needs == before

    def _avoids_compiling(self, entries: Sequence[LockEntry]) -> bool:
        """False if the answer has a package to compile, of which another version may have a wheel."""
        if self._only_wheels:
            _refuse_sources(entries)
            return True
        undecided = [entry for entry in entries if entry.name not in self._as_wheels]
        undecided = [entry for entry in undecided if entry.requirement not in self._plan.source_pins]
        published = look_up(undecided, self._resolver)
        versions = {entry.name: entry.version or "" for entry in entries}
        self._built = [name for name, release in published.items() if not release.has_wheel]
        compiled = {name for name in self._built if self._needs_compiler(name, versions[name])}
        self._as_wheels |= compiled
        return not compiled

    def _settle(self, entries: Sequence[LockEntry]) -> tuple[LockEntry, ...] | None:
        """With their hashes. None if one of the recipe's packages came in a version that the default index lacks."""
        plan, sources = self._plan, self._request.sources
        if self._resolver.uv != self._default.uv:
            ours = [entry for entry in entries if entry.version and entry.name in {*plan.packages, *plan.build_names}]
            ours = [entry for entry in ours if entry.name not in self._resolver.uv.ties]
            default = on_default_index(ours, self._default)
            accepted = default.keys() | set(map(name_of, plan.requirements))
            if foreign := [f"{entry.name}!={entry.version}" for entry in ours if entry.name not in accepted]:
                self._foreign += foreign
                return None
            entries = [default.get(entry.name, entry) for entry in entries]
        hashed = (with_hashes(entry, self._resolver.uv.indexes) for entry in entries)
        return tuple(with_given_hashes(entry, plan, sources) for entry in hashed)

    def _notes(self) -> tuple[str, ...]:
        notes = describe_conda_changes(self._plan.requirements, self._lines)
        if self._cutoff.day:
            notes.append(f"Packages that nothing pins are those of {self._cutoff.day:%B %Y}, as far as they fit.")
        if self._built:
            notes.append(f"Built from source, for lack of a wheel: {in_short(self._built)}.")
        if locations := self._request.sources.locations:
            where = in_short(map(redact, locations))
            tied = sorted(self._resolver.uv.ties.keys() & self._plan.packages.keys())
            but = f", but for {in_short(tied)}" if tied else ""
            notes.append(f"Your files add {where}. TensorFlow's own packages come from the usual index{but}.")
        return tuple(notes)


def _refuse_missing_paths(plan: Plan) -> None:
    """This is not checked when the file is read, because a provisioning file may name a path on its hosts."""
    for line in plan.requirements:
        path, requirement = local_path(url_of(line)), parse_named(line)
        is_for_this_machine = requirement is None or applies(requirement, plan.platform, plan.python)
        if path is None or os.path.exists(path) or not is_for_this_machine:
            continue
        raise BadInput(
            "bad-requirement",
            f"{requirement.name if requirement else 'a package'} is to come from {path}, which does not exist",
            "Correct or remove its line. A list that `pip freeze` wrote names paths of the machine that it ran on.\n"
            f"If the venv remembers the line from an earlier install, add:  --without {quoted(name_of(line))}",
        )


def _refuse_overridden_ties(sources: Sources, ties: Mapping[str, Tie]) -> None:
    for line in sources.overrides:
        if name_of(line) in ties and not url_of(line):
            raise BadInput(
                "unsupported-setting",
                f"tfsetup cannot follow `override-dependencies` for {name_of(line)}, which also has its own source",
                "Write the URL of its wheel into the override, or remove the override.",
            )


def _refuse_sources(entries: Sequence[LockEntry]) -> None:
    for entry in filter(is_source_location, entries):
        if not entry.requirement.startswith("-e "):
            message = f"{redact(entry.requirement)} would have to be built, and only wheels are allowed"
            raise NothingFits("no-wheel", message, "To build it, use --no-only-wheels.")


def _bounds(plan: Plan, installed: InstalledConstraints) -> list[str]:
    return [
        *([f"tensorflow=={plan.tensorflow}"] if plan.packages else []),
        *(f"{name}<0" for name in (*rival_wheels(plan.packages), *rival_builds(plan.packages))),
        *(f"{need.requirement.name}{need.requirement.specifier}" for need in installed.requirements),
        *plan.constraints,
    ]


def _excluded(plan: Plan, installed: InstalledConstraints) -> list[str]:
    other_builds = plan.build_names - plan.packages.keys()
    if "tensorflow-cpu" in plan.packages or not plan.packages:
        other_builds -= {"tensorflow"}  # the small build is dropped where a package depends on the full one by name
    return sorted(other_builds | installed.direct_url)


def _with_one_build(entries: tuple[LockEntry, ...], plan: Plan) -> tuple[LockEntry, ...]:
    if "tensorflow" not in plan.packages and any(entry.name == "tensorflow" for entry in entries):
        return tuple(entry for entry in entries if entry.name != "tensorflow-cpu")
    return entries
