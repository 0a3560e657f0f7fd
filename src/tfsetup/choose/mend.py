"""Gets past a folder's lines that cannot be installed, by loosening or dropping as few as it can."""

import contextlib
import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from tfsetup.choose.choice import Choice, plan_choice
from tfsetup.choose.folder import Folder
from tfsetup.choose.inputs import Inputs
from tfsetup.choose.resolver import Resolver
from tfsetup.model.errors import BadInput, NothingFits
from tfsetup.model.hints import Loosened
from tfsetup.model.plan import Rejection
from tfsetup.model.requirement import TENSORFLOW_BUILDS, name_of, without_version
from tfsetup.packages.conflict import ResolutionConflict
from tfsetup.packages.uv_failures import BuildFailed
from tfsetup.scan.known_packages import package_named
from tfsetup.scan.needs import is_provided

# Each takes long to find. A file with more of them is a list of all that some other machine had.
_MOST_SETBACKS = 6
_UNUSED = "the file has many broken lines, and the code does not import these"


def fitted_to_recipes(inputs: Inputs, rejections: tuple[Rejection, ...]) -> Inputs | None:
    """With the lines loosened that leave no release to plan. None if the folder's lines are not at fault."""
    if inputs.folder is None:
        return None
    folder, names = inputs.folder, {limit.package for recipe in inputs.recipes.releases for limit in recipe.limits}
    lines = _suspects(folder, names | TENSORFLOW_BUILDS)
    fitted = folder.with_changes(dict.fromkeys(lines, Loosened("", "it does not go with the release that fits here")))

    def fits(trial: Folder) -> bool:
        with contextlib.suppress(NothingFits, BadInput):
            return bool(plan_choice(inputs.with_folder(trial), rejections))
        return False

    if not fits(fitted) and not fits(fitted := _with_any_python(fitted)):
        return None
    for line in reversed(lines):
        looser = _loosen(folder, line, fitted.loosened[line].reason)
        fitted = next(filter(fits, (_restored(fitted, line, folder), fitted.with_changes({line: looser}))), fitted)
    return inputs.with_folder(fitted)


def _with_any_python(folder: Folder) -> Folder:
    request = folder.file.request
    note = f"{folder.file.name} asks for Python {request.python_range}, which no release that fits here can have."
    request = replace(request, python_range=None, notes=(*request.notes, note))
    return dataclasses.replace(folder, file=dataclasses.replace(folder.file, request=request))


@dataclass
class Mender:
    resolver: Resolver
    first: Choice

    def run(self) -> Inputs | None:
        """Inputs that resolve. None if the folder's lines are not at fault."""
        start, results = self.first.inputs.folder, list[Folder]()
        rejections, release = self.first.source.rejections, self.first.plan.tensorflow
        choice: Choice | None = self.first
        # A freeze has wheels for the Python that it was made on, and that one needs the fewest changes.
        while start and choice and choice.plan.tensorflow == release:
            mending = _Mending(self.resolver, choice.inputs, rejections, start)
            if mending.run(most=min(map(_count, results), default=None)):
                results.append(mending.folder)
            if not mending.depends_on_python or mending.folder.setbacks >= _MOST_SETBACKS:
                break
            start = start.with_changes(mending.certain)
            rejections += (Rejection("requirements-clash", "lacks wheels", release, choice.plan.python),)
            choice = None
            with contextlib.suppress(NothingFits):
                choice = plan_choice(self.first.inputs, rejections)
        return self.first.inputs.with_folder(min(results, key=_count)) if results else None


