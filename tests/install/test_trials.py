"""The project's code is tried in the stage. The tiny TensorFlow is scripted to pass its own checks."""

import shutil

import pytest
from support.folders import make_verifiable, offer, write_folder
from support.running import python_in, require_python, tfsetup
from support.tiny import contents
from support.wheels import make_wheel


@pytest.fixture
def clone(tiny):
    make_verifiable(tiny)
    offer(tiny, "opencv-python", module="cv2")
    offer(tiny, "pyyaml", module="yaml")
    return tiny


def errors(result):
    return [trial["check"]["error"] for trial in result["trials"]]


def test_a_miss_is_reported_and_fails_nothing(clone):
    offer(clone, "scipy", code="raise RuntimeError('broken')")
    write_folder(clone.project, {"a.py": "import tensorflow, scipy, cv2\ncv2.imread\nopen('ran', 'w')"})
    result = clone.install(verify=True)
    assert (result["state"], [miss["name"] for miss in result["proof"]["misses"]]) == (
        "verified",
        ["scipy", "cv2.imread"],
    )
    assert not (clone.project / "ran").exists()


def test_a_miss_that_another_package_lacks_leads_to_that_one(clone):
    offer(clone, "opencv-python", module="cv2", code="raise ImportError('libGL.so.1: cannot open shared object file')")
    offer(clone, "opencv-python-headless", module="cv2")
    write_folder(clone.project, {"a.py": "import tensorflow, cv2"})
    assert [len(trial["misses"]) for trial in clone.install(verify=True)["trials"]] == [1, 0]
    assert not clone.install(verify=True)["changed"]
    assert [name for name in clone.packages() if "opencv" in name] == ["opencv-python-headless"]


def test_the_proof_does_not_bring_in_what_was_left_out(clone):
    write_folder(clone.project, {"a.py": "import tensorflow, cv2", "side.py": "import torch"})
    assert clone.install("--without", "opencv-python", verify=True)["proof"]["misses"] == []
    assert clone.packages().keys().isdisjoint({"torch", "opencv-python"})


def test_a_name_that_a_package_has_lost_leads_to_the_version_of_the_codes_day(clone):
    offer(clone, "scipy", "1.0", code="imread = None")
    offer(clone, "scipy", "2.0")
    clone.index.dates = {file: "2026-01-01" if "scipy-2" in file else "2025-01-01" for file in clone.index.wheels}
    write_folder(clone.project, {"a.py": "import tensorflow\nfrom scipy import imread"}, "2025-06-01")
    assert [len(trial["misses"]) for trial in clone.install(verify=True)["trials"]] == [1, 0]
    assert (clone.install(verify=True)["changed"], clone.packages()["scipy"]) == (False, "1.0")


def test_an_inferred_package_that_breaks_tensorflow_is_left_out(clone):
    make_verifiable(clone, "import importlib.util; assert not importlib.util.find_spec('cv2')")
    write_folder(clone.project, {"a.py": "import tensorflow, cv2"})
    assert (clone.install(verify=True)["state"], "opencv-python" in clone.packages()) == ("verified", False)


def test_a_check_gets_the_packages_that_its_errors_name(clone):
    write_folder(clone.project, {"a.py": "for name in ('cv2', 'yaml'): __import__(name)"})
    missing = "ModuleNotFoundError: No module named"
    assert errors(clone.install("--check", "python a.py")) == [f"{missing} 'cv2'", f"{missing} 'yaml'", ""]
    again = clone.install("--check", "python a.py")
    assert (again["changed"], errors(again)) == (False, [""])


def test_a_later_try_sees_the_index_beside_a_local_source(clone):
    name, content = make_wheel("pyyaml", "9.0", tag="cp27-none-any")
    (clone.root / "wheels").mkdir()
    (clone.root / "wheels" / name).write_bytes(content)
    clone.env |= {"UV_FIND_LINKS": clone.root / "wheels", "UV_CACHE_DIR": clone.root / "empty cache"}
    write_folder(clone.project, {"requirements.txt": "friend\n", "a.py": "__import__('yaml')"})
    clone.install("--check", "python a.py")
    assert [clone.packages()[name] for name in ("tensorflow-cpu", "pyyaml")] == ["3.1.0", "1.0"]


def test_if_no_try_passes_the_best_is_kept_and_the_error_is_shown(clone):
    write_folder(clone.project, {"a.py": "__import__('cv2'); 1 / 0"})
    result = clone.install("--check", "python a.py", expect=5)
    assert result["error"]["code"] == "check-failed"
    assert "ZeroDivisionError" in result["error"]["message"]
    assert "opencv-python" in clone.packages()


def test_a_try_that_is_no_better_is_not_kept(clone):
    clone.install()
    before = contents(clone.venv)
    result = clone.install("--check", "echo \"ModuleNotFoundError: No module named 'cv2'\"; false", expect=5)
    assert (len(result["trials"]), contents(clone.venv), clone.litter()) == (2, before, [])


def test_a_check_never_installs_a_package_for_its_name_alone(clone):
    clone.install("--check", "python -c 'import friend'", expect=5)
    assert "friend" not in clone.packages()


@pytest.mark.slow
def test_old_code_runs_after_one_command_although_a_robot_has_raised_its_pin(tmp_path):
    require_python("3.7")
    code = (
        "import tensorflow as tf\nfrom keras.layers import Merge\nfrom scipy.misc import imresize\n"
        "print(tf.Session().run(tf.constant(2) + 2))\n"
    )
    write_folder(tmp_path, {"train.py": code, "requirements.txt": "tensorflow==2.3.4\n"}, "2018-05-01")
    try:
        result = tfsetup("install", "--json", cwd=tmp_path).json
        assert [(trial["tensorflow"], bool(trial["misses"])) for trial in result["trials"]] == [
            ("2.3.4", True),
            ("1.15.5", False),
        ]
        assert python_in(tmp_path / ".venv", code).stdout == "4\n"
        assert not tfsetup("install", "--json", cwd=tmp_path).json["changed"]
    finally:
        shutil.rmtree(tmp_path / ".venv", ignore_errors=True)


@pytest.mark.long
def test_a_check_moves_a_venv_to_the_release_that_its_error_points_to(tmp_path):
    code = "import keras\nkeras.Sequential([keras.layers.Dense(1, input_shape=(1,))]).save('model.hd5')\n"
    write_folder(tmp_path, {"train.py": code})
    try:
        assert tfsetup("install", "--json", cwd=tmp_path).json["plan"]["tensorflow"] != "2.15.1"
        result = tfsetup("install", "--json", "--check", "python train.py", cwd=tmp_path).json
        assert (result["plan"]["tensorflow"], errors(result)[-1]) == ("2.15.1", "")
        assert not tfsetup("install", "--json", cwd=tmp_path).json["changed"]
    finally:
        shutil.rmtree(tmp_path / ".venv", ignore_errors=True)
