"""Real TensorFlow, broken as people break it. Ops cannot pass on the stand-in, so repairs there skip them."""

import sys

import pytest
from support.running import python_in, require_python, run, tfsetup
from uv import find_uv_bin

from tfsetup.detect.pythons import find_pythons
from tfsetup.environment.venv import Venv


def uv(*arguments):
    run(find_uv_bin(), "--no-config", *arguments)


@pytest.fixture
def pip_install(tmp_path):
    """Installs into one plain venv, a command at a time. uv picks the same packages as pip would."""
    venv = tmp_path / "venv"
    python = next((each.path for each in find_pythons() if each.version.startswith("3.11.")), sys.executable)
    uv("venv", "--python", python, venv)

    def install(*requirements):
        uv("pip", "install", "--python", venv / "bin" / "python", *requirements)
        return venv

    return install


def versions(venv):
    return {name: package.version for name, package in Venv(venv).packages().items()}


def faults(result):
    return {each["code"]: each for each in result["findings"] if each["severity"] != "harmless"}


def examine(venv, *arguments, expect=5, **options):
    return faults(tfsetup("doctor", "--venv", venv, "--json", *arguments, expect=expect, **options).json)


def repair(venv, code, **options):
    """Repair, and return the packages whose versions changed. The result's findings come from a new examination."""
    before = versions(venv)
    skip_ops = ["--no-verify"] if options.get("standin") else []
    result = tfsetup("doctor", "--venv", venv, "--fix", "--yes", "--json", *skip_ops, **options).json
    assert code in result["fixed"] and faults(result) == {}
    assert result["verify"] is None if skip_ops else result["verify"]["ok"]
    return {name: versions(venv).get(name) for name in before if versions(venv).get(name) != before[name]}


def snapshot(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.slow
def test_a_healthy_venv_gets_no_fault_and_is_not_touched(cpu_venv):
    before = snapshot(cpu_venv)
    result = tfsetup("doctor", "--venv", cpu_venv, "--json").json
    assert faults(result) == {} and result["verify"]["ok"]
    assert snapshot(cpu_venv) == before


@pytest.mark.slow
def test_a_cpu_venv_that_has_gained_a_gpu(cpu_venv):
    assert list(examine(cpu_venv, "--no-verify", standin=True, expect=0)) == ["machine-changed"]


@pytest.mark.slow
def test_a_gpu_venv_on_its_own_machine_and_on_others(gpu_venv):
    assert examine(gpu_venv, "--no-verify", standin=True, expect=0) == {}
    assert list(examine(gpu_venv)) == ["gpu-not-visible", "machine-changed"]
    moved = examine(gpu_venv, standin=True, env={"STANDIN_CC": "12.0"})
    assert "8.6" in moved["machine-changed"]["evidence"] and "ptxas-wrong-version" in moved


@pytest.mark.slow
def test_ops_that_cannot_pass_are_a_finding(gpu_venv):
    assert list(examine(gpu_venv, standin="open")) == ["ops-failed"]


def test_a_failed_verification_shows_the_same_findings(sketch):
    sketch.add_tensorflow("2.14.1", "raise SystemError('initialization failed')").add("numpy", "2.1.0")
    assert faults(tfsetup("verify", "--venv", sketch.root, "--json", expect=5).json) == sketch.faults() != {}


@pytest.mark.slow
def test_2_21_cannot_find_its_cusolver(pip_install):
    venv = pip_install("tensorflow[and-cuda]==2.21.0")
    found = examine(venv, standin=True)
    assert list(found) == ["cuda-libs-not-loadable"]
    assert found["cuda-libs-not-loadable"]["evidence"].startswith("libcusolver.so.11 is in")
    assert repair(venv, "cuda-libs-not-loadable", standin=True) == {}
    python_in(venv, "import tensorflow as tf; assert tf.config.list_physical_devices('GPU')", standin=True)


@pytest.mark.slow
@pytest.mark.long
def test_2_22_takes_a_cudnn_without_code_for_volta(pip_install):
    venv, volta = pip_install("tensorflow[and-cuda]==2.22.0"), {"standin": True, "env": {"STANDIN_CC": "7.0"}}
    code, found = next(iter(examine(venv, **volta).items()))
    assert code == "cudnn-too-new-for-old-gpu" and "libcudnn_cnn.so.9" in found["evidence"]
    assert repair(venv, code, **volta) == {"nvidia-cudnn-cu12": "9.10.2.21"}


@pytest.mark.slow
@pytest.mark.long
def test_a_shadowed_cudnn(pip_install, tmp_path):
    venv = pip_install("tensorflow[and-cuda]==2.22.0")
    pip_install("--target", tmp_path / "system", "--no-deps", "nvidia-cudnn-cu12==9.3.0.75")
    shadowed = {"standin": True, "env": {"LD_LIBRARY_PATH": tmp_path / "system/nvidia/cudnn/lib"}}
    found = examine(venv, **shadowed)
    assert list(found) == ["ld-library-path-shadowing", "cudnn-older-than-compiled"]
    assert "is cuDNN 9.3.0" in found["cudnn-older-than-compiled"]["evidence"]
    assert repair(venv, "ld-library-path-shadowing", **shadowed) == {}


@pytest.mark.slow
@pytest.mark.long
def test_tensorflow_and_tensorflow_cpu_together(pip_install):
    pip_install("tensorflow==2.22.0")
    venv = pip_install("tensorflow-cpu==2.22.0")
    assert list(examine(venv)) == ["two-tensorflow-distributions"]
    assert repair(venv, "two-tensorflow-distributions") == {"tensorflow-cpu": None}


@pytest.mark.slow
@pytest.mark.long
def test_numpy_2_under_2_14_is_repaired_only_with_consent(pip_install):
    pip_install("tensorflow==2.14.1", "setuptools<82")
    venv = pip_install("numpy>=2")
    assert list(examine(venv)) == ["numpy-2-abi"]
    before = snapshot(venv)
    refused = tfsetup("doctor", "--venv", venv, "--fix", expect=2)
    assert "-> 1.26.4" in refused.stdout and "--yes" in refused.stderr and snapshot(venv) == before
    assert repair(venv, "numpy-2-abi") == {"numpy": "1.26.4"}


@pytest.mark.slow
@pytest.mark.long
def test_keras_3_16_under_2_17(pip_install):
    venv = pip_install("tensorflow==2.17.1", "keras==3.16.0", "setuptools<82")
    assert list(examine(venv)) == ["keras-too-new-for-numpy"]
    assert repair(venv, "keras-too-new-for-numpy") == {"keras": "3.15.1"}


@pytest.mark.slow
def test_1_15_as_pip_installs_it_today(tmp_path):
    venv = tmp_path / "venv"
    uv("venv", "--python", require_python("3.7"), venv)
    uv("pip", "install", "--python", venv / "bin" / "python", "tensorflow==1.15.5")
    assert next(iter(examine(venv))) == "protobuf-runtime-too-new"
    changed = repair(venv, "protobuf-runtime-too-new")
    assert changed["protobuf"].startswith("3.") and "tensorflow" not in changed
    python_in(venv, "import tensorflow as tf; assert tf.Session().run(tf.constant(2) * 3) == 6")
