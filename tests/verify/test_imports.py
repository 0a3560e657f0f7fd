"""The packages that the user named are imported after TensorFlow."""

import sys

import pytest
from support.overlays import add_package, bare_venv

from tfsetup.accelerators.known import CPU
from tfsetup.model.progress import Progress
from tfsetup.model.records import PlanRecord
from tfsetup.packages.installed import read_packages
from tfsetup.verify.imports import NamedPackage, named_packages
from tfsetup.verify.runner import verify_venv


def named(site, *lines):
    plan = PlanRecord("cpu", "2.22.0", "3.11", "linux-x86_64", {}, {}, requirements=lines)
    found = named_packages(plan, {package.name: package for package in read_packages(site)})
    return {package.name: (package.modules, package.is_add_on) for package in found}


@pytest.mark.parametrize(
    ("name", "files", "modules"),
    [
        ("pillow", ["PIL/__init__.py", "PIL/Image.py", "pillow.libs/libjpeg.so.62"], ("PIL",)),
        ("pyyaml", ["yaml/__init__.py", "_yaml/__init__.py"], ("yaml",)),
        ("six", ["six.py", "__pycache__/six.cpython-311.pyc"], ("six",)),
        ("ujson", ["ujson.cpython-311-x86_64-linux-gnu.so"], ("ujson",)),
        ("matplotlib", ["matplotlib/__init__.py", "pylab.py", "mpl_toolkits/mplot3d/__init__.py"], ("matplotlib",)),
        ("protobuf", ["google/protobuf/__init__.py", "google/protobuf/util/__init__.py"], ("google.protobuf",)),
        ("untidy-one", ["untidy/__init__.py", "tests/__init__.py", "examples/mnist/__init__.py"], ("untidy",)),
        ("only-a-program", ["only_a_program.data/program"], ()),
    ],
)
def test_the_modules_are_read_from_the_record(tmp_path, name, files, modules):
    add_package(tmp_path, name, dict.fromkeys(files, ""))
    assert named(tmp_path, f"{name}>=1") == {name: (modules, False)}


def test_add_ons_are_told_from_other_packages_and_from_the_users_project(tmp_path):
    for name, requires in {
        "keras-hub": [],
        "deepface": ["tensorflow>=2"],
        "optuna": ["tensorflow; extra == 'tf'"],
        "tensorflow": [],
        "tensorflow-io-gcs-filesystem": [],
        "not-named": [],
        "for-windows": [],
    }.items():
        add_package(tmp_path, name, {f"{name.replace('-', '_')}.py": ""}, requires)
    project = add_package(tmp_path, "tf-thesis", {"__editable__.thesis.pth": ""}, ["tensorflow"])
    (project / "direct_url.json").write_text('{"url": "file:///thesis", "dir_info": {"editable": true}}')
    (project / "top_level.txt").write_text("thesis\n")
    lines = ("Keras_Hub", "deepface", "optuna", "tensorflow", "for-windows; os_name == 'nt'", "-e /thesis")
    assert named(tmp_path, *lines, "tensorflow-io-gcs-filesystem") == {
        "keras-hub": (("keras_hub",), True),
        "deepface": (("deepface",), True),
        "optuna": (("optuna",), False),
        "tf-thesis": (("thesis",), False),
    }


# Enough of TensorFlow to be imported. Its ops fail, which does not keep the imports from being checked.
HOLLOW_TENSORFLOW = """
import types
__version__, has_started = "2.22.0", []
experimental = types.SimpleNamespace(set_visible_devices=lambda *_: has_started.append(True))
config = types.SimpleNamespace(experimental=experimental, set_soft_device_placement=bool)
"""


def test_a_failing_add_on_is_a_failure_and_any_other_package_a_warning(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    venv = bare_venv(tmp_path / "venv", sys.executable)
    sources = {
        "tensorflow": HOLLOW_TENSORFLOW,
        "add_on": "import absent",
        "crashes": "import os; os.abort()",
        "exits": "raise SystemExit('no display')",
        "configures": "import tensorflow; assert not tensorflow.has_started",
        "follows": "import sys; assert 'tensorflow' in sys.modules",
    }
    for module, source in sources.items():
        (venv.site_packages / f"{module}.py").write_text(source)
    packages = [NamedPackage(name, (name,), is_add_on=name == "add_on") for name in list(sources)[1:]]

    report = verify_venv(venv, CPU, Progress(), packages=[*packages, NamedPackage("empty", (), is_add_on=True)])

    assert [(check.name, check.ok, check.detail) for check in report.checks if check.name.startswith("import ")] == [
        ("import add_on", False, "ModuleNotFoundError: No module named 'absent'"),
        ("import configures", True, "imported configures"),
        ("import follows", True, "imported follows"),
    ]
    assert [(check.name, check.detail) for check in report.warnings] == [
        ("import crashes", "the process was ended by SIGABRT"),
        ("import exits", "SystemExit: no display"),
    ]
    assert [(check.name, check.ok) for check in report.not_applicable] == [("import empty", False)]
