"""A sum of trees as one `TreeEnsembleRegressor`, with the precision of doubles."""

import numpy as np
from onnx import TensorProto

from ensemble_kit.core.exporting import NotExportable
from ensemble_kit.data.encoding import Encoding
from ensemble_kit.io.exporting.inputs import Inputs
from ensemble_kit.trees.linear_leaves import JoinedLeaves
from ensemble_kit.trees.tree import Tree
from ensemble_kit.trees.tree_sum import Term, TreeSum

MAX_NODES = 20_000_000  # At up to about 100 bytes each, they fill the 2 GB that a protocol buffer can hold.
_ENTRIES_PER_NODE = 100  # So many bytes of a set's table count as a node.
_LONGEST_CHAIN = 32

#: A row goes to `low` if its value in `slot` is at most `threshold`, or is missing and `missing_low`.
_NODE = np.dtype([(name, "i8") for name in ("slot", "low", "high", "missing_low")] + [("threshold", "f8")])


def add_tree_sum(inputs: Inputs, total: TreeSum) -> str:
    """(n, k) doubles."""
    apply, constant, parts = inputs.graph.apply, np.zeros(total.n_outputs), []
    for inner, terms in total.by_columns().items():
        parts.append(_add_trees(inputs.inner(inner), terms, total.n_outputs))
        if linear := [term for term in terms if term.tree.linear]:
            parts += _add_slopes(inputs.inner(inner), linear, total.n_outputs)
    for offset in total.offsets:
        values = inputs.inner(offset.inner).column(offset.feature)
        terms_of_offset = apply("Mul", apply("Log", values) if offset.is_exposure else values, offset.weights)
        parts.append(apply("Where", offset.weights != 0, terms_of_offset, 0.0))
    for term in total.terms:
        if term.is_constant:
            constant[term.outputs] += term.tree.leaf_values[0] * term.weight
    scores = apply("Add", parts[0] if parts else inputs.zeros(), constant)
    for part in parts[1:]:
        scores = apply("Add", scores, part)
    return apply("Div", scores, total.divisor)


def _add_slopes(inputs: Inputs, terms: list[Term], n_outputs: int) -> list[str]:
    """(n, n_outputs) for each of the m features of linear leaves: what it adds, over all the trees."""
    apply, sizes = inputs.graph.apply, [term.tree.n_leaves for term in terms]
    placed = [term.tree.times(np.eye(n_outputs)[term.outputs] * term.weight) for term in terms]
    joined = JoinedLeaves.of([tree.linear for tree in placed], sizes)
    if not len(joined.features):
        return []
    numbers = np.split(np.arange(sum(sizes)), np.cumsum(sizes[:-1], dtype=int))
    numbered = [Term(tree.with_leaf_numbers(numbers[i]), first_output=i) for i, tree in enumerate(placed)]
    leaves = apply("Cast", _add_trees(inputs, numbered, len(terms)), to=TensorProto.INT64)
    block, parts = apply("Concat", *map(inputs.column, joined.features.tolist()), axis=1), []
    for slots, coefficients, ranges in zip(
        joined.slots.T, joined.coefficients.swapaxes(0, 1), joined.ranges.transpose(1, 2, 0), strict=True
    ):
        centres, lows, highs = (apply("Gather", table, leaves) for table in ranges)
        values = apply("GatherElements", block, apply("Gather", slots.clip(0), leaves), axis=1)
        clipped = apply("Min", apply("Max", values, lows), highs)
        centred = apply("Where", apply("Equal", values, values), apply("Sub", clipped, centres), 0.0)
        slopes = apply("Gather", coefficients * (slots >= 0)[:, None], leaves)
        products = apply("Mul", apply("Unsqueeze", centred, [2]), slopes)
        parts.append(apply("ReduceSum", products, [1], keepdims=0))
    return parts


