"""The default for a GPU follows what is recorded as having trained. These use the recipes that ship."""

import pytest
from msgspec.structs import replace

from tfsetup.accelerators.base import ExistingVenv, PlannerInput
from tfsetup.model.base import minor_of
from tfsetup.model.errors import NothingFits
from tfsetup.model.hints import Hints
from tfsetup.model.machine import Driver, Gpu, Machine
from tfsetup.model.plan import failed_verification
from tfsetup.model.request import Request
from tfsetup.plan.planner import make_plan
from tfsetup.recipes.load import load_recipes
from tfsetup.recipes.schema import FieldSource

# A later release, or new evidence for this one, must not fail these.
ALL = load_recipes()
RECIPES = replace(ALL, releases=ALL.releases[[recipe.minor for recipe in ALL.releases].index("2.22") :])


def with_sources_of_2_22(*sources):
    recipe, *others = RECIPES.releases
    stacks = [replace(stack, sources=()) for stack in recipe.cuda.stacks]
    cuda = replace(recipe.cuda, stacks=(replace(stacks[0], sources=sources), *stacks[1:]))
    builds = tuple(replace(build, cuda=cuda) if build.cuda else build for build in recipe.builds)
    return replace(RECIPES, releases=(replace(recipe, builds=builds), *others))


def machine(capability, driver="580.95.05", **more):
    gpu = Gpu(name=f"card {capability}", compute_capability=capability)
    return Machine(os="linux", arch="x86_64", gpus=(gpu,), driver=Driver(driver), **more)


def plan(*machines, recipes=None, request=None, **more):
    machines = [machine(each) if isinstance(each, str) else each for each in machines]
    return make_plan(PlannerInput(machines, request or Request(), recipes or with_sources_of_2_22(), **more))


def release(*machines, **more):
    return minor_of(plan(*machines, **more).tensorflow)


@pytest.mark.parametrize(
    ("capability", "expected", "stack"),
    [
        ("6.1", "2.19", "cuda-12.8-cudnn-9.10"),
        ("7.0", "2.19", "cuda-12.8-cudnn-9.10"),
        ("7.5", "2.21", "cuda-12.9-cudnn-9.24"),
        ("12.0", "2.21", "cuda-12.9-cudnn-9.24"),
    ],
)
def test_the_default_has_trained_on_such_a_gpu_and_one_line_says_so(capability, expected, stack):
    chosen = plan(capability)
    assert (minor_of(chosen.tensorflow), chosen.stack.name, chosen.rejections) == (expected, stack, ())
    [line] = [reason.text for reason in chosen.reasons if reason.code == "release"]
    assert line.endswith("is the newest known to train on such a GPU; --tf latest gives 2.22.")


def test_one_line_of_evidence_moves_the_default_for_gpus_like_its_own():
    recipes = with_sources_of_2_22(FieldSource("trained", "a report", gpus=("8.9",)))
    assert [release(capability, recipes=recipes) for capability in ("8.6", "7.0")] == ["2.22", "2.19"]
    shipped = with_sources_of_2_22(FieldSource("shipped", "an image", gpus=("8.9",)))
    assert release("8.6", recipes=shipped) == "2.21"


def test_evidence_overrules_nobody():
    assert release("8.6", request=Request(target="cpu")) == "2.22"
    assert release("8.6", request=Request(tensorflow="")) == "2.22"
    assert release("8.6", request=Request(python="3.14")) == "2.22"
    assert release("8.6", hints=Hints(release="2.15")) == "2.15"
    assert release("8.6", recipes=replace(with_sources_of_2_22(), from_sites=frozenset({"2.22"}))) == "2.22"
    assert release("8.6", request=Request(tensorflow="<2.16")) == "2.15"  # 2.10 has trained, but is old


@pytest.mark.parametrize(
    ("has", "upgrade", "expected"),
    [("2.22.0", False, "2.22"), ("2.22.0", True, "2.22"), ("2.18.1", False, "2.18"), ("2.18.1", True, "2.21")],
)
def test_a_venv_keeps_its_release_and_an_upgrade_never_goes_back(has, upgrade, expected):
    assert release("8.6", venv=ExistingVenv("3.11", release=has, keeps_release=not upgrade)) == expected


def test_wsl2_does_not_get_2_22_even_as_the_latest():
    chosen = plan(machine("8.6", wsl=True), request=Request(tensorflow=""))
    assert minor_of(chosen.tensorflow) == "2.21"
    assert [rejection.code for rejection in chosen.rejections] == ["wsl-allocation-fails"]


@pytest.mark.parametrize("wanted", ["==2.18.*", "==2.19.0", "<2.21"])
def test_blackwell_gets_the_patch_where_nothing_later_is_allowed(wanted):
    chosen = plan("12.0", request=Request(tensorflow=wanted))
    assert chosen.stack.ptx_patch and chosen.stack.name.startswith("cuda-12.9")
    assert any(warning.startswith("Experimental") for warning in chosen.warnings)
    other = plan("9.0", request=Request(tensorflow=wanted))
    assert not other.stack.ptx_patch and "12.0" not in other.stack.capabilities


def test_neither_a_hint_nor_a_failure_leads_to_the_patch():
    assert release("12.0", hints=Hints(release="2.19")) == "2.21"
    failed = [
        failed_verification(recipe.version, stack.name)
        for recipe in RECIPES.releases[:2]
        for stack in recipe.cuda.stacks
    ]
    with pytest.raises(NothingFits):
        plan("12.0", request=Request(target="gpu"), rejections=tuple(failed))


@pytest.mark.parametrize("target", [None, "gpu"])
def test_machines_that_no_stack_serves_together_are_split(target):
    assert plan("7.0", "10.0").stack.name == "cuda-12.9-cudnn-9.10"
    with pytest.raises(NothingFits) as caught:
        plan("3.7", "10.0", "6.0", "2.0", request=Request(target=target), described=True)
    assert caught.value.message.splitlines()[1:] == [
        "Machines 1, 3 (card 3.7, card 6.0): TensorFlow 2.14 with cuda-11.8.",
        "Machine 2 (card 10.0): TensorFlow 2.21 with cuda-12.9-cudnn-9.24.",
        "Machine 4 (card 2.0): the CPU. Plan for one of them alone to see why.",
    ]
    assert plan("3.7", "10.0", request=Request(target="cpu")).backend == "cpu"


def test_cuda_10_is_for_old_code_and_not_for_an_old_driver():
    old_driver = machine("7.5", "418.87.01")
    assert plan(old_driver).backend == "cpu"
    assert plan(old_driver, request=Request(tensorflow="==2.3.*")).stack.name == "cuda-10.1"
    assert plan("7.5", hints=Hints(release="1.15")).build.distribution == "tensorflow-gpu"


def test_cuda_10_is_refused_from_ampere_on_with_a_way_forward():
    with pytest.raises(NothingFits) as caught:
        plan("8.6", request=Request(target="gpu", tensorflow="==1.15.*"))
    assert "wrong values" in caught.value.message
    assert all(way in caught.value.fix for way in ("compat.v1", "--tf 2.4", "--cpu"))
