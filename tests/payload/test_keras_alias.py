import pytest
from support.running import REAL_RELEASE, python_in, require_python, run, tfsetup
from support.tiny import Tiny
from support.tiny_keras import WHICH_KERAS, add_keras

from tfsetup.accelerators.known import CPU
from tfsetup.environment.venv import Venv
from tfsetup.model.progress import Progress
from tfsetup.verify.runner import verify_venv

SAME_MODULES = """
import keras.layers, keras.src.layers.core as core, sys, tf_keras
from keras.layers.core import Dense
from keras.utils import np_utils
print(keras is tf_keras, keras.layers is tf_keras.layers, core is sys.modules["tf_keras.src.layers.core"])
print(Dense is keras.layers.Dense, np_utils.__name__, keras.__spec__.name)
"""
ALL_SAME = "True True True\nTrue tf_keras.src.utils.np_utils tf_keras"
KERAS_2_CODE = """
import pickle
import keras.backend as K
import numpy as np
import tensorflow.keras.layers
from keras.layers.core import Dense
from keras.models import Sequential, load_model
from keras.preprocessing.image import ImageDataGenerator
from tensorflow.keras.optimizers.legacy import Adam

model, x = Sequential([Dense(2, input_shape=(3,)), tensorflow.keras.layers.Dense(1)]), np.ones((4, 3))
model.compile(Adam(decay=0.1), "mse")
model.fit(x, x[:, :1], verbose=0)
for name in ("model.h5", "model.keras", "folder"):
    model.save(name)
    print(np.allclose(K.eval(load_model(name)(x)), model(x)))
print(pickle.loads(pickle.dumps(Dense)) is tensorflow.keras.layers.Dense)
"""


@pytest.fixture(scope="module")
def aliased(tmp_path_factory):
    tiny = add_keras(Tiny(tmp_path_factory.mktemp("keras")))
    tiny.install("--tf", "3.1", "--keras", "2")
    yield tiny
    tiny.index.close()


@pytest.mark.parametrize("first", ["pass", "import tensorflow", "import tf_keras"])
def test_keras_is_tf_keras_with_no_second_copy(aliased, first):
    assert aliased.python(first + SAME_MODULES) == ALL_SAME


def test_it_runs_on_python_3_7(aliased):
    code = f"import site, sys; site.addsitedir(sys.argv[1]){SAME_MODULES}"
    assert run(require_python("3.7"), "-B", "-c", code, aliased.site).stdout.strip() == ALL_SAME


def test_nothing_is_imported_until_keras_is(aliased):
    loaded = set(aliased.python("import sys; print(*sys.modules)").split())
    assert not loaded & {"tf_keras", "typing", "re", "__future__"}
    asked = "import importlib.util, sys; print(importlib.util.find_spec('keras').origin, 'tf_keras' in sys.modules)"
    assert aliased.python(asked) == f"{aliased.site}/tf_keras/__init__.py False"


def test_no_part_of_keras_3_gets_in(aliased):
    assert "No module named 'keras.ops'" in python_in(aliased.venv, "import keras.ops", expect=1).stderr


@pytest.mark.parametrize("env", [{"TFSETUP_KERAS": "3"}, {"TF_USE_LEGACY_KERAS": "0"}])
def test_a_value_of_the_users_wins(aliased, env):
    assert aliased.python(f"import keras.ops; {WHICH_KERAS}", env=env) == "3.0"


def test_a_projects_own_keras_comes_first_and_a_plain_folder_does_not(aliased, tmp_path):
    (tmp_path / "keras").mkdir()
    assert aliased.python(WHICH_KERAS, env={"PYTHONPATH": tmp_path}) == "2.0"
    (tmp_path / "keras/__init__.py").write_text("__version__ = 'own'")
    assert aliased.python(WHICH_KERAS, env={"PYTHONPATH": tmp_path}) == "own"


def test_the_variable_changes_no_other_venv(tiny):
    add_keras(tiny).install("--legacy-keras")
    assert tiny.python(WHICH_KERAS, env={"TFSETUP_KERAS": "2"}) == "3.0"


@pytest.mark.slow
def test_real_keras_2_code_runs_and_verification_notices_keras_3(tmp_path):
    venv = tmp_path / "venv"
    result = tfsetup("install", "--tf", REAL_RELEASE, "--keras", "2", "--venv", venv, "--json").json
    assert ("keras-2", True) in [(check["name"], check["ok"]) for check in result["verify"]["checks"]]
    assert python_in(venv, KERAS_2_CODE, cwd=tmp_path).stdout.split() == ["True"] * 4

    hook = Venv(venv).site_packages / "_tfsetup_startup.py"
    hook.write_text(hook.read_text().removesuffix("alias_keras()\n"))
    [failed] = [check for check in verify_venv(Venv(venv), CPU, Progress()).checks if not check.ok]
    assert (failed.name, "`import keras` gives Keras 3" in failed.detail) == ("keras-2", True)
