"""The maintainers' tools in scripts/."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from packaging.tags import parse_tag
from packaging.version import Version
from recipe_tools import results
from recipe_tools.claims import with_evidence
from recipe_tools.draft import draft, with_cuda
from recipe_tools.edges import edge_pins
from recipe_tools.gpu_code import common_code
from recipe_tools.pins import group_pins
from recipe_tools.prove import prove
from recipe_tools.steps import Step, steps_of
from recipe_tools.wheels import Target, Wheel
from support.running import run
from uv import find_uv_bin

from tfsetup.accelerators.cuda.fatbin import FatBinary
from tfsetup.model.machine import PLATFORMS
from tfsetup.recipes.format1 import Pins1
from tfsetup.recipes.load import load_recipes
from tfsetup.recipes.schema import Limit, Pins, Ptx

BY_MINOR = {recipe.minor: recipe for recipe in load_recipes().releases}
RECIPE = BY_MINOR["2.22"]
TARGETS = [Target(*cell) for cell in itertools.product(list(PLATFORMS)[:3], ("3.9", "3.10", "3.11"))]
PACKAGES = st.dictionaries(st.sampled_from("ab"), st.sampled_from("12"))


@given(st.dictionaries(st.sampled_from(TARGETS), st.fixed_dictionaries({None: PACKAGES, "metal": PACKAGES})))
def test_grouped_pins_give_each_target_exactly_its_own(resolved):
    pins = group_pins(resolved)
    for (target, features), feature in itertools.product(resolved.items(), (None, "metal")):
        found = [
            pin
            for each in pins
            if each.feature == feature
            and target.platform in (each.platforms or PLATFORMS)
            and target.python in (each.pythons or [target.python])
            for pin in each.packages.items()
        ]
        assert sorted(found) == sorted(features[feature].items())


def test_a_pin_that_all_share_is_written_once():
    assert group_pins({target: {None: {"a": "1"}} for target in TARGETS}) == (Pins1({"a": "1"}),)


@pytest.mark.parametrize(
    ("platform", "floor", "tag", "expected"),
    [
        ("linux-x86_64", "2.17", "cp311-cp311-manylinux2014_x86_64", "2.17"),
        ("linux-x86_64", "2.27", "cp311-cp311-manylinux_2_28_x86_64.manylinux_2_5_x86_64", "2.5"),
        ("linux-x86_64", "2.27", "cp311-cp311-manylinux_2_28_x86_64", None),
        ("linux-x86_64", "2.27", "cp311-cp311-musllinux_1_2_x86_64", None),
        ("linux-x86_64", "2.27", "cp312-cp312-manylinux2014_x86_64", None),
        ("linux-aarch64", "2.27", "cp311-cp311-manylinux2014_x86_64", None),
        ("macos-aarch64", "12.0", "cp38-abi3-macosx_10_9_universal2", "10.9"),
        ("macos-aarch64", "12.0", "cp311-cp311-macosx_14_0_arm64", None),
        ("windows-x86_64", "0", "py2.py3-none-any", "0"),
    ],
)
def test_a_wheel_fits_by_python_platform_and_system(platform, floor, tag, expected):
    assert Target(platform, "3.11", floor).floor_of(Wheel(Version("1"), parse_tag(tag), "", "", 0)) == expected


def test_a_gpu_needs_the_newest_ptx_among_the_kernels_that_lack_its_machine_code():
    generated = FatBinary(frozenset({(7, 0)}), frozenset({((8, 0), (7, 1))}))
    compiled = FatBinary(frozenset({(7, 0), (8, 0)}), frozenset({((8, 0), (8, 1))}))
    empty = FatBinary(frozenset(), frozenset({((8, 0), (8, 5))}))
    assert common_code([generated, compiled, empty]) == (("7.0",), (Ptx("8.0", "7.1"), Ptx("9.0", "8.1")))


def test_each_ptxas_is_tried_once_on_each_generation_that_the_planner_accepts():
    ptxas = {stack.name: stack.packages["nvidia-cuda-nvcc-cu12"] for stack in RECIPE.cuda.stacks}
    steps = [step for step in steps_of(RECIPE) if step.kind == "xla"]
    compiled = sorted((ptxas[step.stack], gpu) for step in steps for gpu in step.subject.split(", "))
    older = ["6.0", "7.0", "7.5", "8.0", "8.9", "9.0"]
    assert compiled == [("12.6.85", gpu) for gpu in older] + [("12.9.86", gpu) for gpu in ["12.0", *older]]


def test_the_evidence_is_run_only_for_what_passed_with_these_pins_and_checks(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "RESULTS_FILE", tmp_path / "results.json")

    def marks(recipe):
        marked = with_evidence(recipe)
        return [each.evidence for each in (marked.platforms[0], *marked.cuda.stacks[:2])]

    assert marks(RECIPE) == ["read", "read", "read"]
    first, second, *_ = RECIPE.cuda.stacks
    for step in steps_of(RECIPE):
        results.save_result(RECIPE, step, passed=(step.kind, step.stack) != ("xla", second.name))
    assert marks(RECIPE) == ["run", "run", "read"]

    moved = replace(first, packages=first.packages | {"nvidia-nccl-cu12": "2.99"})
    assert marks(with_cuda(RECIPE, replace(RECIPE.cuda, stacks=(moved, second)))) == ["run", "read", "read"]
    assert marks(replace(RECIPE, pins=(*RECIPE.pins, Pins({"keras": "3.99.0"})))) == ["read", "read", "read"]
    with monkeypatch.context() as later:
        later.setattr(results, "_PROCEDURE", 99)
        assert marks(RECIPE) == ["read", "read", "read"]
    results.save_result(RECIPE, Step("python", subject="3.14"), passed=False)
    assert marks(RECIPE) == ["read", "run", "read"]


def with_limit(recipe, package, versions):
    return replace(recipe, limits=(*recipe.limits, Limit(package, versions, "a reason", "read")))


def test_an_edge_stops_counting_when_a_limit_on_its_packages_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "RESULTS_FILE", tmp_path / "results.json")
    step = Step("edge", subject="lowest")
    results.save_result(RECIPE, step, passed=True)
    assert results.outcome_of(with_limit(RECIPE, "pandas", "<3"), step)
    assert results.outcome_of(with_limit(RECIPE, "h5py", ">=3.12"), step) is None


@pytest.mark.slow
def test_an_edge_is_as_far_as_the_limits_and_the_wheels_allow():
    recipe = with_limit(BY_MINOR["2.12"], "h5py", ">=3.7")
    # ml-dtypes gets this low only with an older JAX than uv would choose.
    expected = ["numpy==1.24.3", "protobuf==3.20.3", "h5py==3.7.0", "ml-dtypes==0.2.0", "keras==2.12.0"]
    assert edge_pins(recipe, Step("edge", subject="new-numpy")) == expected


def only_on(recipe, name, python):
    return replace(recipe, platforms=(replace(recipe.platform(name), pythons=(python,)),))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("minor", "platform", "python"),
    [
        ("2.22", "linux-x86_64", "3.14"),
        ("2.19", "macos-aarch64", "3.12"),
        ("2.13", "windows-x86_64", "3.9"),
        ("2.10", "macos-aarch64", "3.10"),
        ("1.15", "linux-x86_64", "3.7"),
    ],
)
def test_the_pins_are_closed_over_the_real_wheels(minor, platform, python):
    assert list(prove(only_on(BY_MINOR[minor], platform, python)).values()) == [[]]


@pytest.mark.slow
def test_proving_finds_a_missing_dependency_and_a_missing_wheel():
    recipe = only_on(RECIPE, "linux-aarch64", "3.11")
    without_six = [
        replace(pins, packages={k: v for k, v in pins.packages.items() if k != "six"}) for pins in recipe.pins
    ]
    [faults] = prove(replace(recipe, pins=tuple(without_six))).values()
    assert f"tensorflow {RECIPE.version} needs six>=1.12.0" in faults and "uv adds six" in faults
    [faults] = prove(replace(recipe, pins=(*recipe.pins, Pins({"numpy": "1.19.5"})))).values()
    assert "numpy 1.19.5 has no wheel for linux-aarch64, Python 3.11" in faults


@pytest.mark.slow
@pytest.mark.long
def test_drafting_again_reads_the_wheels_and_keeps_what_was_written(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path)
    shared_cache = run(find_uv_bin(), "cache", "dir").stdout.strip()  # other slow tests install the same wheels
    monkeypatch.setattr("recipe_tools.contents.uv_cache", lambda: shared_cache)
    stacks = [replace(stack, evidence="read") for stack in RECIPE.cuda.stacks if stack.name.startswith("cuda-12.5")]
    assert stacks[0].download_bytes > stacks[1].download_bytes
    blank = tuple(replace(stack, capabilities=(), download_bytes=0) for stack in stacks)
    drafted = draft("2.22", with_cuda(RECIPE, replace(RECIPE.cuda, machine_code=(), ptx=(), stacks=blank)))
    assert drafted.cuda == replace(RECIPE.cuda, stacks=tuple(stacks))
    assert (drafted.limits, drafted.add_ons) == (RECIPE.limits, RECIPE.add_ons)
    before, after = (each.packages(each.builds[0], "linux-x86_64", "3.11") for each in (RECIPE, drafted))
    assert after == before | {"tensorflow-cpu": drafted.version}  # the index may have a newer patch by now
