"""The release that a project was written for, going by its dates and the versions that it states."""

import datetime
from collections.abc import Iterable
from dataclasses import dataclass

from tfsetup.model.base import minor_of, numbers
from tfsetup.model.facts import ProjectFacts, WrittenVersion
from tfsetup.model.requirement import TENSORFLOW_BUILDS, brings_keras_3, exact_version, name_of
from tfsetup.scan.api_index import apis

LAST_WITH_KERAS_2 = "2.15"
_LAST_WITH_STANDALONE_KERAS = "2.1"
_FIRST_PYTHON_OF_KERAS_3 = (3, 9)
_DATED_BY = {"commit": "The last commit to the code is", "files": "The code's files are"}


@dataclass(frozen=True)
class Era:
    release: str
    evidence: str


def release_days() -> dict[str, datetime.date]:
    """The oldest release first."""
    return {api.release: api.day for api in apis() if api.keras is None}


def era_of(facts: ProjectFacts, declared: Iterable[str]) -> Era:
    """`declared` has the project's requirements. A version that is stated wins over the date."""
    if pin := _pinned(declared):
        return Era(_nearest(pin), f"The requirements name TensorFlow {pin}.")
    change = facts.last_change
    if change is None or change.source == "uncommitted":
        return Era(_newest(), "The code is work in progress.")
    released = [release for release, day in release_days().items() if day <= change.day] or [_nearest("0")]
    dated = Era(released[-1], f"{_DATED_BY[change.source]} from {change.day:%B %Y}.")
    era = _stated(facts) or _with_old_keras(dated, facts)
    minimums = [written for written in facts.versions if _is_minimum(written) and _is_above(written, era.release)]
    if minimums:
        written = max(minimums, key=lambda written: numbers(_release_for(written)))
        era = Era(_release_for(written), f"{written.file} needs {_named(written)} or later.")
    return Era(_newest(), era.evidence) if brings_keras_3(era.release) else era


def _stated(facts: ProjectFacts) -> Era | None:
    """What a notebook has run with is better evidence than what the README says."""
    exact = [written for written in facts.versions if written.subject == "tensorflow" and not _is_minimum(written)]
    for source in ("output", "notebook", "readme"):
        if found := [written for written in exact if written.source == source]:
            written = max(found, key=lambda written: numbers(written.version))
            return Era(_nearest(written.version), f"{written.file} names {_named(written)}.")
    for script in facts.scripts:
        if pin := _pinned(script.pip_lines):
            return Era(_nearest(pin), f"{script.file} installs TensorFlow {pin}.")
    return None


def _with_old_keras(dated: Era, facts: ProjectFacts) -> Era:
    """Code is often committed long after it last ran."""
    if facts.standalone_keras and numbers(dated.release) > numbers(_LAST_WITH_STANDALONE_KERAS):
        return Era(_LAST_WITH_STANDALONE_KERAS, f"{facts.standalone_keras} last ran with the standalone Keras.")
    for written in facts.versions if brings_keras_3(dated.release) else ():
        if written.source == "model" and not brings_keras_3(_release_for(written)):
            return Era(LAST_WITH_KERAS_2, f"{written.file} was saved by {_named(written)}.")
    pythons = [written for written in facts.versions if (written.subject, written.source) == ("python", "notebook")]
    pythons = [written for written in pythons if "." in written.version]
    is_too_old = all(numbers(written.version) < _FIRST_PYTHON_OF_KERAS_3 for written in pythons)
    if brings_keras_3(dated.release) and pythons and is_too_old:
        return Era(LAST_WITH_KERAS_2, f"{pythons[0].file} last ran on {_named(pythons[0])}, which has no Keras 3.")
    return dated


def _is_minimum(written: WrittenVersion) -> bool:
    """A model loads in later releases too. And "TensorFlow 2.0" in a text usually means any 2.x."""
    is_vague = written.version == "2" or (written.version == "2.0" and written.source == "readme")
    return written.is_minimum or is_vague or written.source == "model" or written.subject == "keras"


def _is_above(written: WrittenVersion, release: str) -> bool:
    return written.subject != "python" and numbers(_release_for(written)) > numbers(release)


def _release_for(written: WrittenVersion) -> str:
    """The oldest release that goes with it. From 2.6 to 2.15, Keras has TensorFlow's number."""
    if written.subject != "keras" or (2, 6) <= numbers(written.version) < (3,):
        return _nearest(written.version)
    return _newest() if numbers(written.version) >= (3,) else _nearest("0")


def _named(written: WrittenVersion) -> str:
    return f"{'TensorFlow' if written.subject == 'tensorflow' else written.subject.title()} {written.version}"


def _pinned(lines: Iterable[str]) -> str | None:
    pins = (exact_version(line) for line in lines if name_of(line) in TENSORFLOW_BUILDS)
    return next(filter(None, pins), None)


def _nearest(version: str) -> str:
    """The oldest release that is no older."""
    wanted = numbers(minor_of(version))
    return next((release for release in release_days() if numbers(release) >= wanted), _newest())


def _newest() -> str:
    return apis()[-1].release
