"""The correction for Blackwell, on a tiny TensorFlow whose library has the same line as the real one."""

import hashlib

import pytest
from support.cuda_recipes import edit_cuda
from support.tiny import contents
from support.wheels import make_wheel

from tfsetup.environment.ptx_patch import LIBRARY

PUBLISHED = b"\0\n.target sm_90a\n one \n.target sm_90\n two \n.target sm_90a\n"
CORRECTED = b"\0\n.target sm_90 \n one \n.target sm_90\n two \n.target sm_90 \n"
BLACKWELL = {"standin": True, "env": {"STANDIN_CC": "12.0"}}


def publish(tiny, library):
    files = {"tensorflow/__init__.py": "__version__ = '3.0.1'\n", LIBRARY: library}
    tiny.index.wheels.update([make_wheel("tensorflow", "3.0.1", files, ["numpy"])])


@pytest.fixture(autouse=True)
def release_with_the_fault(tiny):
    publish(tiny, PUBLISHED)
    hashes = {hashlib.sha256(PUBLISHED).hexdigest(): hashlib.sha256(CORRECTED).hexdigest()}
    fault = {"code": "invalid-ptx", "reason": "one letter", "evidence": "read", "gpus": ">=10", "ptx_patch": hashes}
    stack = {"name": "tiny", "capabilities": ["8.6", "12.0"], "download_bytes": 10, "evidence": "run"}
    stack["packages"] = {"nvidia-cudnn-cu12": "9.5"}
    common = {"stacks": [stack], "ptx": [{"capability": "9.0", "version": "8.5"}]}
    edit_cuda(tiny, "3.0.1", faults=[fault], **common)
    edit_cuda(tiny, "3.1.0", **common)


def library(tiny):
    return (tiny.site / LIBRARY).read_bytes()


def status(tiny):
    return tiny.tfsetup("status", "--venv", tiny.venv, "--json", **BLACKWELL).json


def test_only_the_venvs_copy_is_corrected_and_status_repair_and_rollback_know(tiny):
    result = tiny.install("--tf", "3.0", **BLACKWELL)
    assert result["plan"]["warnings"][0].startswith("Experimental")
    assert library(tiny) == CORRECTED
    assert {path.read_bytes() for path in (tiny.root / "cache").rglob("libtensorflow_cc.so.2")} == {PUBLISHED}
    assert (status(tiny)["patched"], status(tiny)["drift"]) == (True, [])
    assert tiny.install(**BLACKWELL)["changed"] is False

    tiny.by_hand("install", "--reinstall-package", "tensorflow", "tensorflow==3.0.1")
    assert "TensorFlow's library has lost the correction that this GPU needs." in status(tiny)["drift"]
    tiny.install(**BLACKWELL)
    assert (library(tiny), status(tiny)["drift"]) == (CORRECTED, [])

    tiny.install("--tf", "3.1", **BLACKWELL)
    assert (status(tiny)["patched"], list(tiny.site.rglob("tfsetup-patch"))) == (False, [])
    tiny.tfsetup("rollback", "--venv", tiny.venv, "--no-verify", **BLACKWELL)
    assert (library(tiny), status(tiny)["drift"]) == (CORRECTED, [])
    assert tiny.tfsetup("uninstall", "--venv", tiny.venv, "--json").json["removes_venv"]


def test_another_gpu_gets_the_published_library_back(tiny):
    tiny.install("--tf", "3.0", **BLACKWELL)
    assert "TensorFlow's library loses its correction" in tiny.install(standin=True)["changes"]
    assert library(tiny) == PUBLISHED
    assert tiny.install(standin=True)["changed"] is False


@pytest.mark.parametrize(
    ("options", "undo"), [((), ("rollback", "--no-verify")), ((), ("uninstall",)), (("--hooks-only",), ("uninstall",))]
)
@pytest.mark.sampled
def test_the_users_own_tensorflow_is_given_back_as_it_was(tiny, options, undo):
    tiny.make_plain_venv()
    tiny.by_hand("install", "tensorflow==3.0.1", "numpy==1.0")
    before = contents(tiny.site / "tensorflow"), sorted(next(tiny.site.glob("tensorflow-*/RECORD")).read_text().split())
    tiny.install("--gpu", *options, **BLACKWELL)
    assert library(tiny) == CORRECTED
    tiny.tfsetup(*undo, "--venv", tiny.venv, **BLACKWELL)
    after = contents(tiny.site / "tensorflow"), sorted(next(tiny.site.glob("tensorflow-*/RECORD")).read_text().split())
    assert after == before


def test_a_library_with_another_hash_is_not_touched(tiny):
    publish(tiny, PUBLISHED + b"another build")
    assert tiny.install("--tf", "3.0", **BLACKWELL, expect=4)["error"]["code"] == "hash-mismatch"
    assert not tiny.venv.exists()
