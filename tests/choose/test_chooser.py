"""The chooser by itself: real recipes and a real planner, with a resolver that is told its answers."""

import dataclasses

import pytest
from packaging.requirements import Requirement
from support.frozen import frozen_recipes

from tfsetup.choose.chooser import Chooser
from tfsetup.choose.inputs import Inputs
from tfsetup.choose.resolver import Resolver
from tfsetup.environment.state import VenvState
from tfsetup.model.base import minor_of
from tfsetup.model.errors import InstallFailed, NothingFits
from tfsetup.model.machine import Driver, Gpu, Machine
from tfsetup.model.plan import Rejection, failed_verification
from tfsetup.model.request import Request
from tfsetup.packages.conflict import ResolutionConflict
from tfsetup.packages.lock import Lock, LockEntry, metadata_of
from tfsetup.packages.published import HeldBack
from tfsetup.request.options import InstallOptions

RECIPES = frozen_recipes()
LAPTOP = Machine("linux", "x86_64", pythons=("3.12.1", "3.11.7", "3.10.13"))
WORKSTATION = Machine(
    "linux", "x86_64", pythons=("3.11.7",), driver=Driver("580.10"), gpus=(Gpu(compute_capability="8.6"),)
)


@dataclasses.dataclass
class FakeResolver(Resolver):
    """The user's one package, `lib`, has these versions. Each needs some TensorFlow."""

    needs: dict = dataclasses.field(default_factory=lambda: {"1.0": ""})  # the newest first
    pythons: tuple = ()  # those that it has wheels for; empty for all
    compiles: bool = False  # on the other Pythons
    patch: str | None = None
    asked: list = dataclasses.field(default_factory=list)

    def uv_for(self, choice):
        raise AssertionError("the chooser went round its resolver")

    def lock(self, choice, *, strict, installed=None):
        self.asked.append((minor_of(choice.plan.tensorflow), choice.plan.python))
        return self._solve(choice, [choice.plan.tensorflow], [], strict)

    def lock_without_recipe(self, choice, constraints=(), *, strict):
        return self._solve(choice, [recipe.version for recipe in RECIPES.releases], constraints, strict)

    def _solve(self, choice, releases, constraints, strict):
        bounds = {bound.name: bound.specifier for bound in map(Requirement, constraints)}
        lacks_wheel = self.pythons and choice.plan.python not in self.pythons and (strict or not self.compiles)
        for version, needed in () if lacks_wheel else self.needs.items():
            for release in releases:
                versions = {"lib": version, "tensorflow": release}
                is_within = all(versions[name] in specifier for name, specifier in bounds.items())
                if is_within and release in Requirement(f"tensorflow{needed}").specifier:
                    entries = tuple(LockEntry(f"{name}=={pin}", name, pin, None, ()) for name, pin in versions.items())
                    return Lock(metadata_of(choice.plan, choice.request), entries)
        conflict = ResolutionConflict("no solution", "Loosen it.", [*choice.plan.requirements, *constraints])
        conflict.depends_on_python, conflict.can_relax = bool(lacks_wheel), self.compiles
        raise conflict

    def newer_patch(self, choice):
        return self.patch

    def held_back(self, choice, lock, alone, names):
        got, newest = lock.versions["lib"], alone.versions["lib"]
        return [HeldBack("lib", got, newest)] if got[0] != newest[0] else []

    def freshness_floors(self, choice, alone, names):
        return [f"lib>={alone.versions['lib'][0]}"]


def chooser_for(resolver, machine=LAPTOP, missing_python="refuse", **request):
    options = InstallOptions(Request(**{"requirements": ("lib",)} | request))
    return Chooser(Inputs(options, VenvState(), machine, (machine,), RECIPES, missing_python), resolver)


def fail_verification(chooser, choice):
    chooser.reject(choice, failed_verification(choice.plan.tensorflow, choice.plan.stack.name, ("matmul",)))


def test_the_first_choice_is_the_newest_release_and_has_its_lock():
    resolver = FakeResolver()
    choice = chooser_for(resolver).next()
    assert resolver.asked == [("2.22", "3.12")]
    assert choice.lock.versions == {"lib": "1.0", "tensorflow": choice.plan.tensorflow}


