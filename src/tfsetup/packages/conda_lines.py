"""Requirements that were written for conda, whose names and versions the index may not have."""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor

from tfsetup.model.requirement import in_short, name_of, parse_named
from tfsetup.packages.indexes import IndexSettings
from tfsetup.packages.published import versions_on_index

_AT_ONCE = 8


def fitted_to_index(lines: Sequence[str], from_conda: Collection[str], indexes: IndexSettings) -> list[str]:
    """Relaxes the pins that no version on the index meets. Each would otherwise cost a failed resolution."""
    pinned = [pin for pin in map(parse_named, lines) if pin and pin.name in from_conda and pin.specifier]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        known = pool.map(lambda requirement: versions_on_index(requirement.name, indexes), pinned)
    unmet = {
        requirement.name
        for requirement, versions in zip(pinned, known, strict=True)
        if versions is not None and not any(requirement.specifier.filter(versions, prereleases=True))
    }
    return [name_of(line) if name_of(line) in unmet else line for line in lines]


def describe_changes(before: Sequence[str], after: Sequence[str]) -> list[str]:
    kept = set(map(name_of, after))
    changed = [line for line in before if line not in after]
    dropped = [name_of(line) for line in changed if name_of(line) not in kept]
    loosened = [line for line in changed if name_of(line) in kept]
    notes = [f"Skipped, as only conda has them in a form to install: {in_short(dropped)}."] if dropped else []
    if loosened:
        notes.append(f"Taken in other versions than conda's: {in_short(loosened)}.")
    return notes
