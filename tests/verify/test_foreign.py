"""Environments that tfsetup did not make, and the file of `verify --report`."""

import getpass
import json
import os
import sys
import sysconfig
from pathlib import Path

import msgspec
import pytest
from support.overlays import bare_venv
from support.running import tfsetup
from support.scripted import add_scripted_tensorflow, scripted_venv

from tfsetup.model.machine import Gpu, Machine
from tfsetup.model.progress import Progress
from tfsetup.model.report import HardwareReport
from tfsetup.tools import verify

pytestmark = pytest.mark.usefixtures("own_cache")

VENDORS = {
    "AMD": (Machine("linux", "x86_64", gpus=(Gpu("amd", gfx="gfx942"),)), "tensorflow-rocm", "2.19.1"),
    "Jetson": (Machine("linux", "aarch64", jetson=True), "tensorflow", "2.16.1+nv24.8"),
    "GH200": (Machine("linux", "aarch64", gpus=(Gpu(compute_capability="9.0"),)), "tensorflow", "2.17.0+nv25.2"),
}


@pytest.mark.parametrize("gpus", [1, 0])
@pytest.mark.parametrize("vendor", VENDORS)
def test_a_vendors_build_is_checked_on_its_gpu_and_fails_without_it(tmp_path, monkeypatch, vendor, gpus):
    machine, build, version = VENDORS[vendor]
    monkeypatch.setattr(verify, "detect_machine", lambda: machine)
    monkeypatch.setenv("LD_LIBRARY_PATH", "/opt/vendor/lib")
    # As with --system-site-packages, the build is not in the venv itself.
    venv, outside = bare_venv(tmp_path / "venv", sys.executable), tmp_path / "system"
    outside.mkdir()
    (venv.site_packages / "system.pth").write_text(f"{outside}\n")
    script = "assert os.environ['LD_LIBRARY_PATH'] == '/opt/vendor/lib'"
    add_scripted_tensorflow(outside, script, gpus, build, version)

    accelerator, report, _ = verify.verify_environment(venv, Progress(), cpu_only=False, seconds=None)

    assert (accelerator.is_gpu, report.ok) == (True, bool(gpus))
    assert [check.device for check in report.checks if check.name == "cnn"] == ["GPU:0"] * gpus


def test_a_system_python_is_checked_with_the_users_own_packages(tmp_path):
    site = Path(sysconfig.get_path("purelib", "posix_user", {"userbase": tmp_path}))
    site.mkdir(parents=True)
    add_scripted_tensorflow(site, "assert name != 'lstm'", version="2.17.0+nv25.2")
    python, env = os.path.realpath(sys.executable), {"PYTHONUSERBASE": tmp_path}
    result = tfsetup("verify", "--python", python, "--json", standin=True, env=env, expect=5).json
    assert result["backend"] == "cuda"
    assert result["error"]["message"].startswith("verification failed: lstm on GPU:0\n")
    assert f"tfsetup doctor --python {python}" in result["error"]["fix"]


def test_the_report_names_the_hardware_and_the_results_and_nothing_of_the_user(tmp_path):
    script = "if name == 'cnn': raise OSError(f'cannot open {sys.prefix}/a.so, nor /srv/Secret Project/libcudnn.so.9')"
    venv = scripted_venv(tmp_path / "secret-thesis", script, gpus=2)
    env = {"STANDIN_GPUS": 2, "STANDIN_CC": "6.1,8.9", "CUDA_VISIBLE_DEVICES": 1}
    result = tfsetup("verify", "--venv", venv.root, "--report", cwd=tmp_path, standin=True, env=env, expect=5)

    assert "tfsetup-report.json" in result.stdout
    text = (tmp_path / "tfsetup-report.json").read_text()
    report = msgspec.json.decode(text, type=HardwareReport)
    assert (report.ok, report.backend, report.driver, report.stack) == (False, "cuda", "575.57.08", None)
    assert [gpu.compute_capability for gpu in report.gpus] == ["8.9"]
    assert report.packages == {"tensorflow": "2.17.0"}
    [failure] = [check for check in report.checks if check.result != "passed"]
    assert (failure.name, failure.result, failure.detail[-17:]) == ("cnn", "failed", ".../libcudnn.so.9")
    assert not [word for word in ("secret", "gpu-0000", "0000:", getpass.getuser()) if word in text.lower()]
    assert len(text) < 5000


def test_a_report_replaces_an_earlier_one_and_no_other_file(tmp_path):
    venv = scripted_venv(tmp_path / "venv")

    def verify(*arguments, expect=0):
        return tfsetup("verify", "--venv", venv.root, "--json", *arguments, cwd=tmp_path, expect=expect).json

    for _ in range(2):
        assert verify("--report", "mine.json")["report_file"] == str(tmp_path / "mine.json")
    assert json.loads((tmp_path / "mine.json").read_text())["gpus"] == []
    (tmp_path / "train.py").write_text("work")
    for name in ("train.py", "absent/report.json"):
        assert verify("--report", name, expect=2)["error"]["code"] == "bad-report-file"
    assert (tmp_path / "train.py").read_text() == "work"
    assert verify("mine.json", expect=2)["error"]["code"] == "usage"
