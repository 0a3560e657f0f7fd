"""The release, the Keras and the Python that a project's code gets. The recipes and the names are the real ones."""

import json

import pytest
from support.folders import write_folder
from support.running import tfsetup

from tfsetup.model.base import minor_of
from tfsetup.recipes.load import load_recipes

NEWEST = load_recipes().releases[0].minor
ANY = "import tensorflow as tf\ntf.keras.layers.Dense\n"
SESSION = "import tensorflow as tf\ntf.Session(); tf.placeholder\n"
KERAS_2 = "from keras.preprocessing.image import ImageDataGenerator\n"
KERAS_3 = "import keras\nkeras.ops.add\n"


def notebook(code, printed):
    output = {"output_type": "stream", "name": "stdout", "text": printed}
    return json.dumps({"cells": [{"cell_type": "code", "source": code, "outputs": [output]}], "nbformat": 4})


@pytest.fixture
def plan(tmp_path):
    def plan_for(files, day, *options, expect=0, pythons=("3.12.1", "3.11.7", "3.9.18", "3.8.18", "3.7.16")):
        machine = tmp_path / "machine.json"
        machine.write_text(json.dumps({"os": "linux", "arch": "x86_64", "pythons": pythons}))
        write_folder(tmp_path, files if isinstance(files, dict) else {"train.py": files}, day)
        env = {"UV_PYTHON_DOWNLOADS": "never"}
        return tfsetup("plan", "--json", "--machine", machine, *options, cwd=tmp_path, env=env, expect=expect).json

    return plan_for


@pytest.mark.parametrize(
    ("files", "day", "release", "python", "evidence"),
    [
        (ANY, "2018-03-01", "1.15", "3.7", "March 2018"),
        (ANY, "2020-09-15", "2.3", "3.8", "September 2020"),
        (ANY, "2022-03-01", "2.8", "3.9", "March 2022"),
        (ANY, "2025-06-01", NEWEST, "3.12", "June 2025"),
        (ANY + "tf.functin\n", "2020-09-15", "2.3", "3.8", "September 2020"),
        (SESSION, "2021-01-10", "1.15", "3.7", "tf.Session"),
        (KERAS_2, "2025-06-01", "2.15", "3.11", "ImageDataGenerator"),
        (ANY + "tf.keras.optimizers.Adam(beta_1=0.5, lr=1)", "2026-03-01", "2.10", "3.9", "lr="),
        (ANY + "model.fit_generator(batches)", "2026-03-01", "2.15", "3.11", "fit_generator"),
        (ANY + "optim.Adam(weights, lr=1); print('.fit_generator(')", "2025-06-01", NEWEST, "3.12", "June 2025"),
        (ANY + "from transformers import TFBertModel", "2025-06-01", "2.15", "3.11", "TFBertModel"),
        (KERAS_3, "2023-12-20", "2.16", "3.12", "keras.ops"),
        ({"a.py": ANY, "README.md": "Tested with TensorFlow 2.8.0"}, "2025-06-01", "2.8", "3.9", "README.md"),
        ({"a.py": ANY, "README.md": "Needs TensorFlow 2.9+"}, "2025-06-01", NEWEST, "3.12", "June 2025"),
        ({"a.ipynb": notebook(ANY + "print(tf.__version__)", "2.4.1")}, "2023-01-01", "2.4", "3.8", "a.ipynb"),
        ({f"{name}.py": ANY for name in "abcdefgh"} | {"old.py": SESSION}, "2025-06-01", NEWEST, "3.12", "June 2025"),
    ],
)
def test_the_evidence_decides_and_the_summary_names_it(plan, files, day, release, python, evidence):
    result = plan(files, day)
    assert (minor_of(result["tensorflow"]), result["python"]) == (release, python)
    assert evidence in " ".join(result["scan"]["evidence"])
    assert evidence in " ".join(result["reasons"])


