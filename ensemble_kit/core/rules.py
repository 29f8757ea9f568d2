"""A fitted tree in words, with the user's column names and category values."""

from typing import Any

import attrs
import numpy as np
from scipy import sparse

from ensemble_kit.data.containers import Table
from ensemble_kit.data.labels import described
from ensemble_kit.data.schema import Column, Schema
from ensemble_kit.data.text import escaped
from ensemble_kit.protocols import LinearLeaves, Member, Tree
from ensemble_kit.trees.tree_sum import NotASumOfTrees, TreeSum

_MAX_LISTED = 12


@attrs.frozen
class Node:
    """A node of a described tree. A leaf has no children."""

    condition: str  #: what holds for the rows that reach it from its parent; empty for the root
    weight: float  #: the training weight that reached it
    values: tuple[float, ...]  #: the class shares or the values; for a split, their mean over its leaves
    prediction: str
    children: tuple["Node", ...] = attrs.field(default=(), repr=False)


class Readable:
    """For estimators whose `member_` is one tree."""

    def describe(self: Any) -> Node:
        """The root of the tree, as nested records."""
        self._check_fitted()
        return ReadableTree.of(self.member_, self.schema_, getattr(self, "classes_", None)).describe()

    def decision_path(self: Any, X: Table) -> sparse.csr_matrix:
        """(n, n_nodes) 1 for each node that a row passes through. The nodes are numbered as in `apply`."""
        data = self.read(X)
        return ReadableTree.of(self.member_, self.schema_, None).tree.decision_path(data)

    def rules(self, max_depth: int | None = None) -> str:
        """The tree as indented text, down to `max_depth`."""
        return _as_text(self.describe(), max_depth)


@attrs.frozen(eq=False)
class ReadableTree:
    tree: Tree
    schema: Schema
    classes: np.ndarray | None

    @classmethod
    def of(cls, member: Member, schema: Schema, classes: np.ndarray | None) -> "ReadableTree":
        total = TreeSum.of(member, schema)
        if len(total.terms) > 1 or not total.is_plain:
            raise NotASumOfTrees(f"Rules are for one tree, and this {type(member).__name__} is not one.")
        return cls(total.terms[0].tree, schema, classes)

    def rules(self, max_depth: int | None = None) -> str:
        return _as_text(self.describe(), max_depth)

    def describe(self) -> Node:
        tree, classes = self.tree, self.classes
        conditions, sets = [""], dict(tree.category_sides())
        for number, feature in enumerate(tree.split_features.tolist()):
            column, name = self.schema.columns[feature], self._name(feature)
            conditions += _conditions(tree, tree.splits[number], sets.get(number), column, name)
        leaf_of = {node: leaf for leaf, node in enumerate(tree.leaf_nodes.tolist())}

        def make(node: int, weight: float, values: np.ndarray, children: tuple[Node, ...] = ()) -> Node:
            texts = described(None if tree.linear and not children else classes, values)
            if tree.linear and not children:
                texts = [text + self._slopes(tree.linear, leaf_of[node], k) for k, text in enumerate(texts)]
            condition, prediction = escaped(conditions[node]), escaped(", ".join(texts))
            return Node(condition, float(weight), tuple(map(float, values)), prediction, children)

        leaves = zip(leaf_of, tree.leaf_weights, tree.leaf_values, strict=True)
        nodes = {leaf[0]: make(*leaf) for leaf in leaves}
        for number, node in reversed(list(enumerate(tree.splits["node"].tolist()))):
            children = nodes.pop(2 * number + 1), nodes.pop(2 * number + 2)
            weights = [child.weight + 1e-300 for child in children]
            mean = np.average([child.values for child in children], axis=0, weights=weights)
            nodes[node] = make(node, sum(weights), mean, children)
        return nodes[0]

    def _name(self, feature: int) -> str:
        name = self.schema.names[feature]
        return str(name) if self.schema.has_names else f"x[{name}]"

    def _slopes(self, linear: LinearLeaves, leaf: int, output: int) -> str:
        """Such as " + 2 * (age - 40)"."""
        terms = zip(
            linear.features[leaf], linear.coefficients[leaf, :, output], linear.centres[leaf], strict=True
        )
        return "".join(
            f" {_signed(slope)} * ({self._name(feature)} {_signed(-centre)})"
            for feature, slope, centre in terms
            if feature >= 0 and slope
        )


def _signed(value: float) -> str:
    return f"{'-' if value <= 0 else '+'} {_number(abs(value), 'number')}"


def _as_text(root: Node, max_depth: int | None) -> str:
    lines, waiting = [], [(root, 0)]
    while waiting:
        node, depth = waiting.pop()
        is_open = node.children and depth != max_depth
        if depth or not is_open:
            outcome = "" if is_open else f" {node.prediction}{' ...' if node.children else ''}"
            lines.append(f"{'    ' * (depth - 1)}{'if ' + node.condition if depth else 'always'}:{outcome}")
        if is_open:
            waiting += [(child, depth + 1) for child in reversed(node.children)]
    return "\n".join(lines)


def _conditions(
    tree: Tree, split: np.void, in_set: np.ndarray | None, column: Column, name: str
) -> list[str]:
    threshold, missing_right = float(split["threshold"]), bool(split["missing_right"])
    if column.categories is None:
        if threshold == np.inf and not missing_right:
            return [f"{name} is anything", "never"]
        if threshold == np.inf:
            return [f"{name} is not missing", f"{name} is missing"]
        sides = [f"{name} {sign} {_number(threshold, column.kind)}" for sign in ("<=", ">")]
    else:
        positions = np.arange(len(column.categories))
        if in_set is not None:
            goes_right, missing_right = in_set[positions], in_set[-1]
        elif split["column"] in tree.encoding.statistics:
            *by_category, missing_right = tree.encoding.statistics[int(split["column"])] > threshold
            goes_right = np.array(by_category, dtype=bool)
        else:
            goes_right = positions > threshold
        sides = [
            f"{name} in {_listed(column.categories, positions[side])}" for side in (~goes_right, goes_right)
        ]
    sides[int(missing_right)] += " or missing"
    return sides


def _number(value: float, kind: str) -> str:
    if kind == "date" and np.isfinite(value):
        return str(np.datetime64(round(value), "s"))
    # Enough digits for a large number, such as a time stamp, to keep its fraction.
    digits = 6 if abs(value) < 1e4 or not np.isfinite(value) else min(int(np.log10(abs(value))) + 3, 15)
    return f"{value:.{digits}g}{' s' if kind == 'duration' else ''}"


def _listed(categories: tuple[object, ...], positions: np.ndarray) -> str:
    shown = [str(categories[position]) for position in positions[:_MAX_LISTED]]
    more = [f"and {len(positions) - _MAX_LISTED} more"] * (len(positions) > _MAX_LISTED)
    return "{" + ", ".join(shown + more) + "}"
