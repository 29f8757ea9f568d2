"""Lazy predictions, a partition at a time."""

import copy
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ensemble_kit.data.labels import as_columns
from ensemble_kit.distributed.partitions import shared, whole_rows
from ensemble_kit.jit.parallel import threads


def predict(model: Any, X: Any, method: str = "predict") -> Any:
    """Predict for a Dask collection, lazily.

    Parameters
    ----------
    model : estimator
        Any fitted model.
    X : Dask DataFrame or Array
        The rows.
    method : str
        The model's method, such as "predict_proba".

    Returns
    -------
    Dask collection
        An Array for an Array. For a DataFrame, a Series with its index or, for several outputs, a frame.
    """
    check_is_fitted(model)
    X = whole_rows(X, "X")
    if X.ndim != 2:
        raise ValueError(f"X must be a table of rows and columns, but has {X.ndim} dimension(s).")
    # Dask must know the result's type beforehand. One made-up row shows it, and any missing column too.
    empty = as_columns(getattr(model, method)(_made_up_row(model, X)))[:0]
    node = shared(copy.copy(model))  # A later fit must not change these predictions.
    if isinstance(X, da.Array):
        axes = "ikl"[: empty.ndim]
        widths = dict(zip(axes[1:], empty.shape[1:], strict=True))
        return da.blockwise(
            _for_block, axes, X, "ij", node, None, method, None, new_axes=widths, concatenate=True,
            meta=empty, empty=empty,
        )  # fmt: skip
    if empty.ndim == 1:
        meta = pd.Series(empty, X._meta.index, name="prediction")
    else:
        by_class = method.endswith("proba") and np.ndim(model.classes_) == 1
        meta = pd.DataFrame(empty, X._meta.index, model.classes_ if by_class else None)
    return X.map_partitions(_for_frame, node, method, like=meta, meta=meta, enforce_metadata=False)


def _made_up_row(model: Any, X: Any) -> Any:
    is_array = isinstance(X, da.Array)
    row = pd.DataFrame(np.ones((1, X.shape[1]), X.dtype)) if is_array else X._meta_nonempty.iloc[:1].copy()
    schema = getattr(model, "schema_", None)
    for position, column in enumerate(schema.columns if schema else ()):
        name = (
            column.name
            if schema and schema.has_names and not is_array
            else dict(enumerate(row)).get(position)
        )
        if name in row and column.categories:  # A learner may refuse a category that it has not seen.
            is_categorical = isinstance(row[name].dtype, pd.CategoricalDtype)
            row[name] = pd.Series(column.categories[:1], row.index, "category" if is_categorical else None)
        elif name in row and column.kind == "number" and row[name].dtype.kind == "O":
            row[name] = 1.0  # The column holds amounts as text, and Dask makes up a word.
    return row.to_numpy() if is_array else row


def _for_block(X: Any, model: Any, method: str, empty: Any) -> Any:
    with threads(1):  # Dask runs a partition on each thread.
        return as_columns(getattr(model, method)(X)) if X.shape[0] else empty


def _for_frame(X: pd.DataFrame, model: Any, method: str, like: Any) -> Any:
    values = _for_block(X, model, method, like.to_numpy())
    if like.ndim == 1:
        return pd.Series(values, X.index, like.dtype, like.name)
    return pd.DataFrame(values, X.index, like.columns)
