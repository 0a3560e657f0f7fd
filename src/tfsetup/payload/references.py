"""The models of the training checks, in NumPy and double precision. A fault of TensorFlow cannot reach these."""

from __future__ import annotations

import functools
from typing import Any, Callable, NamedTuple

import numpy as np

from .judging import convolve, random

BATCH = 4
IMAGE_SHAPE, FILTERS, CLASSES = (6, 6, 3), 8, 2
SEQUENCE_LENGTH, VOCABULARY, EMBEDDING_SIZE, LSTM_UNITS = 5, 6, 4, 4
TOKEN_SIZE, HEADS, HEAD_SIZE = 6, 2, 4
# With these images no ReLU is near its bend and no pool near a tie, where rounding would change the gradient by much.
_IMAGE_SEED = 4168
_BATCH_NORM_EPSILON = 1e-3
_STEP = 1e-7


class Reference(NamedTuple):
    """A model's weights in the order of Keras, one batch, and what Keras must make of them."""

    weights: list[Any]
    inputs: Any
    targets: Any
    predictions: Any
    loss: float
    gradients: list[Any]


def _weights(*shapes: tuple[int, ...]) -> list[Any]:
    return [random(*shape, seed=index) / 2 for index, shape in enumerate(shapes)]


def _reference(forward: Callable[..., Any], weights: list[Any], inputs: Any) -> Reference:
    """The loss is the mean squared error. Its gradients come from moving each weight a little."""
    exact = [weight.astype(np.float64) for weight in weights]
    predictions = forward(inputs, exact, training=False)
    targets = random(*predictions.shape)

    def loss() -> float:
        return float(np.mean((forward(inputs, exact, training=True) - targets) ** 2))

    unmoved = loss()
    gradients = [np.zeros(weight.shape) for weight in exact]
    for weight, gradient in zip(exact, gradients):
        for index, value in enumerate(weight.flatten()):
            weight.flat[index] = value + _STEP
            gradient.flat[index] = (loss() - unmoved) / _STEP
            weight.flat[index] = value
    return Reference(weights, inputs, targets, predictions, unmoved, gradients)


def _cnn(images: Any, weights: list[Any], training: bool) -> Any:
    filters, bias, scale, offset, mean, variance, kernel, last_bias = weights
    features = np.maximum(convolve(images, filters) + bias, 0)
    pooled = features.reshape(BATCH, 2, 2, 2, 2, FILTERS).max(axis=(2, 4))
    if training:
        mean, variance = pooled.mean(axis=(0, 1, 2)), pooled.var(axis=(0, 1, 2))
    normalised = (pooled - mean) / np.sqrt(variance + _BATCH_NORM_EPSILON) * scale + offset
    return normalised.reshape(BATCH, -1) @ kernel + last_bias


@functools.lru_cache(maxsize=None)
def cnn() -> Reference:
    per_filter = [(FILTERS,)] * 5
    weights = _weights((3, 3, IMAGE_SHAPE[2], FILTERS), *per_filter, (2 * 2 * FILTERS, CLASSES), (CLASSES,))
    weights[5] = 1 + weights[5] ** 2  # a variance
    return _reference(_cnn, weights, random(BATCH, *IMAGE_SHAPE, seed=_IMAGE_SEED))


def _lstm(words: Any, weights: list[Any], training: bool) -> Any:
    embeddings, kernel, recurrent_kernel, bias = weights
    output = cell = np.zeros((BATCH, LSTM_UNITS))
    for column in words.T:
        gates = (embeddings[column] @ kernel + output @ recurrent_kernel + bias).reshape(BATCH, 4, LSTM_UNITS)
        let_in, keep, _, let_out = 1 / (1 + np.exp(-gates.swapaxes(0, 1)))
        cell = keep * cell + let_in * np.tanh(gates[:, 2])
        output = let_out * np.tanh(cell)
    return output


@functools.lru_cache(maxsize=None)
def lstm() -> Reference:
    gates = 4 * LSTM_UNITS
    weights = _weights((VOCABULARY, EMBEDDING_SIZE), (EMBEDDING_SIZE, gates), (LSTM_UNITS, gates), (gates,))
    words = np.arange(BATCH * SEQUENCE_LENGTH, dtype=np.int32).reshape(BATCH, -1) % VOCABULARY
    return _reference(_lstm, weights, words)


def _attention(tokens: Any, weights: list[Any], training: bool) -> Any:
    query, key, value = (np.einsum("btd,dhk->bthk", tokens, weights[at]) + weights[at + 1] for at in (0, 2, 4))
    scores = np.exp(np.einsum("bthk,bshk->bhts", query, key) / HEAD_SIZE**0.5)
    mixed = np.einsum("bhts,bshk->bthk", scores / scores.sum(axis=-1, keepdims=True), value)
    return np.einsum("bthk,hkd->btd", mixed, weights[6]) + weights[7]


@functools.lru_cache(maxsize=None)
def attention() -> Reference:
    projections = [(TOKEN_SIZE, HEADS, HEAD_SIZE), (HEADS, HEAD_SIZE)] * 3
    weights = _weights(*projections, (HEADS, HEAD_SIZE, TOKEN_SIZE), (TOKEN_SIZE,))
    return _reference(_attention, weights, random(BATCH, SEQUENCE_LENGTH, TOKEN_SIZE))
