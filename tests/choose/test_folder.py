"""A plain `install` in a project's folder: which packages it takes, who wins, and when the folder is read."""

import json

import pytest
import tomli
from support.folders import offer, write_folder
from support.running import ROOT, run, tfsetup
from support.tiny import contents

TRAIN = "import tensorflow as tf\nimport cv2, pandas\nfrom sklearn.metrics import f1_score\nimport helpers, evil, os\n"


@pytest.fixture
def clone(tiny):
    write_folder(tiny.project, {"train.py": TRAIN, "helpers.py": "open('ran', 'w')", "requirements.txt": "friend\n"})
    offer(tiny, "opencv-python", module="cv2")
    offer(tiny, "scikit-learn", module="sklearn")
    offer(tiny, "evil")
    return tiny


def test_the_file_and_the_imports_give_the_packages_and_nothing_is_guessed(clone):
    assert clone.install()["scan"] == {
        "folder": str(clone.project),
        "dependency_file": "requirements.txt",
        "added": ["opencv-python", "pandas", "scikit-learn"],
        "left_out": [],
        "unknown_imports": ["evil"],
        "dropped": [],
        "evidence": [clone.manifest["plan"]["scan"]["evidence"][0]],
    }
    assert clone.packages().keys() == {
        "friend",
        "opencv-python",
        "pandas",
        "scikit-learn",
        "numpy",
        "pip",
        "tensorflow-cpu",
    }
    assert not any("evil" in path for path in clone.index.requests)
    assert not (clone.project / "ran").exists()


def test_a_second_run_changes_nothing_and_later_ones_follow_the_folder(clone):
    clone.install("--without", "scikit-learn")
    before, asked = contents(clone.venv), len(clone.index.requests)
    assert not clone.install()["changed"]
    assert (contents(clone.venv), len(clone.index.requests)) == (before, asked)

    write_folder(clone.project, {"train.py": "import tensorflow, sklearn, cv2", "requirements.txt": "numpy==1.5\n"})
    clone.install()
    assert clone.packages() == {"opencv-python": "1.0", "numpy": "1.5", "pip": "1.0", "tensorflow-cpu": "3.1.0"}


def test_a_named_file_replaces_the_found_one_for_good_and_the_code_is_still_read(clone):
    write_folder(clone.project, {"other.txt": "numpy==1.5\n"})
    assert clone.install("-r", "other.txt")["scan"]["dependency_file"] is None
    assert not clone.install()["changed"]
    assert "friend" not in clone.packages()
    assert "opencv-python" in clone.packages()


@pytest.mark.parametrize("options", [("-r", "other.txt"), ()])
def test_a_named_file_counts_though_it_lists_nothing(clone, options):
    table = "" if options else '[tool.tfsetup]\nrequirements = ["other.txt"]\n'
    write_folder(clone.project, {"other.txt": "# nothing yet\n", "pyproject.toml": table})
    clone.install(*options)
    assert "friend" not in clone.packages()


def test_what_the_user_has_typed_wins_over_the_file(tiny):
    write_folder(tiny.project, {"requirements.txt": "tensorflow==3.1.0\nnumpy==2.5\n"})
    assert tiny.install("--tf", "3.0", "numpy==1.5")["scan"]["dropped"] == ["tensorflow==3.1.0"]
    assert not tiny.install()["changed"]
    assert (tiny.release(), tiny.packages()["numpy"]) == ("tensorflow 3.0.1", "1.5")


def test_tf_wins_over_a_named_files_pin(tiny):
    write_folder(tiny.project, {"pins.txt": "tensorflow==3.1.0\n"})
    assert tiny.install("-r", "pins.txt", "--tf", "3.0")["plan"]["tensorflow"] == "3.0.1"


def test_what_the_user_has_installed_wins_over_the_file_until_an_upgrade(tiny):
    tiny.make_plain_venv()
    tiny.by_hand("install", "tensorflow==3.1.0", "numpy==2.5")
    write_folder(tiny.project, {"requirements.txt": "tensorflow==3.0.1\nnumpy==1.5\n"})
    assert tiny.install()["scan"]["dropped"] == ["tensorflow==3.0.1", "numpy==1.5"]
    assert not tiny.install()["changed"]
    assert (tiny.release(), tiny.packages()["numpy"]) == ("tensorflow 3.1.0", "2.5")
    tiny.install("--upgrade")
    assert (tiny.release(), tiny.packages()["numpy"]) == ("tensorflow 3.0.1", "1.5")


