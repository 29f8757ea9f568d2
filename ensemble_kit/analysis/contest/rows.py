"""Rows of any kind of `X` with their targets, and the few operations that comparing needs on them.

`X` keeps its kind throughout, because each model must see what the user would have given it.
"""

from collections.abc import Sequence
from typing import Any

import attrs
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from ensemble_kit.data.containers import as_table, column_names, is_frame, take_columns, take_rows


@attrs.frozen(eq=False)
class Rows:
    X: Any
    y: np.ndarray
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None

    @classmethod
    def checked(cls, X: Any, y: Any, weights: Any = None, groups: Any = None) -> "Rows":
        X = as_table(X)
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
        names = column_names(self.X) or [f"x[{position}]" for position in range(self.X.shape[1])]
        return [str(name) for name in names]

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self)) if self.weights is None else self.weights

    def take(self, rows: np.ndarray | slice) -> "Rows":
        weights = None if self.weights is None else self.weights[rows]
        groups = None if self.groups is None else self.groups[rows]
        return Rows(take_rows(self.X, rows), self.y[rows], weights, groups)

    def sample(self, max_rows: int, random: np.random.Generator, every_class: bool = False) -> "Rows":
        return self.take(self.sample_positions(max_rows, random, every_class))

    def sample_positions(self, max_rows: int, random: np.random.Generator, every_class: bool) -> np.ndarray:
        """Random rows among those that have any weight, in order. A class that the draw missed gets one."""
        shuffled = random.permutation(np.flatnonzero(self.row_weights))
        first_of_class = shuffled[~pd.Series(self.y[shuffled]).duplicated()] if every_class else shuffled[:0]
        return np.union1d(shuffled[:max_rows], first_of_class)

    def select(self, positions: Sequence[int]) -> "Rows":
        return attrs.evolve(self, X=take_columns(self.X, list(positions)))

    def column(self, position: int) -> pd.Series:
        if isinstance(self.X, pd.DataFrame):
            return self.X.iloc[:, position].reset_index(drop=True)
        if is_frame(self.X):
            return pd.Series(nw.from_native(self.X, eager_only=True)[:, position].to_numpy())
        if sparse.issparse(self.X):
            return pd.Series(self.X[:, [position]].toarray().ravel())
        return pd.Series(self.X[:, position]).infer_objects()

    def shuffle_column(self, position: int, random: np.random.Generator) -> "Rows":
        order = random.permutation(len(self))
        X = self.X
        if isinstance(X, pd.DataFrame):
            X = X.copy(deep=False)
            X.isetitem(position, X.iloc[order, position].set_axis(X.index))
        elif is_frame(X):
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
        if is_frame(self.X):
            backend = nw.get_native_namespace(self.X)
            return nw.from_numpy(values, self.names, backend=backend).to_native()
        return sparse.csr_array(values) if sparse.issparse(self.X) else values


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