class _Mending:
    """Mends the lines for one release and Python."""

    def __init__(self, resolver: Resolver, inputs: Inputs, rejections: tuple[Rejection, ...], folder: Folder) -> None:
        self._resolver, self._inputs, self._rejections = resolver, inputs, rejections
        self.folder = folder
        self.depends_on_python = False
        self._pinned: set[str] = set()
        self.certain: dict[str, Loosened] = {}  # the changes that any Python needs

    def run(self, most: int | None) -> bool:
        """It gives up when `most` lines have changed."""
        start, doubtful, rounds = self.folder, [], 0
        while error := self._failure(self.folder):
            rounds += 1
            suspects = _suspects(self.folder, _packages_in(error))
            # The recipe installs its own packages anyway, so dropping a bare line for one cannot help.
            suspects = [
                line for line in suspects if not (name_of(line) in self._pinned and _is_bare(self.folder, line))
            ]
            if isinstance(error, BuildFailed):
                if error.package in (*self.folder.own, *self.folder.unbuildable):
                    return False
                self.folder = after_failed_build(self.folder, error)
            elif not suspects:
                return False
            else:
                self._change(suspects[0], error)
                doubtful += suspects[:1] if len(suspects) > 1 else []
            if most is not None and _count(self.folder) >= most:
                return False
        # A conflict names innocent lines too, so each of those gets another chance.
        for line in dict.fromkeys(doubtful[::-1]) if rounds > 1 else ():
            if not self._failure(restored := _restored(self.folder, line, start)):
                self.folder = restored
        return True

    def _failure(self, folder: Folder) -> ResolutionConflict | BuildFailed | None:
        choice = plan_choice(self._inputs.with_folder(folder), self._rejections)
        self._pinned = set(choice.plan.packages)
        try:
            # Only a resolution that is not strict leaves out what conda alone has.
            self._resolver.lock(choice, strict=not choice.request.sources.from_conda)
        except (ResolutionConflict, BuildFailed) as error:
            return error
        return None

    def _change(self, line: str, conflict: ResolutionConflict) -> None:
        name = name_of(line)
        if name in conflict.unknown_packages:
            change = Loosened("", "the index has no such package")
        elif not set(self.folder.unbuildable).isdisjoint(conflict.packages):
            change = _loosen(self.folder, line, "it cannot be built from source here")
        elif conflict.depends_on_python:
            change = _loosen(self.folder, line, "it has no version for this Python")
        else:
            change = _loosen(self.folder, line, "it does not resolve with the rest")
        self.folder = self.folder.with_changes({line: change})
        if name in conflict.unknown_packages:
            self.folder = _after_setback(self.folder)
        self.depends_on_python |= conflict.depends_on_python
        if not self.depends_on_python:
            self.certain[line] = change


def _after_setback(folder: Folder) -> Folder:
    """Now and then it drops the lines that the code does not import: the little-known packages, and next the rest."""
    folder = dataclasses.replace(folder, setbacks=folder.setbacks + 1)
    if folder.setbacks % _MOST_SETBACKS:
        return folder
    unused = [line for line in _suspects(folder, None) if not folder.is_imported(line)]
    lines = [line for line in unused if package_named(name_of(line)) is None] or unused
    return folder.with_changes(dict.fromkeys(lines, Loosened("", _UNUSED)))


def without_doubles(choice: Choice) -> Inputs | None:
    """Without the added packages whose modules another package of the lock has too. None if there are none."""
    folder, locked = choice.inputs.folder, choice.lock.versions.keys() if choice.lock else set()
    lines = (line for line in folder.added_lines if folder.now(line)) if folder else ()
    doubles = [line for line in lines if is_provided(name_of(line), locked - {name_of(line)})]
    if not (folder and doubles):
        return None
    return choice.inputs.with_folder(folder.with_changes({doubles[0]: Loosened("", "")}))


def after_failed_build(folder: Folder, error: BuildFailed) -> Folder:
    """Another version may build. Failing that, only a wheel will do, and the resolver says which line needs one."""
    for line in _suspects(folder, {error.package}):
        if (change := _loosen(folder, line, "it cannot be built from source here")).line:
            return _after_setback(folder.with_changes({line: change}))
    return _after_setback(dataclasses.replace(folder, unbuildable=(*folder.unbuildable, error.package)))


def _packages_in(error: ResolutionConflict | BuildFailed) -> set[str]:
    return {error.package} if isinstance(error, BuildFailed) else set(error.unknown_packages) or error.packages


def _suspects(folder: Folder, names: Iterable[str] | None) -> list[str]:
    """The lines for these packages that can still change, the least valuable first."""
    added, names = folder.added_lines, None if names is None else set(names)
    lines = [line for line in (*added, *folder.written_lines) if folder.now(line) and folder.file.may_change(line)]

    def value(line: str) -> tuple[bool, ...]:
        return name_of(line) in TENSORFLOW_BUILDS, line not in added, folder.is_imported(line), _is_bare(folder, line)

    return sorted((line for line in lines if names is None or name_of(line) in names), key=value)


def _is_bare(folder: Folder, line: str) -> bool:
    return name_of(line) == canonicalize_name(folder.now(line)) or folder.now(line) == without_version(line)


def _loosen(folder: Folder, line: str, reason: str) -> Loosened:
    """The next step for a line: any version, and then nothing."""
    request, bare = folder.file.request, without_version(line)
    # Beside a private index, a name without its version could match a stranger's package on the public one.
    is_safe = not request.sources.locations or package_named(name_of(line)) or name_of(line) in TENSORFLOW_BUILDS
    can_loosen = is_safe and not _is_bare(folder, line) and line not in request.constraints
    return Loosened(bare if can_loosen else "", reason)


def _restored(folder: Folder, line: str, original: Folder) -> Folder:
    others = {other: change for other, change in folder.loosened.items() if other != line}
    earlier = {line: original.loosened[line]} if line in original.loosened else {}
    return dataclasses.replace(folder, loosened=others | earlier)


def _count(folder: Folder) -> int:
    return len(folder.loosened)
