"""The checks that train as users do, through Keras' `fit` and `predict`. Each runs inside `tf.device(device)`."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
from typing import Any, Callable, Iterator

import numpy as np
import tensorflow as tf

from . import references
from .judging import FLOAT32_TOLERANCE, compare, product_tolerance, random, require_on, within
from .references import Reference
from .releases import GRAPH_MODE, RELEASE, host_ops_allowed, is_metal, require_release, value_on
from .reporting import WrongResult, summary_of

# As shares of a layer's largest value. Rounding adds up over the layers, forwards and backwards.
CPU_TOLERANCE, GPU_TOLERANCE, FLOAT16_TOLERANCE = 1e-3, 3e-2, 5e-2
# Dropout's ops all run, and drop nothing, so that the gradients can be compared. `check_dropout` does drop.
_HARMLESS_DROPOUT = 1e-9
_LOSS_SCALE = 64  # the default is so large that the first steps overflow and are skipped


@contextlib.contextmanager
def _naming(part: str) -> Iterator[None]:
    """Says in a failure's message which part failed."""
    try:
        yield
    except Exception as error:
        raise WrongResult(f"{part}: {summary_of(error)}") from error


def _batch(*arrays: Any) -> Any:
    return tf.data.Dataset.from_tensors(arrays)


def _sgd(device: str, rate: float) -> Any:
    """The optimizers of Keras 2.11 always use XLA, which Metal lacks."""
    optimizers = tf.keras.optimizers
    return (optimizers.legacy if RELEASE == (2, 11) and is_metal(device) else optimizers).SGD(rate)


def _compile(model: Any, optimizer: Any, **options: Any) -> None:
    model.compile(optimizer, "mse", **options)
    if not (GRAPH_MODE or hasattr(tf.keras, "ops")):
        # Keras 2 traces the training step twice if the optimizer makes its variables there.
        weights = model.trainable_weights
        optimizer.apply_gradients([(tf.zeros(weight.shape), weight) for weight in weights])


def _train_one_step(device: str, model: Any, reference: Reference, tolerance: float) -> float:
    """Return the largest error. The model has to use SGD at a rate of 1, so that the step is the gradient."""
    model.set_weights(reference.weights)
    batch = _batch(reference.inputs, reference.targets)
    with _naming("predict"):
        errors = [compare(model.predict(batch, verbose=0), reference.predictions, tolerance)]
    with _naming("fit"):
        history = model.fit(batch, verbose=0, shuffle=False).history
        errors.append(compare(history["loss"], [reference.loss], tolerance))
    expected = iter(zip(reference.weights, reference.gradients))
    for layer in (layer for layer in model.layers if layer.weights):
        steps, gradients = [], []
        for weight, after, (before, gradient) in zip(layer.weights, layer.get_weights(), expected):
            if any(weight is trainable for trainable in layer.trainable_weights):
                require_on(device, weight.handle.device)
                steps.extend((before - after).flat)
                gradients.extend(gradient.flat)
        with _naming(f"the gradient of {type(layer).__name__}"):
            errors.append(compare(steps, gradients, tolerance))
    return max(errors)


def _check_model(device: str, build: Callable[[], Any], reference: Reference, *, mixed: bool = False) -> str:
    """With Keras' defaults, and if those mean XLA, again without: the two call cuDNN in different ways."""
    keras = tf.keras
    tolerance = FLOAT16_TOLERANCE if mixed else GPU_TOLERANCE if device.startswith("GPU") else CPU_TOLERANCE

    def optimizer() -> Any:
        plain = _sgd(device, 1.0)
        return keras.mixed_precision.LossScaleOptimizer(plain, initial_scale=_LOSS_SCALE) if mixed else plain

    with host_ops_allowed():
        model = build()
        _compile(model, optimizer())
        if not getattr(model, "jit_compile", False):
            return f"outputs and gradients {within(_train_one_step(device, model, reference, tolerance))}"
        with _naming("with XLA"):
            with_xla = _train_one_step(device, model, reference, tolerance)
        _compile(model, optimizer(), jit_compile=False)
        with _naming("without XLA"):
            without_xla = _train_one_step(device, model, reference, tolerance)
    return f"outputs and gradients {within(max(with_xla, without_xla))}, with XLA and without"


