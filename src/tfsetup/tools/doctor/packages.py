"""The packages: files that are owned twice or gone, and versions that the release cannot use."""

import functools
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tfsetup.accelerators.cuda.wheels import sharing_problems
from tfsetup.accelerators.known import CUDA
from tfsetup.environment.venv import owner_of
from tfsetup.model.base import Strict
from tfsetup.model.codes import stored_code
from tfsetup.model.errors import PIP, Command
from tfsetup.model.findings import REPAIR, Severity, finding, installing
from tfsetup.model.plan import Constraint, PlannedAddOn
from tfsetup.model.report import Finding
from tfsetup.model.requirement import applies, satisfies
from tfsetup.packages.installed import NOT_NEEDED_TO_RUN, Package, damaged_files
from tfsetup.system.files import load_data
from tfsetup.tools.doctor.context import Context

State = Literal["old", "new", "missing"]
_LIBRARY = re.compile(r".*\.so[.0-9]*")


class Rule(Strict, frozen=True):
    package: str
    state: State
    code: str
    when: dict[str, str] = {}
    severity: Severity | None = None


class _Rules(Strict, frozen=True):
    format: Literal[1]
    rules: tuple[Rule, ...]


@functools.cache
def rules() -> tuple[Rule, ...]:
    return load_data(Path(__file__).parent / "data" / "packages.toml", _Rules).rules


def check_files(context: Context) -> Iterator[Finding]:
    builds = context.inventory.tensorflow_builds
    if not builds:
        if not any((folder / "tensorflow" / "__init__.py").exists() for folder in context.inventory.search_path):
            yield finding("tensorflow-missing", f"{context.target.python} has no TensorFlow package.")
        return
    if len(builds) > 1:
        seen = f"{' and '.join(map(str, builds))} both own {builds[0].folder / 'tensorflow'}."
        uninstall = ("uninstall", "-y", *dict.fromkeys(build.name for build in builds))
        found = finding("two-tensorflow-distributions", seen, fix=Command("Remove both and install one", REPAIR))
        yield _with_pip(found, uninstall, ("install", _pin(context.tensorflow or builds[0])))
        return
    wheels = context.inventory.nvidia_wheels if context.accelerator is CUDA else ()
    yield from _check_shared_libraries(wheels)
    needed = (context.inventory.get(constraint.package) for constraint in _declared_constraints(context))
    for package in (*builds, *wheels, *filter(None, needed)):
        yield from _check_damage(package, context)


def _check_shared_libraries(wheels: tuple[Package, ...]) -> Iterator[Finding]:
    for one, other in itertools.combinations(wheels, 2):
        shared = sorted(filter(_LIBRARY.fullmatch, one.files.keys() & other.files.keys()))
        if shared and one.folder == other.folder:
            yield finding("nvidia-wheels-mixed-cuda-majors", f"{one} and {other} both own {shared[0]}.")


def _check_damage(package: Package, context: Context) -> Iterator[Finding]:
    neighbours = (other for other in context.inventory.packages if other.folder == package.folder)
    gone = [path for path in damaged_files(package, neighbours) if not NOT_NEEDED_TO_RUN.search(path)]
    if gone and not package.from_conda:  # conda moves files after RECORD is written
        others = f" and {len(gone) - 1} more of its files" if len(gone) > 1 else ""
        found = finding("package-files-missing", f"{package} has lost all or part of {gone[0]}{others}.")
        yield _with_pip(found, ("install", "--force-reinstall", "--no-deps", _pin(package)))


def check_stack(context: Context) -> Iterator[Finding]:
    """Whether the private stack is whole, and what will not work in one process with PyTorch or JAX."""
    if context.manifest is None or not context.manifest.stack:
        return
    stack = {package.name: package.version for package in context.inventory.stack}
    if gone := sorted(context.manifest.stack.keys() - stack.keys()):
        yield finding("package-files-missing", f"The venv's CUDA stack has lost {', '.join(gone)}.")
    site = {package.name: package.version for package in reversed(context.inventory.packages)}
    for problem in sharing_problems(context.manifest.plan, stack, site):
        yield finding("frameworks-share-libraries", problem)


def check_versions(context: Context) -> Iterator[Finding]:
    if context.tensorflow is None or len({build.version for build in context.inventory.tensorflow_builds}) > 1:
        return
    judged: set[str] = set()
    declared = list(_declared_constraints(context))
    for constraint in (*_recipe_constraints(context), *declared):
        package = context.inventory.get(constraint.package)
        state = _state(package, SpecifierSet(constraint.versions))
        if state is None or constraint.package in judged or (state == "missing" and constraint not in declared):
            continue
        judged.add(constraint.package)
        yield _version_finding(context, constraint, package, state)