def test_a_release_that_came_from_the_file_follows_the_file_and_can_be_rolled_back(tiny):
    for release in ("3.0.1", "3.1.0"):
        write_folder(tiny.project, {"requirements.txt": f"tensorflow=={release}\n"})
        assert tiny.install()["plan"]["tensorflow"] == release
    tiny.tfsetup("rollback", "--venv", tiny.venv, "--no-verify")
    assert tiny.release() == "tensorflow 3.0.1"


def test_a_large_package_of_a_side_script_is_only_named_with_a_command_that_adds_it(tiny):
    write_folder(tiny.project, {"train.py": "import tensorflow", "compare.py": "import torch"})
    result = tiny.install()
    assert (result["scan"]["left_out"], "torch" in tiny.packages()) == (["torch"], False)
    assert "tfsetup install torch" in "\n".join(result["plan"]["reasons"])
    assert tiny.install("torch")["scan"]["left_out"] == []
    assert "torch" in tiny.packages()


def test_two_packages_with_the_same_module_are_not_installed_together(clone):
    offer(clone, "opencv-python-headless", module="cv2")
    offer(clone, "friend", "2.0", requires=["opencv-python-headless"])
    assert clone.install()["scan"]["added"] == ["pandas", "scikit-learn"]
    assert "opencv-python" not in clone.packages()


def test_a_venv_elsewhere_is_bare_until_the_folder_is_named(clone):
    clone.venv = clone.root / "elsewhere"
    assert (clone.install()["scan"], "friend" in clone.packages()) == (None, False)
    clone.install("--project", clone.project, cwd=clone.root)
    assert not clone.install()["changed"]
    assert "friend" in clone.packages()


def test_no_project_gives_a_venv_that_stays_bare(clone):
    assert clone.install("--no-project")["scan"] is None
    assert (clone.install()["changed"], "friend" in clone.packages()) == (False, False)


def test_a_venv_of_the_last_release_is_left_as_it_is_until_the_folder_is_named(clone, last_released):
    run(*last_released, *clone.install_arguments(), env=clone.env, cwd=clone.project)
    before = clone.packages()
    assert (clone.install()["scan"], clone.packages()) == (None, before)
    assert clone.install("--project", ".")["scan"]["dependency_file"] == "requirements.txt"


def test_the_home_folder_and_tfsetups_own_clone_are_not_read(clone):
    assert clone.tfsetup("plan", "--json", env={"HOME": clone.project}).json["scan"] is None
    assert tfsetup("plan", "--json", "--venv", ROOT / "no-such-venv", cwd=ROOT).json["scan"] is None


def test_project_names_the_place_of_the_venv_too(clone):
    arguments = ("install", "--json", "--no-verify", "--recipes", clone.recipes, "--project")
    assert clone.tfsetup(*arguments, "project", cwd=clone.root).json["venv"] == str(clone.project / ".venv")
    assert clone.tfsetup(*arguments, "nowhere", expect=2).json["error"]["code"] == "bad-path"


def test_init_writes_down_what_was_found(tmp_path):
    write_folder(tmp_path, {"a.py": "import keras, cv2, pandas", "Requirements.txt": "pandas\n"}, "2018-05-01")
    tfsetup("init", cwd=tmp_path)
    assert tomli.loads((tmp_path / "pyproject.toml").read_text())["tool"]["tfsetup"] == {
        "requirements": ["Requirements.txt"],
        "with": ["keras==2.1.6", "opencv-python"],
        "tf": "1.15",
        "python": "3.7",
    }


def test_init_after_an_install_writes_the_lines_that_worked(clone):
    write_folder(clone.project, {"requirements.txt": "friend\nno-such-package\n"})
    clone.install()
    table = clone.tfsetup("init", "--json", "--venv", clone.venv).json["table"]
    assert (table["with"], "requirements" in table) == (["friend", "opencv-python", "pandas", "scikit-learn"], False)
    assert not clone.install()["changed"]


def test_text_from_the_folder_reaches_neither_the_terminal_nor_uv_as_more_than_text(tiny):
    cell = {"cell_type": "code", "source": "%pip install --index-url http://127.0.0.1:1 friend\nimport tensorflow"}
    files = {
        "requirements.txt": "friend \x1b]0;title\x07 [bold]\n",
        "\x1b[2Jold.py": "print 'x'\n",
        "a.ipynb": json.dumps({"cells": [cell]}),
    }
    write_folder(tiny.project, files)
    result = tiny.tfsetup(*(word for word in tiny.install_arguments() if word != "--json"))
    assert "\x1b" not in result.stdout + result.stderr
    assert "[bold]" in result.stderr
    assert "Python 2" in result.stderr
    assert "friend" not in tiny.packages()
