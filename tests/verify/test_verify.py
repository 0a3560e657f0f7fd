"""Verification of real TensorFlow: healthy, damaged on purpose, and on the stand-in driver."""

import os
import re
import sys
from pathlib import Path

import pytest
from support.overlays import add_package, bare_venv, copy_manifest, overlay_venv, snapshot
from support.running import AWKWARD_NAME, ROOT, STANDIN, on_standin, python_in, run, tfsetup

from tfsetup.accelerators.known import CPU
from tfsetup.environment.venv import Venv
from tfsetup.model.progress import Progress
from tfsetup.verify.runner import verify_venv

OPS = ["copy", "elementwise", "gradient", "matmul", "convolution", "inverse", "fft", "xla"]
TRAINING = ["keras", "cnn", "lstm", "attention", "dropout", "saved-model"]


def failures(report):
    return {check.name: check.detail for check in report.checks if not check.ok}


@pytest.mark.slow
def test_a_healthy_read_only_venv_passes_in_hostile_surroundings_and_stays_untouched(cpu_venv, tmp_path):
    venv = overlay_venv(tmp_path / AWKWARD_NAME, cpu_venv)
    copy_manifest(cpu_venv, venv)
    work, home, scratch = tmp_path / "work", tmp_path / "home", tmp_path / "tmp"
    for folder in (work, home, scratch):
        folder.mkdir()
    for module in ("tensorflow", "keras"):
        (work / f"{module}.py").write_text("raise SystemExit('shadowed')")
    for folder in (venv.root, venv.records, venv.site_packages):
        folder.chmod(0o555)
    before = [snapshot(folder) for folder in (venv.root, work, cpu_venv / "lib")]
    env = {"HOME": home, "XDG_CACHE_HOME": None, "TMPDIR": scratch, "PYTHONPATH": work, "KERAS_BACKEND": "jax"}

    result = tfsetup("verify", "--venv", venv.root, "--json", cwd=work, env={**env, "PYTHONDONTWRITEBYTECODE": None})

    assert result.json["ok"]
    assert [(check["name"], check["device"], check["ok"]) for check in result.json["checks"]] == [
        (name, "CPU:0", True) for name in ("import", "devices", "open", *OPS, *TRAINING)
    ]
    assert result.stderr == "Verifying on the CPU\n"
    assert [snapshot(folder) for folder in (venv.root, work, cpu_venv / "lib")] == before
    assert [path for path in home.rglob("*") if path.is_file()] == [Path(result.json["log"])]
    assert list(scratch.iterdir()) == []


@pytest.mark.slow
@pytest.mark.usefixtures("own_cache")
def test_a_crash_and_wrong_values_fail_only_their_own_checks(cpu_venv, tmp_path):
    damage = """
def abort(*arguments, **options):
    os.write(2, b"F0000 00:00:1.0 1 cuda_solvers.cc:12] Check failed: no handle\\n")
    os.abort()
tf.linalg.inv = abort
convolve, transform = tf.nn.conv2d, tf.signal.fft
tf.nn.conv2d = lambda *arguments, **options: convolve(*arguments, **options) * 1.001
tf.signal.fft = lambda signal: transform(signal) * float("nan")
sgd = tf.keras.optimizers.SGD
tf.keras.optimizers.SGD = lambda rate: sgd(0.0)  # so nothing learns
"""
    report = verify_venv(overlay_venv(tmp_path / "venv", cpu_venv, damage), CPU, Progress())
    failed = failures(report)
    assert (report.ok, list(failed)) == (False, ["convolution", "inverse", "fft", "keras", "cnn", "lstm", "attention"])
    assert failed["inverse"] == "the process was ended by SIGABRT"
    assert failed["convolution"].startswith("wrong values")
    assert failed["fft"].startswith("wrong values: nan")
    assert failed["keras"].startswith("the loss did not fall")
    assert failed["lstm"] == "the gradient of Embedding: wrong values: all zeros"
    assert report.log_excerpt[0] == "Check failed: no handle"


@pytest.mark.slow
@pytest.mark.usefixtures("own_cache")
def test_a_hang_is_ended_and_a_second_one_ends_the_run(cpu_venv, tmp_path):
    venv = overlay_venv(tmp_path / "venv", cpu_venv, "tf.nn.conv2d = tf.signal.fft = lambda *a, **k: time.sleep(999)")
    report = verify_venv(venv, CPU, Progress(), seconds_per_check=6)
    hung = "did not finish within 6 seconds"
    assert failures(report) == {"convolution": hung, "fft": hung, **dict.fromkeys(["xla", *TRAINING], "not run")}
    assert [check.name for check in report.checks if not check.ran] == ["xla", *TRAINING]
    assert "in check_convolution" in Path(report.log).read_text()


@pytest.mark.slow
def test_a_gpu_plan_on_the_cpu_fails_and_each_result_is_recorded(cpu_venv, tmp_path):
    venv = overlay_venv(tmp_path / "venv", cpu_venv)
    copy_manifest(cpu_venv, venv, backend="cuda")
    assert "works on the CPU" in tfsetup("verify", "--cpu", "--venv", venv.root).stdout
    assert venv.require_manifest().state == "gpu-unverified"

    result = tfsetup("verify", "--venv", venv.root, "--json", expect=5).json
    assert (result["ok"], result["error"]["code"]) == (False, "verification-failed")
    assert "ops would run on the CPU" in result["error"]["message"]
    assert venv.require_manifest().state == "failed"

    add_package(venv.site_packages, "plots", {"plots.py": "raise OSError('libGL.so.1 is missing')"})
    copy_manifest(cpu_venv, venv, requirements=("plots",))
    assert re.search("import plots +CPU:0 +warning +OSError: libGL", tfsetup("verify", "--venv", venv.root).stdout)
    assert (venv.require_manifest().state, venv.require_manifest().verification.ok) == ("verified", True)


