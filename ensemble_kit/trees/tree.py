"""A fitted tree: the one node table that prediction, SHAP, ONNX, rules and model files all read."""

import functools
from collections.abc import Iterator, Mapping

import attrs
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ensemble_kit.data.dataset import Data
from ensemble_kit.data.encoding import MAX_SET_LEVELS, Encoding
from ensemble_kit.data.limits import check_limit
from ensemble_kit.data.schema import Schema
from ensemble_kit.trees.linear_leaves import LinearLeaves
from ensemble_kit.trees.predict.packed import pack_one
from ensemble_kit.trees.records import SPLIT

_MAX_CODE = 2**16 - 1


@attrs.frozen(eq=False)
class Tree:
    """A fitted tree, which is a `Member`. Make one with `from_nodes`, which checks it.

    It is stored as a list of splits. Node 0 is the root, and split i makes nodes 2i + 1 and 2i + 2. The nodes
    that no split divides are the leaves, numbered in ascending order. A row goes right, to the even node, if
    its value in the split's column is above `threshold`, or is missing and `missing_right`.

    A split on a set column has no threshold. It has the next `encoding.n_words[column]` words of `sets`, and
    a row goes right if the bit of its code is set there. `Encoding.codes` gives each category's code.
    """

    encoding: Encoding
    splits: np.ndarray  #: SPLIT records
    sets: np.ndarray  #: uint32 words, lowest bit first
    values: np.ndarray  #: (n_values, n_outputs)
    value_rows: np.ndarray | None  #: (n_leaves,) each leaf's row of `values`, if leaves share rows
    leaf_weights: np.ndarray  #: (n_leaves,) the training weight in each leaf
    gain_unit: float = 1.0  #: `splits["gain"]` times this is the fall in weighted squared error
    #: For quantiles: a random training row of each leaf, less the leaf's values, over `scale`; float32.
    deviations: np.ndarray | None = None
    linear: LinearLeaves | None = attrs.field(default=None, kw_only=True)

    @staticmethod
    def from_nodes(
        schema: Schema | Encoding, *, left: ArrayLike, right: ArrayLike, features: ArrayLike,
        thresholds: ArrayLike, values: ArrayLike, weights: ArrayLike, missing_right: ArrayLike = False,
        categories_right: Mapping[int, ArrayLike] | None = None, gains: ArrayLike = 0.0,
        linear: LinearLeaves | None = None,
    ) -> "Tree":  # fmt: skip
        """A tree from arrays with an entry for each node, in any order but with the root first.

        Parameters
        ----------
        schema : the training rows' `data.schema`. With an `Encoding`, `features` are its columns.
        left, right : a node's children; -1 in a leaf.
        features, thresholds : a row goes right if `data.column(feature)` is above the threshold.
        values : (n_nodes, k) a leaf's output.
        weights : the training weight in a leaf, by which SHAP averages.
        missing_right : whether missing values and unseen categories go right.
        categories_right : for each node that splits a feature of kind "category", the positions of the
            categories that go right.
        gains : how much a split lowered the loss, for `feature_importances_`.
        linear : a linear model in each leaf, with a row for each node.

        Entries that do not apply to a node, such as a leaf's threshold, are ignored.

        >>> from ensemble_kit import DecisionStump
        >>> data = DecisionStump().fit([[0], [1]], [0, 1]).read([[3], [7]])
        >>> Tree.from_nodes(
        ...     data.schema, left=[1, -1, -1], right=[2, -1, -1], features=0, thresholds=5,
        ...     values=[[0], [10], [20]], weights=1,
        ... ).output(data)
        array([[10.],
               [20.]])
        """
        encoding = schema if isinstance(schema, Encoding) else _plain_encoding(schema)
        n_nodes = np.size(left)

        def per_node(name: str, given: ArrayLike, dtype: type) -> np.ndarray:
            array = np.asarray(given)
            if array.shape not in ((), (n_nodes,)) or array.dtype.kind not in (
                "iu" if dtype is int else "biuf"
            ):
                what = "an integer" if dtype is int else "a number"
                raise ValueError(f"`{name}` must hold {what} for each of the {n_nodes} nodes.")
            return np.full(n_nodes, array, dtype)

        children = np.column_stack([per_node("left", left, int), per_node("right", right, int)])
        order = _breadth_first(children)
        is_split = children[order, 0] >= 0
        parents, leaves = order[is_split], order[~is_split]

        columns = per_node("features", features, int)[parents]
        if ((columns < 0) | (columns >= len(encoding.features))).any():
            raise ValueError(f"A split's feature must be from 0 to {len(encoding.features) - 1}.")
        is_set, gains = encoding.is_set[columns], per_node("gains", gains, float)[parents]
        if not np.isfinite(gains).all():
            raise ValueError("The splits' gains must be finite.")
        gain_unit = float(np.abs(gains).max(initial=0)) or 1.0
        splits = np.zeros(len(parents), dtype=SPLIT)
        splits["node"], splits["column"], splits["gain"] = (
            np.flatnonzero(is_split),
            columns,
            gains / gain_unit,
        )
        splits["threshold"] = np.where(is_set, 0, per_node("thresholds", thresholds, float)[parents])
        splits["missing_right"] = per_node("missing_right", missing_right, bool)[parents]
        if np.isnan(splits["threshold"]).any():
            raise ValueError("A split's threshold is NaN. To split off the missing values, use infinity.")
        if (categories_right or {}).keys() != set(parents[is_set].tolist()):
            raise ValueError(
                "`categories_right` must list exactly the nodes that split a feature of kind 'category': "
                f"{sorted(parents[is_set].tolist())[:20]}."
            )
        sets = [
            _set_words(encoding, int(split["column"]), (categories_right or {})[node], split["missing_right"])
            for node, split in zip(parents[is_set].tolist(), splits[is_set], strict=True)
        ]

        values, weights = np.asarray(values, dtype=float), per_node("weights", weights, float)[leaves]
        if values.ndim != 2 or len(values) != n_nodes or not values.size:
            raise ValueError(f"`values` must have the shape ({n_nodes}, k), not {values.shape}.")
        values = np.ascontiguousarray(values[leaves])
        if not (np.isfinite(values).all() and np.isfinite(weights).all() and weights.min() >= 0):
            raise ValueError("The leaves' values and weights must be finite, and no weight may be negative.")
        if linear is not None:
            linear = _linear_leaves(linear, leaves, n_nodes, values.shape[1], encoding)
        words = np.concatenate([np.empty(0, dtype=np.uint32), *sets])
        return Tree(encoding, splits, words, values, None, weights, gain_unit, linear=linear)

    # What makes it a member.

    def output(self, data: Data) -> np.ndarray:
        return pack_one(self).output(data)

    def as_trees(self, schema: Schema) -> list["Tree"]:
        return [self]

    def importances(self, n_features: int) -> np.ndarray:
        """The gain of the splits on each feature."""
        return np.bincount(self.split_features, self.splits["gain"], n_features) * self.gain_unit

    def training_output(self, data: Data, encoding: Encoding, statistics: np.ndarray) -> np.ndarray:
        """`output` for training rows: by their cross-fitted statistics, if those are what it learned from."""
        is_own = len(statistics) and self.encoding.digest == encoding.digest
        return pack_one(self).output(data, statistics if is_own else None)

    # Its structure.

    @property
    def n_outputs(self) -> int:
        return self.values.shape[1]

    @property
    def n_leaves(self) -> int:
        return len(self.splits) + 1

    @property
    def split_features(self) -> np.ndarray:
        return self.encoding.features[self.splits["column"]]

    @property
    def used_features(self) -> np.ndarray:
        """Those of the splits and of any linear leaves, ascending."""
        linear = self.linear.features[self.linear.features >= 0] if self.linear else np.empty(0, dtype=int)
        return np.union1d(self.split_features, linear)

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

    def apply(self, data: Data) -> np.ndarray:
        """The node that each row ends in."""
        return self.with_leaf_numbers(self.leaf_nodes).output(data)[:, 0].astype(np.intp)

    def decision_path(self, data: Data) -> sparse.csr_matrix:
        """(n, n_nodes) 1 for each node that a row passes through."""
        rows, nodes = [np.arange(len(data))], [self.apply(data)]
        while (has_parent := nodes[-1] > 0).any():
            rows.append(rows[-1][has_parent])
            nodes.append(self.splits["node"][(nodes[-1][has_parent] - 1) // 2])
        entries = np.concatenate(rows), np.concatenate(nodes)
        return sparse.csr_matrix(
            (np.ones_like(entries[0]), entries), shape=(len(data), 2 * self.n_leaves - 1)
        )

    # The same splits, with other leaves.

    def with_leaf_numbers(self, numbers: np.ndarray) -> "Tree":
        return attrs.evolve(self, values=numbers[:, None].astype(float), value_rows=None, linear=None)

    def times(self, matrix: np.ndarray) -> "Tree":
        """The tree whose output is `output @ matrix`."""
        linear = self.linear and attrs.evolve(self.linear, coefficients=self.linear.coefficients @ matrix)
        return attrs.evolve(self, values=self.values @ matrix, linear=linear)

    @property
    def scale(self) -> float:
        return float(np.abs(self.values).max()) or 1.0

    def as_examples(self) -> "Tree":
        """The tree whose leaves give the target of one of their training rows."""
        if self.deviations is None:
            return self
        return attrs.evolve(self, values=self.values + self.deviations.astype(float) * self.scale)


def constant_tree(schema: Schema, values: ArrayLike) -> Tree:
    """A single leaf."""
    return Tree.from_nodes(
        schema, left=[-1], right=[-1], features=0, thresholds=0, values=np.reshape(values, (1, -1)), weights=1
    )


def _plain_encoding(schema: Schema) -> Encoding:
    """One column for each feature. Trees of one schema share it."""
    categorical = ((j, column) for j, column in schema.not_numbers.items() if column.kind == "category")
    return _encoding_for(len(schema), tuple((j, len(column.categories or ())) for j, column in categorical))


@functools.lru_cache(maxsize=8)
def _encoding_for(n_features: int, n_categories: tuple[tuple[int, int], ...]) -> Encoding:
    codes = {
        feature: np.append(np.arange(1, count + 1).clip(max=_MAX_CODE), 0).astype(np.uint16)
        for feature, count in n_categories
        if count > MAX_SET_LEVELS
    }
    features = np.arange(n_features)
    return Encoding(features, np.isin(features, [feature for feature, _ in n_categories]), {}, codes)


def _breadth_first(children: np.ndarray) -> np.ndarray:
    """The nodes in the order in which a `Tree` numbers them."""
    is_split = children[:, 0] >= 0
    linked = children[is_split].ravel()
    levels = [np.zeros(1, dtype=np.intp)]
    # No node has two parents and the root has none, so the loop ends.
    if np.array_equal(np.sort(linked), np.arange(1, len(children))) and (children[~is_split] < 0).all():
        while len(parents := levels[-1][is_split[levels[-1]]]):
            levels.append(children[parents].ravel())
        if len(order := np.concatenate(levels)) == len(children):
            return order
    raise ValueError(
        "`left` and `right` do not form a tree: node 0 must reach every other node exactly once, "
        "and a leaf has -1 in both."
    )


def _set_words(encoding: Encoding, column: int, positions: ArrayLike, missing_right: bool) -> np.ndarray:
    codes, positions = encoding.codes(column), np.asarray(positions)
    if codes.max() == _MAX_CODE:
        check_limit(len(codes) - 1, _MAX_CODE, "categories in a feature that a tree splits by sets")
    if positions.size and (
        positions.dtype.kind not in "iu" or positions.min() < 0 or positions.max() >= len(codes) - 1
    ):
        raise ValueError("`categories_right` must hold positions among the feature's categories.")
    bits = np.zeros(32 * encoding.n_words[column], dtype=bool)
    bits[codes[positions.astype(np.intp)]] = True
    bits[0] = missing_right
    return np.packbits(bits, bitorder="little").view("<u4").astype(np.uint32)


def _linear_leaves(
    by_node: LinearLeaves, leaves: np.ndarray, n_nodes: int, n_outputs: int, encoding: Encoding
) -> LinearLeaves:
    arrays = {name: np.asarray(array) for name, array in attrs.asdict(by_node, recurse=False).items()}
    if any(array.shape[:1] != (n_nodes,) for array in arrays.values()):
        raise ValueError(f"Each array of `linear` must have a row for each of the {n_nodes} nodes.")
    features = arrays.pop("features")[leaves]
    linear = LinearLeaves(features=features, **{name: a[leaves].astype(float) for name, a in arrays.items()})
    linear.check(len(leaves), n_outputs, int(encoding.features[-1]) + 1)
    if np.isin(features, encoding.features[encoding.is_set]).any():
        raise ValueError("A linear leaf cannot use a feature of kind 'category'.")
    return linear