def _cnn(dropout: float) -> Any:
    layers = tf.keras.layers
    return tf.keras.Sequential(
        [
            tf.keras.Input(references.IMAGE_SHAPE),
            layers.Conv2D(references.FILTERS, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.BatchNormalization(),
            layers.Dropout(dropout, seed=1),
            layers.Flatten(),
            layers.Dense(references.CLASSES, dtype="float32"),
        ]
    )


def check_cnn(device: str) -> str:
    return _check_model(device, functools.partial(_cnn, _HARMLESS_DROPOUT), references.cnn())


def check_mixed_precision(device: str) -> str:
    require_release(2, 4)
    tf.keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        # float16 has too few values for a rate that drops nothing.
        return _check_model(device, functools.partial(_cnn, 0.0), references.cnn(), mixed=True)
    finally:
        tf.keras.mixed_precision.set_global_policy("float32")


def check_lstm(device: str) -> str:
    """A model of its own, since Keras turns XLA off for any model that has cuDNN's LSTM."""

    def build() -> Any:
        return tf.keras.Sequential(
            [
                tf.keras.Input((references.SEQUENCE_LENGTH,), dtype="int32"),
                tf.keras.layers.Embedding(references.VOCABULARY, references.EMBEDDING_SIZE),
                tf.keras.layers.LSTM(references.LSTM_UNITS, recurrent_activation="sigmoid"),
            ]
        )

    return _check_model(device, build, references.lstm())


def check_attention(device: str) -> str:
    require_release(2, 4)

    def build() -> Any:
        tokens = tf.keras.Input((references.SEQUENCE_LENGTH, references.TOKEN_SIZE))
        attend = tf.keras.layers.MultiHeadAttention(references.HEADS, references.HEAD_SIZE)
        return tf.keras.Model(tokens, attend(tokens, tokens))

    return _check_model(device, build, references.attention())


def check_dropout(device: str) -> str:
    values = random(64, 64)
    with host_ops_allowed():
        dropped = value_on(device, tf.keras.layers.Dropout(0.25, seed=1)(tf.constant(values), training=True))
    kept = dropped != 0
    if not 0.7 < kept.mean() < 0.8:  # seven standard deviations to either side
        raise WrongResult(f"wrong values: it kept {kept.mean():.0%} of them in place of 75%")
    compare(dropped[kept], values[kept] / 0.75, FLOAT32_TOLERANCE)
    return f"kept {kept.mean():.0%} of the values at a rate of 0.25, and scaled them"


def _dense_model(device: str) -> Any:
    keras, activation = tf.keras, "tanh" if is_metal(device) else "relu"  # `check_dense_relu` shows Metal's fault
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(16, activation), keras.layers.Dense(1)])
    model.set_weights([random(*weight.shape) / 4 for weight in model.get_weights()])
    return model


def _dense_in_numpy(model: Any, inputs: Any) -> Any:
    first, first_bias, second, second_bias = model.get_weights()
    hidden = inputs @ first + first_bias
    is_relu = model.layers[-2].activation.__name__ == "relu"
    return (np.maximum(hidden, 0) if is_relu else np.tanh(hidden)) @ second + second_bias


def check_keras(device: str) -> str:
    inputs = random(64, 4)
    targets = np.abs(inputs[:, :1]) + inputs[:, 1:2]
    with host_ops_allowed():
        model = _dense_model(device)
        before = float(np.mean((_dense_in_numpy(model, inputs) - targets) ** 2))
        _compile(model, _sgd(device, 0.05))
        model.fit(_batch(inputs, targets).repeat(20), verbose=0, shuffle=False)
        trained = _dense_in_numpy(model, inputs)
        after = float(np.mean((trained - targets) ** 2))
        if not after < before / 2:
            raise WrongResult(f"the loss did not fall: from {before:.3g} to {after:.3g}")
        model.save("model.keras")
        # On Apple silicon, Keras 2.13 cannot load the optimizer that it saved.
        loaded = tf.keras.models.load_model("model.keras", compile=RELEASE != (2, 13))
        with _naming("predict, after saving and loading"):
            compare(loaded.predict(_batch(inputs, targets), verbose=0), trained, product_tolerance(device))
    return f"loss fell from {before:.2f} to {after:.2f}; saved and loaded"


def check_keras_2(device: str) -> str:
    """The other checks train through tf.keras, so they hold for every spelling that gives the same classes."""
    version = importlib.import_module("keras").__version__
    if not version.startswith("2."):
        legacy = os.environ.get("TF_USE_LEGACY_KERAS")
        raise WrongResult(f"`import keras` gives Keras {version}, not Keras 2, with TF_USE_LEGACY_KERAS={legacy}")
    for name in ("keras.layers", "tensorflow.keras.layers"):
        if importlib.import_module(name).Dense is not tf.keras.layers.Dense:
            raise WrongResult(f"{name} and tf.keras.layers are not the same Keras")
    return f"`import keras` and tf.keras are both Keras {version}"


def check_saved_model(device: str) -> str:
    inputs, folder = random(64, 4), f"exported-{device.replace(':', '-')}"
    with host_ops_allowed():
        model = _dense_model(device)
        expected = _dense_in_numpy(model, inputs)
        served = _serve_from_a_graph(model, folder, inputs) if GRAPH_MODE else _serve(model, folder, inputs)
    return f"exported and loaded; {within(compare(served, expected, product_tolerance(device)))}"


def _serve(model: Any, folder: str, inputs: Any) -> Any:
    if hasattr(model, "export"):
        model.export(folder)
    else:
        tf.saved_model.save(model, folder)
    loaded = tf.saved_model.load(folder)
    [served] = loaded.signatures["serving_default"](tf.constant(inputs)).values()
    return served.numpy()


def _serve_from_a_graph(model: Any, folder: str, inputs: Any) -> Any:
    tf.saved_model.simple_save(tf.keras.backend.get_session(), folder, {"x": model.input}, {"y": model.output})
    with tf.Session(graph=tf.Graph(), config=tf.ConfigProto(allow_soft_placement=True)) as session:
        signature = tf.saved_model.load(session, ["serve"], folder).signature_def["serving_default"]
        return session.run(signature.outputs["y"].name, {signature.inputs["x"].name: inputs})
