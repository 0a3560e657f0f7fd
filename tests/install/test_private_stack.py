"""NVIDIA's wheels are tfsetup's own, apart from those that the user's packages bring."""

import pytest
from support.running import python_in
from support.tiny import CUDA_PINS, shared_library
from support.wheels import make_wheel

VOLTA = {"standin": True, "env": {"STANDIN_CC": "7.0"}}
OLD_DRIVER, NEW_DRIVER = {"STANDIN_DRIVER": "575.57.08"}, {"STANDIN_DRIVER": "580.95.05"}
LOADED = "import tensorflow; print(*{line.split()[-1] for line in open('/proc/self/maps') if '/%s.so' in line})"


def test_it_is_locked_and_planned_and_no_other_installer_sees_it(tiny):
    plan = tiny.install("--gpu", standin=True)["plan"]
    assert tiny.stack() == CUDA_PINS
    assert plan["packages"] == tiny.packages() | CUDA_PINS
    tiny.by_hand("install", "torch==1.0")
    assert tiny.packages()["nvidia-cudnn-cu12"] == "9.0"
    assert tiny.python(LOADED % "libcudnn") == str(tiny.venv / "tfsetup/stack/nvidia/cudnn/lib/libcudnn.so.9")
    result = tiny.install(standin=True)
    assert result["changed"] is False
    assert "import tensorflow first" in result["plan"]["warnings"][0]


def test_the_newest_pytorch_comes_and_one_cudnn_serves_both(tiny):
    plan = tiny.install("--gpu", "--with", "torch", standin=True, env=NEW_DRIVER)["plan"]
    assert "Your requirements got: torch 3.0." in plan["reasons"]
    assert (tiny.packages()["nvidia-cudnn-cu13"], tiny.stack()["nvidia-cudnn-cu12"]) == ("9.5", "9.5")
    assert plan["warnings"] == []
    assert tiny.install(standin=True, env=NEW_DRIVER)["changed"] is False
    lock, packages, stack = tiny.venv / "tfsetup/lock.txt", tiny.packages(), tiny.stack()
    tiny.venv = tiny.project / "second"
    tiny.install("--lock", lock, standin=True)
    assert (tiny.packages(), tiny.stack()) == (packages, stack)


def test_where_no_cudnn_serves_both_the_gpu_decides_and_a_warning_says_so(tiny):
    plan = tiny.install("--gpu", "--with", "torch==2.0", **VOLTA)["plan"]
    assert (tiny.packages()["nvidia-cudnn-cu12"], tiny.stack()["nvidia-cudnn-cu12"]) == ("9.5", "9.1")
    assert "In one process, only one of them" in plan["warnings"][0]
    lock, tiny.venv = tiny.venv / "tfsetup/lock.txt", tiny.project / "for pip"
    tiny.make_plain_venv()
    tiny.by_hand("install", "--require-hashes", "-r", lock)
    assert tiny.packages()["nvidia-cuda-nvcc-cu12"] == "12.1"


def test_a_newer_nccl_of_the_users_is_left_to_be_loaded(tiny):
    def nccl(name, version):
        return make_wheel(name, version, {"nvidia/nccl/lib/libnccl.so.2": shared_library("libnccl.so.2")})

    tiny.index.wheels.update([nccl("nvidia-nccl-cu12", "2.9"), nccl("nvidia-nccl-cu13", "2.10")])
    recipe = tiny.recipes / "3.1.0.toml"
    recipe.write_text(
        recipe.read_text().replace("nvidia-cudnn-cu12 =", 'nvidia-nccl-cu12 = "2.9"\nnvidia-cudnn-cu12 =')
    )
    tiny.install("--gpu", standin=True)
    assert "/tfsetup/stack/" in tiny.python(LOADED % "libnccl")
    tiny.by_hand("install", "nvidia-nccl-cu13")
    assert tiny.python(LOADED % "libnccl") == ""


def test_pips_wheels_move_over_and_damage_is_repaired(tiny):
    tiny.make_plain_venv()
    tiny.by_hand("install", "tensorflow[and-cuda]")
    tiny.install(standin=True)
    assert (tiny.stack(), tiny.packages().keys()) == (CUDA_PINS, {"tensorflow", "numpy", "pip"})
    (tiny.venv / "tfsetup/stack/nvidia/cudnn/lib/libcudnn.so.9").unlink()
    assert "reinstall nvidia-cudnn-cu12, which lacks files" in tiny.install(standin=True)["changes"]
    assert (tiny.venv / "cuda/lib64/libcudnn.so.9").exists()
    tiny.install("--cpu")
    assert not (tiny.venv / "tfsetup/stack").exists() and not (tiny.venv / "cuda").exists()


def test_hooks_only_adds_a_stack_where_the_projects_wheels_cannot_serve_the_gpu(tiny):
    tiny.make_plain_venv()
    tiny.by_hand("install", "tensorflow[and-cuda]", "numpy<3")
    before = tiny.packages()
    tiny.install("--hooks-only", **VOLTA)
    assert (tiny.packages(), tiny.stack()) == (before, CUDA_PINS)
    assert tiny.install(**VOLTA)["changed"] is False
    tiny.by_hand("install", "numpy==3.0")
    assert "numpy 3.0, not >=1,<3" in tiny.install(**VOLTA, expect=3)["error"]["message"]


@pytest.mark.parametrize(("driver", "torch"), [(OLD_DRIVER, "2.0"), (NEW_DRIVER, "3.0")])
def test_pytorch_gets_a_cuda_that_the_driver_can_run(tiny, driver, torch):
    plan = tiny.install("--gpu", "torch", standin=True, env=driver)["plan"]
    assert (tiny.packages()["torch"], plan["warnings"]) == (torch, [])
    assert tiny.install(standin=True, env=driver)["changed"] is False


def test_a_pytorch_that_is_pinned_beyond_the_driver_is_named(tiny):
    [warning] = tiny.install("--gpu", "torch==3.0", standin=True, env=OLD_DRIVER)["plan"]["warnings"]
    assert "nvidia-cudnn-cu13" in warning and "cannot use the GPU" in warning


def test_a_venv_on_a_gpu_that_its_stack_cannot_serve_says_so(tiny):
    tiny.install("--gpu", "--assume-gpu", "8.6")
    other = {"standin": True, "env": {"STANDIN_CC": "8.6,12.0", "STANDIN_GPUS": "2"}}
    [line] = python_in(tiny.venv, "import tensorflow", **other).stderr.splitlines()
    assert "cannot serve this machine's GPU (capability 12.0)" in line
    status = tiny.tfsetup("status", "--venv", tiny.venv, "--json", **other).json
    assert status["drift"] == ["The venv's CUDA stack cannot serve this machine's Stand-in GPU (capability 12.0)."]
    assert status["fix"].endswith("--assume-gpu 8.6 --assume-gpu 12.0")
    for env in (
        {"STANDIN_CC": "7.0"},
        {"STANDIN_CC": "12.0", "CUDA_VISIBLE_DEVICES": "-1"},
        {"STANDIN_NVML_ERROR": "9"},
    ):
        assert python_in(tiny.venv, "import tensorflow", standin=True, env=env).stderr == ""
    assert tiny.tfsetup("status", "--venv", tiny.venv, "--json", standin=True).json["drift"] == []
