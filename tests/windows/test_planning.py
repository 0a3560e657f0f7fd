"""Which of the three ways a Windows PC is given, with the bundled recipes."""

import json

import pytest
from support.running import tfsetup

from tfsetup.accelerators.cuda.hosts import WSL2_STEPS


@pytest.fixture
def plan(tmp_path):
    def for_gpu(capability, *arguments, driver="581.29", **options):
        gpu = {"vendor": "nvidia", "name": "GeForce", "compute_capability": capability}
        machine = {"os": "windows", "arch": "x86_64", "pythons": ["3.12", "3.10"], "gpus": [gpu]}
        (tmp_path / "pc.json").write_text(json.dumps(machine | {"driver": {"version": driver}}))
        result = tfsetup("plan", "--machine", "pc.json", *arguments, cwd=tmp_path, **options)
        return result.stdout + result.stderr

    return for_gpu


def has_the_steps_to_wsl2(text):
    return all(step in text for step in WSL2_STEPS.splitlines())


def test_a_plain_install_takes_the_cpu_and_explains_both_ways(plan):
    said = plan("8.9")
    assert "for the CPU, on Python 3.12" in said
    assert has_the_steps_to_wsl2(said)
    advised = said.partition("For the GPU with TensorFlow 2.10:  tfsetup install")[2].splitlines()[0].split()
    assert plan("8.9", *advised).startswith("TensorFlow 2.10.1 for the GPU")


@pytest.mark.parametrize(("capability", "arguments"), [("5.2", ["--gpu"]), ("8.9", ["--tf", "2.10"])])
def test_gtx_900_to_rtx_40_get_the_gpu_from_windows_own_driver_floor(plan, capability, arguments):
    assert plan(capability, *arguments, driver="452.39").startswith("TensorFlow 2.10.1 for the GPU")


def test_an_older_driver_is_refused_with_advice_for_windows(plan):
    said = plan("7.5", "--gpu", driver="451.67", expect=3)
    assert "452.39" in said
    assert "nvidia.com/drivers" in said
    assert "sudo" not in said


@pytest.mark.parametrize(("capability", "arguments"), [("12.0", []), ("8.9", ["--tf", "2.15"])])
def test_what_only_wsl2_can_serve_is_refused_with_its_steps(plan, capability, arguments):
    assert has_the_steps_to_wsl2(plan(capability, "--gpu", *arguments, expect=3))
