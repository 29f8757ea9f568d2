"""Checks every index and shape in a member. Kernels test none, so a wrong one would read out of bounds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ensemble_kit.core.adapter import AdaptedMember
from ensemble_kit.core.members import SideBySide
from ensemble_kit.core.settings import is_integer
from ensemble_kit.data.encoding import MAX_SET_LEVELS, N_STATISTIC_LEVELS, Encoding
from ensemble_kit.data.numeric import NumericEncoding
from ensemble_kit.data.schema import Schema
from ensemble_kit.learners.linear import LinearMember
from ensemble_kit.learners.network import NetworkMember, Ramps
from ensemble_kit.trees.linear_leaves import LinearLeaves
from ensemble_kit.trees.records import SPLIT
from ensemble_kit.trees.tree import Tree


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def is_built_in(value: object) -> bool:
    return type(value).__module__.startswith("ensemble_kit.")


def check_array(
    array: Any, dtype: DTypeLike, shape: tuple[int | None, ...], what: str, finite: bool = False
) -> None:
    """`dtype` is a type, or the letters of the kinds allowed. None in `shape` is any length."""
    require(
        type(array) is np.ndarray
        and (array.dtype.kind in dtype if isinstance(dtype, str) else array.dtype == dtype)
        and array.ndim == len(shape)
        and all(wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True)),
        f"{what} have the wrong type or shape",
    )
    require(not finite or np.isfinite(array).all(), f"{what} are not finite")


def check_positions(array: Any, size: int, what: str) -> None:
    check_array(array, "iu", (None,), what)
    require(not len(array) or (array.min() >= 0 and array.max() < size), f"{what} are out of range")


def is_position(value: Any, size: float) -> bool:
    return is_integer(value) and 0 <= value < size


def is_finite(value: Any) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and bool(np.isfinite(value))


def check_encoding(encoding: Encoding) -> None:
    check_array(encoding.features, np.intp, (None,), "a tree's features")
    check_array(encoding.is_set, bool, encoding.features.shape, "a tree's set columns")
    steps = np.diff(encoding.features, prepend=-1)
    require(steps[0] == 1 and np.isin(steps, (0, 1)).all(), "a tree's features are not in order")
    require(type(encoding.statistics) is dict, "a tree's statistics are not a dict")
    require(list(encoding.statistics) == sorted(encoding.statistics), "a tree's statistics are not in order")
    for column, statistics in encoding.statistics.items():
        require(
            is_position(column, len(steps)) and not encoding.is_set[column], "statistics are for no column"
        )
        check_array(statistics, np.uint8, (None,), "statistics")
        require(statistics.max() < N_STATISTIC_LEVELS, "statistics are out of range")
    require(type(encoding.frequent_codes) is dict, "a tree's category codes are not a dict")
    require(
        list(encoding.frequent_codes) == sorted(encoding.frequent_codes),
        "a tree's category codes are not in order",
    )
    for column, codes in encoding.frequent_codes.items():
        require(is_position(column, len(steps)) and encoding.is_set[column], "a pool is for no column")
        check_array(codes, np.uint16, (None,), "category codes")


def check_tree(tree: Tree) -> None:
    require(type(tree.encoding) is Encoding, "a tree has no encoding")
    check_array(tree.splits, SPLIT, (None,), "a tree's splits")
    nodes, columns, thresholds = tree.splits["node"], tree.splits["column"], tree.splits["threshold"]
    n_leaves = len(nodes) + 1
    # If each split divides a node that exists by then, and no node is divided twice, they make a tree.
    require(
        ((nodes >= 0) & (nodes <= np.arange(0, 2 * len(nodes), 2))).all()
        and np.bincount(nodes).max(initial=0) <= 1,
        "a tree's splits do not form a tree",
    )
    check_positions(columns, len(tree.encoding.features), "a tree's columns")
    require(not np.isnan(thresholds).any(), "a threshold is NaN")
    check_array(tree.sets, np.uint32, (tree.encoding.n_words[columns].sum(),), "a tree's sets")
    n_values = n_leaves if tree.value_rows is None else None
    check_array(tree.values, float, (n_values, None), "a tree's values", finite=True)
    require(tree.values.size, "a tree has no values")
    if tree.value_rows is not None:
        check_array(tree.value_rows, np.int32, (n_leaves,), "a tree's value rows")
        check_positions(tree.value_rows, len(tree.values), "a tree's value rows")
    check_array(tree.leaf_weights, "iuf", (n_leaves,), "a tree's leaf weights")
    require(tree.leaf_weights.min() >= 0, "a leaf's weight is negative or NaN")
    if tree.deviations is not None:
        check_array(tree.deviations, np.float32, tree.values.shape, "a tree's deviations")
    if tree.linear is not None:
        require(type(tree.linear) is LinearLeaves and tree.value_rows is None, "linear leaves are not valid")
        tree.linear.check(n_leaves, tree.n_outputs, int(tree.encoding.features[-1]) + 1)
    for number in (tree.gain_unit, getattr(tree, "plain_threshold", 0.0)):
        require(isinstance(number, int | float | np.number), "a tree's gain unit or threshold is no number")


def check_linear_leaves(linear: LinearLeaves) -> None:
    check_array(linear.features, "i", (None, None), "the features of linear leaves")
    for numbers in (linear.centres, linear.lows, linear.highs):
        check_array(numbers, float, linear.features.shape, "the ranges of linear leaves")
    check_array(linear.coefficients, float, (*linear.features.shape, None), "the coefficients")


def check_numeric_encoding(encoding: NumericEncoding) -> None:
    check_array(encoding.statistics, float, (None, 4), "the columns' statistics")
    check_positions(encoding.features, len(encoding.statistics), "the encoded features")
    require((np.diff(encoding.features) >= 0).all(), "the encoded features are not in order")
    check_array(encoding.marks, float, encoding.features.shape, "the encoded columns' marks")
    require(isinstance(encoding.is_sparse, bool), "is_sparse is not a boolean")


def check_linear(member: LinearMember) -> None:
    require(type(member.encoding) is NumericEncoding, "a linear member has no encoding")
    check_array(member.intercepts, float, (None,), "the intercepts", finite=True)
    shape = len(member.encoding.features), len(member.intercepts)
    check_array(member.coefficients, float, shape, "the coefficients", finite=True)


def check_ramps(ramps: Ramps) -> None:
    require(type(ramps.encoding) is NumericEncoding, "a network has no encoding")
    check_positions(ramps.columns, len(ramps.encoding.features), "a network's columns")
    for ends in (ramps.lows, ramps.highs):
        check_array(ends, float, ramps.columns.shape, "the ends of the ramps", finite=True)
    require((ramps.lows < ramps.highs).all(), "a ramp does not rise")


def check_network(member: NetworkMember) -> None:
    require(type(member.ramps) is Ramps, "a network has no ramps")
    require(isinstance(member.classifies, bool), "a network's `classifies` is not a boolean")
    require(type(member.layers) is tuple and member.layers, "a network has no layers")
    n_networks, n_inputs = None, len(member.ramps.columns)
    for layer in member.layers:
        check_array(layer, float, (n_networks, n_inputs + 1, None), "a network's weights", finite=True)
        require(layer.size, "a network's layer is empty")
        n_networks, _, n_inputs = layer.shape


def check_adapted(member: AdaptedMember) -> None:
    require(hasattr(member.learner, "predict"), "a member's learner cannot predict")
    require(
        is_finite(member.scale) and is_integer(member.n_outputs), "a member's scale or width is no number"
    )
    require(isinstance(member.votes, bool | np.bool_), "a member's `votes` is not a boolean")
    require(
        member.constant is None or is_position(member.constant, member.n_outputs), "a class is out of range"
    )
    if member.classes is not None:
        check_array(member.classes, "biufmMSUO", (member.n_outputs,), "a member's labels")
        if is_built_in(member.learner) and hasattr(member.learner, "classes_"):
            require(set(member.learner.classes_) <= set(member.classes), "a member has other labels")
    if member.seen is not None:
        check_positions(member.seen, member.n_outputs, "a member's classes")


def check_side_by_side(member: SideBySide) -> None:
    require(type(member.parts) is tuple and member.parts, "a round has no members")


def check_members(members: Sequence[object], schema: Schema) -> int | None:
    """Check that members, each sound in itself, read these columns and agree on their number of outputs.

    Returns that number, or None if all are plug-ins, which need not say.
    """
    encodings: dict[int, Encoding] = {}

    def width_of(member: object) -> int | None:
        if isinstance(member, SideBySide):
            require({*map(width_of, member.parts)} <= {1, None}, "a member for one output has several")
            require(len({*map(type, member.parts)}) == 1, "the members are of different kinds")
            return len(member.parts)
        if isinstance(member, Tree):
            encodings[id(member.encoding)] = member.encoding
            return member.values.shape[1]
        if isinstance(member, LinearMember):
            require(len(member.encoding.statistics) == len(schema), "a linear member is for other columns")
            return len(member.intercepts)
        if isinstance(member, NetworkMember):
            require(len(member.ramps.encoding.statistics) == len(schema), "a network is for other columns")
            return member.layers[-1].shape[2]
        if isinstance(member, AdaptedMember):
            if member.features is not None:
                check_positions(member.features, len(schema), "a member's features")
            return member.n_outputs
        require(hasattr(member, "output"), "a member is not a member")
        return None

    widths = [width for width in map(width_of, members) if width is not None]
    for width in widths:
        require(width == widths[0], f"a member has {width} outputs, not {widths[0]}")
    if encodings:
        _check_columns(list(encodings.values()), schema)
    return widths[0] if widths else None


def _check_columns(encodings: list[Encoding], schema: Schema) -> None:
    first = encodings[0]
    require(first.features[-1] + 1 == len(schema), "a tree is for other columns")
    for position, (feature, is_set) in enumerate(zip(first.features.tolist(), first.is_set, strict=True)):
        column, table = (
            schema.columns[feature],
            first.statistics.get(position, first.frequent_codes.get(position)),
        )
        n_levels = len(column.categories or ())
        require(
            (column.kind == "category") == (is_set or table is not None)
            and (not is_set or table is not None or n_levels <= MAX_SET_LEVELS)
            and (table is None or len(table) == n_levels + 1),
            f"a tree does not fit the column {column.name!r}",
        )
    require(len({encoding.layout for encoding in encodings}) == 1, "the trees differ in their columns")
