"""What qualification runs in a venv's own Python, unactivated: `python trials.py NAME`. Runs on Python 3.7."""

import ctypes
import glob
import importlib.util
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import urllib.request

import numpy as np
import tensorflow as tf

RELEASE = tuple(int(part) for part in tf.__version__.split(".")[:2])
_NEEDED = {"cudart", "cublas", "cufft", "cusolver", "cusparse", "cudnn"}
_NEEDED |= {"cublasLt"} if RELEASE >= (2, 1) else set()
# Each makes cuDNN load one of its parts, in the way that it does for a convolution.
_VERSION_CHECKS = {
    "7": (),
    "8": ("OpsInfer", "OpsTrain", "CnnInfer", "CnnTrain", "AdvInfer", "AdvTrain"),
    "9": ("Graph", "Ops", "Cnn", "Adv"),
}


def _loaded(names: str) -> "dict[str, str]":
    """The path of each library whose name matches. All must be the venv's."""
    with open("/proc/self/maps") as maps:
        paths = {line.split(None, 5)[-1].strip() for line in maps}
    matches = [match for match in (re.match(rf".*/lib({names})\.so[.\d]*$", path) for path in paths) if match]
    foreign = [match[0] for match in matches if not match[0].startswith(os.path.realpath(sys.prefix))]
    assert not foreign, f"loaded from outside the venv: {foreign}"
    return {match[1]: match[0] for match in matches if "/aliases/" not in match[0]}


def libraries() -> None:
    assert tf.config.experimental.list_physical_devices("GPU"), "TensorFlow lists no GPU"
    missing = _NEEDED - _loaded("|".join(_NEEDED)).keys()
    assert not missing, f"not loaded: {missing}"


def cudnn() -> None:
    """cuDNN aborts the process if it cannot load a part."""
    path = _loaded("cudnn")["cudnn"]
    library, major = ctypes.CDLL(path), path.partition(".so.")[2][0]
    assert str(library.cudnnGetVersion()).startswith(major)
    for part in _VERSION_CHECKS[major]:
        assert getattr(library, f"cudnn{part}VersionCheck")() == 0, part
    parts = glob.glob(os.path.join(os.path.dirname(path), "libcudnn_*"))
    for part in parts:
        if "_engines_" in part or "_heuristic" in part:  # cuDNN 9 loads these only with a real GPU
            ctypes.CDLL(part)
    assert len(_loaded(r"cudnn_\w+")) >= len(_VERSION_CHECKS[major]), _loaded(r"cudnn_\w+")


def xla() -> None:
    """A process keeps the GPU that it first saw, so each capability gets a fork."""
    for capability in os.environ["CAPABILITIES"].split(", "):
        with tempfile.NamedTemporaryFile() as log:
            os.environ.update(STANDIN_CC=capability, STANDIN_LOG=log.name)
            child = multiprocessing.get_context("fork").Process(target=_compile)
            child.start()
            child.join()
        assert child.exitcode == 0, f"XLA failed for {capability}"


def _compile() -> None:
    """The stand-in runs no kernel. What counts is that ptxas made machine code, from PTX that calls libdevice."""
    [gpu] = tf.config.list_physical_devices("GPU")
    seen = tf.config.experimental.get_device_details(gpu)["compute_capability"]
    assert ".".join(map(str, seen)) == os.environ["STANDIN_CC"], seen
    values = tf.constant(np.ones(64, "float32"))
    option = "jit_compile" if RELEASE >= (2, 5) else "experimental_compile"
    with tf.device("GPU:0"):
        result = tf.function(lambda x: tf.sin(x) * tf.math.log1p(x) + x, **{option: True})(values)
    assert "GPU:0" in result.device, result.device
    with open(os.environ["STANDIN_LOG"]) as log:
        assert "module cubin" in log.read(), "XLA gave the driver no machine code"


def session() -> None:
    config = tf.ConfigProto()
    config.gpu_options.per_process_gpu_memory_fraction = 0.4
    product = tf.matmul(tf.constant([[1.0, 2, 3], [4, 5, 6]]), tf.constant([[1.0, 2], [3, 4], [5, 6]]))
    with tf.Session(config=config) as running:
        assert running.run(product).tolist() == [[22, 28], [49, 64]]


def training() -> None:
    """Far less than verification. It uses the packages whose pins differ by Python: NumPy, h5py, protobuf and Keras."""
    _train_and_reload("model.h5")


def _train_and_reload(name: str) -> "tf.keras.Model":
    model = tf.keras.Sequential([tf.keras.Input((1,)), tf.keras.layers.Dense(1)])
    inputs = np.linspace(-1, 1, 320, dtype="float32").reshape(-1, 1)
    model.compile(tf.keras.optimizers.SGD(0.4), "mse")
    model.fit(inputs, 2 * inputs + 1, epochs=4, verbose=0)
    with tempfile.TemporaryDirectory() as folder:
        model.save(os.path.join(folder, name))
        loaded = tf.keras.models.load_model(os.path.join(folder, name), compile=False)
    np.testing.assert_allclose(loaded.predict(inputs, verbose=0), 2 * inputs + 1, atol=0.01)
    return model


def tensorboard() -> None:
    with tempfile.TemporaryDirectory() as logs:
        _write_scalar(logs)
        command = [os.path.join(sys.prefix, "bin", "tensorboard"), "--logdir", logs]
        command += ["--host", "127.0.0.1", "--port", "0", "--reload_interval", "0"]
        if importlib.util.find_spec("tensorboard_data_server"):
            command += ["--load_fast", "false"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
            try:
                tags = _fetch(_address_of(server) + "data/plugin/scalars/tags")
            finally:
                server.kill()
    assert '"loss"' in tags, tags


def _write_scalar(folder: str) -> None:
    if tf.executing_eagerly():
        with tf.summary.create_file_writer(folder).as_default():
            tf.summary.scalar("loss", 0.5, step=1)
            tf.summary.flush()
    else:
        with tf.Session() as session, tf.summary.FileWriter(folder) as writer:
            writer.add_summary(session.run(tf.summary.scalar("loss", 0.5)), 1)


def _address_of(server: "subprocess.Popen[str]") -> str:
    for line in server.stdout or ():
        sys.stderr.write(line)
        match = re.search(r"http://127\.0\.0\.1:\d+/", line)
        if match:
            return match[0]
    raise AssertionError("TensorBoard did not start")


def _fetch(url: str) -> str:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as reply:
        return str(reply.read().decode())


def legacy_keras() -> None:
    model = _train_and_reload("saved-model")
    assert type(model).__module__.startswith("tf_keras"), f"tf.keras is {type(model).__module__}"


if __name__ == "__main__":
    trials = (libraries, cudnn, xla, session, training, tensorboard, legacy_keras)
    {trial.__name__.replace("_", "-"): trial for trial in trials}[sys.argv[1]]()
