"""Finds a better candidate after a project's packages or code have failed, or else None."""

import dataclasses
import datetime
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from tfsetup.choose.choice import Choice
from tfsetup.choose.chooser import Chooser
from tfsetup.choose.inputs import Inputs
from tfsetup.choose.loosen import after_failed_build
from tfsetup.choose.sources.resolved import Resolve
from tfsetup.model.base import minor_of
from tfsetup.model.hints import Loosened
from tfsetup.model.plan import Rejection
from tfsetup.model.proof import Remedy
from tfsetup.model.requirement import brings_keras_3, name_of
from tfsetup.packages.uv_failures import BuildFailed
from tfsetup.scan.needs import is_provided

_LATE_COMMIT = datetime.timedelta(days=3 * 365)  # code is often touched long after it last ran


def with_remedy(chooser: Chooser, failed: Choice, remedy: Remedy, *, is_for_check: bool) -> Choice | None:
    for inputs, rejections in _cures(failed, remedy, is_for_check) if isinstance(failed.source, Resolve) else ():
        choice = chooser.try_with(inputs, rejections)
        if choice is None or choice.plan == failed.plan or choice.plan.backend != failed.plan.backend:
            continue
        if not rejections or minor_of(choice.plan.tensorflow) in remedy.releases:
            return chooser.adopt(choice)
    return None


def with_other_day(chooser: Chooser, packages: Collection[str], tried: Sequence[Choice]) -> Choice | None:
    """The last release that was tried, with an older or a later version of one of `packages`."""

    def versions(choice: Choice) -> list[str | None]:
        return [choice.lock.versions.get(name) if choice.lock else None for name in packages]

    inputs, plan = tried[-1].inputs, tried[-1].plan
    change, release = inputs.folder.facts.last_change if inputs.folder else None, minor_of(plan.tensorflow)
    if change is None or inputs.state.installed_release:
        return None
    for days in [{release: plan.period.day - _LATE_COMMIT}, {}] if plan.period else [{release: change.day}]:
        choice = chooser.try_with(dataclasses.replace(inputs, hints=replace(inputs.hints, days=days)))
        if choice and choice.plan.tensorflow == plan.tensorflow and versions(choice) not in map(versions, tried):
            return chooser.adopt(choice)
    return None


def without_inferred(chooser: Chooser) -> Choice | None:
    """Without the new packages that only the code asks for."""
    folder, installed = chooser.inputs.folder, chooser.inputs.state.packages
    lines = (
        [line for line in folder.added_lines if folder.now(line) and name_of(line) not in installed] if folder else []
    )
    if not (folder and lines):
        return None
    changes = dict.fromkeys(lines, Loosened("", "the verification failed with them"))
    choice = chooser.try_with(chooser.inputs.with_folder(folder.with_changes(changes)))
    return choice and chooser.adopt(choice)


def without_build(chooser: Chooser, error: BuildFailed) -> Choice | None:
    """For a source that fails only when it is installed."""
    folder = chooser.inputs.folder
    if folder is None or error.package in (*folder.own, *folder.unbuildable):
        return None
    choice = chooser.try_with(chooser.inputs.with_folder(after_failed_build(folder, error)))
    return choice and chooser.adopt(choice)


def _cures(failed: Choice, remedy: Remedy, is_for_check: bool) -> Iterator[tuple[Inputs, tuple[Rejection, ...]]]:
    """The best first, each with what it rules out. Only the user's own check may change what a venv has."""
    inputs, release = failed.inputs, minor_of(failed.plan.tensorflow)
    if remedy.packages:
        folder = inputs.folder
        # A check shows that a large package is needed after all. But it does not overrule --without.
        barred = (folder.record.unwanted if is_for_check else folder.absent) if folder else ()
        if any(name_of(line) in barred for line in remedy.packages):
            return
        inputs = _with_packages(inputs, remedy.packages)
        if not remedy.releases or release in remedy.releases:
            yield inputs, ()
            return
    # The hints have weighed all the code's names already, so one of them moves only a release that they are against.
    if not is_for_check and (failed.state.installed_release or release not in inputs.hints.unsuitable):
        return
    request = inputs.options.request
    with_keras_2 = inputs.with_request(replace(request, keras=2))
    may_have_keras_2 = remedy.keras_2 and brings_keras_3(release) and failed.request.keras is None
    if release not in remedy.releases and (moved := _moved(inputs, release, remedy, is_for_check)):
        yield moved, (Rejection("check-failed", "fails with the code", failed.plan.tensorflow),)
    if may_have_keras_2:
        yield with_keras_2, ()


def _with_packages(inputs: Inputs, lines: tuple[str, ...]) -> Inputs:
    """They are remembered as the user's own, and replace the folder's packages that have the same modules."""
    request, names = inputs.options.request, set(map(name_of, lines))
    inputs = inputs.with_request(replace(request, requirements=tuple(dict.fromkeys(request.requirements + lines))))
    if folder := inputs.folder:
        rivals = (line for line in folder.written_lines if is_provided(name_of(line), names - {name_of(line)}))
        replaced = {
            line: Loosened("", f"{lines[0]} takes its place") for line in rivals if folder.file.may_change(line)
        }
        inputs = inputs.with_folder(dataclasses.replace(folder, own=folder.own | names).with_changes(replaced))
    return inputs


def _moved(inputs: Inputs, release: str, remedy: Remedy, is_for_check: bool) -> Inputs | None:
    """To the nearest release that has the remedy, and all the code's names if one has."""
    hints, minors = inputs.hints, [recipe.minor for recipe in inputs.recipes.releases]
    having = [minor for minor in minors if minor in remedy.releases]
    suitable = [minor for minor in having if minor not in hints.unsuitable] or (having if is_for_check else [])
    if not suitable:
        return None
    nearest = min(suitable, key=lambda minor: abs(minors.index(minor) - minors.index(release)))
    hints = replace(
        hints,
        release=hints.release if hints.release in suitable else nearest,
        unsuitable=frozenset(minors).difference(suitable),
        evidence=(f"The code failed on {release}. {remedy.why}.",),
    )
    return dataclasses.replace(inputs, hints=hints, may_move=is_for_check)
