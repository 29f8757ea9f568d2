"""Rows of any kind of `X` with their targets, and the few operations that comparing needs on them.

`X` keeps its kind throughout, because each model must see what the user would have given it.
"""

from collections.abc import Sequence
from typing import Any

import attrs
import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import _safe_indexing


@attrs.frozen(eq=False)
class Dataset:
    X: Any
    y: np.ndarray
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None

    @classmethod
    def checked(cls, X: Any, y: Any, weights: Any = None, groups: Any = None) -> "Dataset":
        X = _as_table(X)
        n_rows = X.shape[0]
        y = _one_value_a_row(y, "y", n_rows)
        if groups is not None:
            groups = _one_value_a_row(groups, "groups", n_rows)
        if weights is not None:
            weights = _one_value_a_row(weights, "sample_weight", n_rows)
            if weights.dtype.kind not in "biuf" or not np.isfinite(weights).all() or weights.min() < 0:
                raise ValueError("sample_weight must hold finite numbers, none of them negative.")
            if not weights.any():
                raise ValueError("sample_weight is zero for every row.")
            weights = weights.astype(float)
        return cls(X, y, weights, groups)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def names(self) -> list[str]:
        if _is_frame(self.X):
            names = self.X.columns if isinstance(self.X, pd.DataFrame) else nw.from_native(self.X).columns
            return [str(name) for name in names]
        return [f"x{position}" for position in range(self.X.shape[1])]

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self)) if self.weights is None else self.weights

    def take(self, rows: np.ndarray) -> "Dataset":
        weights = None if self.weights is None else self.weights[rows]
        groups = None if self.groups is None else self.groups[rows]
        return Dataset(_safe_indexing(self.X, rows), self.y[rows], weights, groups)

    def sample(self, max_rows: int, random: np.random.Generator) -> "Dataset":
        """At most `max_rows` of the rows that have any weight, in their original order."""
        present = np.flatnonzero(self.row_weights)
        return self.take(np.sort(random.permutation(present)[:max_rows]))

    def select(self, positions: Sequence[int]) -> "Dataset":
        return attrs.evolve(self, X=_safe_indexing(self.X, list(positions), axis=1))

    def column(self, position: int) -> pd.Series:
        if isinstance(self.X, pd.DataFrame):
            return self.X.iloc[:, position].reset_index(drop=True)
        if _is_frame(self.X):
            return pd.Series(nw.from_native(self.X, eager_only=True)[:, position].to_numpy())
        if sparse.issparse(self.X):
            return pd.Series(self.X[:, [position]].toarray().ravel())
        return pd.Series(self.X[:, position]).infer_objects()

    def shuffle_column(self, position: int, random: np.random.Generator) -> "Dataset":
        order = random.permutation(len(self))
        X = self.X
        if isinstance(X, pd.DataFrame):
            X = X.copy(deep=False)
            X.isetitem(position, X.iloc[order, position].set_axis(X.index))
        elif _is_frame(X):
            frame = nw.from_native(X, eager_only=True)
            X = frame.with_columns(frame[:, position][order]).to_native()
        elif sparse.issparse(X):
            X = sparse.hstack([X[:, :position], X[:, [position]][order], X[:, position + 1 :]], format="csr")
        else:
            X = X.copy()
            X[:, position] = X[order, position]
        return attrs.evolve(self, X=X)

    def table_like_X(self, values: np.ndarray) -> Any:
        """A matrix of numbers, as the kind of table that `X` is and under its column names."""
        if isinstance(self.X, pd.DataFrame):
            return pd.DataFrame(values, columns=self.X.columns)
        if _is_frame(self.X):
            backend = nw.get_native_namespace(self.X)
            return nw.from_numpy(values, self.names, backend=backend).to_native()
        return sparse.csr_array(values) if sparse.issparse(self.X) else values


def _is_frame(X: Any) -> bool:
    return nw.dependencies.is_into_dataframe(X)


def _as_table(X: Any) -> Any:
    if sparse.issparse(X):
        X = X.tocsr()
    elif not _is_frame(X):
        array = np.asarray(X)
        # NumPy turns the numbers of a mixed list into text.
        X = np.array(X, dtype=object) if array.dtype.kind == "U" else array
    if len(X.shape) != 2 or 0 in X.shape:
        raise ValueError(f"X must be a table with at least one row and one column. Its shape is {X.shape}.")
    return X


def _one_value_a_row(values: Any, name: str, n_rows: int) -> np.ndarray:
    if values is None:
        raise ValueError(f"{name} is None: there is nothing to predict.")
    array = np.asarray(values)
    if array.shape not in [(n_rows,), (n_rows, 1)]:
        raise ValueError(f"{name} needs one value for each of the {n_rows} rows. Its shape is {array.shape}.")
    array = array.ravel()
    missing = np.flatnonzero(pd.isna(array))
    if len(missing):
        raise ValueError(f"{name} is missing in {len(missing)} of {n_rows} rows, first in row {missing[0]}.")
    return pd.Series(array, dtype=object).infer_objects().to_numpy() if array.dtype == object else array
