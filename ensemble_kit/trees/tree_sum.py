"""A weighted sum of trees: what `as_trees` gives, and what packing, SHAP and ONNX start from."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.data.schema import Schema
from ensemble_kit.trees.predict.packed import PackedTrees, pack
from ensemble_kit.trees.tree import Tree


class NotASumOfTrees(ValueError, AttributeError):
    """It is an `AttributeError` too, so that `hasattr(model, "expected_value_")` tells which models are."""


@attrs.frozen(eq=False)
class InnerColumns:
    """The columns of a model inside another. It has its own schema, and may know other categories."""

    schema: Schema
    features: np.ndarray  #: where each of its features is among the outer model's


class Term(NamedTuple):
    """A tree that adds, times `weight`, to the outputs from `first_output` on."""

    tree: Tree
    weight: float = 1.0
    first_output: int = 0
    inner: InnerColumns | None = None  #: None if the tree reads the outer model's own columns

    @property
    def outputs(self) -> slice:
        return slice(self.first_output, self.first_output + self.tree.n_outputs)

    @property
    def is_constant(self) -> bool:
        return not len(self.tree.splits) and self.tree.linear is None


class Offset(NamedTuple):
    """A feature, or for an exposure its logarithm, that adds to each output times a weight."""

    feature: int
    is_exposure: bool
    weights: np.ndarray  #: (k,)
    inner: InnerColumns | None = None

    def values(self, data: Data) -> np.ndarray:
        """(n, k)"""
        values = data.column(self.feature)
        invalid = np.flatnonzero(~np.isfinite(values) | (self.is_exposure & (values < 0)))
        if len(invalid):
            what, name = "exposure" if self.is_exposure else "offset", data.schema.names[self.feature]
            raise ValueError(f"The {what} {name!r} is {values[invalid[0]]} in row {invalid[0]}.")
        out, used = np.zeros((len(data), len(self.weights))), self.weights != 0
        with np.errstate(divide="ignore"):
            out[:, used] = (np.log(values) if self.is_exposure else values)[:, None] * self.weights[used]
        return out


class TreeSum(NamedTuple):
    """`(terms + offsets) / divisor`. Dividing last lets votes add up exactly, so that ties stay ties."""

    n_outputs: int
    terms: Sequence[Term]
    offsets: Sequence[Offset] = ()
    divisor: float = 1.0

    @staticmethod
    def of(member: object, schema: Schema) -> "TreeSum":
        """What a member's or a start's `as_trees` gives."""
        if not hasattr(member, "as_trees"):
            raise NotASumOfTrees(f"{type(member).__name__} has no `as_trees`")
        trees = member.as_trees(schema)
        if isinstance(trees, TreeSum):
            return trees
        if type(trees) is list and len(trees) == 1 and isinstance(trees[0], Tree):  # The usual case, quickly.
            return TreeSum(trees[0].n_outputs, [Term(trees[0])])
        if not (isinstance(trees, list | tuple) and trees and all(isinstance(tree, Tree) for tree in trees)):
            raise TypeError(f"{type(member).__name__}.as_trees must return a list of one `Tree` or more.")
        if len({tree.n_outputs for tree in trees}) > 1:
            raise ValueError(f"The trees of a {type(member).__name__} differ in their number of outputs.")
        return TreeSum(trees[0].n_outputs, [Term(tree) for tree in trees])

    @staticmethod
    def add(sums: Sequence["TreeSum"], weights: Iterable[float] | None = None, stride: int = 0) -> "TreeSum":
        """The weighted sum. The outputs of each start `stride` after those of the one before."""
        if len({one.n_outputs for one in sums}) > 1:
            raise NotASumOfTrees("its members differ in their number of outputs")
        n_outputs = sums[0].n_outputs + stride * (len(sums) - 1)
        terms: list[Term] = []
        offsets: list[Offset] = []
        for number, weight in enumerate([1.0] * len(sums) if weights is None else weights):
            one, first = sums[number], number * stride
            scale = weight / one.divisor
            for tree, own_weight, own_first, inner in one.terms:
                terms.append(Term(tree, own_weight * scale, first + own_first, inner))
            for offset in one.offsets:
                padding = first, n_outputs - first - one.n_outputs
                offsets.append(offset._replace(weights=np.pad(offset.weights * scale, padding)))
        return TreeSum(n_outputs, terms, offsets)

    def times(self, matrix: np.ndarray) -> "TreeSum":
        """The sum whose output is `output @ matrix`."""
        terms = [
            term._replace(tree=term.tree.times(matrix[term.outputs]), first_output=0) for term in self.terms
        ]
        offsets = [offset._replace(weights=offset.weights @ matrix) for offset in self.offsets]
        return TreeSum(matrix.shape[1], terms, offsets, self.divisor)

    def transformed(self, transform: Callable[[np.ndarray], np.ndarray] | None) -> "TreeSum":
        """With a function applied to each row of the output. For one plain tree, that is to each leaf."""
        if transform is None:
            return self
        if len(self.terms) > 1 or self.offsets or self.terms[0].tree.linear:
            name = getattr(transform, "__name__", "transform")
            raise NotASumOfTrees(f"the `{name}` of a member is not linear in its trees")
        tree, weight, _, inner = self.terms[0]
        values = np.array(transform(tree.values * (weight / self.divisor)), dtype=float, order="C")
        if values.ndim != 2 or len(values) != len(tree.values):
            raise ValueError(f"A transform must return a row for each row, not the shape {values.shape}.")
        return TreeSum(values.shape[1], [Term(attrs.evolve(tree, values=values), inner=inner)])

    def inside(self, columns: InnerColumns) -> "TreeSum":
        """The sum as an outer model sees it, if the model that it is from has those columns."""

        @functools.cache
        def moved(inner: InnerColumns | None) -> InnerColumns:
            return columns if inner is None else InnerColumns(inner.schema, columns.features[inner.features])

        terms = [term._replace(inner=moved(term.inner)) for term in self.terms]
        return self._replace(terms=terms, offsets=[o._replace(inner=moved(o.inner)) for o in self.offsets])

    def by_columns(self) -> dict[InnerColumns | None, list[Term]]:
        """The terms that are not constant, grouped by the columns that they read."""
        groups: dict[InnerColumns | None, list[Term]] = {}
        for term in self.terms:
            if not term.is_constant:
                groups.setdefault(term.inner, []).append(term)
        return groups

    @property
    def is_plain(self) -> bool:
        """Whether it is only trees, unweighted and on the outer model's columns."""
        is_unweighted = self.divisor == 1 and not self.offsets
        return is_unweighted and all(term.weight == 1 and term.inner is None for term in self.terms)

    def packed(self) -> PackedTrees | None:
        """One fast member for a weighted sum of plain sums; None if the trees differ in width or columns."""
        trees, weights, first_outputs, _ = zip(*self.terms, strict=True)
        layouts = {encoding.layout for encoding in {tree.encoding for tree in trees}}
        if len(layouts) > 1 or len({tree.n_outputs for tree in trees}) > 1:
            return None
        return pack(trees, weights, first_outputs)
