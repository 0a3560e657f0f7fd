"""Faults of the machine that must not fail an install, and those beside them that must."""

import pytest
from support.scripted import scripted_venv
from tools.doctor.test_logs import explain_text

from tfsetup.accelerators.known import CUDA, METAL
from tfsetup.cli.findings import show_report
from tfsetup.model.progress import Progress
from tfsetup.verify import runner
from tfsetup.verify.runner import another_stack_may_help

pytestmark = pytest.mark.usefixtures("own_cache")

# The two ways in which TensorFlow meets a GPU that another program holds.
RAISES_IF_BUSY = "if '1' in gpus: raise RuntimeError('failed to retain context: CUDA_ERROR_DEVICE_UNAVAILABLE')"
ABORTS_IF_BUSY = """
if '1' in gpus:
    os.write(2, b'F0000 00:00:1.0 1 cuda_executor.cc:1] no context: CUDA_ERROR_DEVICE_ALREADY_IN_USE\\n')
    os.abort()
"""


@pytest.fixture
def verify(tmp_path):
    def run(script, gpus, **options):
        venv = scripted_venv(tmp_path / "venv", script, gpus=gpus)
        return runner.verify_venv(venv, CUDA, Progress(), **options)

    return run


def places(checks):
    return [(check.name, check.device) for check in checks]


def failed(report):
    return places(check for check in report.checks if not check.ok)


@pytest.mark.parametrize("script", [RAISES_IF_BUSY, ABORTS_IF_BUSY], ids=["raises", "aborts"])
def test_one_busy_gpu_is_a_warning_and_the_others_are_checked(verify, script):
    report = verify(script, gpus=3, expected_gpus=3)
    assert (report.ok, places(report.warnings)) == (True, [("open", "GPU:1")])
    assert report.warnings[0].fix.endswith("CUDA_VISIBLE_DEVICES=0,2")
    assert [check.device for check in report.checks if check.name == "cnn"] == ["GPU:0", "GPU:2"]
    assert places(report.not_applicable) == [("all-reduce", "GPU:*")]


def test_a_busy_gpu_does_not_excuse_a_fault_on_a_free_one(verify):
    report = verify(f"{RAISES_IF_BUSY}\nif name == 'cnn': raise RuntimeError('no config')", gpus=2)
    assert (report.ok, failed(report)) == (False, [("cnn", "GPU:0")])
    assert another_stack_may_help(report, ())


@pytest.mark.parametrize("script", [RAISES_IF_BUSY, ABORTS_IF_BUSY], ids=["raises", "aborts"])
def test_with_no_free_gpu_nothing_is_verified_and_no_other_stack_is_tried(verify, script):
    report = verify(script, gpus=2, env={"CUDA_VISIBLE_DEVICES": "1"})
    assert (report.ok, report.warnings) == (False, ())
    assert not another_stack_may_help(report, ())


def test_an_all_reduce_that_cannot_start_is_a_warning_with_its_remedy(verify):
    report = verify("if name == 'all-reduce': raise RuntimeError('NCCL: unhandled system error')", gpus=2)
    assert (report.ok, places(report.warnings)) == (True, [("all-reduce", "GPU:*")])
    assert "--shm-size=1g" in report.warnings[0].fix


def test_an_all_reduce_with_wrong_sums_fails(verify):
    report = verify("if name == 'all-reduce': raise WrongResult('wrong values')", gpus=2)
    assert (report.ok, failed(report)) == (False, [("all-reduce", "GPU:*")])


@pytest.mark.parametrize("fault", ["raise WrongResult('wrong values')", "os.abort()"])
def test_an_all_reduce_that_passes_without_the_direct_path_names_the_variable(verify, fault):
    report = verify(f"if name == 'all-reduce' and 'NCCL_P2P_DISABLE' not in os.environ: {fault}", gpus=2)
    assert (report.ok, places(report.warnings)) == (True, [("all-reduce", "GPU:*")])
    assert "set NCCL_P2P_DISABLE=1" in report.warnings[0].fix


def test_the_all_reduce_never_gets_the_hour_for_compiling(verify):
    # The payload's own watchdog, brought forward.
    script = """
if name == 'all-reduce':
    import faulthandler
    print('CUDA kernels will be jit-compiled from PTX', file=sys.stderr, flush=True)
    faulthandler.dump_traceback_later(0.01, exit=True)
    time.sleep(999)
"""
    [warning] = verify(script, gpus=2, seconds_per_check=runner.SECONDS_WHILE_COMPILING).warnings
    assert warning.detail == "did not finish within 300 seconds"


def test_a_large_block_that_is_refused_is_a_warning_and_no_sign_of_a_busy_gpu(verify):
    report = verify("if name == 'large-tensor': raise RuntimeError('ResourceExhausted: out of memory')", gpus=2)
    assert (report.ok, places(report.warnings)) == (True, [("large-tensor", "GPU:0"), ("large-tensor", "GPU:1")])
    assert ("all-reduce", "GPU:*") in places(report.checks)


def test_metals_fault_with_relu_is_a_warning_that_says_what_is_wrong(tmp_path):
    venv = scripted_venv(tmp_path / "venv", "if name == 'dense-relu': raise WrongResult('wrong values')")
    with (venv.site_packages / "tensorflow/__init__.py").open("a") as module:
        module.write("sys.platform = 'darwin'\n")
    report = runner.verify_venv(venv, METAL, Progress())
    assert (report.ok, places(report.warnings)) == (True, [("dense-relu", "GPU:0")])
    assert "wrong results" in report.warnings[0].fix


def test_an_error_that_names_the_driver_is_explained_first_and_not_retried(verify, capsys):
    report = verify("raise RuntimeError('cudaSetDevice failed: cudaErrorCallRequiresNewerDriver')", gpus=2)
    [found] = explain_text(next(check.detail for check in report.checks if check.failed))
    assert found.code == "driver-too-old"
    assert another_stack_may_help(report, ()) and not another_stack_may_help(report, [found])
    show_report(report)
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].split()[:3] == ["open", "GPU:0", "FAILED"]
    assert sum("not run" in line for line in lines) == 1


@pytest.mark.parametrize(
    ("mig", "listed", "failures"), [(True, 1, []), (True, 2, []), (False, 1, [("devices", "GPU:*")])]
)
def test_under_mig_one_instance_is_enough_and_there_is_no_all_reduce(verify, mig, listed, failures):
    report = verify("assert name != 'all-reduce'", gpus=listed, expected_gpus=4, mig=mig)
    assert (failed(report), report.warnings) == (failures, ())


@pytest.mark.parametrize(("warning", "passes"), [("CUDA kernels will be jit-compiled from PTX", True), ("", False)])
def test_a_check_gets_longer_only_while_the_driver_compiles(verify, monkeypatch, warning, passes):
    monkeypatch.setattr(runner, "SECONDS_PER_CHECK", 600)
    # The payload's own watchdog, brought forward for one check unless that has the long limit.
    script = f"""
if name == 'elementwise':
    import faulthandler
    print({warning!r}, file=sys.stderr, flush=True)
    if '"seconds": 600' in ' '.join(sys.orig_argv):
        faulthandler.dump_traceback_later(0.01, exit=True)
        time.sleep(999)
"""
    assert failed(verify(script, gpus=1)) == ([] if passes else [("elementwise", "GPU:0")])
