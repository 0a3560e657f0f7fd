"""What can be shown of Windows on Linux."""

import sys

import pytest
from support.overlays import bare_venv

from tfsetup.environment.displacement import relocate
from tfsetup.packages.uv_failures import UvFailure
from tfsetup.system.process import Finished


def test_the_stage_leaves_no_trace_where_backslashes_are_doubled(tmp_path):
    stage = bare_venv(tmp_path / "venv", sys.executable)
    (stage.bin / "paths").write_text(r"C:\p\.tfsetup-1\new\.venv 'C:\\p\\.tfsetup-1\\new\\.venv'")
    relocate(stage, r"\.tfsetup-1\new")
    assert (stage.bin / "paths").read_text() == r"C:\p\.venv 'C:\\p\\.venv'"


@pytest.mark.parametrize(
    ("reason", "code"),
    [
        ("Access denied. (os error 5)", "venv-in-use"),
        ("Access is denied. (os error 5)", "venv-in-use"),
        ("Permission denied (os error 13)", "not-writable"),
        ("Input/output error (os error 5)", "uv-failed"),
    ],
)
def test_a_loaded_dll_is_told_from_other_files_that_cannot_be_removed(reason, code):
    said = rf"error: failed to remove file `C:\p\.venv\Lib\site-packages\numpy.libs/openblas.dll`: {reason}"
    assert UvFailure(Finished(2, "", said)).error().code == code


@pytest.mark.parametrize(
    ("status", "words"), [(3221225477, "crashed with status 0xC0000005"), (255, "exited with status 255")]
)
def test_a_windows_crash_is_named_as_windows_names_it(status, words):
    assert Finished(status, "", "").ending == words
