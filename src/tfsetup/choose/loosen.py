"""Which of a folder's lines gives way first, and how far."""

import contextlib
import dataclasses
from collections.abc import Iterable

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from tfsetup.choose.choice import plan_choice
from tfsetup.choose.folder import Folder
from tfsetup.choose.inputs import Inputs
from tfsetup.model.errors import BadInput, NothingFits
from tfsetup.model.hints import Loosened
from tfsetup.model.plan import Rejection
from tfsetup.model.requirement import TENSORFLOW_BUILDS, name_of, without_version
from tfsetup.packages.uv_failures import BuildFailed
from tfsetup.scan.known_packages import package_named

# Each takes long to find. A file with more of them is a list of all that some other machine had.
_MOST_SETBACKS = 6
_UNUSED = "the file has many broken lines, and the code does not import these"


def suspects_in(folder: Folder, names: Iterable[str] | None) -> list[str]:
    """The lines for these packages that can still change, the least valuable first."""
    added, names = folder.added_lines, None if names is None else set(names)
    lines = [line for line in (*added, *folder.written_lines) if folder.now(line) and folder.file.may_change(line)]

    def value(line: str) -> tuple[bool, ...]:
        return name_of(line) in TENSORFLOW_BUILDS, line not in added, folder.is_imported(line), is_bare(folder, line)

    return sorted((line for line in lines if names is None or name_of(line) in names), key=value)


def is_bare(folder: Folder, line: str) -> bool:
    return name_of(line) == canonicalize_name(folder.now(line)) or folder.now(line) == without_version(line)


def next_step(folder: Folder, line: str, reason: str) -> Loosened:
    """The next step for a line: any version, and then nothing."""
    request, bare = folder.file.request, without_version(line)
    # Beside a private index, a name without its version could match a stranger's package on the public one.
    is_safe = not request.sources.locations or package_named(name_of(line)) or name_of(line) in TENSORFLOW_BUILDS
    can_loosen = is_safe and not is_bare(folder, line) and line not in request.constraints
    return Loosened(bare if can_loosen else "", reason)


def restored(folder: Folder, line: str, original: Folder) -> Folder:
    others = {other: change for other, change in folder.loosened.items() if other != line}
    earlier = {line: original.loosened[line]} if line in original.loosened else {}
    return dataclasses.replace(folder, loosened=others | earlier)


def after_failed_build(folder: Folder, error: BuildFailed) -> Folder:
    """Another version may build. Failing that, only a wheel will do, and the resolver says which line needs one."""
    for line in suspects_in(folder, {error.package}):
        if (change := next_step(folder, line, "it cannot be built from source here")).line:
            return after_setback(folder.with_changes({line: change}))
    return after_setback(dataclasses.replace(folder, unbuildable=(*folder.unbuildable, error.package)))


def after_setback(folder: Folder) -> Folder:
    """Now and then it drops the lines that the code does not import: the little-known packages, and next the rest."""
    folder = dataclasses.replace(folder, setbacks=folder.setbacks + 1)
    if folder.setbacks % _MOST_SETBACKS:
        return folder
    unused = [line for line in suspects_in(folder, None) if not folder.is_imported(line)]
    lines = [line for line in unused if package_named(name_of(line)) is None] or unused
    return folder.with_changes(dict.fromkeys(lines, Loosened("", _UNUSED)))


def is_swept(folder: Folder) -> bool:
    return folder.setbacks >= _MOST_SETBACKS


def fitted_to_recipes(inputs: Inputs, rejections: tuple[Rejection, ...]) -> Inputs | None:
    """With the lines loosened that leave no release to plan. None if the folder's lines are not at fault."""
    if inputs.folder is None:
        return None
    folder, names = inputs.folder, {limit.package for recipe in inputs.recipes.releases for limit in recipe.limits}
    lines = suspects_in(folder, names | TENSORFLOW_BUILDS)
    fitted = folder.with_changes(dict.fromkeys(lines, Loosened("", "it does not go with the release that fits here")))

    def fits(trial: Folder) -> bool:
        with contextlib.suppress(NothingFits, BadInput):
            return bool(plan_choice(inputs.with_folder(trial), rejections))
        return False

    if not fits(fitted) and not fits(fitted := _with_any_python(fitted)):
        return None
    for line in reversed(lines):
        looser = next_step(folder, line, fitted.loosened[line].reason)
        fitted = next(filter(fits, (restored(fitted, line, folder), fitted.with_changes({line: looser}))), fitted)
    return inputs.with_folder(fitted)


def _with_any_python(folder: Folder) -> Folder:
    request = folder.file.request
    note = f"{folder.file.name} asks for Python {request.python_range}, which no release that fits here can have."
    request = replace(request, python_range=None, notes=(*request.notes, note))
    return dataclasses.replace(folder, file=dataclasses.replace(folder.file, request=request))
