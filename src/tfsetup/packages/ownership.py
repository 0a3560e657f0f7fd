"""Which of a venv's packages are the user's, what those need, and what may therefore go."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from packaging.requirements import Requirement

from tfsetup.accelerators.cuda.wheels import cuda_family
from tfsetup.accelerators.known import PLUGIN
from tfsetup.model.plan import Plan, outside_limits
from tfsetup.model.records import Manifest, PlanRecord
from tfsetup.model.requirement import name_of, rival_builds, satisfies, url_of
from tfsetup.packages.direct_url import same_place
from tfsetup.packages.installed import Package, closure, damaged_files, versions_of


@dataclass(frozen=True)
class InstalledRequirement:
    package: str  # the user's package, with its version
    requirement: Requirement
    from_conda: bool = False  # so a conda command could change it


@dataclass(frozen=True)
class InstalledConstraints:
    """What is in the venv already, as a resolution has to see it."""

    requirements: tuple[InstalledRequirement, ...] = ()
    re_resolve: tuple[str, ...] = ()  # requirements for packages that stay, but may have to move
    direct_url: frozenset[str] = frozenset()  # installed from a folder or URL, so no index can replace them
    preferred: dict[str, str] = field(default_factory=dict)
    to_remove: frozenset[str] = frozenset()  # these go, unless the new lock has them
    staying: dict[str, str] = field(default_factory=dict)  # the versions of all others
    by_hand: tuple[Package, ...] = ()  # the user installed these from some index, and nothing says which
    displaced: dict[str, str] = field(default_factory=dict)  # the new URL of each editable one that has moved
    restored: frozenset[str] = frozenset()  # a rollback puts back their own files


EMPTY_VENV = InstalledConstraints()


def was_replaced(package: Package, manifest: Manifest) -> bool:
    """Whether it is another version, or another build, than the one that the manifest records."""
    if package.name in manifest.fingerprints and not package.conda_name:
        return manifest.fingerprints[package.name] != package.fingerprint
    return manifest.installed.get(package.name, package.version) != package.version


def is_tfsetups(package: Package, manifest: Manifest) -> bool:
    """Whether tfsetup installed these very files."""
    if package.conda_name or was_replaced(package, manifest):
        return False
    if package.name in manifest.fingerprints or package.url is None:
        return True
    # Older manifests have no fingerprints. There, a package from a folder or a URL must have been asked for.
    place = url_of(package.requirement) or ""
    lines = (line for line in manifest.request.requirements if url_of(line))
    return any(name_of(line) == package.name or place.startswith(str(url_of(line))) for line in lines)


def needed_by(users: list[Package], packages: dict[str, Package], plan: Plan | PlanRecord) -> set[str]:
    """An extra counts as installed when all that it names is there."""
    roots: list[Requirement] = []
    for package in users:
        for extra in ("", *package.extras):
            wanted = package.requires(plan.platform, plan.python, extra)
            if not extra or all(requirement.name in packages for requirement in wanted):
                roots += wanted
    return closure(roots, packages, plan.platform, plan.python)


@dataclass(frozen=True)
class Ownership:
    """Sorts a venv's packages into tfsetup's, TensorFlow's and the user's. `constraints` is the result."""

    packages: dict[str, Package]
    manifest: Manifest | None
    plan: Plan
    keep_versions: bool = False
    upgrade: bool = False
    new_python: bool = False
    private_stack: bool = True
    displaced: dict[str, str] = field(default_factory=dict)
    restored: frozenset[str] = frozenset()

    def constraints(self) -> InstalledConstraints:
        re_resolve = sorted(self._tied_to_release)
        if self.new_python:
            re_resolve += [self._line_for(package) for package in self._users]
        to_remove = ((self._replaceable - self._needed_by_users) | self._builds) - self.restored
        direct_url = set() if self.new_python else self._from_elsewhere | self._unpublished
        return InstalledConstraints(
            requirements=(*self._requirements(), *self._conda_pins()),
            re_resolve=tuple(re_resolve),
            direct_url=frozenset(direct_url | self.restored),
            preferred={
                name: package.version for name, package in self.packages.items() if name not in self._free_to_move
            },
            to_remove=frozenset(to_remove),
            staying={name: package.version for name, package in self.packages.items() if name not in to_remove},
            by_hand=tuple(filter(self._is_from_unknown_index, self._users)),
            displaced={name: url for name, url in self.displaced.items() if name in direct_url},
            restored=self.restored,
        )

    def _line_for(self, package: Package) -> str:
        return f"-e {self.displaced[package.name]}" if package.name in self.displaced else package.requirement

    def _is_from_unknown_index(self, package: Package) -> bool:
        """Distributions patch the installers that they put into a new venv, so those match no wheel on an index."""
        return not (package.url or package.conda_name or package.name in ("pip", "setuptools", "wheel"))

    @cached_property
    def _condas(self) -> set[str]:
        return {name for name, package in self.packages.items() if package.conda_name}

    @cached_property
    def _unpublished(self) -> set[str]:
        """Not looked for on the index: pip, and a version that conda's build made up, such as 75.8.0.post0."""
        released = {name for name in self._condas if re.fullmatch(r"[0-9.]+", self.packages[name].version)}
        return self._condas - (released - {"pip"})

    def _conda_pins(self) -> Iterator[InstalledRequirement]:
        for name in sorted(self._condas - self._unpublished):
            yield InstalledRequirement(
                "conda environment", Requirement(f"{name}=={self.packages[name].version}"), from_conda=True
            )

    @cached_property
    def _site_plan(self) -> Plan:
        return self.plan if self.private_stack else self.plan.with_stack_in_site_packages()

    @cached_property
    def _builds(self) -> set[str]:
        """The installed distributions of TensorFlow."""
        names = self.plan.build_names | (self.manifest.plan.build_names if self.manifest else set())
        return {name for name in self.packages if name in names}

    @cached_property
    def _requested(self) -> set[str]:
        return set(map(name_of, self.plan.requirements))

    @cached_property
    def _added_by_tfsetup(self) -> set[str]:
        return set(self.manifest.added if self.manifest else ()) & self.packages.keys()

    def _dependencies_of_builds(self, extras: str = "") -> set[str]:
        roots = (Requirement(name + extras) for name in self._builds)
        return closure(roots, self.packages, self.plan.platform, self.plan.python)

    @cached_property
    def _gpu_parts(self) -> set[str]:
        """The packages that are there for TensorFlow's GPU, whoever installed them."""
        stack = self.plan.stack_packages
        # In site-packages, wheels of one family would overwrite each other.
        families = set() if self.private_stack else set(map(cuda_family, stack)) - {None}
        parts = {name for name in self.packages if name in stack or cuda_family(name) in families or name == PLUGIN}
        if not self.keep_versions:
            parts |= self._dependencies_of_builds("[and-cuda]") - self._dependencies_of_builds()
        return parts

    @cached_property
    def _from_elsewhere(self) -> set[str]:
        """What the user installed from a folder or a URL. No index can give it back, so it is never replaced."""
        manifest, found = self.manifest, set()
        for name, package in self.packages.items():
            is_from_url = package.url is not None and (
                manifest is None or name not in manifest.installed or was_replaced(package, manifest)
            )
            if (is_from_url or package.editable) and not self._was_requested(package):
                found.add(name)
        return found - self._builds - self._requested

    def _was_requested(self, package: Package) -> bool:
        """Whether tfsetup itself installed it, for a line such as `-e .`."""
        lines = self.manifest.request.requirements if self.manifest and package.name in self.manifest.added else ()
        return any(same_place(url_of(line), self.displaced.get(package.name, package.url)) for line in lines)

    @cached_property
    def _replaceable(self) -> set[str]:
        """The packages that an install may remove. It never removes any other."""
        old_keras = self._dependencies_of_builds() & rival_builds(self.plan.packages).keys()
        return (
            (self._added_by_tfsetup | self._builds | self._gpu_parts | old_keras) - self._from_elsewhere - self._condas
        )

    @cached_property
    def _outside_limits(self) -> set[str]:
        return set(outside_limits(versions_of(self.packages), self._site_plan.site_limits))

    @cached_property
    def _tied_to_release(self) -> set[str]:
        """These came with the old release or are bound to it, so they follow the new one and do not hold it back."""
        tied = self._dependencies_of_builds() | self._outside_limits
        settled = self.restored | self._replaceable | self._from_elsewhere | self._condas
        return tied - settled - self._site_plan.packages.keys()

    @cached_property
    def _users(self) -> list[Package]:
        """The user's own packages: all that this install does not manage."""
        managed = self._replaceable | self._tied_to_release | self._requested | self._site_plan.packages.keys()
        managed -= self._from_elsewhere
        return [package for name, package in self.packages.items() if name not in managed | self.restored]

    @cached_property
    def _needed_by_users(self) -> set[str]:
        restored = [self.packages[name] for name in self.restored]
        return needed_by(self._users + restored, self.packages, self.plan)

    def _requirements(self) -> Iterator[InstalledRequirement]:
        """What the staying packages need. A requirement that is unmet already is no reason to refuse."""
        planned = self.restored | self._builds | self._requested | self._site_plan.packages.keys()
        kept_for_users = (self._needed_by_users & self._added_by_tfsetup) - planned
        for package in (*self._users, *(self.packages[name] for name in sorted(kept_for_users))):
            for requirement in package.requires(self.plan.platform, self.plan.python):
                present = self.packages.get(requirement.name)
                if present and satisfies(present.version, requirement.specifier):
                    yield InstalledRequirement(str(package), requirement, from_conda=package.name in self._condas)

    @cached_property
    def _free_to_move(self) -> set[str]:
        """The packages that may take another version. Any other keeps its own if it can."""
        pinned = self._site_plan.packages.keys() - {"pip"}  # installers are the user's to upgrade
        free = self._outside_limits if self.keep_versions else pinned
        return (free | self._added_by_tfsetup | self._requested if self.upgrade else free) - self._condas


def fault_of(package: Package, packages: Mapping[str, Package], manifest: Manifest | None) -> str | None:
    """Why a package with the right version is not as it was installed, as in "lacks files"."""
    if package.conda_name:
        return None
    if manifest and manifest.needs_reinstall:
        return "may be a mix of two versions"
    is_in_stack = package.folder.name == "stack"  # site-packages may have another wheel of the same name
    if manifest and package.name in manifest.fingerprints and not is_in_stack and was_replaced(package, manifest):
        return "was replaced by another build"
    return "lacks files" if damaged_files(package, packages.values()) else None


def are_as_installed(versions: Mapping[str, str], packages: Mapping[str, Package], manifest: Manifest | None) -> bool:
    for name, version in versions.items():
        package = packages.get(name)
        if package is None or package.version != version or fault_of(package, packages, manifest):
            return False
    return True
