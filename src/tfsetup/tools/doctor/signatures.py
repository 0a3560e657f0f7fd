"""What a log shows: faults (data/signatures/), and facts such as the release and the GPU (data/clues.toml)."""

import functools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from tfsetup.model.base import Strict, numbers, span
from tfsetup.model.codes import FindingCode
from tfsetup.model.findings import catalogue, finding
from tfsetup.model.report import Finding
from tfsetup.recipes.load import load_recipes
from tfsetup.system.data_files import load_data
from tfsetup.system.templates import fill
from tfsetup.tools.doctor.fixes import with_facts
from tfsetup.tools.doctor.phrases import Match

Facts = Mapping[str, str]
_WITH_A_WORKING_EXTRA = SpecifierSet(">=2.15,!=2.16,!=2.21")  # elsewhere and-cuda alone does not give the GPU


class Signature(Strict, frozen=True):
    """It matches if the log holds one of its `phrases`, one of `needs` (if given) and none of `unless`."""

    phrases: tuple[str, ...]
    code: FindingCode | None = None
    candidates: tuple[FindingCode, ...] = ()  # in place of a code, for an ambiguous message; the likeliest first
    explained_by: tuple[FindingCode, ...] = ()  # it is passed over when another signature is sure of one of these
    needs: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    when: dict[str, str] = {}  # facts that the log must show
    pattern: str = ""  # for the lines that matched; its named groups are facts of this finding
    requirements: tuple[str, ...] = ()  # in place of the catalogue's


class _Signatures(Strict, frozen=True):
    format: Literal[1]
    signatures: tuple[Signature, ...]
    wordings: dict[str, str] = {}  # parts that several phrases of the file share, as @@name@@

    def spelled_out(self) -> Iterator[Signature]:
        for signature in self.signatures:
            yield replace(signature, phrases=tuple(fill(phrase, self.wordings) for phrase in signature.phrases))


@functools.cache
def signatures() -> tuple[Signature, ...]:
    files = sorted((Path(__file__).parent / "data" / "signatures").glob("*.toml"))
    return tuple(signature for path in files for signature in load_data(path, _Signatures).spelled_out())


def all_phrases() -> Iterator[str]:
    for signature in signatures():
        yield from (*signature.phrases, *signature.needs, *signature.unless)
    for clue in _clues():
        yield from clue.phrases


def match_signatures(seen: Mapping[str, Match], facts: Facts, *, guess: bool) -> Iterator[Finding]:
    """Without `guess`, ambiguous messages are passed over."""
    matched = [(signature, evidence) for signature in signatures() if (evidence := _evidence(signature, seen, facts))]
    certain = {signature.code for signature, _ in matched if signature.code}
    for signature, evidence in matched:
        if not certain.isdisjoint(signature.candidates + signature.explained_by):
            continue
        own_facts = {**facts, **_captured(signature, evidence)}
        if signature.code:
            findings = [_finding_of(signature, signature.code, evidence)]
        else:
            findings = list(_candidates(signature, evidence, own_facts)) if guess else []
        yield from (with_facts(found, _with_derived(own_facts)) for found in findings)


def _evidence(signature: Signature, seen: Mapping[str, Match], facts: Facts) -> str | None:
    if any(phrase in seen for phrase in signature.unless):
        return None
    if signature.needs and not any(phrase in seen for phrase in signature.needs):
        return None
    if signature.when and not _holds(signature.when, facts):
        return None
    return next((occurrence.lines for phrase, occurrence in seen.items() if phrase in signature.phrases), None)


def _captured(signature: Signature, evidence: str) -> dict[str, str]:
    match = re.search(signature.pattern, evidence, re.IGNORECASE | re.ASCII)
    facts = {name: value for name, value in match.groupdict().items() if value} if match else {}
    if "package" in facts:
        facts["package"] = facts["package"].lower().replace("_", "-").replace(" ", "-")
    return facts


def _finding_of(signature: Signature, code: FindingCode, evidence: str) -> Finding:
    entry = catalogue()[code]
    requirements = signature.requirements or entry.requirements
    return finding(code, evidence, fix=replace(entry, requirements=requirements).steps)


def _candidates(signature: Signature, evidence: str, facts: Facts) -> Iterator[Finding]:
    """A cause that the log's facts rule out is dropped, and one that they point to comes first."""
    verdicts = {code: _holds(catalogue()[code].only, facts) for code in signature.candidates}
    possible = [code for code, verdict in verdicts.items() if verdict is not False]
    possible.sort(key=lambda code: not (catalogue()[code].only and verdicts[code]))
    for rank, code in enumerate(possible):
        found = _finding_of(signature, code, evidence)
        if rank:
            yield replace(found, severity="warning", cause=f"Another possible cause of this message: {found.cause}")
        else:
            yield replace(found, cause=f"The likeliest cause of this message: {found.cause}")


class _Clue(Strict, frozen=True):
    fact: Literal["release", "capability", "system"]
    phrases: tuple[str, ...]
    value: str = ""
    pattern: str = ""


class _Clues(Strict, frozen=True):
    format: Literal[1]
    clues: tuple[_Clue, ...]


@functools.cache
def _clues() -> tuple[_Clue, ...]:
    return load_data(Path(__file__).parent / "data" / "clues.toml", _Clues).clues


def read_facts(seen: Mapping[str, Match]) -> Facts:
    """A fact on which the clues disagree stays unknown."""
    values: dict[str, set[str]] = {}
    for clue in _clues():
        for occurrence in filter(None, map(seen.get, clue.phrases)):
            if match := re.search(clue.pattern, occurrence.squashed):
                values.setdefault(clue.fact, set()).add(clue.value or match[1])
    return {fact: min(found) for fact, found in values.items() if len(found) == 1}


def _holds(conditions: Mapping[str, str], facts: Facts) -> bool | None:
    """Whether the facts meet the conditions. None if that depends on a fact that is not known."""
    verdicts = [_meets(facts[name], wanted) if name in facts else None for name, wanted in conditions.items()]
    if False in verdicts:
        return False
    return None if None in verdicts else True


def _meets(value: str, wanted: str) -> bool:
    return value == wanted if wanted.isalpha() else value in SpecifierSet(wanted)


def _with_derived(facts: Facts) -> Facts:
    """Adds the values that fixes need and that follow from the facts."""
    derived = dict(facts)
    release = facts.get("release")
    if facts.get("system", "linux") == "linux" and (release is None or release in _WITH_A_WORKING_EXTRA):
        derived["cuda_extra"] = f"tensorflow[and-cuda]=={release}.*" if release else "tensorflow[and-cuda]"
    if release and (pythons := _pythons_of(release)):
        derived["pythons"] = span(pythons)
    return derived


@functools.cache
def _pythons_of(release: str) -> list[str]:
    recipes = (recipe for recipe in load_recipes().releases if recipe.minor == release)
    platforms = (platform for recipe in recipes for platform in recipe.platforms)
    return sorted({python for platform in platforms for python in platform.pythons}, key=numbers)
