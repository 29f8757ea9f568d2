"""A fitted tree in words, with the user's column names and category values."""

from typing import Any

import attrs
import numpy as np

from ensemble_kit.data.schema import Column
from ensemble_kit.data.text import escaped
from ensemble_kit.trees.tree import Tree

_MAX_LISTED = 12


@attrs.frozen
class Node:
    """A node of a described tree. A leaf has no children."""

    condition: str  #: what holds for the rows that reach it from its parent; empty for the root
    weight: float  #: the training weight that reached it; in gradient boosting, the hessian
    values: tuple[float, ...]  #: the class shares or the values; for a split, their mean over its leaves
    prediction: str
    children: tuple["Node", ...] = attrs.field(default=(), repr=False)


class Readable:
    """For estimators whose `member_` is a `Tree`."""

    def describe(self: Any) -> Node:
        """The root of the tree, as nested records."""
        self._check_fitted()
        tree, classes = self.member_, getattr(self, "classes_", None)
        conditions, sets = [""], dict(tree.category_sides())
        for number, split in enumerate(tree.splits):
            column = self.schema_.columns[tree.encoding.features[split["column"]]]
            name = str(column.name) if self.schema_.has_names else f"x[{column.name}]"
            conditions += _conditions(tree, split, sets.get(number), column, name)

        def make(node: int, weight: float, values: Any, children: tuple[Node, ...] = ()) -> Node:
            text = ", ".join(f"{value:.6g}" for value in values)
            if classes is not None:
                text = f"{classes[np.argmax(values)]} ({max(values):.0%})"
            condition = escaped(conditions[node])
            return Node(condition, float(weight), tuple(map(float, values)), escaped(text), children)

        leaves = zip(tree.leaf_nodes.tolist(), tree.leaf_weights, tree.leaf_values, strict=True)
        nodes = {leaf[0]: make(*leaf) for leaf in leaves}
        for number, node in reversed(list(enumerate(tree.splits["node"].tolist()))):
            children = nodes.pop(2 * number + 1), nodes.pop(2 * number + 2)
            weights = [child.weight + 1e-300 for child in children]
            mean = np.average([child.values for child in children], axis=0, weights=weights)
            nodes[node] = make(node, sum(weights), mean, children)
        return nodes[0]

    def rules(self, max_depth: int | None = None) -> str:
        """The tree as indented text, down to `max_depth`."""
        lines, waiting = [], [(self.describe(), 0)]
        while waiting:
            node, depth = waiting.pop()
            is_open = node.children and depth != max_depth
            if depth or not is_open:
                outcome = "" if is_open else f" {node.prediction}{' ...' if node.children else ''}"
                lines.append(
                    f"{'    ' * (depth - 1)}{'if ' + node.condition if depth else 'always'}:{outcome}"
                )
            if is_open:
                waiting += [(child, depth + 1) for child in reversed(node.children)]
        return "\n".join(lines)


def _conditions(tree: Tree, split: Any, in_set: np.ndarray | None, column: Column, name: str) -> list[str]:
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
        elif split["column"] in tree.encoding.grades:
            *by_category, missing_right = tree.encoding.grades[split["column"]] > threshold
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


def _listed(categories: tuple[Any, ...], positions: np.ndarray) -> str:
    shown = [str(categories[position]) for position in positions[:_MAX_LISTED]]
    more = [f"and {len(positions) - _MAX_LISTED} more"] * (len(positions) > _MAX_LISTED)
    return "{" + ", ".join(shown + more) + "}"
