"""Changes one column of any kind of table, keeping its type: for permutations and partial dependence."""

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from ensemble_kit.data.containers import Table, is_frame, is_pandas


def with_column_from(X: Table, position: int, rows: np.ndarray) -> Table:
    """A copy of `X` in which row i has, in one column, the value of row `rows[i]`."""
    if is_pandas(X):
        changed = X.copy(deep=False)
        changed.isetitem(position, X.iloc[rows, position].set_axis(X.index))
        return changed
    if is_frame(X):
        frame = nw.from_native(X, eager_only=True)
        return frame.with_columns(frame.get_column(frame.columns[position])[rows]).to_native()
    if sparse.issparse(X):
        return sparse.hstack([X[:, :position], X[:, [position]][rows], X[:, position + 1 :]], format=X.format)
    changed = X.copy(order="K")
    changed[:, position] = X[rows, position]
    return changed
