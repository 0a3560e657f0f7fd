"""What may cure a project's failure."""

import pytest
from support.overlays import add_package

from tfsetup.environment.venv import Venv
from tfsetup.model.machine import Machine
from tfsetup.tools.doctor.logs import recognise
from tfsetup.tools.doctor.remedy import remedy_for

TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\n    main()\n'
NOISE = (
    "W Could not load dynamic library 'libcuda.so.1'; dlerror: libcuda.so.1: cannot open shared object file\n"
    "optional: No module named 'pkg_resources'\n"
)


@pytest.fixture
def remedy(tmp_path):
    venv = Venv(tmp_path)
    venv.config_file.write_text("version = 3.11.0\n")
    venv.site_packages.mkdir(parents=True)

    def read(error, *installed, release="2.22.0"):
        for name, _, version in (each.partition("==") for each in (f"tensorflow-cpu=={release}", *installed)):
            add_package(venv.site_packages, name, {}, version=version)
        return remedy_for(NOISE + TRACEBACK + error, venv, Machine("linux", "x86_64"))

    return read


@pytest.mark.parametrize(
    ("error", "package"),
    [
        ("ModuleNotFoundError: No module named 'sklearn'", "scikit-learn"),
        ("E   ModuleNotFoundError: No module named 'tensorflow_hub'", "tensorflow-hub"),
        ("ImportError: Missing optional dependency 'openpyxl'.  Use pip or conda to install openpyxl.", "openpyxl"),
        ("ImportError: Could not import PIL.Image. The use of `load_img` requires PIL.", "pillow"),
        ("ImportError: Image transformations require SciPy. Install SciPy.", "scipy"),
        ("ImportError: You must install pydot (`pip install pydot`) for `plot_model` to work.", "pydot"),
        ("ImportError: `save_model` requires h5py.", "h5py"),
        ("ModuleNotFoundError: No module named 'pkg_resources'", "setuptools<82"),
        ("ModuleNotFoundError: No module named 'tensorboard'", "tensorboard"),
        ("AttributeError: module 'numpy' has no attribute 'float'.", "numpy<1.24"),
    ],
)
def test_a_package_cures_it(remedy, error, package):
    found = remedy(error)
    assert (found.packages, found.releases, found.keras_2) == ((package,), (), False)


def test_opencv_without_a_desktop(remedy):
    error = "ImportError: libGL.so.1: cannot open shared object file: No such file or directory"
    assert remedy(error, "opencv-python==4.9").packages == ("opencv-python-headless",)


@pytest.mark.parametrize(
    ("error", "has", "lacks", "keras_2"),
    [
        ("AttributeError: module 'tensorflow' has no attribute 'contrib'", "1.15", "2.0", False),
        ("AttributeError: module 'tensorflow._api.v2.train' has no attribute 'Saver'", "1.15", "2.15", False),
        ("AttributeError: module 'tensorflow_core._api.v2.data' has no attribute 'AUTOTUNE'", "2.22", "2.1", False),
        (
            "AttributeError: module 'tensorflow.python.keras.api._v1.keras.optimizers' has no attribute 'AdamW'",
            "2.22",
            "1.15",
            False,
        ),
        ("AttributeError: module 'keras.api._v2.keras' has no attribute 'ops'", "2.22", "2.15", False),
        (
            "AttributeError: module 'keras._tf_keras.keras.layers' has no attribute 'LocallyConnected1D'",
            "2.15",
            "2.22",
            True,
        ),
        (
            "ImportError: cannot import name 'ImageDataGenerator' from 'keras.preprocessing.image' (/a.py)",
            "2.15",
            "2.22",
            True,
        ),
        ("ModuleNotFoundError: No module named 'keras.layers.convolutional'", "1.15", "2.22", False),
        ("ModuleNotFoundError: No module named 'tensorflow_addons'", "2.15", "2.22", False),
        ("AttributeError: 'Adam' object has no attribute 'get_updates'", "2.10", "2.11", False),
        ("AttributeError: 'Sequential' object has no attribute 'predict_classes'", "2.5", "2.6", False),
        ("KeyError: 'val_acc'", "1.15", "2.0", False),
    ],
)
def test_a_release_cures_it(remedy, error, has, lacks, keras_2):
    found = remedy(error)
    assert has in found.releases and lacks not in found.releases and found.keras_2 == keras_2


def test_a_name_of_an_old_standalone_keras(remedy):
    found = remedy("AttributeError: module 'keras.layers' has no attribute 'Merge'")
    assert (found.packages, found.releases) == (("keras==2.1.6",), ("1.15",))


def test_a_model_of_a_newer_keras(remedy):
    found = remedy("ValueError: Unrecognized keyword arguments: ['batch_shape']", release="2.15.1")
    assert found.releases[0] == "2.16"


@pytest.mark.parametrize(
    "error",
    [
        "ValueError: Invalid filepath extension for saving. Please add either a `.keras` extension",
        "ValueError: The `save_format` argument is deprecated in Keras 3. Please remove this argument and pass",
        "ValueError: The filename must end in `.weights.h5`. Received: filepath=a.h5",
        "ValueError: The filepath provided must end in `.keras` (Keras model format).",
        "ValueError: Argument(s) not recognized: {'lr': 1.0}",
        "ValueError: Could not deserialize 'keras.metrics.mse' because it is not a KerasSaveable subclass",
        "ValueError: Argument `name` must be a string and cannot contain character `/`. Received: name=a/b",
        "AttributeError: 'Sequential' object has no attribute 'fit_generator'",
        "AttributeError: `dense` is not available with Keras 3.",
        "TypeError: Trainer.fit() got an unexpected keyword argument 'workers'",
        "TypeError: ModelCheckpoint.__init__() got an unexpected keyword argument 'period'",
    ],
)
def test_keras_2_code_under_keras_3(remedy, error):
    found = remedy(error)
    assert found.keras_2 and found.releases[-1] == "2.15"
    assert recognise(error)[0].code == "keras-3-needs-tf-keras"


@pytest.mark.parametrize(
    "error",
    [
        "ZeroDivisionError: division by zero",
        "FileNotFoundError: [Errno 2] No such file or directory: 'import pandas.csv'",
        "ModuleNotFoundError: No module named 'wrapt_of_my_own'",
        "ModuleNotFoundError: No module named 'cv2'",
        "ModuleNotFoundError: No module named 'pandas.gone'",
        "ModuleNotFoundError: No module named 'tensorflow'",
        "AttributeError: module 'tensorflow' has no attribute 'functin'",
        "AttributeError: module 'numpy' has no attribute 'float'.",
        "Could not load dynamic library 'libcuda.so.1'; dlerror: libcuda.so.1: cannot open shared object file",
    ],
)
def test_nothing_cures_it(remedy, error):
    assert remedy(error, "opencv-python-headless==4.9", "pandas==2.0", "numpy==1.23.5") is None
