"""Lays a sum of trees out for `shapley`'s kernel, and runs that on blocks of rows."""

import functools
from collections.abc import Sequence

import numpy as np

from ensemble_kit.data.containers import take_columns
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.encoding import Encoding
from ensemble_kit.jit.parallel import blocks, check_cancelled, each, n_threads
from ensemble_kit.trees.linear_leaves import JoinedLeaves
from ensemble_kit.trees.predict.layout import read_features
from ensemble_kit.trees.shap import shapley
from ensemble_kit.trees.shap.shapley import LEAST_WEIGHT, NODE, SOURCE, STEP, TERM, Scratch, Trees
from ensemble_kit.trees.tree import Tree
from ensemble_kit.trees.tree_sum import InnerColumns, Term, TreeSum

_BLOCK_ROWS = 128
_MAX_BLOCK_VALUES = 1 << 22
_WORK_PER_CALL = 1 << 19  # Splits times points: about a tenth of a second, so that Ctrl-C works.


class Explainer:
    """The Shapley values of a sum of trees, (n, n_features, k), and what they start from."""

    def __init__(self, total: TreeSum) -> None:
        self._total = total

    @functools.cached_property
    def mean(self) -> np.ndarray:
        """(k,) the outputs for a row of which nothing is known. Offsets count as 0."""
        mean = np.zeros(self._total.n_outputs)
        for term in self._total.terms:
            weights = _leaf_weights(term.tree)
            mean[term.outputs] += (term.tree.leaf_values.T * (weights / weights.sum())).sum(
                axis=1
            ) * term.weight
        return mean / self._total.divisor

    @functools.cached_property
    def _groups(self) -> dict[InnerColumns | None, "_PackedTerms"]:
        return {inner: _PackedTerms(terms) for inner, terms in self._total.by_columns().items()}

    def values(self, data: Data) -> np.ndarray:
        def read(inner: InnerColumns | None) -> tuple[Data, np.ndarray]:
            if inner is None:
                return data, np.arange(len(data.schema))
            return Data(take_columns(data.X, inner.features), inner.schema), inner.features

        out = np.zeros((len(data), len(data.schema), self._total.n_outputs))
        for inner, terms in self._groups.items():
            terms.add_values(*read(inner), out)
        for offset in self._total.offsets:
            rows, features = read(offset.inner)
            out[:, features[offset.feature]] += offset.values(rows)
        out /= self._total.divisor
        return out