def test_planning_asks_the_resolver_nothing():
    assert minor_of(chooser_for(None).plan().plan.tensorflow) == "2.22"


@pytest.mark.parametrize(
    ("line", "asked"), [("lib", [("2.13", "3.11")]), ("lib==1.0", [("2.22", "3.12"), ("2.13", "3.11")])]
)
def test_one_answer_rules_out_a_range_of_releases_on_every_python(line, asked):
    resolver = FakeResolver({"1.0": "<2.14"})
    rejections = chooser_for(resolver, requirements=(line,)).next().plan.rejections
    assert resolver.asked == asked
    assert [minor_of(rejection.tensorflow) for rejection in rejections] == [f"2.{n}" for n in range(22, 13, -1)]
    assert {rejection.code for rejection in rejections} == {"requirements-clash"}


def test_no_release_is_skipped_that_a_recent_version_goes_with():
    choice = chooser_for(FakeResolver({"2.1": "<2.14", "2.0": "<2.20", "1.0": ""})).next()
    assert (minor_of(choice.plan.tensorflow), choice.lock.versions["lib"], choice.warnings) == ("2.19", "2.0", ())


def test_a_fixed_release_takes_an_old_version_with_a_warning():
    choice = chooser_for(FakeResolver({"2.0": "<2.14", "1.0": ""}), tensorflow="==2.20.*").next()
    assert choice.record().warnings == ("TensorFlow 2.20.0 holds lib back at 1.0 (from 2.0).",)


def test_a_python_without_wheels_is_ruled_out_for_every_release_and_compiling_comes_last():
    resolver = FakeResolver(pythons=("3.10",), compiles=True)
    assert chooser_for(resolver).next().plan.python == "3.10"
    assert resolver.asked == [("2.22", "3.12"), ("2.22", "3.11"), ("2.22", "3.10")]
    assert chooser_for(FakeResolver(pythons=("3.6",), compiles=True)).next().plan.python == "3.12"


def test_a_refusal_names_the_options_that_would_work():
    with pytest.raises(NothingFits) as refusal:
        chooser_for(FakeResolver({"1.0": "<2.17"}), tensorflow="==2.20.*").next()
    assert refusal.value.steps[0].options == ("--tf", "2.16")


def test_a_network_failure_rules_out_nothing():
    class Offline(FakeResolver):
        def lock(self, *_, **__):
            raise InstallFailed("network-failed", "the connection failed")

    with pytest.raises(InstallFailed, match="connection"):
        chooser_for(Offline()).next()


def test_latest_takes_the_newer_patch_of_the_index():
    assert chooser_for(FakeResolver(patch="2.22.9"), tensorflow="").next().plan.tensorflow == "2.22.9"


def test_failed_verifications_lead_through_the_stacks_and_never_to_the_cpu():
    chooser, tried = chooser_for(FakeResolver(), WORKSTATION, tensorflow=">=2.20"), []
    with pytest.raises(NothingFits):
        while len(tried) < 20:
            choice = chooser.next()
            tried.append((minor_of(choice.plan.tensorflow), choice.plan.stack.name))
            fail_verification(chooser, choice)
    assert len(set(tried)) == len(tried)
    assert [release for release, _ in tried[:3]] == ["2.22", "2.22", "2.21"]


def test_what_did_not_resolve_is_not_resolved_again_after_a_rejection():
    resolver = FakeResolver({"1.0": "<2.22"})
    chooser = chooser_for(resolver, WORKSTATION, requirements=("lib==1.0",))
    fail_verification(chooser, chooser.next())
    chooser.next()
    assert [release for release, _ in resolver.asked] == ["2.22", "2.21", "2.21"]


def test_a_python_that_cannot_be_downloaded_leads_to_a_release_for_an_installed_one():
    chooser = chooser_for(FakeResolver(), Machine("linux", "x86_64", pythons=("3.9.18",)), "download")
    first = chooser.next()
    chooser.reject(first, Rejection("no-python", "cannot be downloaded", python=first.plan.python))
    second = chooser.next()
    assert (first.plan.python, minor_of(second.plan.tensorflow), second.plan.python) == ("3.14", "2.20", "3.9")
