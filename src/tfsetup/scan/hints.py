"""Ranks the releases for a project: by the names that its code uses, and then by its era."""

import datetime
import re
from collections.abc import Iterable

from tfsetup.model.base import numbers
from tfsetup.model.facts import ProjectFacts
from tfsetup.model.hints import Hints
from tfsetup.model.requirement import brings_keras_3, in_short
from tfsetup.scan.api_index import Api, apis, missing_names
from tfsetup.scan.era import LAST_WITH_KERAS_2, era_of, release_days
from tfsetup.scan.needs import Needs
from tfsetup.scan.old_calls import OLD_CALLS

# A few left-over scripts are no reason to take the rest of a project to another generation.
_LEFT_OVER_SHARE = 0.2
# Other packages' layers and models, which Keras 3 does not accept.
_BUILT_ON_KERAS_2 = re.compile(
    r"transformers\.TF|tensorflow_(hub\.KerasLayer|probability\.layers|(addons|model_optimization|recommenders)\.)"
)


def hints_from(facts: ProjectFacts, needs: Needs, declared: Iterable[str]) -> Hints:
    if not needs.programs:
        return Hints()
    era, releases = era_of(facts, declared), list(release_days())
    day = facts.last_change.day if facts.last_change else datetime.date.today()
    fit = _Fit(needs)
    usual = {release: fit.best_keras(release, day) for release in releases}

    def rank(release: str) -> tuple[float, int]:
        is_far = _generation(release) != _generation(era.release)
        cost = fit.broken[usual[release]] + is_far * _LEFT_OVER_SHARE * len(needs.programs)
        return cost, abs(releases.index(release) - releases.index(era.release))

    best = min(releases, key=rank)
    keras_2 = not brings_keras_3(best)
    offered = usual | {api.release: api for api in apis() if api.keras == "2" and keras_2}
    evidence = [era.evidence]
    if best != era.release:
        lacking = fit.missing[usual[era.release]] - fit.missing[usual[best]]
        evidence.append(f"It uses what works on {best} and not on {era.release}: {_in_short(lacking)}.")
    is_old_code = keras_2 and facts.last_change and facts.last_change.source != "uncommitted"
    return Hints(
        release=None if best == releases[-1] else best,
        unsuitable=frozenset(
            release for release, api in offered.items() if fit.stopped(api) > fit.stopped(usual[best])
        ),
        ignored={release: min(fit.ignored(api)) for release, api in offered.items() if fit.ignored(api)},
        keras_2=keras_2,
        standalone_keras={api.release: api.keras for api in usual.values() if api.keras},
        days=_days(day) if is_old_code else {},
        evidence=tuple(evidence),
    )


class _Fit:
    """How well each Api serves the code. A name that none of them has is a typo, and does not count."""

    def __init__(self, needs: Needs) -> None:
        names = [name for name in (*needs.names, *needs.modules) if name.startswith(("tensorflow.", "keras."))]
        missing = {api: set(missing_names(names, api)) for api in apis()}
        typos = set.intersection(*missing.values())
        calls = {label for script in needs.scripts if script.file in needs.programs for label in script.old_calls}
        for api, lacking in missing.items():
            like = numbers(LAST_WITH_KERAS_2 if api.keras == "2" else api.release)
            lacking.update(label for label in calls if like > numbers(OLD_CALLS[label].last_release))
            lacking.update(filter(_BUILT_ON_KERAS_2.match, needs.names) if _has_keras_3(api) else ())
        self.missing = {api: lacking - typos for api, lacking in missing.items()}
        self._needs = needs
        self.broken = {api: self._programs_using(lacking) for api, lacking in self.missing.items()}

    def stopped(self, api: Api) -> int:
        """The programs that do not even run, as those do whose argument is only ignored."""
        return self._programs_using(self.missing[api] - self.ignored(api))

    def ignored(self, api: Api) -> set[str]:
        labels = {label for label, call in OLD_CALLS.items() if call.is_ignored_later}
        return set() if _has_keras_3(api) else self.missing[api] & labels

    def _programs_using(self, lacking: set[str]) -> int:
        scripts = self._needs.scripts if lacking else ()
        files = {
            script.file
            for script in scripts
            if not lacking.isdisjoint(script.names + script.imports + script.old_calls)
        }
        return sum(any(script.file in files for script in program) for program in self._needs.programs.values())

    def best_keras(self, release: str, day: datetime.date) -> Api:
        """Of the standalone ones that the release can have, the one of that day, unless another fits better."""
        default, *variants = (api for api in apis() if api.release == release and api.keras != "2")
        return min(variants or [default], key=lambda api: (self.broken[api], api.day > day, abs(api.day - day)))


def _has_keras_3(api: Api) -> bool:
    return brings_keras_3(api.release) and api.keras is None


def _generation(release: str) -> tuple[int, bool]:
    return numbers(release)[0], brings_keras_3(release)


def _days(day: datetime.date) -> dict[str, datetime.date]:
    """A release needs packages that are no older than itself. The oldest also stands in for all before it."""
    oldest, *others = (release for release in release_days() if not brings_keras_3(release))
    return {oldest: day} | {release: max(day, release_days()[release]) for release in others}


def _in_short(names: Iterable[str]) -> str:
    shortest = sorted(names, key=lambda name: (name.count("."), name))
    return in_short((name.replace("tensorflow.", "tf.", 1) for name in shortest), 3)
