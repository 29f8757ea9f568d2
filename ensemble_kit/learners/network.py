"""A small neural network for tables, which `AutoEnsemble` blends with its trees.

Each number enters as ramps between its quantiles (the piecewise linear encoding of Gorishniy et al., 2022),
so the network can follow a sharp bend, and its output stays bounded outside the training range.
"""

import itertools
import math

import attrs
import numpy as np
from scipy import sparse
from scipy.special import softmax

from ensemble_kit.core.exporting import OnnxTable, Tensor
from ensemble_kit.data.numeric import NumericEncoding
from ensemble_kit.jit.compiling import kernel
from ensemble_kit.jit.parallel import blocks, check_cancelled
from ensemble_kit.learners.backpropagation import train
from ensemble_kit.losses import Link
from ensemble_kit.protocols import Data, Task

_WIDTHS = 64, 64, 64
_MOST_RAMPS = 768
_BLOCK_ROWS = 4096


@attrs.frozen(eq=False)
class Ramps:
    """Inputs that each rise from 0 to 1 as an encoded column goes from `lows` to `highs`."""

    encoding: NumericEncoding
    columns: np.ndarray  #: (n_ramps,)
    lows: np.ndarray
    highs: np.ndarray

    def of(self, numbers: np.ndarray) -> np.ndarray:
        """(n, n_ramps)"""
        with np.errstate(over="ignore"):
            return ((numbers.take(self.columns, axis=1) - self.lows) / (self.highs - self.lows)).clip(0, 1)


@attrs.frozen(eq=False)
class NetworkMember:
    """The mean of several networks of one shape."""

    ramps: Ramps
    layers: tuple[np.ndarray, ...]  #: each (n_networks, n_inputs + 1, n_outputs), with the biases last
    classifies: bool

    def output(self, data: Data) -> np.ndarray:
        numbers = _encoded(data, self.ramps.encoding)
        n_networks, total = len(self.layers[0]), np.zeros((len(data), self.layers[-1].shape[2]))
        for rows in blocks(len(data), _BLOCK_ROWS):
            check_cancelled()
            inputs = self.ramps.of(numbers[rows])
            for network in zip(*self.layers, strict=True):
                values = inputs
                for number, layer in enumerate(network, 1):
                    values, before = np.empty((len(values), layer.shape[1])), values
                    _apply_layer(before, layer, number < len(network), values)
                total[rows] += softmax(values, axis=1) if self.classifies else values
        return total / n_networks

    def write_onnx(self, table: OnnxTable) -> Tensor:
        apply, ramps, width = table.apply, self.ramps, self.layers[-1].shape[2]
        encoded = table.encoded(ramps.encoding)
        numbers = apply("Concat", *map(encoded.column, ramps.columns.tolist()), axis=1)
        shares = apply("Div", apply("Sub", numbers, ramps.lows), ramps.highs - ramps.lows)
        inputs, total = apply("Min", apply("Max", shares, 0.0), 1.0), np.zeros(width)
        for network in zip(*self.layers, strict=True):
            values = inputs
            for number, layer in enumerate(network, 1):
                values = apply("Add", apply("MatMul", values, layer[:-1]), layer[-1])
                if number < len(network):
                    squares = apply("Mul", values, values)
                    bend = apply("Div", squares, apply("Sqrt", apply("Add", squares, 1.0)))
                    values = apply("Mul", apply("Add", values, bend), 0.5)
            output = table.linked(Tensor(values, width), Link("softmax") if self.classifies else None)
            total = apply("Add", total, output.name)  # type: ignore[assignment]
        return Tensor(apply("Div", total, float(len(self.layers[0]))), width)

    def importances(self, n_features: int) -> np.ndarray:
        """The squares of the first layer's weights, summed over a column's ramps."""
        ramps = self.ramps
        by_column = np.zeros((len(ramps.encoding.features), *self.layers[0].shape[::2]))
        np.add.at(by_column, ramps.columns, self.layers[0][:, :-1].swapaxes(0, 1))
        return np.bincount(ramps.encoding.features, np.square(by_column).sum(axis=(1, 2)), n_features)


@kernel
def _apply_layer(inputs: np.ndarray, layer: np.ndarray, is_hidden: bool, out: np.ndarray) -> None:
    """Unlike BLAS, it adds a row's terms in the same order in any batch."""
    biases = layer[len(layer) - 1]
    for row in range(len(inputs)):
        sums = out[row]
        for unit in range(len(sums)):
            sums[unit] = biases[unit]
        for position in range(inputs.shape[1]):
            value, weights = inputs[row, position], layer[position]
            if value != 0:
                for unit in range(len(sums)):
                    sums[unit] += value * weights[unit]
        if is_hidden:  # The activation of `backpropagation`.
            for unit in range(len(sums)):
                square = sums[unit] * sums[unit]
                sums[unit] = 0.5 * (sums[unit] + square / math.sqrt(square + 1))


def _encoded(data: Data, encoding: NumericEncoding) -> np.ndarray:
    numbers = encoding.transform(data)
    return numbers.toarray() if sparse.issparse(numbers) else numbers  # type: ignore[union-attr]


