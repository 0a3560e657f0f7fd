"""Keras 3 and tf-keras for the tiny world."""

import tomli
import tomli_w

from support.wheels import make_wheel

WHICH_KERAS = "import keras; print(keras.__version__)"
TF_KERAS = {
    "tf_keras/__init__.py": "import tensorflow\nfrom tf_keras import layers, utils\n__version__ = '2.0'\n",
    "tf_keras/layers/__init__.py": "from tf_keras.src.layers.core import Dense\n",
    "tf_keras/utils/__init__.py": "",
    "tf_keras/src/__init__.py": "",
    "tf_keras/src/layers/__init__.py": "",
    "tf_keras/src/layers/core.py": "class Dense: pass\n",
    "tf_keras/src/utils/__init__.py": "",
    "tf_keras/src/utils/np_utils.py": "",
}


def add_keras(tiny):
    keras_3 = {"keras/__init__.py": "__version__ = '3.0'\n", "keras/layers.py": "", "keras/ops.py": ""}
    tiny.index.wheels.update([make_wheel("keras", "3.0", keras_3), make_wheel("tf-keras", "2.0", TF_KERAS)])
    for path in tiny.recipes.iterdir():
        recipe = tomli.loads(path.read_text())
        recipe["pins"] += [{"packages": {"keras": "3.0"}}, {"feature": "legacy-keras", "packages": {"tf-keras": "2.0"}}]
        path.write_text(tomli_w.dumps(recipe))
    return tiny