def _add_trees(inputs: Inputs, terms: list[Term], n_outputs: int) -> str:
    """(n, n_outputs) the sum of the leaves' values."""
    graph, slots = inputs.graph, _Slots(inputs)
    slots.reserve(sum(2 * len(term.tree.splits) + 1 for term in terms))
    by_tree = [_nodes(term.tree, slots) for term in terms]
    sizes, nodes = list(map(len, by_tree)), np.concatenate(by_tree)
    unit = _unit(terms, n_outputs)
    leaves = [_leaves(number, term, unit) for number, term in enumerate(terms)]
    trees, leaf_nodes, outputs, values = map(np.concatenate, zip(*leaves, strict=True))
    # The operator adds in doubles, but returns floats. So each output is two: a whole number of units,
    # which a float holds exactly, and the fractions.
    whole = values.round()
    sums = graph.apply(
        "TreeEnsembleRegressor",
        graph.apply("Concat", *(slots.tensors or [inputs.zeros()]), axis=1),
        n_targets=2 * n_outputs,
        nodes_treeids=np.repeat(np.arange(len(sizes)), sizes),
        nodes_nodeids=np.concatenate(list(map(np.arange, sizes))),
        nodes_modes=[b"BRANCH_LEQ" if low else b"LEAF" for low in nodes["low"].tolist()],
        nodes_featureids=nodes["slot"],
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
        bounds[term.outputs] += np.abs(term.tree.values * term.weight).max(axis=0)
    return np.ldexp(1.0, np.maximum(np.frexp(bounds)[1] - 23, -1000))


def _leaves(number: int, term: Term, unit: np.ndarray) -> tuple[np.ndarray, ...]:
    """The tree, the node, the output and the value in units, for each value that is not 0."""
    values = term.tree.leaf_values * term.weight / unit[term.outputs]
    is_listed = values != 0
    is_listed[0, 0] = True  # The operator refuses an empty list.
    leaves, columns = np.nonzero(is_listed)
    return (
        np.full(len(leaves), number),
        term.tree.leaf_nodes[leaves],
        term.first_output + columns,
        values[is_listed],
    )


class _Slots:
    """The columns of the operator's input: those that some tree splits."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self.tensors: list[str] = []
        self._numbers: dict[tuple[int, bool, bytes], int] = {}

    def reserve(self, n_nodes: int) -> None:
        graph = self._inputs.graph
        graph.n_tree_nodes += n_nodes
        if graph.n_tree_nodes > MAX_NODES:
            raise NotExportable(
                f"its trees need {graph.n_tree_nodes:,} nodes or more, and the limit is {MAX_NODES:,}"
            )

    def number(self, encoding: Encoding, column: int) -> int:
        """The slot of a number, of a statistic, or of the positions of a set's categories."""
        feature, is_set = int(encoding.features[column]), bool(encoding.is_set[column])
        table = np.arange(self.n_categories(feature) + 1) if is_set else encoding.statistics.get(column)
        key = feature, is_set, b"" if is_set or table is None else table.tobytes()
        if key not in self._numbers:
            self._numbers[key] = self.add(feature, table)
        return self._numbers[key]

    def n_categories(self, feature: int) -> int:
        return len(self._inputs.schema.columns[feature].categories or ())

    def add(self, feature: int, table: np.ndarray | None) -> int:
        """A new slot: the feature's numbers, or its categories' entries in `table`."""
        inputs = self._inputs
        self.tensors.append(inputs.column(feature) if table is None else inputs.look_up(feature, table))
        return len(self.tensors) - 1


def _nodes(tree: Tree, slots: _Slots) -> np.ndarray:
    """The tree's own nodes, in their order, and then those that its sets of categories need."""
    splits, encoding, features = tree.splits, tree.encoding, tree.split_features
    nodes, at = np.zeros(2 * len(splits) + 1, dtype=_NODE), splits["node"]
    columns, places = np.unique(splits["column"], return_inverse=True)
    nodes["slot"][at] = np.array([slots.number(encoding, column) for column in columns.tolist()])[places]
    nodes["low"][at], nodes["high"][at] = np.arange(1, len(nodes), 2), np.arange(2, len(nodes), 2)
    nodes["threshold"][at], nodes["missing_low"][at] = splits["threshold"], ~splits["missing_right"]
    added: list[tuple[int, ...]] = []
    for number, sides in tree.category_sides():
        feature, (slot, left) = int(features[number]), nodes[["slot", "low"]][at[number]].tolist()
        sides = np.append(sides[: slots.n_categories(feature)], sides[-1]).astype(np.uint8)
        if np.count_nonzero(np.diff(sides)) > _LONGEST_CHAIN:  # A slot of its own holds the side.
            slots.reserve(len(sides) // _ENTRIES_PER_NODE + 1)
            nodes[at[number]] = slots.add(feature, sides), left, left + 1, 0, 0.5
        else:
            nodes[at[number]], *rest = _chain(sides, slot, left, len(nodes) + len(added))
            slots.reserve(len(rest))
            added += rest
    return np.concatenate([nodes, np.array(added, dtype=_NODE)])


def _chain(sides: np.ndarray, slot: int, left: int, first_free: int) -> list[tuple[int, ...]]:
    """A set as a chain of comparisons, each of which sends off one run of categories that go the same way."""
    ends = np.flatnonzero(np.diff(sides)).tolist() or [len(sides) - 1]
    onward = [*range(first_free, first_free + len(ends) - 1), left + 1 - int(sides[ends[-1]])]
    return [(slot, left + int(sides[end]), high, 0, end) for end, high in zip(ends, onward, strict=True)]
