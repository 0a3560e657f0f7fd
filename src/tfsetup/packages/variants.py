"""The kinds of machine that a project is locked for, and the environment markers that tell them apart."""

import functools
import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple

from packaging.requirements import Requirement

from tfsetup.model.plan import Backend, Plan
from tfsetup.model.requirement import applies, platform_markers


class Variant(NamedTuple):
    platform: str
    python: str
    backend: Backend  # in a marker, a GPU's is an `extra`


@functools.cache
def holds_for(marker: str, variant: Variant) -> bool:
    extra = "" if variant.backend == "cpu" else variant.backend
    return not marker or applies(_marked(marker), variant.platform, variant.python, extra)


def is_marker(text: str) -> bool:
    try:
        return not text or bool(_marked(text))
    except ValueError:
        return False


@functools.cache
def _marked(marker: str) -> Requirement:
    return Requirement(f"any ; {marker}")


@functools.cache
def marker_for(chosen: frozenset[Variant], everything: frozenset[Variant]) -> str:
    """A short marker that holds for `chosen`, and for no other of `everything`."""
    matches = {term: {variant for variant in everything if holds_for(term, variant)} for term in _terms(everything)}
    usable = {term: matched for term, matched in matches.items() if matched <= chosen}
    terms, rest = [], set(chosen)
    while rest:
        best = min(usable, key=lambda term: (-len(usable[term] & rest), term.count(" and "), term))
        terms.append(best)
        rest -= usable[best]
    return terms[0] if len(terms) == 1 else " or ".join(f"({term})" if " and " in term else term for term in terms)


def _terms(variants: Collection[Variant]) -> Iterator[str]:
    """Each way to join a condition on the platform, one on the Python, and one on the accelerator."""
    platforms = {""}
    for variant in variants:
        names = platform_markers(variant.platform)
        system = f"sys_platform == '{names['sys_platform']}'"
        platforms |= {
            system,
            system.replace("==", "!="),
            f"{system} and platform_machine == '{names['platform_machine']}'",
        }
    pythons = {
        "",
        *(f"python_version {sign} '{variant.python}'" for variant in variants for sign in ("==", ">=", "<=")),
    }
    gpus = sorted({variant.backend for variant in variants} - {"cpu"})
    backends = {"", *(f"extra == '{gpu}'" for gpu in gpus), " and ".join(f"extra != '{gpu}'" for gpu in gpus)}
    for conditions in itertools.product(platforms, pythons, backends):
        yield " and ".join(filter(None, conditions))


def variant_of(plan: Plan) -> Variant:
    return Variant(plan.platform, plan.python, plan.backend)