def check_add_ons(context: Context) -> Iterator[Finding]:
    """What the installed add-ons need and do not declare."""
    installed = context.inventory.by_name
    installed_versions = {name: package.version for name, package in installed.items()}
    for add_on in context.recipe.add_ons if context.recipe else ():
        if not PlannedAddOn(add_on.package, versions=add_on.versions).is_among(installed_versions):
            continue
        for name, versions in add_on.needs.items():
            package = installed.get(name)
            if _state(package, SpecifierSet(versions)):
                has = f"{package} is installed" if package else f"{name} is not installed"
                seen = f"{has}, and {installed[add_on.package]} needs {name}{versions}: {add_on.reason.rstrip('.')}."
                yield finding("add-on-needs-another-version", seen, fix=installing([name + versions]))


def check_tensorboard(context: Context) -> Iterator[Finding]:
    """A venv of tfsetup's has it unless the user said no. In a uv or Poetry project, nobody has been asked."""
    is_separate = context.recipe and context.recipe.offers("tensorboard", context.machine.platform, context.python)
    if is_separate and context.inventory.get("tensorboard") is None and owner_of(context.target):
        yield finding("tensorboard-missing", f"The project has {context.tensorflow} alone.", severity="warning")


def _declared_constraints(context: Context) -> Iterator[Constraint]:
    build = context.tensorflow
    if build is None or build.from_conda:  # conda has its own record of what a package needs
        return
    for requirement in build.requirements:
        if applies(requirement, context.machine.platform, context.python):
            yield Constraint(requirement.name, str(requirement.specifier), "its own metadata says so")


def _recipe_constraints(context: Context) -> Iterator[Constraint]:
    for gpu in (None, *(context.served_gpus if context.accelerator is CUDA else ())):
        if verdict := context.judged_by_planner(gpu):
            yield from verdict.limits


def _state(package: Package | None, allowed: SpecifierSet) -> State | None:
    if package is None:
        return "missing"
    unmet = [clause for clause in allowed if not clause.contains(package.version, prereleases=True)]
    if not unmet:
        return None
    is_floor = unmet[0].operator in (">=", ">") or package.parsed_version < Version(unmet[0].version.removesuffix(".*"))
    return "old" if is_floor else "new"


def _version_finding(context: Context, constraint: Constraint, package: Package | None, state: State) -> Finding:
    excluded = constraint.versions == "<0"
    need = "cannot be used with it" if excluded else f"needs {constraint.package}{constraint.versions}"
    installed = f"{package} is installed" if package else f"{constraint.package} is not installed"
    seen = f"{installed}, and {context.tensorflow} {need}: {constraint.reason.rstrip('.')}."
    rule = _rule_for(constraint.package, state, context)
    if torch := _torch_that_requires(package, context):
        seen += f" {torch} asks for that version."
        return finding("torch-replaces-nvidia-wheels", seen, severity="error" if rule else "warning")
    found = (
        finding(stored_code(rule.code), seen, severity=rule.severity) if rule else finding("dependency-conflict", seen)
    )
    by_hand = (
        ("uninstall", "-y", constraint.package) if excluded else ("install", constraint.package + constraint.versions)
    )
    return _with_pip(found, by_hand)


def _torch_that_requires(package: Package | None, context: Context) -> Package | None:
    """PyTorch, if `package` is an NVIDIA wheel that it shares with TensorFlow, in the version that it requires."""
    torch = context.inventory.get("torch")
    if torch is None or package is None or not package.name.startswith("nvidia-") or context.inventory.stack:
        return None
    specifiers = (requirement.specifier for requirement in torch.requirements if requirement.name == package.name)
    return torch if any(package.version in specifier for specifier in specifiers) else None


def _rule_for(package_name: str, state: State, context: Context) -> Rule | None:
    def is_installed(name: str, versions: str) -> bool:
        package = context.tensorflow if name == "tensorflow" else context.inventory.get(name)
        return package is not None and satisfies(package.version, versions)

    about_it = (rule for rule in rules() if (rule.package, rule.state) == (package_name, state))
    return next((rule for rule in about_it if all(itertools.starmap(is_installed, rule.when.items()))), None)


def _pin(package: Package) -> str:
    return f"{package.name}=={package.version}"


def _with_pip(found: Finding, *pip_commands: tuple[str, ...]) -> Finding:
    """Replaces the catalogue's pip commands with exact ones, for environments that `--fix` cannot repair."""
    exact = [Command("Then" if index else "", words, PIP) for index, words in enumerate(pip_commands)]
    general = {command.arguments for command in found.commands if command.program == PIP}
    return replace(
        found, commands=(*exact, *(command for command in found.commands if command.arguments not in general))
    )
