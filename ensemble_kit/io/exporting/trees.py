"""A sum of trees as one `TreeEnsembleRegressor`, with the precision of doubles."""

from typing import Any

import numpy as np
from onnx import TensorProto

from ensemble_kit.core.tree_sum import Part
from ensemble_kit.data.encoding import Encoding
from ensemble_kit.io.exporting.graph import Graph, NotExportable
from ensemble_kit.io.exporting.inputs import Inputs
from ensemble_kit.trees.shap.explainer import Term
from ensemble_kit.trees.tree import Tree

MAX_NODES = 20_000_000  # At up to about 100 bytes each, they fill the 2 GB that a protocol buffer can hold.
_ENTRIES_PER_NODE = 100  # So many bytes of a set's table count as a node.
_LONGEST_CHAIN = 32

#: A row goes to `low` if its value in `line` is at most `threshold`, or is missing and `missing_low`.
_NODE = np.dtype([(name, "i8") for name in ("line", "low", "high", "missing_low")] + [("threshold", "f8")])


def add_trees(graph: Graph, inputs: Inputs, part: Part, n_outputs: int) -> str:
    """(n, n_outputs) doubles: the sum of the part's trees."""
    lines = _Lines(inputs, part)
    lines.reserve(sum(2 * len(term.tree.splits) + 1 for term in part.terms))
    by_tree = [_nodes(term.tree, lines) for term in part.terms]
    sizes, nodes = list(map(len, by_tree)), np.concatenate(by_tree)
    unit = _unit(part.terms, n_outputs)
    leaves = [_leaves(number, term, unit) for number, term in enumerate(part.terms)]
    trees, leaf_nodes, outputs, values = map(np.concatenate, zip(*leaves, strict=True))
    # The operator adds in doubles, but returns floats. So each output is two: a whole number of units,
    # which a float holds exactly, and the fractions.
    whole = values.round()
    sums = graph.apply(
        "TreeEnsembleRegressor",
        graph.apply("Concat", *lines.tensors, axis=1),
        n_targets=2 * n_outputs,
        nodes_treeids=np.repeat(np.arange(len(sizes)), sizes),
        nodes_nodeids=np.concatenate(list(map(np.arange, sizes))),
        nodes_modes=[b"BRANCH_LEQ" if low else b"LEAF" for low in nodes["low"].tolist()],
        nodes_featureids=nodes["line"],
        nodes_values_as_tensor=nodes["threshold"],
        nodes_truenodeids=nodes["low"],
        nodes_falsenodeids=nodes["high"],
        nodes_missing_value_tracks_true=nodes["missing_low"],
        target_treeids=trees.repeat(2),
        target_nodeids=leaf_nodes.repeat(2),
        target_ids=np.column_stack([outputs, outputs + n_outputs]).ravel(),
        target_weights_as_tensor=np.column_stack([whole, values - whole]).ravel(),
    )
    halves = graph.apply("Reshape", graph.apply("Cast", sums, to=TensorProto.DOUBLE), [0, 2, n_outputs])
    return graph.apply("Mul", graph.apply("ReduceSum", halves, [1], keepdims=0), unit)


def _unit(terms: list[Term], n_outputs: int) -> np.ndarray:
    """For each output, a power of two of which no sum of leaves has more than 2**23."""
    bounds = np.zeros(n_outputs)
    for term in terms:
        bounds[term.outputs] += np.abs(term.tree.values * term.weights).max(axis=0)
    return np.ldexp(1.0, np.maximum(np.frexp(bounds)[1] - 23, -1000))


def _leaves(number: int, term: Term, unit: np.ndarray) -> tuple[np.ndarray, ...]:
    """The tree, the node, the output and the value in units, for each value that is not 0."""
    values = term.tree.leaf_values * term.weights / unit[term.outputs]
    is_listed = values != 0
    is_listed[0, 0] = True  # The operator refuses an empty list.
    leaves, columns = np.nonzero(is_listed)
    return (
        np.full(len(leaves), number),
        term.tree.leaf_nodes[leaves],
        term.outputs[columns],
        values[is_listed],
    )