class _PackedTerms:
    """Trees that read the same columns, laid out for the kernel."""

    def __init__(self, terms: Sequence[Term]) -> None:
        trees = [term.tree for term in terms]
        used = [tree.split_features for tree in trees]
        linear = JoinedLeaves.of([tree.linear for tree in trees], [tree.n_leaves for tree in trees])
        self._features = np.flatnonzero(np.bincount(np.concatenate([*used, linear.features])))
        slots = np.append(np.searchsorted(self._features, linear.features), -1)[linear.slots]
        encodings = {tree.encoding.digest: tree.encoding for tree in trees}
        self._n_features = {encoding.features[-1] + 1 for encoding in encodings.values()}
        sources, codes = _sources(list(encodings.values()), self._features)
        first_column = dict(
            zip(encodings, _starts([len(e.features) for e in encodings.values()]), strict=True)
        )
        depths, n_points = np.array(list(map(_measure, trees))).T
        rules = np.unique(n_points)
        self._trees = Trees(
            splits=np.frombuffer(
                bytearray().join(tree.splits.tobytes() for tree in trees), trees[0].splits.dtype
            ),
            leaf_weights=np.concatenate(list(map(_leaf_weights, trees))),
            value_rows=np.concatenate(
                [np.arange(len(t.values)) if t.value_rows is None else t.value_rows for t in trees],
                dtype=np.int32,
            ),
            values=np.concatenate([tree.values.ravel() for tree in trees]),
            sources=sources,
            codes=codes,
            sets=np.concatenate([tree.sets for tree in trees]),
            points=np.concatenate(list(map(_quadrature, rules))),
            linear=linear._replace(slots=slots),
        )
        whole = np.zeros(len(trees), dtype=TERM)
        whole["n_splits"], whole["width"] = list(map(len, used)), [tree.n_outputs for tree in trees]
        whole["split"], whole["leaf"] = _starts(whole["n_splits"]), _starts(whole["n_splits"] + 1)
        whole["value"] = _starts([tree.values.size for tree in trees])
        whole["word"] = _starts([len(tree.sets) for tree in trees])
        whole["column"] = [first_column[tree.encoding.digest] for tree in trees]
        whole["point"], whole["n_points"] = _starts(rules)[np.searchsorted(rules, n_points)], n_points
        whole["weight"], whole["is_linear"] = [t.weight for t in terms], [bool(t.linear) for t in trees]
        columns = np.repeat(whole, whole["width"])
        columns["output"] = np.arange(len(columns)) - np.repeat(_starts(whole["width"]), whole["width"])
        outputs = columns["output"] + np.repeat([term.first_output for term in terms], whole["width"])
        self._calls = {k: _in_calls(columns[outputs == k]) for k in np.unique(outputs)}
        self._sizes = 2 * whole["n_splits"].max() + 1, depths.max() + 1, rules[-1]
        self._work = int(columns["n_splits"] @ columns["n_points"])

    def add_values(self, data: Data, features: np.ndarray, out: np.ndarray) -> None:
        """Add the values of feature j of `data` to `out[:, features[j], :]`."""
        if any(len(data.schema) != count for count in self._n_features):
            raise ValueError(f"The trees are not for a table of {len(data.schema)} features.")
        _ = data.by_row if data.is_sparse else data.values  # Converted once, before the threads need it.
        n_slots, (n_nodes, n_steps, n_points) = len(self._features), self._sizes
        size = max(1, min(len(data), _BLOCK_ROWS, _MAX_BLOCK_VALUES // max(n_slots, n_steps * n_points)))

        def explain(span: slice) -> None:
            block, found = np.empty((n_slots, size)), np.empty((n_slots, size))
            scratch = Scratch(
                np.empty(n_nodes, dtype=NODE), np.empty(n_steps, dtype=STEP), np.zeros(n_slots, np.int64),
                np.empty(size), *np.empty((2, n_steps, size)), *np.empty((2, n_steps, n_points, size)),
            )  # fmt: skip
            for start in range(span.start, span.stop, size):
                rows = slice(start, min(start + size, span.stop))
                n_rows = rows.stop - start
                read_features(data, self._features, rows, block)
                for output, calls in self._calls.items():
                    found[:] = 0
                    for terms in calls:
                        check_cancelled()
                        shapley.add_shapley_values(terms, self._trees, block, n_rows, scratch, found)
                    out[rows, features[self._features], output] += found[:, :n_rows].T

        spans = blocks(len(data), min(-(-len(data) // n_threads()), 8 * size))
        each(explain, spans, heavy=len(data) * self._work > 200_000)


def _starts(sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.cumsum(sizes) - sizes


def _leaf_weights(tree: Tree) -> np.ndarray:
    return np.maximum(tree.leaf_weights, LEAST_WEIGHT, dtype=float)


def _measure(tree: Tree) -> tuple[int, int]:
    """The tree's depth, and how many points make the quadrature exact for it."""
    depths, n_distinct = np.empty((2, len(tree.splits)), dtype=np.int64)
    shapley.measure(tree.splits, tree.encoding.features, depths, n_distinct)
    return depths.max(initial=0), (n_distinct.max(initial=0) + (tree.linear is not None) + 1) // 2


def _quadrature(n_points: int) -> np.ndarray:
    from scipy.special import roots_sh_legendre

    return np.column_stack(roots_sh_legendre(n_points))


def _sources(encodings: list[Encoding], used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    tables, codes, n_codes = [], [np.empty(0, dtype=np.uint16)], 0
    for encoding in encodings:
        table = np.full(len(encoding.features), -1, dtype=SOURCE)
        table["slot"], table["n_words"] = np.searchsorted(used, encoding.features), encoding.n_words
        for column in [*np.flatnonzero(encoding.is_set).tolist(), *encoding.statistics]:
            codes.append(encoding.codes(column))
            table["start"][column], table["last"][column] = n_codes, n_codes + len(codes[-1]) - 1
            n_codes += len(codes[-1])
        tables.append(table)
    return np.concatenate(tables), np.concatenate(codes)


def _in_calls(terms: np.ndarray) -> list[np.ndarray]:
    calls = np.cumsum(terms["n_splits"] * terms["n_points"]) // _WORK_PER_CALL
    return np.split(terms, np.flatnonzero(np.diff(calls)) + 1)
