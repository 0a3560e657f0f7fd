"""Real TensorFlow and NVIDIA wheels on the stand-in driver, which loads and compiles but computes nothing."""

import json
import shutil

import pytest
from support.running import REAL_RELEASE, STANDIN, TFSETUP, python_in, run, tfsetup
from uv import find_uv_bin

pytestmark = pytest.mark.slow

COUNT_GPUS = "import tensorflow as tf; print(tf.__version__, len(tf.config.list_physical_devices('GPU')))"
MAPPED = """
import ctypes, json, re, tensorflow as tf
assert tf.config.list_physical_devices("GPU")
for name in ("libcudnn_ops.so.9", "libcudnn_graph.so.9", "libnvrtc.so.12", "libnvJitLink.so.12"):
    ctypes.CDLL(name)  # as cuDNN does later
maps = open("/proc/self/maps").read()
print(json.dumps(sorted(set(re.findall(r"/.*/lib(?:cu(?!da[.])|nvrtc|nvJit|nccl).*", maps)))))
"""
COMPILE = """
import tensorflow as tf
with tf.device("GPU:0"):
    print(tf.function(lambda x: tf.math.lgamma(tf.sin(x)), jit_compile=True)(tf.constant([1.0, 2.0])).device)
"""


@pytest.fixture
def venv(tmp_path):
    yield tmp_path / "a venv"
    shutil.rmtree(tmp_path / "a venv", ignore_errors=True)


def test_the_newest_release_lists_the_gpu(gpu_venv):
    assert python_in(gpu_venv, COUNT_GPUS, standin=True).stdout == "2.22.1 1\n"


def test_2_21_lists_the_gpu_when_installed_from_a_shell_with_a_cpu_venv_active(tiny, venv):
    tiny.install("--cpu")
    install = ["install", "--gpu", "--no-verify", "--tf", "2.21", "--venv", venv]
    script = '. "$0/bin/activate"; test "$CUDA_VISIBLE_DEVICES" = -1 && "$@"'
    run(STANDIN, "sh", "-c", script, tiny.venv, *TFSETUP, *install)
    listed = run(STANDIN, "sh", "-c", script, tiny.venv, venv / "bin/python", "-c", COUNT_GPUS)
    assert listed.stdout == "2.21.0 1\n"


def test_a_v100_beside_cuda_13_and_another_cudnn(venv, tmp_path):
    system = tmp_path / "system"
    run(
        find_uv_bin(),
        "pip",
        "install",
        "--no-deps",
        "--target",
        system,
        "nvidia-cuda-nvcc==13.0.*",
        "nvidia-cudnn-cu12==9.3.0.75",
    )
    toolkit = next(system.rglob("ptxas")).parent
    assert "release 13" in run(toolkit / "ptxas", "--version").stdout
    env = {
        "STANDIN_CC": "7.0",
        "STANDIN_LOG": tmp_path / "modules",
        "PATH": f"{toolkit}:/usr/bin:/bin",
        "CUDA_HOME": toolkit.parent,
        "LD_LIBRARY_PATH": system / "nvidia/cudnn/lib",
    }
    tfsetup("install", "--gpu", "--tf", REAL_RELEASE, "--no-verify", "--venv", venv, standin=True, env=env)
    mapped = json.loads(python_in(venv, MAPPED, standin=True, env=env).stdout)
    assert len(mapped) >= 11
    assert [path for path in mapped if not path.startswith(str(venv))] == []
    assert python_in(venv, COMPILE, standin="open", env=env).stdout.strip().endswith("GPU:0")
    assert "module cubin" in (tmp_path / "modules").read_text()

    next(venv.glob("lib/*/site-packages/tfsetup.pth")).unlink()
    env["LD_LIBRARY_PATH"] = ":".join(map(str, venv.glob("tfsetup/stack/nvidia/*/lib")))
    assert "ptxas" in python_in(venv, COMPILE, standin="open", env=env, expect=1).stderr


@pytest.mark.long
def test_a_round_trip_keeps_the_users_package(venv):
    tfsetup("install", "--cpu", "--tf", "2.21", "--venv", venv)
    run(venv / "bin/pip", "install", "tabulate")
    tfsetup("install", "--gpu", "--tf", "2.22", "--no-verify", "--venv", venv, standin=True)
    assert python_in(venv, f"import tabulate; {COUNT_GPUS}", standin=True).stdout == "2.22.1 1\n"
    assert tfsetup("install", "--cpu", "--json", "--venv", venv).json["verify"]["ok"]
    assert run(venv / "bin/tabulate", stdin="a b\n").stdout.split()[2:4] == ["a", "b"]
    names = [path.name for path in venv.glob("lib/*/site-packages/*") if path.name.startswith(("nvidia", "tensorflow"))]
    assert sorted(names) == ["tensorflow", "tensorflow_cpu-2.22.1.dist-info"]
    run(venv / "bin/pip", "check")
