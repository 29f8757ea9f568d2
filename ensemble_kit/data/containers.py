"""The kinds of table that users bring, and how to take rows and columns from each without changing kind."""

import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

#: A 2-D array, a sparse matrix, or a pandas, polars or Arrow frame. These have no base class in common.
Table: TypeAlias = Any


def exceeds_float64(numbers: np.ndarray) -> bool:
    """Whether any is so large that float64 cannot tell it from the next integer."""
    return bool((numbers >= 2**53).any() or (numbers <= -(2**53)).any())


def is_pandas(X: Table) -> bool:
    return "pandas" in sys.modules and isinstance(X, sys.modules["pandas"].DataFrame)


def is_frame(X: Table) -> bool:
    return not isinstance(X, np.ndarray) and (is_pandas(X) or nw.dependencies.is_into_dataframe(X))


def is_sparse(X: Table) -> bool:
    """Whether it is a SciPy sparse matrix, or a pandas frame whose columns all leave out their zeros."""
    if not is_pandas(X):
        return not isinstance(X, np.ndarray) and sparse.issparse(X)
    # A narrow frame may as well be dense, and reading its dtypes costs more than predicting a row.
    is_candidate = X.shape[1] > 100 and hasattr(X, "sparse")
    return is_candidate and all(dtype.kind in "biuf" and dtype.fill_value == 0 for dtype in X.dtypes)


def as_table(X: Table) -> Table:
    """`X` as a data frame, a 2-D array, or a CSR or CSC matrix. Nothing is copied that is one already."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind != "c":
        return X  # The usual case, in which the checks below would cost as much as predicting a row.
    if sparse.issparse(X):
        X = _as_compressed(X)
    elif "pyarrow" in sys.modules and isinstance(X, sys.modules["pyarrow"].RecordBatch):
        X = sys.modules["pyarrow"].table(X)
    elif not is_frame(X):
        X = _as_array(X)
    if len(X.shape) != 2:
        raise ValueError(
            f"Expected a 2D table of rows and columns, but X has shape {X.shape}. Reshape your data with "
            "X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )
    for size, what in zip(X.shape, ("sample(s)", "feature(s)"), strict=True):
        if size == 0:
            raise ValueError(f"Found 0 {what} (shape={X.shape}) while a minimum of 1 is required.")
    if not is_frame(X) and X.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    return X


def _as_array(X: Table) -> np.ndarray:
    if type(X) is np.ndarray:
        return X
    if hasattr(X, "__dask_graph__") or nw.dependencies.is_polars_lazyframe(X):
        raise TypeError(
            f"X is a lazy {type(X).__name__}. Collect it first or, for a Dask collection, "
            "use ensemble_kit.distributed."
        )
    if np.ma.isMaskedArray(X):
        return np.ma.filled(X.astype(float if _fits_float64(X) else object), np.nan)
    try:
        array = np.asarray(X)
    except ValueError as error:
        raise ValueError("The rows of X are not all of the same length.") from error
    # NumPy turns a list's numbers into text if it also holds text, and rounds its integers beside floats.
    is_changed = array.dtype.kind in "US" or (array.dtype.kind == "f" and exceeds_float64(array))
    return np.asarray(X, dtype=object) if is_changed and not hasattr(X, "dtype") else array


def _fits_float64(X: np.ndarray) -> bool:
    return X.dtype.kind in "bf" or (X.dtype.kind in "iu" and not exceeds_float64(X))


def _as_compressed(X: Table) -> Table:
    if X.ndim != 2:
        return X
    X = X if X.format in ("csr", "csc") else X.tocsr()
    type(X)((X.data, X.indices, X.indptr), shape=X.shape).check_format()  # A view: the check can recast.
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def column_names(X: Table) -> list[Any] | None:
    if is_pandas(X):
        return X.columns.tolist()
    return nw.from_native(X, eager_only=True).columns if is_frame(X) else None


def take_rows(X: Table, rows: np.ndarray | slice) -> Table:
    if is_pandas(X):
        return X.iloc[rows]
    if (
        isinstance(X, np.ndarray)
        and X.flags.c_contiguous
        and isinstance(rows, np.ndarray)
        and rows.dtype.kind == "i"
    ):
        return X.take(rows, axis=0)  # Faster than indexing, for short rows.
    return nw.from_native(X, eager_only=True)[rows, :].to_native() if is_frame(X) else X[rows]


def take_columns(X: Table, positions: Sequence[int] | np.ndarray) -> Table:
    if is_pandas(X):
        return X.iloc[:, positions]
    if is_frame(X):
        return nw.from_native(X, eager_only=True)[:, [int(j) for j in positions]].to_native()
    return X[:, positions]


def text_columns(X: Table) -> list[int]:
    """The positions of the columns whose type can hold text."""
    if is_pandas(X):
        return [position for position, dtype in enumerate(X.dtypes) if dtype.kind in "OU"]
    if is_frame(X):
        dtypes = nw.from_native(X, eager_only=True).schema.dtypes()
        return [position for position, dtype in enumerate(dtypes) if dtype in (nw.String, nw.Object)]
    return list(range(X.shape[1])) if X.dtype.kind in "OUT" else []


def replace_columns(X: Table, columns: dict[int, np.ndarray]) -> Table:
    """A copy of a dense table with floats at some positions."""
    if is_pandas(X):
        X = X.copy(deep=False)
        for position, values in columns.items():
            X.isetitem(position, values)
        return X
    if is_frame(X):
        frame = nw.from_native(X, eager_only=True)
        backend = frame.implementation
        new = (nw.new_series(frame.columns[j], values, backend=backend) for j, values in columns.items())
        return frame.with_columns(*new).to_native()
    X = X.astype(object)
    for position, values in columns.items():
        X[:, position] = values
    return X


def prepend_columns(X: Table, numbers: np.ndarray, names: list[str]) -> Table:
    """A table of the same kind as `X`, with some columns of numbers before its own."""
    if sparse.issparse(X):
        return sparse.hstack([numbers, X], format="csr")
    if not is_frame(X):
        return np.hstack([numbers, X if _fits_float64(X) else X.astype(object)])
    if is_pandas(X):
        import pandas as pd

        joined = pd.concat([pd.DataFrame(numbers, index=X.index, columns=names), X], axis=1)
        return joined.rename(columns=str)  # scikit-learn refuses names of mixed types.
    frame = nw.from_native(X, eager_only=True)
    added = nw.from_numpy(numbers, schema=names, backend=frame.implementation)
    return nw.concat([added, frame], how="horizontal").to_native()
