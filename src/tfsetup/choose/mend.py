"""Gets past a folder's lines that cannot be installed, by loosening or dropping as few as it can."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass, field

from tfsetup.choose.choice import Choice, plan_choice
from tfsetup.choose.folder import Folder
from tfsetup.choose.inputs import Inputs
from tfsetup.choose.loosen import after_failed_build, after_setback, is_bare, is_swept, next_step, restored, suspects_in
from tfsetup.choose.resolver import Resolver
from tfsetup.choose.search import Search
from tfsetup.model.errors import NothingFits
from tfsetup.model.hints import Loosened
from tfsetup.model.plan import Rejection
from tfsetup.model.requirement import name_of
from tfsetup.packages.conflict import ResolutionConflict
from tfsetup.packages.uv_failures import BuildFailed
from tfsetup.scan.needs import is_provided


def mended(first: Choice, found: Choice | None, search: Search, resolver: Resolver) -> Inputs | None:
    """Inputs to search again with. None if the folder's lines need no change, or are not at fault."""
    if found:
        return _without_doubles(found)
    # What is broken by itself is mended by itself, since the rest may then work with another release.
    for is_alone in (True, False) if search.fails_without_recipe else (False,):
        folder = _on_best_python(first, resolver, is_alone)
        if folder and folder != first.inputs.folder:
            return first.inputs.with_folder(folder)
    return None


def _on_best_python(first: Choice, resolver: Resolver, is_alone: bool) -> Folder | None:
    """A freeze has wheels for the Python that it was made on, and that one needs the fewest changes."""
    start, results = first.inputs.folder, list[Folder]()
    rejections, release = first.source.rejections, first.plan.tensorflow
    choice: Choice | None = first
    while start and choice and choice.plan.tensorflow == release:
        mending = _Mending(resolver, choice.inputs, rejections, start, is_alone)
        if mending.run(most=min(map(_count, results), default=None)):
            results.append(mending.folder)
        if not mending.depends_on_python or is_swept(mending.folder):
            break
        start = start.with_changes(mending.certain)
        rejections += (Rejection("requirements-clash", "lacks wheels", release, choice.plan.python),)
        choice = None
        with contextlib.suppress(NothingFits):
            choice = plan_choice(first.inputs, rejections)
    return min(results, key=_count, default=None)


@dataclass
class _Mending:
    """Mends the lines for one release and Python."""

    _resolver: Resolver
    _inputs: Inputs
    _rejections: tuple[Rejection, ...]
    folder: Folder
    _is_alone: bool  # without the recipe's packages
    _pinned: Collection[str] = ()
    depends_on_python: bool = False
    certain: dict[str, Loosened] = field(default_factory=dict)  # the changes that any Python needs

    def run(self, most: int | None) -> bool:
        """It gives up when `most` lines have changed."""
        start, doubtful, rounds = self.folder, [], 0
        while error := self._failure(self.folder):
            rounds += 1
            suspects = suspects_in(self.folder, _packages_in(error))
            # The recipe installs its own packages anyway, so dropping a bare line for one cannot help.
            suspects = [line for line in suspects if not (name_of(line) in self._pinned and is_bare(self.folder, line))]
            if isinstance(error, BuildFailed):
                if error.package in (*self.folder.own, *self.folder.unbuildable):
                    return False
                self.folder = after_failed_build(self.folder, error)
            elif not suspects:
                return False
            elif self._is_alone and len(suspects) > 1:  # which of them gives way depends on the release
                break
            else:
                self._change(suspects[0], error)
                doubtful += suspects[:1] if len(suspects) > 1 else []
            if most is not None and _count(self.folder) >= most:
                return False
        # A conflict names innocent lines too, so each of those gets another chance.
        for line in dict.fromkeys(doubtful[::-1]) if rounds > 1 else ():
            if not self._failure(trial := restored(self.folder, line, start)):
                self.folder = trial
        return True

    def _failure(self, folder: Folder) -> ResolutionConflict | BuildFailed | None:
        choice = plan_choice(self._inputs.with_folder(folder), self._rejections)
        self._pinned = () if self._is_alone else choice.plan.packages
        resolve = self._resolver.lock_without_recipe if self._is_alone else self._resolver.lock
        try:
            # Only a resolution that is not strict leaves out what conda alone has.
            resolve(choice, strict=not choice.request.sources.from_conda)
        except (ResolutionConflict, BuildFailed) as error:
            return error
        return None

    def _change(self, line: str, conflict: ResolutionConflict) -> None:
        name = name_of(line)
        if name in conflict.unknown_packages:
            change = Loosened("", "the index has no such package")
        elif not set(self.folder.unbuildable).isdisjoint(conflict.packages):
            change = next_step(self.folder, line, "it cannot be built from source here")
        elif conflict.depends_on_python:
            change = next_step(self.folder, line, "it has no version for this Python")
        else:
            change = next_step(self.folder, line, "it does not resolve with the rest")
        self.folder = self.folder.with_changes({line: change})
        if name in conflict.unknown_packages:
            self.folder = after_setback(self.folder)
        self.depends_on_python |= conflict.depends_on_python
        if not self.depends_on_python:
            self.certain[line] = change


def _without_doubles(choice: Choice) -> Inputs | None:
    """Without the added packages whose modules another package of the lock has too. None if there are none."""
    folder, locked = choice.inputs.folder, choice.lock.versions.keys() if choice.lock else set()
    lines = (line for line in folder.added_lines if folder.now(line)) if folder else ()
    doubles = [line for line in lines if is_provided(name_of(line), locked - {name_of(line)})]
    if not (folder and doubles):
        return None
    return choice.inputs.with_folder(folder.with_changes({doubles[0]: Loosened("", "")}))


def _packages_in(error: ResolutionConflict | BuildFailed) -> set[str]:
    return {error.package} if isinstance(error, BuildFailed) else set(error.unknown_packages) or error.packages


def _count(folder: Folder) -> int:
    return len(folder.loosened)
