import sys
import zipfile
from collections import Counter

import confirm_packages
import pytest
from packaging.utils import canonicalize_name

from tfsetup.scan.known_packages import Row, modules_of, package_for, package_named, rows
from tfsetup.system.files import load_data


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("cv2", "opencv-python"),
        ("sklearn.metrics.pairwise", "scikit-learn"),
        ("PIL.Image", "pillow"),
        ("kerastuner", "keras-tuner"),
        ("google.protobuf.text_format", "protobuf"),
        ("google.cloud.storage", "google-cloud-storage"),
        ("mpl_toolkits.mplot3d", "matplotlib"),
        ("mpl_toolkits.basemap", "basemap"),
    ],
)
def test_an_import_leads_to_its_package(module, name):
    assert package_for(module).name == name


def test_nothing_is_guessed():
    for module in ("", "tensorflow.keras", "google", "google.colab", "object_detection.utils", "pil", "numpyx"):
        assert package_for(module) is None
    assert package_named("sklearn") is None
    assert modules_of("sklearn") == ()


def test_rivals_know_each_other():
    assert "opencv-python-headless" in package_for("cv2").rivals
    rivals = package_named("opencv-python-headless").rivals
    assert "opencv-python" in rivals
    assert "opencv-python-headless" not in rivals
    assert modules_of("opencv-python-headless") == ("cv2",)


def test_torch_and_what_needs_it_are_large():
    sizes = {name: package_for(name).is_large for name in ("torch", "ultralytics", "pandas", "tensorflow_text")}
    assert sizes == {"torch": True, "ultralytics": True, "pandas": False, "tensorflow_text": False}


def test_the_table_is_consistent():
    names = [name for usual, row in rows().items() for name in (usual, *row.rivals)]
    modules = [module for row in rows().values() for module in row.modules]
    assert len(rows()) >= 400
    assert [name for name in names if name != canonicalize_name(name)] == []
    assert [name for name, count in (*Counter(names).items(), *Counter(modules).items()) if count > 1] == []
    assert not set(modules) & confirm_packages.GENERIC
    assert not {module.partition(".")[0] for module in modules} & sys.stdlib_module_names


def test_wheels_confirm_and_complete_the_table(tmp_path, monkeypatch, capsys):
    def wheel(name, *files):
        info = f"{name}-1.0.dist-info"
        with zipfile.ZipFile(tmp_path / f"{name}-1.0-py3-none-any.whl", "w") as archive:
            archive.writestr(f"{info}/METADATA", f"Name: {name}\nVersion: 1.0\nRequires-Dist: huge\n")
            archive.writestr(f"{info}/RECORD", "".join(f"{file},,\n" for file in files))
            for file in files:
                archive.writestr(file, "")

    wheel("right", "one.py", "two/__init__.py", "utils/__init__.py", "huge/__init__.py")
    wheel("wrong", "other.py")
    table = tmp_path / "packages.toml"
    table.write_text(
        'right = { modules = ["one"] }\nwrong = { modules = ["three"] }\n'
        'huge = { modules = ["huge"], is_large = true }\n'
    )
    monkeypatch.setattr(confirm_packages, "DATA", table)
    monkeypatch.setattr(confirm_packages, "rows", lambda: load_data(table, dict[str, Row]))
    monkeypatch.setattr(sys, "argv", ["confirm_packages.py", str(tmp_path)])

    confirm_packages.main()

    after = load_data(table, dict[str, Row])
    assert after["right"] == Row(("one", "two"), is_large=True, wheel="1.0")
    assert after["wrong"] == Row(("three",))
    assert "wrong 1.0 lacks three" in capsys.readouterr().out
