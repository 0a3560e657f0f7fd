"""Machines on which the obvious choice of driver or GPU is the wrong one."""

import json
import sys

import pytest
from support.frozen import frozen_tfsetup
from support.overlays import bare_venv
from support.running import tfsetup

from tfsetup.accelerators.cuda.hosts import forward_compatible_branch
from tfsetup.model.machine import Driver, Machine
from tfsetup.recipes.load import load_recipes

COUNT_DEVICES = """
import ctypes
cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
print(cuda.cuInit(0), cuda.cuDeviceGetCount(ctypes.byref(count)), count.value)
"""


@pytest.mark.parametrize(
    ("driver", "cuda", "branch"),
    [
        ("535.161.08", "12.9", "575"),
        ("535.161.08", "12.6", "555"),
        ("470.256.02", "12.2", "535"),
        ("550.90.07", "13.0", "580"),
        *((driver, cuda, None) for driver, cuda in [("535.161.08", "12.2"), ("560.35.03", "12.6"), ("565.57", "12.7")]),
        *((driver, cuda, None) for driver, cuda in [("418.87", "10.1"), ("580.95.05", "13.0"), ("570.26", None)]),
    ],
)
def test_only_a_cuda_newer_than_the_drivers_own_means_forward_compatibility(driver, cuda, branch):
    machine = Machine("linux", "x86_64", driver=Driver(driver, cuda))
    assert forward_compatible_branch(machine, load_recipes([]).drivers) == branch


def test_a_gpu_behind_a_dead_one_is_chosen_by_a_name_that_cuda_shares(tmp_path):
    venv = bare_venv(tmp_path / "venv", sys.executable)
    command = ["run", "--venv", venv.root, "--devices", "1", "python", "-c", COUNT_DEVICES]
    assert tfsetup(*command, standin=True, env={"STANDIN_GPUS": 2, "STANDIN_DEAD": 0}).stdout == "0 0 1\n"


def plan_for(tmp_path, gpus, driver):
    machine = {"os": "linux", "arch": "x86_64", "pythons": ["3.11"], "gpus": gpus, "driver": driver}
    (tmp_path / "machine.json").write_text(json.dumps(machine))
    return frozen_tfsetup("plan", "--gpu", "--machine", "machine.json", "--json", cwd=tmp_path).json


def test_a_plan_hides_a_dead_gpu_without_counting_on_its_index(tmp_path):
    gpus = [{"name": "no answer"}, {"compute_capability": "8.0", "uuid": "GPU-00000001-0000"}]
    assert plan_for(tmp_path, gpus, {"version": "575.57"})["env"]["CUDA_VISIBLE_DEVICES"] == "GPU-00000001-0000"


def test_a_plan_names_forward_compatibility_and_mig_and_gives_the_driver_room_to_compile(tmp_path):
    h100 = {"compute_capability": "9.0"}
    gpus = [h100, {**h100, "mig": True, "mig_uuids": ["MIG-00000001"]}]
    plan = plan_for(tmp_path, gpus, {"version": "535.161.08", "cuda_version": "12.9"})
    assert plan["tensorflow"].startswith("2.22.")
    assert "counts as driver 575" in str(plan["reasons"])
    assert "MIG mode" in str(plan["reasons"])
    assert "CUDA_CACHE_MAXSIZE" in plan["env"]
