"""A drawing of the top of one tree, from its root on the left to its predictions on the right."""

import textwrap
from collections.abc import Iterator
from functools import partial
from typing import Any

import attrs
import numpy as np
import pandas as pd

from ensemble_kit.analysis.diagnostics import study
from ensemble_kit.analysis.diagnostics.members import corrects_errors, tree_of
from ensemble_kit.analysis.display import plots, text
from ensemble_kit.analysis.evaluation.results import Results
from ensemble_kit.core.rules import Node

MAX_DEPTH = 6  # Up to 64 rows of boxes.
BOX_CHARACTERS = 34
COLUMN_INCHES, ROW_INCHES = 2.55, 0.5


def tree_drawing(results: Results, names: list[str], index: int, max_depth: int) -> study.Study:
    """Draws a member of the first of these models whose members are trees."""
    if not 1 <= max_depth <= MAX_DEPTH:
        raise ValueError(f"max_depth must be from 1 to {MAX_DEPTH}, not {max_depth}.")
    for name in names:
        fitted = results.fitted(name)[0].learner
        if whole := tree_of(fitted, index, results.problem):
            break
    else:
        raise study.NotApplicable(f"There is no tree that can be drawn in {text.listing(names)}.")
    classes = results.problem.classes
    root = _cut(whole, max_depth, is_numeric=corrects_errors(fitted) or not len(classes))
    frame = pd.DataFrame(
        [
            (
                "; ".join(node.condition for node in path[1:]) or "always",
                path[-1].prediction,
                path[-1].weight,
            )
            for path in _paths(root)
        ],
        columns=["rule", "prediction", "share"],
    ).set_index("rule")
    frame["share"] /= root.weight
    n_leaves, depth = sum(1 for _ in _paths(whole)), max(map(len, _paths(root))) - 1

    which = f"Member {index} of {name}" if hasattr(fitted, "estimators_") else name
    finding = f"{which} has {text.count(n_leaves, 'leaf', 'leaves')}."
    if root.children:
        finding += f" It first asks whether {text.printable(root.children[0].condition, 160)}."
    meaning = "Each box on the right gives the prediction for the rows that reach it"
    if corrects_errors(fitted):
        toward = f" of class {text.quoted(classes[int(len(classes) == 2)])}" if len(classes) else ""
        meaning = f"In gradient boosting a member predicts a correction to the score{toward} so far"
    cut = f" Only the first {depth} levels are drawn." if n_leaves > len(frame) else ""
    inches = (COLUMN_INCHES * (max(depth, 1) + 0.95), ROW_INCHES * max(len(frame), 2) + 0.3)
    return study.Study(
        title="One member",
        finding=finding,
        method=f"{meaning}. A branch is as wide as its share of the first fold's training weight.{cut}",
        frame=frame,
        table=study.tabulate(frame, [str, text.percent]),
        panels=[plots.Panel(partial(_draw, root, depth, classes, corrects_errors(fitted)), inches=inches)],
    )


def _cut(node: Node, depth: int, is_numeric: bool) -> Node:
    children = tuple(_cut(child, depth - 1, is_numeric) for child in node.children if depth)
    prediction = ", ".join(map(text.number, node.values)) if is_numeric else node.prediction
    return attrs.evolve(node, children=children, prediction=prediction)


def _paths(root: Node) -> Iterator[list[Node]]:
    """From the root to each leaf, in order. A full tree can be too deep for recursion."""
    waiting = [[root]]
    while waiting:
        path = waiting.pop()
        if not path[-1].children:
            yield path
        waiting += [[*path, child] for child in reversed(path[-1].children)]


def _draw(root: Node, depth: int, classes: np.ndarray, corrects: bool, ax: plots.Axes) -> None:
    from matplotlib import colormaps
    from matplotlib.colors import to_rgb

    leaves = [path[-1] for path in _paths(root)]
    rows = {id(leaf): row for row, leaf in enumerate(leaves)}
    class_colors = plots.colors_of(range(len(classes)), plots.CLASS_COLORS)
    centre = 0 if corrects else root.values[0]
    farthest = max(abs(leaf.values[0] - centre) for leaf in leaves) or 1
    ends = max(depth, 1) + 0.25

    def fill(leaf: Node) -> Any:
        if len(classes) and not corrects:
            color = np.array(to_rgb(class_colors[int(np.argmax(leaf.values))]))
            return 1 - 0.5 * max(leaf.values) ** 2 * (1 - color)
        return colormaps["RdBu_r"](0.5 + 0.25 * (leaf.values[0] - centre) / farthest)

    def box(x: float, y: float, words: str, color: Any, align: str) -> None:
        lines = textwrap.wrap(text.printable(words), BOX_CHARACTERS, max_lines=2, placeholder=" …")
        outline = {"boxstyle": "round,pad=0.35", "facecolor": color, "edgecolor": "#b8bec6", "linewidth": 0.7}
        words = "\n".join(plots.label(line, BOX_CHARACTERS) for line in lines)
        ax.text(
            x, y, words, ha=align, va="center", fontsize=plots.FONT_SIZE - 1, color=plots.INK, bbox=outline
        )

    def branch(xs: list[float], ys: list[float], node: Node) -> None:
        width = 0.8 + 6 * node.weight / root.weight
        ax.plot(xs, ys, color="#aab3bf", linewidth=width, solid_capstyle="round", zorder=1)

    def place(node: Node, level: int) -> float:
        """Draws a node and all below it, and returns its row. Nodes fork at whole values of x."""
        child_rows = [place(child, level + 1) for child in node.children]
        row = float(np.mean(child_rows or rows[id(node)]))
        for child, child_row in zip(node.children, child_rows, strict=True):
            branch([level, level, level + 1 if child.children else ends], [row, child_row, child_row], child)
            box(level + 0.5, child_row, child.condition, "white", "center")
        if not node.children:
            box(ends - 0.15, row, text.printable(node.prediction, 24), fill(node), "left")
        return row

    row = place(root, 0)
    branch([-0.1, 0 if root.children else ends], [row, row], root)
    ax.set(xlim=(-0.14, ends + 0.55), ylim=(len(leaves) - 0.5, -0.5))
    ax.set_axis_off()
