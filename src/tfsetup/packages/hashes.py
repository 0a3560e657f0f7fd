"""Sets the hashes in a lock. A recipe's pins get those of the default index, unless the user gives others."""

import dataclasses
from collections.abc import Iterable

from tfsetup.model.errors import InstallFailed
from tfsetup.model.plan import Plan
from tfsetup.model.request import Sources
from tfsetup.model.requirement import applies, parse_named, satisfies
from tfsetup.packages.indexes import IndexSettings
from tfsetup.packages.lock import LockEntry
from tfsetup.packages.uv import UvResolver
from tfsetup.packages.uv_failures import UvFailure


def with_hashes(entry: LockEntry, indexes: IndexSettings) -> LockEntry:
    """uv gives no hash for a wheel that it found on a find-links page."""
    if entry.hashes or not (entry.name and entry.version):
        return entry
    from tfsetup.packages.simple_api import hashes_on_pages

    return dataclasses.replace(entry, hashes=hashes_on_pages(entry.name, entry.version, indexes))


def on_default_index(entries: Iterable[LockEntry], default: UvResolver) -> dict[str | None, LockEntry]:
    """These entries with the hashes that the default index has for them. Those that it lacks are left out."""
    pins = {entry.name: entry.requirement for entry in entries if entry.version}
    while pins:
        answer = default.compile(pins.values(), ["--no-deps"])
        if not isinstance(answer, UvFailure):
            return {entry.name: with_hashes(entry, default.uv.indexes) for entry in answer}
        if not answer.has_no_solution or answer.packages.isdisjoint(pins):
            raise answer.error()
        pins = {name: pin for name, pin in pins.items() if name not in answer.packages}
    return {}


def with_given_hashes(entry: LockEntry, plan: Plan, sources: Sources) -> LockEntry:
    """Takes the hashes on the user's line, or the recipe's for a pin without a wheel. uv enforces them."""
    if digest := plan.source_pins.get(entry.requirement):
        entry = dataclasses.replace(entry, hashes=(digest,))
    given = tuple(digest for line, hashes in sources.hashes.items() if _is_for(line, entry, plan) for digest in hashes)
    if not given:
        return entry
    algorithms = {digest.partition(":")[0] for digest in entry.hashes}
    are_comparable = all(digest.partition(":")[0] in algorithms for digest in given)
    if are_comparable and set(given).isdisjoint(entry.hashes):
        raise InstallFailed(
            "hash-mismatch",
            f"no file of {entry.requirement} has a hash that your requirements give",
            "If the version has changed, renew its hashes. Otherwise the index has other files than yours had.",
        )
    return dataclasses.replace(entry, hashes=tuple(dict.fromkeys(given)))


def _is_for(line: str, entry: LockEntry, plan: Plan) -> bool:
    requirement = parse_named(line)
    if requirement is None:
        return line == entry.url
    is_its_version = entry.version is None or satisfies(entry.version, requirement.specifier)
    return requirement.name == entry.name and is_its_version and applies(requirement, plan.platform, plan.python)
