"""The real checks, where no device that could judge their values is at hand."""

import json

import pytest
from support.running import ROOT, STANDIN, python_in, run

pytestmark = pytest.mark.slow

PLACED = ("open", "copy", "elementwise", "gradient", "matmul", "xla", "jit-kernels", "dense-relu", "large-tensor")
PLACED += ("attention", "saved-model")
AS_ON_METAL = f"""
import sys, types
sys.modules["payload"] = types.ModuleType("payload")
sys.modules["payload"].__path__ = [{str(ROOT / "src/tfsetup/payload")!r}]
from payload import releases, verify_probe
releases.is_metal = lambda device: True
for name in ("keras", "saved-model", "dense-relu"):
    verify_probe.check_device(name, "CPU:0", ["CPU:0"])
from payload import training
print(training._dense_model("CPU:0").layers[0].activation.__name__)
"""


def test_each_check_that_the_stand_in_reaches_runs_on_the_second_gpu(gpu_venv):
    command = (STANDIN, "--products", gpu_venv / "bin/python", STANDIN.with_name("placement.py"))
    results = json.loads(run(*command, *PLACED, "keras", "dropout", env={"STANDIN_GPUS": "2"}).stdout)
    # These two judge by themselves what was computed, once their ops have been placed.
    assert results.pop("keras").startswith("the loss did not fall")
    assert results.pop("dropout").startswith("wrong values")
    assert results == dict.fromkeys(PLACED, "placed")


def test_the_checks_that_metal_gets_pass_where_the_values_are_right(cpu_venv, tmp_path):
    assert python_in(cpu_venv, AS_ON_METAL, cwd=tmp_path).stdout.splitlines()[-1] == "tanh"