class _Lines:
    """The columns of the operator's input: those that some tree splits."""

    def __init__(self, inputs: Inputs, part: Part) -> None:
        self._inputs, self._part = inputs, part
        self.tensors: list[str] = []
        self._numbers: dict[Any, int] = {}
        self._n_nodes = 0

    def reserve(self, n_nodes: int) -> None:
        self._n_nodes += n_nodes
        if self._n_nodes > MAX_NODES:
            raise NotExportable(
                f"its trees need {self._n_nodes:,} nodes or more, and the limit is {MAX_NODES:,}"
            )

    def number(self, encoding: Encoding, position: int) -> int:
        """The line of a number, of a statistic's grades, or of the positions of a set's categories."""
        key = position, encoding.digest if position in encoding.grades else None
        if key not in self._numbers:
            places = np.arange(self.n_categories(encoding, position) + 1, dtype=float)
            if not encoding.is_set[position]:
                places[-1] = np.nan
            self._numbers[key] = self.add(encoding, position, encoding.grades.get(position, places))
        return self._numbers[key]

    def n_categories(self, encoding: Encoding, position: int) -> int:
        return len(self._part.schema.columns[encoding.features[position]].categories or ())

    def add(self, encoding: Encoding, position: int, table: np.ndarray) -> int:
        """A new line: the column's numbers or, if it has categories, their entries in `table`."""
        own = encoding.features[position]
        feature, column = int(self._part.features[own]), self._part.schema.columns[own]
        if column.categories is None:
            self.tensors.append(self._inputs.numbers(feature))
        else:
            self.tensors.append(self._inputs.look_up(feature, column, table))
        return len(self.tensors) - 1


def _nodes(tree: Tree, lines: _Lines) -> np.ndarray:
    """The tree's own nodes, in their order, and then those that its sets of categories need."""
    splits, encoding = tree.splits, tree.encoding
    nodes, at = np.zeros(2 * len(splits) + 1, dtype=_NODE), splits["node"]
    columns, places = np.unique(splits["column"], return_inverse=True)
    nodes["line"][at] = np.array([lines.number(encoding, column) for column in columns.tolist()])[places]
    nodes["low"][at], nodes["high"][at] = np.arange(1, len(nodes), 2), np.arange(2, len(nodes), 2)
    nodes["threshold"][at], nodes["missing_low"][at] = splits["threshold"], ~splits["missing_right"]
    added: list[Any] = []
    for number, sides in tree.category_sides():
        column, (line, left) = splits["column"][number], nodes[["line", "low"]][at[number]].tolist()
        sides = np.append(sides[: lines.n_categories(encoding, column)], sides[-1]).astype(np.uint8)
        if (
            np.count_nonzero(np.diff(sides)) > _LONGEST_CHAIN
        ):  # It gets a line of its own, which holds the side.
            lines.reserve(len(sides) // _ENTRIES_PER_NODE + 1)
            nodes[at[number]] = lines.add(encoding, column, sides), left, left + 1, 0, 0.5
        else:
            nodes[at[number]], *rest = _chain(sides, line, left, len(nodes) + len(added))
            lines.reserve(len(rest))
            added += rest
    return np.concatenate([nodes, np.array(added, dtype=_NODE)])


def _chain(sides: np.ndarray, line: int, left: int, first_free: int) -> list[Any]:
    """A set as a chain of comparisons, each of which sends off one run of categories that go the same way."""
    ends = np.flatnonzero(np.diff(sides)).tolist() or [len(sides) - 1]
    onward = [*range(first_free, first_free + len(ends) - 1), left + 1 - int(sides[ends[-1]])]
    return [(line, left + int(sides[end]), high, 0, end) for end, high in zip(ends, onward, strict=True)]