@attrs.frozen(eq=False)
class Network:
    """A fast learner of the data's own classes, by log loss, or its own values, by squared error."""

    n_ramps: int  #: the most for one number
    n_epochs: int = 10
    n_networks: int = 1
    #: (n_features,) how much each matters. One that matters less starts smaller and is learned more slowly.
    importances: np.ndarray | None = None

    def prepare(self, data: Data) -> "NetworkTrainer":
        return NetworkTrainer(self, data)


class NetworkTrainer:
    def __init__(self, settings: Network, data: Data) -> None:
        self.settings, self.data = settings, data
        encoding = NumericEncoding.fit(data)
        numbers = _encoded(data, encoding)
        shares = np.ones(len(data.schema)) if settings.importances is None else settings.importances
        shares = shares / (shares.sum() or 1) + 0.02 / len(shares)
        sizes = np.sqrt(shares / shares.mean())[encoding.features]
        self.ramps, self.scales = _plan_ramps(encoding, numbers, sizes, settings.n_ramps)
        self.inputs = np.empty((len(data), len(self.scales)), dtype=np.float32)
        for rows in blocks(len(data), _BLOCK_ROWS):
            check_cancelled()
            self.inputs[rows] = self.ramps.of(numbers[rows]) * self.scales
        self.centres = self.inputs.mean(axis=0, dtype=float)
        self.inputs -= self.centres

    def fit_member(self, task: Task, out: np.ndarray | None = None, n_epochs: int = 0) -> NetworkMember:
        """`n_epochs` replaces the learner's."""
        classifies, targets = self.data.classes is not None, task.targets
        mean = np.average(targets, axis=0, weights=task.weights)
        spread = np.sqrt(np.average(np.square(targets - mean), axis=0, weights=task.weights))
        if not classifies:
            targets = (targets - mean) / np.where(spread > 0, spread, 1)
        networks = []
        for number in range(self.settings.n_networks):
            random = np.random.default_rng([task.seed, number])
            start = self._start(np.log(mean + 1e-6) if classifies else 0 * mean, random)
            epochs = n_epochs or self.settings.n_epochs
            networks.append(train(start, self.inputs, targets, task.weights, classifies, epochs, random))
        layers = tuple(np.array(same, dtype=float) for same in zip(*networks, strict=True))
        # The first and last layers take in the scaling of the inputs and of the targets.
        layers[0][:, -1] -= (self.centres[:, None] * layers[0][:, :-1]).sum(axis=1)
        layers[0][:, :-1] *= self.scales[:, None]
        if not classifies:
            layers[-1][:] *= spread
            layers[-1][:, -1] += mean
        member = NetworkMember(self.ramps, layers, classifies)
        if out is not None:
            out[:] = member.output(self.data)
        return member

    def _start(self, constant: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
        """A column's ramps start with equal weights, so the network starts smooth."""
        sizes = len(self.scales), *_WIDTHS, len(constant)
        layers = [np.zeros((n_inputs + 1, n_units)) for n_inputs, n_units in itertools.pairwise(sizes)]
        by_column = random.normal(size=(len(self.ramps.encoding.features), _WIDTHS[0]))
        layers[0][:-1] = by_column[self.ramps.columns] * 0.7 / math.sqrt(len(self.data.schema))
        layers[0][-1] = random.normal(scale=0.3, size=_WIDTHS[0])
        for layer in layers[1:-1]:
            layer[:-1] = random.normal(size=layer[:-1].shape) / math.sqrt(len(layer))
        layers[-1][-1] = constant
        return layers


def _plan_ramps(
    encoding: NumericEncoding, numbers: np.ndarray, sizes: np.ndarray, most: int
) -> tuple[Ramps, np.ndarray]:
    """The ramps, and what each is multiplied by so that a number's add up to a spread of its `sizes`."""
    is_number = np.isnan(encoding.marks)
    most = max(1, min(most, _MOST_RAMPS // max(is_number.sum(), 1)))
    found: list[tuple[float, ...]] = []  # The column, low, high and scale of each.
    for column in np.argsort(-sizes, kind="stable").tolist():
        knots, steps = np.array([0.0, 1.0]), np.ones(1)
        if is_number[column]:
            levels = np.linspace(0.001, 0.999, math.ceil(most * min(sizes[column], 1)) + 1)
            values = numbers[:: max(1, len(numbers) // 10_000), column]
            knots = np.unique(np.quantile(values, levels, method="nearest"))
            if len(knots) < 2:
                knots = np.array([0.0, 1.0]) + knots[0]
            steps = np.diff(knots) / np.ptp(knots) + 1 / (len(knots) - 1)  # Half by value, and half by rank.
            steps /= max(np.interp(values, knots, np.append(0, steps.cumsum())).std(), 0.3)
        found += zip(itertools.repeat(column), knots, knots[1:], steps * sizes[column])
        if len(found) >= _MOST_RAMPS:
            break
    columns, lows, highs, scales = np.array(found).reshape(-1, 4).T.copy()
    return Ramps(encoding, columns.astype(np.intp), lows, highs), scales
