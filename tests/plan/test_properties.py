"""The planner on generated machines, judged by facts that are written down here and not read from the recipes."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from packaging.version import Version
from support.frozen import frozen_recipes

from tfsetup.accelerators.base import PlannerInput
from tfsetup.model.base import numbers
from tfsetup.model.errors import NothingFits
from tfsetup.model.machine import Driver, Gpu, Libc, Machine
from tfsetup.model.request import Request, Settings
from tfsetup.plan.planner import make_plan
from tfsetup.recipes.load import load_recipes

FROZEN = frozen_recipes()
OLD = tuple(recipe for recipe in load_recipes().releases if numbers(recipe.minor) < (2, 12))
RECIPES = replace(FROZEN, releases=(*FROZEN.releases, *OLD))
RELEASES = range(-1, 23)  # 2.N is N, and 1.15 is -1
CAPABILITIES = [
    *("2.1", "3.0", "3.5", "3.7", "5.0", "5.2", "6.0", "6.1", "7.0", "7.5", "8.0", "8.6", "8.9", "9.0"),
    *("10.0", "10.3", "10.7", "11.0", "12.0", "12.1", "13.0"),
]
DRIVERS = [
    *("418.87", "450.80.02", "470.256.02", "520.61.05", "525.60.13", "535.183.01", "545.23.08", "555.42.02"),
    *("570.26", "570.124.06", "620.70"),
]

gpus = st.builds(Gpu, compute_capability=st.sampled_from(CAPABILITIES), vmm=st.sampled_from([None, True, False]))
drivers = st.builds(Driver, version=st.sampled_from(DRIVERS))
pythons = st.sampled_from([f"3.{minor}" for minor in range(7, 16)])
gpu_machines = st.builds(
    Machine,
    os=st.just("linux"),
    arch=st.just("x86_64"),
    libc=st.builds(Libc, st.just("glibc"), st.sampled_from(["2.17", "2.26", "2.28", "2.39"])),
    wsl=st.booleans(),
    pythons=st.lists(pythons, max_size=3).map(tuple),
    driver=drivers,
    gpus=st.lists(gpus, min_size=1, max_size=3).map(tuple),
)
machines = gpu_machines | st.builds(
    Machine,
    os=st.sampled_from(["linux", "macos", "windows"]),
    arch=st.sampled_from(["x86_64", "aarch64", "ppc64le"]),
    libc=st.none() | st.just(Libc("musl")),
    cpu_flags=st.sampled_from([None, (), ("avx",)]),
    driver=st.none() | drivers,
    gpus=st.lists(gpus | st.just(Gpu()) | st.just(Gpu(vendor="amd")), max_size=2).map(tuple),
)
requests = st.builds(
    Request,
    target=st.sampled_from([None, "gpu"]),
    tensorflow=st.sampled_from(
        [None, None, None, "<2.21", "==2.16.*", "==2.19.0", "==2.9.*", "<2.12", "<2.5", "==1.15.*", ">3"]
    ),
    python=st.none() | st.none() | pythons,
    settings=st.builds(Settings, devices=st.sampled_from([None, None, ("all",), ("1",)])),
)


def holds_for(examples, *strategies):
    """A property test. The default tests try a tenth of its examples, and CI a third."""
    counts = [
        examples // 10,
        pytest.param(examples // 3, marks=pytest.mark.thorough),
        pytest.param(examples, marks=pytest.mark.long),
    ]

    def decorate(check):
        @pytest.mark.parametrize("count", counts)
        def test(count):
            settings(max_examples=count)(given(*strategies)(check))()

        return test

    return decorate


def release_of(plan):
    major, minor, _ = numbers(plan.tensorflow)
    return minor if major == 2 else -1


def plan_or_none(machine, request):
    try:
        return make_plan(PlannerInput([machine], request, RECIPES))
    except NothingFits as refusal:
        assert refusal.code and refusal.message and refusal.fix
        return None


def assert_serves(plan, gpu, driver):
    release, capability = release_of(plan), numbers(gpu.compute_capability)
    version = {name.rpartition("-cu")[0]: Version(each) for name, each in plan.stack.packages.items()}
    assert capability >= ((6, 0) if release >= 17 else (5, 0) if release >= 15 else (3, 5))
    if release < 4:
        assert capability < (8, 0) and driver >= (418, 39)
        return
    assert release > 4 or capability < (9, 0)
    assert capability not in [(10, 7), (11, 0), (13, 0)]
    assert driver >= ((525, 60) if release >= 15 else (450, 80))
    assert gpu.vmm is not False or release != 22
    if capability < (7, 5):
        assert version["nvidia-cudnn"] < Version("9.11")
    if capability >= (9, 0):
        assert driver >= (PTX_DRIVERS.get(release, 555),)
        assert release < 15 or version["nvidia-cuda-nvcc"] >= Version("12.6.85")
    if capability >= (10, 0):
        assert release == 21 or (release, capability) == (22, (12, 0))
        assert min(version["nvidia-cublas"], version["nvidia-cuda-nvcc"]) >= Version("12.8")


@holds_for(1000, machines, requests)
def test_a_plan_has_code_for_every_visible_gpu_and_gpu_never_means_cpu(machine, request):
    plan = plan_or_none(machine, request)
    if plan is None:
        return
    assert plan.reasons
    assert request.target != "gpu" or plan.backend != "cpu"
    assert len(plan.rejections) == 22 - release_of(plan)
    if plan.backend == "cuda":
        visible = plan.env.get("CUDA_VISIBLE_DEVICES")
        assert request.settings.devices != ("all",) or visible is None
        for index in map(int, visible.split(",")) if visible else range(len(machine.nvidia_gpus)):
            assert_serves(plan, machine.nvidia_gpus[index], numbers(machine.driver.version))


@holds_for(120, gpu_machines, requests)
def test_a_newer_driver_never_gets_an_older_release(machine, request):
    request = replace(request, target="gpu")
    plans = [plan_or_none(replace(machine, driver=Driver(version)), request) for version in DRIVERS]
    releases = [numbers(plan.tensorflow) if plan else () for plan in plans]
    assert releases == sorted(releases)


PYTHONS = {12: (9, 11), 13: (8, 11), 14: (9, 11), 15: (9, 11), 20: (9, 13), 21: (10, 13), 22: (10, 14)}
PYTHONS |= {-1: (7, 7), 0: (7, 7), 1: (7, 7), 2: (7, 8), 3: (7, 8), 4: (7, 8), 5: (7, 9), 6: (7, 9), 7: (7, 9)}
PYTHONS |= {8: (7, 10), 9: (7, 10), 10: (7, 10), 11: (8, 10)}
PTX_DRIVERS = dict.fromkeys(range(5, 12), 460) | {12: 520, 13: 520, 14: 520, 15: 530, 16: 525, 17: 545, 18: 545}


def installs(release, machine, python):
    """Whether the release has a wheel, on Linux x86-64."""
    oldest_python, newest_python = PYTHONS.get(release, (9, 12))
    suits_python = python is None or oldest_python <= numbers(python)[1] <= newest_python
    return suits_python and (release < 21 or numbers(machine.libc.version) >= (2, 27))


def fits(release, machine, gpu, python, newest):
    """Whether 2.`release` can use `gpu`, on Linux x86-64, where the user allows none after `newest`."""
    capability, driver = numbers(gpu.compute_capability), numbers(machine.driver.version)
    if release < 4:
        has_driver = driver >= ((418, 96) if machine.wsl else (418, 39))
        has_code = (3, 5) <= capability < (8, 0) and (release, capability) != (3, (5, 0))
        return newest < 12 and installs(release, machine, python) and has_code and has_driver
    cuda_12, cuda_11 = ((528, 33), (452, 39)) if machine.wsl else ((525, 60, 13), (450, 80, 2))
    ptx_driver = 527 if machine.wsl and release == 16 else 531 if machine.wsl and release == 15 else None
    blackwell = {21: [(10, 0), (10, 3), (12, 0), (12, 1)], 22: [(12, 0)]}.get(release, [])
    rules = [
        installs(release, machine, python) and (release > 4 or capability < (9, 0)),
        capability >= ((6, 0) if release >= 17 else (5, 0) if release >= 15 else (3, 5)),
        capability < (10, 0) or (capability in blackwell and driver >= ((570, 65) if machine.wsl else (570, 26))),
        driver >= (cuda_12 if release >= 15 else cuda_11),
        not (8, 0) <= capability < (9, 0) or release not in (13, 14) or driver >= (456 if machine.wsl else 455,),
        capability < (9, 0) or driver >= (ptx_driver or PTX_DRIVERS.get(release, 555),),
        gpu.vmm is not False or release != 22,
    ]
    return all(rules)


@holds_for(600, gpu_machines, st.sampled_from(RELEASES), st.none() | pythons)
def test_the_plan_is_the_newest_release_that_fits_and_a_refusal_means_that_none_does(machine, newest, python):
    request = Request(target="gpu", tensorflow=f"<2.{newest + 1}", python=python, settings=Settings(devices=("0",)))
    fitting = [release for release in range(-1, newest + 1) if fits(release, machine, machine.gpus[0], python, newest)]
    plan = plan_or_none(machine, request)
    assert (release_of(plan) if plan else None) == max(fitting, default=None)


@holds_for(200, gpu_machines, st.sampled_from(RELEASES), st.none() | pythons)
def test_the_cpu_gets_the_newest_release_that_has_a_wheel(machine, newest, python):
    fitting = [release for release in range(-1, newest + 1) if installs(release, machine, python)]
    plan = plan_or_none(machine, Request(target="cpu", tensorflow=f"<2.{newest + 1}", python=python))
    assert (release_of(plan) if plan else None) == max(fitting, default=None)