@pytest.mark.parametrize(
    ("options", "release", "is_aliased"),
    [
        (("--assume-gpu", "T4"), "2.15", False),
        (("--assume-gpu", "B200"), "2.21", True),
        (("--tf", "2.20"), "2.20", True),
        (("--tf", "latest"), NEWEST, True),
        (("--python", "3.12"), NEWEST, True),
        (("--keras", "3"), NEWEST, False),
        (("--tf", "2.20", "--legacy-keras"), "2.20", False),
    ],
)
def test_keras_2_code_gets_keras_2_on_any_gpu_unless_the_user_says_otherwise(plan, options, release, is_aliased):
    result = plan(KERAS_2, "2025-06-01", *options)
    assert (minor_of(result["tensorflow"]), "TFSETUP_KERAS" in result["env"]) == (release, is_aliased)


@pytest.mark.parametrize(("gpu", "release"), [("T4", "2.15"), ("B200", "2.21")])
def test_keras_2_takes_a_release_that_has_it_where_that_can_use_the_gpu(plan, gpu, release):
    assert minor_of(plan({}, None, "--keras", "2", "--assume-gpu", gpu)["tensorflow"]) == release


def test_code_whose_release_cannot_use_the_gpu_gets_the_cpu_with_a_warning_or_fails_under_gpu(tmp_path):
    write_folder(tmp_path, {"train.py": SESSION}, "2019-06-01")
    options = {"cwd": tmp_path, "standin": True, "env": {"STANDIN_CC": "8.9"}}
    result = tfsetup("plan", "--json", **options).json
    assert (result["backend"], minor_of(result["tensorflow"])) == ("cpu", "1.15")
    assert any(warning.startswith("The GPU is not used") for warning in result["warnings"])
    assert "cannot run on a later release" in tfsetup("plan", "--gpu", expect=3, **options).stderr


def test_an_argument_that_is_only_ignored_does_not_cost_the_gpu(plan):
    result = plan(KERAS_2 + "Adam(lr=1)", "2021-01-01", "--assume-gpu", "B200")
    assert (result["backend"], result["env"]["TFSETUP_KERAS"]) == ("cuda", "2")
    assert "lr=" in " ".join(result["warnings"])


@pytest.mark.parametrize(
    ("files", "added"),
    [
        (KERAS_2, ["pillow", "scipy"]),
        ("import pandas as pd\npd.read_excel('a')", ["openpyxl", "pandas", "xlrd"]),
        ("from datasets import load_dataset", ["datasets"]),
        ("from datasets import cifar10", []),
        ({"a.py": "import efficientnet.model", "efficientnet/model.py": "from .layers import A"}, ["efficientnet"]),
        ({"a.py": "import efficientnet.model", "efficientnet/model.py": "from . import model"}, []),
    ],
)
def test_packages_that_the_imports_alone_do_not_show(plan, files, added):
    assert plan(files, "2025-06-01")["scan"]["added"] == added


def test_a_file_wins_over_the_code(plan):
    result = plan({"a.py": SESSION, "requirements.txt": "tensorflow==2.12.0"}, "2019-06-01")
    assert result["tensorflow"] == "2.12.0"
    assert "1.15 has them" in " ".join(result["warnings"])


def test_a_pin_older_than_any_recipe_gets_the_nearest_release(plan):
    result = plan({"a.py": ANY, "requirements.txt": "tensorflow-gpu==1.4.0"}, "2025-06-01")
    assert (minor_of(result["tensorflow"]), result["scan"]["dropped"]) == ("1.15", ["tensorflow-gpu==1.4.0"])


def test_hints_refuse_nothing_where_their_release_cannot_be_had(plan):
    result = plan(SESSION, "2019-06-01", pythons=["3.12.1"])
    assert minor_of(result["tensorflow"]) == NEWEST
    assert "1.15 has them" in " ".join(result["warnings"])


def test_what_no_install_can_cure_is_said(plan):
    result = plan({"a.py": "import tensorflow\nprint 'hello'\n", "b.py": "import object_detection.utils"}, "2018-01-01")
    said = " ".join(result["warnings"])
    assert "Python 2, and cannot run until they are converted: a.py" in said
    assert "tensorflow/models" in said
    assert result["requirements"] == []
