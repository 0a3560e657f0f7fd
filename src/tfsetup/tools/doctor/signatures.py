"""What a log shows: faults (model/catalogue/), and facts such as the release and the GPU (data/clues.toml)."""

import functools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from tfsetup.model.base import Strict, numbers, span
from tfsetup.model.codes import stored_code
from tfsetup.model.findings import FindingText, Signature, catalogue, finding, subjects
from tfsetup.model.report import Finding
from tfsetup.recipes.load import load_recipes
from tfsetup.system.files import load_data
from tfsetup.system.templates import fill
from tfsetup.tools.doctor.fixes import with_facts
from tfsetup.tools.doctor.phrases import Match

Facts = Mapping[str, str]
_WITH_A_WORKING_EXTRA = SpecifierSet(">=2.15,!=2.16,!=2.21")  # elsewhere and-cuda alone does not give the GPU


@functools.cache
def signatures() -> tuple[Signature, ...]:
    found = []
    for _, subject in sorted(subjects().items()):
        own = [_signature_of(code, entry) for code, entry in subject.findings.items() if entry.phrases]
        for signature in (*own, *subject.signatures):
            found.append(replace(signature, phrases=tuple(fill(text, subject.wordings) for text in signature.phrases)))
    return tuple(found)


def _signature_of(code: str, entry: FindingText) -> Signature:
    return Signature(entry.phrases, entry.needs, entry.unless, entry.when, entry.explained_by, entry.pattern, code)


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


def _finding_of(signature: Signature, code: str, evidence: str) -> Finding:
    entry = catalogue()[code]
    requirements = signature.requirements or entry.requirements
    return finding(stored_code(code), evidence, fix=replace(entry, requirements=requirements).steps)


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
