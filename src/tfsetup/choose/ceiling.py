"""Rules out a whole range of releases at once, where the user's packages allow only an older TensorFlow."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tfsetup.choose.choice import Choice
from tfsetup.choose.resolver import Resolver
from tfsetup.model.base import minor_of, numbers
from tfsetup.model.errors import InstallFailed
from tfsetup.model.plan import Rejection
from tfsetup.model.requirement import in_short, name_of, other_requirements
from tfsetup.packages.conflict import ResolutionConflict
from tfsetup.packages.lock import Lock


@dataclass(frozen=True)
class Ceiling:
    """The release that the user's requirements get by themselves, on the Python of `choice`."""

    choice: Choice
    alone: Lock
    resolver: Resolver

    @property
    def release(self) -> str:
        return minor_of(self.alone.versions.get("tensorflow", self.choice.plan.tensorflow))

    @property
    def releases_above(self) -> list[str]:
        """From the choice's own release down. Empty if the ceiling is no lower than that."""
        lowest, highest = numbers(self.release), numbers(minor_of(self.choice.plan.tensorflow))
        minors = dict.fromkeys(recipe.minor for recipe in self.choice.inputs.recipes.releases)
        return [minor for minor in minors if lowest < numbers(minor) <= highest]

    def conflict(self, constraints: Sequence[str] = (), *, strict: bool) -> ResolutionConflict | None:
        """Why no release above the ceiling resolves within `constraints`. None if one may."""
        above = f"tensorflow>={self.releases_above[-1]}"
        try:
            self.resolver.lock_without_recipe(self.choice, [above, *constraints], strict=strict)
        except ResolutionConflict as conflict:
            return conflict
        except InstallFailed as error:
            if error.code != "build-failed":
                raise
        return None

    def conflict_with_fresh(self, unpinned: Collection[str]) -> ResolutionConflict | None:
        """Likewise, if `unpinned` may not fall far behind. That is quick, as uv need not look at old versions."""
        newest = [f"{name}=={version}" for name, version in self.alone.versions.items() if name in unpinned]
        conflict = self.conflict(newest, strict=True)
        if conflict is None:
            return None
        involved = {name_of(line) for line in conflict.requirements}.intersection(unpinned)
        return self.conflict(self.resolver.freshness_floors(self.choice, self.alone, involved), strict=True)

    def rejections(self, conflict: ResolutionConflict) -> list[Rejection]:
        return [rejection_of(conflict, release, self.choice.plan.python) for release in self.releases_above]


def rejection_of(conflict: ResolutionConflict, release: str | None, python: str) -> Rejection:
    """It rules out every Python, unless uv's explanation is about this one."""
    lines = {name_of(line): line for line in other_requirements(conflict.requirements)}  # a floor comes last, and wins
    reason = f"does not go with {in_short(lines.values(), 3) or 'your requirements'}"
    return Rejection(conflict.code, reason, release, python if conflict.depends_on_python else None)
