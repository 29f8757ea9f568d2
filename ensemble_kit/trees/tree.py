"""A fitted tree: frozen arrays, with none of the training rows."""

from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.data.encoding import Encoding
from ensemble_kit.trees.predict.forest import Forest


@attrs.frozen(eq=False)
class Tree:
    """A list of splits, in the order made. Node 0 is the root, and split i makes nodes 2i + 1 and 2i + 2.

    The nodes that no split divides are the leaves, numbered in ascending order. A row goes right, to the
    even node, if its value in the split's column is above `threshold`, or is missing and `missing_right`.
    A statistic's value is the category's grade, and is never missing.

    A split on a set column has no threshold. It has the next `encoding.n_words[column]` words of `sets`, and
    a row goes right if the bit of its code is set there. `Encoding.codes` gives each category's code.
    """

    encoding: Encoding
    splits: np.ndarray  #: SPLIT records
    sets: np.ndarray  #: uint32 words, lowest bit first
    values: np.ndarray  #: (n_values, n_outputs)
    value_rows: np.ndarray | None  #: (n_leaves,) each leaf's row of `values`, if leaves share rows
    leaf_weights: np.ndarray  #: (n_leaves,) the training weight, or hessian, in each leaf
    gain_unit: float = 1.0  #: `splits["gain"]` times this is the fall in weighted squared error
    #: For quantiles: a random training row of each leaf, less the leaf's values, over `scale`; float32.
    deviations: np.ndarray | None = None

    @property
    def leaf_values(self) -> np.ndarray:
        return self.values if self.value_rows is None else self.values[self.value_rows]

    @property
    def leaf_nodes(self) -> np.ndarray:
        is_leaf = np.ones(2 * len(self.splits) + 1, dtype=bool)
        is_leaf[self.splits["node"]] = False
        return np.flatnonzero(is_leaf)

    def category_sides(self) -> Iterator[tuple[int, np.ndarray]]:
        """For each set split: its number, and whether each category goes right, as in `Encoding.codes`."""
        n_words = self.encoding.n_words[self.splits["column"]]
        stops = np.cumsum(n_words)
        for number in np.flatnonzero(n_words).tolist():
            codes = self.encoding.codes(int(self.splits["column"][number]))
            yield number, self.sets[stops[number] - n_words[number] :][codes >> 5] >> (codes & 31) & 1 > 0

    def output(self, data: Data) -> np.ndarray:
        return Forest.of_one(self).output(data)

    def training_output(self, data: Data, encoding: Encoding, statistics: np.ndarray) -> np.ndarray:
        """`output` for training rows: by their cross-fitted statistics, if those are what it learned from."""
        is_own = len(statistics) and self.encoding.digest == encoding.digest
        return Forest.of_one(self).output(data, statistics if is_own else None)

    def apply(self, data: Data) -> np.ndarray:
        """The node that each row ends in."""
        numbered = attrs.evolve(self, values=self.leaf_nodes[:, None].astype(float), value_rows=None)
        return numbered.output(data)[:, 0].astype(np.intp)

    @staticmethod
    def pack(members: Sequence["Tree"], weights: np.ndarray, votes: bool = False, abreast: int = 1) -> Forest:
        return Forest([tree.as_votes() for tree in members] if votes else members, weights, abreast)

    def importances(self, n_features: int) -> np.ndarray:
        """The gain of the splits on each feature."""
        features = self.encoding.features[self.splits["column"]]
        return np.bincount(features, self.splits["gain"], n_features) * self.gain_unit

    def as_votes(self) -> "Tree":
        """The tree whose leaves give 1 to their top class and 0 to the others."""
        is_top = self.values.argmax(axis=1)[:, None] == np.arange(self.values.shape[1])
        return attrs.evolve(self, values=is_top.astype(float))

    @property
    def scale(self) -> float:
        return float(np.abs(self.values).max()) or 1.0

    def as_examples(self) -> "Tree":
        """The tree whose leaves give the target of one of their training rows."""
        return (
            self
            if self.deviations is None
            else attrs.evolve(self, values=self.values + self.deviations.astype(float) * self.scale)
        )