def test_a_venv_without_tensorflow_or_manifest_fails_with_findings_and_a_log_in_the_temp_folder(tmp_path):
    venv = bare_venv(tmp_path / "venv", sys.executable)
    env = {"XDG_CACHE_HOME": venv.config_file, "TMPDIR": tmp_path}
    result = tfsetup("verify", "--venv", venv.root, "--json", env=env, expect=5).json
    assert [(check["name"], check["detail"]) for check in result["checks"]] == [
        ("import", "ModuleNotFoundError: No module named 'tensorflow'")
    ]
    assert result["findings"][0]["severity"] == "error"
    assert Path(result["log"]).parent == tmp_path
    assert not venv.records.exists()


@pytest.mark.usefixtures("own_cache")
def test_a_lost_interpreter_is_named(tmp_path):
    venv = bare_venv(tmp_path / "venv", sys.executable)
    venv.python.unlink()
    assert "No such file" in failures(verify_venv(venv, CPU, Progress()))["import"]


def test_a_folder_that_is_no_venv_is_refused(tmp_path):
    assert tfsetup("verify", "--json", cwd=tmp_path, expect=2).json["error"]["code"] == "not-a-venv"


@pytest.mark.slow
def test_the_all_reduce_and_the_placement_check_on_two_logical_cpus(cpu_venv):
    code = f"""
import sys, tensorflow as tf
sys.path.append({str(ROOT / "src")!r})
from tfsetup.payload import checks
from tfsetup.payload import reporting
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
print(checks.check_all_reduce(["CPU:0", "CPU:1"]))
try:
    with tf.device("CPU:0"):
        checks.check_elementwise("CPU:1")
except reporting.WrongResult as error:
    print(error)
"""
    assert python_in(cpu_venv, code).stdout.splitlines() == [
        "each of 2 devices has the sum",
        "ran on CPU:0, not on CPU:1",
    ]


@pytest.fixture
def manifest_kept(gpu_venv):
    manifest = Venv(gpu_venv).require_manifest()
    yield
    Venv(gpu_venv).write_manifest(manifest)


@pytest.mark.slow
@pytest.mark.usefixtures("manifest_kept")
def test_the_standin_which_computes_nothing_fails_by_name(gpu_venv):
    result = tfsetup("verify", "--venv", gpu_venv, "--json", standin="open", expect=5).json
    failed = [check["name"] for check in result["checks"] if not check["ok"]]
    assert failed == [*OPS[1:], "jit-kernels", "sparse", *TRAINING, "mixed-precision"]
    assert not re.search("ran on CPU|Could not satisfy|OpKernel|Cannot assign|JIT compilation", str(result["checks"]))
    assert f"{', '.join(failed)} on GPU:0" in result["error"]["message"]
    origins = {os.path.basename(library).partition(".")[0]: library for library in result["libraries"]}
    assert all(origins[name].startswith(str(gpu_venv)) for name in ("libcublas", "libcusolver", "libcufft"))


@pytest.mark.slow
@pytest.mark.usefixtures("manifest_kept")
def test_the_users_own_choice_of_gpus_is_respected_and_named(gpu_venv):
    env = {"STANDIN_GPUS": 2, "CUDA_VISIBLE_DEVICES": 1}
    result = tfsetup("verify", "--venv", gpu_venv, standin=True, env=env, expect=5)
    assert "sees 1 GPU under your CUDA_VISIBLE_DEVICES='1'" in result.stdout
    assert "verification failed: open on GPU:0\n" in result.stderr


@pytest.mark.slow
def test_real_tensorflow_uses_the_free_gpu_beside_a_busy_one(gpu_venv):
    """Only opening and copying are checked, which the stand-in can do."""
    code = f"""
from pathlib import Path
from tfsetup.accelerators.known import CUDA
from tfsetup.environment.venv import Venv
from tfsetup.model.progress import Progress
from tfsetup.payload.verify_probe import GPU_CHECKS
from tfsetup.verify.runner import verify_venv
CUDA.unsupported_checks = GPU_CHECKS[2:]
report = verify_venv(Venv(Path({str(gpu_venv)!r})), CUDA, Progress(), expected_gpus=2)
print(report.ok, [check.device for check in report.checks if check.name == "copy"], report.warnings[0].device)
assert "Timeout" not in Path(report.log).read_text()
"""
    result = run(*on_standin("open"), sys.executable, "-c", code, env={"STANDIN_GPUS": 2, "STANDIN_BUSY": 0})
    assert result.stdout == "True ['GPU:1'] GPU:0\n"


@pytest.mark.slow
def test_every_op_of_the_checks_has_a_gpu_kernel(gpu_venv):
    result = run(Venv(gpu_venv).python, STANDIN.with_name("gpu_kernels.py")).json
    assert (result["missing"], result["unfinished"], result["not_applicable"]) == ([], {}, [])
    assert result["ops"] > 80
