"""What a log tells of where it was made: the release, the GPU's capability and the system."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from packaging.specifiers import SpecifierSet

from tfsetup.model.base import Strict, numbers, span
from tfsetup.recipes.load import load_recipes
from tfsetup.system.data_files import load_data
from tfsetup.tools.doctor.phrases import Match

Facts = Mapping[str, str]
_WITH_A_WORKING_EXTRA = SpecifierSet(">=2.15,!=2.16,!=2.21")  # elsewhere and-cuda alone does not give the GPU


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


def clue_phrases() -> list[str]:
    return [phrase for clue in _clues() for phrase in clue.phrases]


def read_facts(seen: Mapping[str, Match]) -> Facts:
    """A fact on which the clues disagree stays unknown."""
    values: dict[str, set[str]] = {}
    for clue in _clues():
        for sighting in filter(None, map(seen.get, clue.phrases)):
            if match := re.search(clue.pattern, sighting.squashed):
                values.setdefault(clue.fact, set()).add(clue.value or match[1])
    return {fact: min(found) for fact, found in values.items() if len(found) == 1}


def holds(conditions: Mapping[str, str], facts: Facts) -> bool | None:
    """None if no fact is against the conditions, and some are not known."""
    verdicts = [_meets(facts[name], wanted) if name in facts else None for name, wanted in conditions.items()]
    if False in verdicts:
        return False
    return None if None in verdicts else True


def _meets(value: str, wanted: str) -> bool:
    return value == wanted if wanted.isalpha() else value in SpecifierSet(wanted)


def with_derived(facts: Facts) -> Facts:
    """With the placeholders of fixes that follow from the facts."""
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
    return sorted({python for recipe in recipes for each in recipe.platforms for python in each.pythons}, key=numbers)
