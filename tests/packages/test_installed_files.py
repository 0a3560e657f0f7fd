import pytest

from tfsetup.packages.installed import damaged_files, read_packages


def missing_from(folder, record, name="example"):
    info = folder / f"{name}-1.0.dist-info"
    info.mkdir()
    (info / "RECORD").write_text(record, newline="")
    [package] = read_packages(folder)
    return damaged_files(package, [package])


@pytest.mark.parametrize("ending", ["", "\n", "\r\n"])
@pytest.mark.parametrize("path", ["a/libb.so.12.4", "a/b.py", "a/ptxas", "a/data.json"])
def test_a_package_needs(tmp_path, path, ending):
    assert missing_from(tmp_path, f"{path},sha256=x,10{ending}") == [path]


@pytest.mark.parametrize("path", ["a/include/b.h", "a/tests/__init__.py", "../../../share/man/a.1"])
def test_a_slim_image_may_delete_headers_and_tests_but_not_tensorflows(tmp_path, path):
    (tmp_path / "other").mkdir()
    assert missing_from(tmp_path / "other", f"{path},sha256=x,10") == []
    assert missing_from(tmp_path, f"{path},sha256=x,10", "tensorflow") == [path]


@pytest.mark.parametrize("line", ["nvidia/__init__.py,sha256=x,0", "a/__pycache__/b.cpython-311.pyc,,"])
def test_files_that_come_and_go(tmp_path, line):
    assert missing_from(tmp_path, line, "nvidia_cudnn_cu12") == []
