"""Trains a dense network by AdamW (Loshchilov and Hutter, 2019), in float32.

The activation is `(x + x² / √(x² + 1)) / 2`. It has the shape of SiLU, and needs no exponential.
"""

import numpy as np
from numpy import float32 as single

from ensemble_kit.jit.compiling import kernel
from ensemble_kit.jit.library_threads import limit_libraries
from ensemble_kit.jit.parallel import check_cancelled

_RATE, _DECAY, _WARM_UP_STEPS = 0.006, 0.1, 30
_BATCH_ROWS = 128


def train(
    start: list[np.ndarray], inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray, classifies: bool,
    n_epochs: int, random: np.random.Generator,
) -> list[np.ndarray]:  # fmt: skip
    """The layers, each (n_inputs + 1, n_units), as a moving average over the last steps.

    The rate is level for the first half of the steps, and then falls to 0.
    """

    def as_layers(flat: np.ndarray) -> list[np.ndarray]:
        parts = np.split(flat, np.cumsum([layer.size for layer in start])[:-1])
        return [part.reshape(layer.shape) for part, layer in zip(parts, start, strict=True)]

    state = np.zeros((5, sum(layer.size for layer in start)), dtype=single)  # See `_step`.
    state[0] = np.concatenate([layer.ravel() for layer in start])
    layers, gradients = as_layers(state[0]), as_layers(state[1])
    targets, weights = targets.astype(single, order="C"), (weights / weights.mean()).astype(single)[:, None]
    size = min(len(inputs), int(np.clip(len(inputs) // 16, 16, _BATCH_ROWS)))
    n_batches, step = len(inputs) // size, 0
    slopes = [np.empty((size, layer.shape[1]), dtype=single) for layer in layers[:-1]]
    with limit_libraries():
        for _ in range(n_epochs):
            for rows in random.permutation(len(inputs))[: n_batches * size].reshape(n_batches, size):
                if not step % 32:
                    check_cancelled()
                values = [inputs.take(rows, axis=0)]
                for layer, slope in zip(layers, slopes, strict=False):
                    values.append(values[-1] @ layer[:-1])
                    _activate(values[-1], layer[-1], slope)
                errors = values[-1] @ layers[-1][:-1] + layers[-1][-1]
                if classifies:
                    errors = np.exp(np.maximum(errors - errors.max(axis=1, keepdims=True), -30))
                    errors /= errors.sum(axis=1, keepdims=True)
                errors = (errors - targets.take(rows, axis=0)) * weights.take(rows, axis=0)
                for number in reversed(range(len(layers))):
                    np.matmul(values[number].T, errors, out=gradients[number][:-1])
                    errors.sum(axis=0, out=gradients[number][-1])
                    if number:
                        errors = np.dot(errors, layers[number][:-1].T) * slopes[number - 1]
                step += 1
                rate = _RATE * min(step / _WARM_UP_STEPS, 1, 2 - 2 * step / (n_epochs * n_batches))
                newest_share = max(min(1 / n_batches, 0.02), 5 / (step + 4))
                _step(state, rate, 1 / (1 - 0.99**step), newest_share)
    return as_layers(state[4])


@kernel
def _activate(sums: np.ndarray, biases: np.ndarray, slopes: np.ndarray) -> None:
    """Add the biases and apply the activation in place, and write its derivative to `slopes`."""
    one, half = single(1), single(0.5)
    for row in range(len(sums)):
        values, own_slopes = sums[row], slopes[row]
        for unit in range(len(biases)):
            value = values[unit] + biases[unit]
            inverse = one / np.sqrt(value * value + one)
            gate = half + half * value * inverse
            values[unit], own_slopes[unit] = value * gate, gate + half * value * inverse * inverse * inverse


@kernel
def _step(state: np.ndarray, rate: float, correction: float, newest_share: float) -> None:
    """Tiny constants keep every number from decaying into the subnormal range, where arithmetic is slow."""
    parameters, gradients, means, squares, averages = state[0], state[1], state[2], state[3], state[4]
    for i in range(len(parameters)):
        gradient = gradients[i] + single(1e-15)
        mean = single(0.9) * means[i] + single(0.1) * gradient
        square = single(0.99) * squares[i] + single(0.01) * gradient * gradient
        change = mean / (np.sqrt(square * single(correction)) + single(1e-7))
        parameter = parameters[i] - single(rate) * (change + single(_DECAY) * parameters[i])
        parameters[i], means[i], squares[i] = parameter, mean, square
        averages[i] += single(newest_share) * (parameter - averages[i])
