"""For a machine with a real NVIDIA GPU: python3 bootstrap.py test -m gpu --numprocesses=0"""

import shutil

import msgspec
import pytest
from support.running import ROOT, tfsetup

from tfsetup.model.report import HardwareReport
from tfsetup.payload.verify_probe import GPU_CHECKS


@pytest.mark.gpu
def test_a_default_install_trains_on_this_gpu(tmp_path):
    """Pass or fail, it leaves tfsetup-report.json in the checkout, for the recipes to record."""
    machine = tfsetup("detect", "--json").json
    assert machine["driver"], "the marker `gpu` needs an NVIDIA GPU with its driver"
    venv, file = tmp_path / "venv", ROOT / "tfsetup-report.json"
    try:
        # Without a retry, since it is the first choice that has to be right.
        installed = tfsetup("install", "--gpu", "--no-retry", "--venv", venv, "--json", timeout=7200, expect=None)
        assert venv.exists(), installed.stdout
        tfsetup("verify", "--venv", venv, "--report", file, timeout=7200)
    finally:
        shutil.rmtree(venv, ignore_errors=True)
    assert installed.returncode == 0, installed.stdout
    report = msgspec.json.decode(file.read_bytes(), type=HardwareReport)
    assert (report.ok, report.backend, bool(report.stack), bool(report.gpus)) == (True, "cuda", True, True)
    assert {check.name for check in report.checks if check.device.startswith("GPU") and check.result == "passed"} >= {
        *GPU_CHECKS
    }
