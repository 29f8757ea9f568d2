"""Bins many short sparse columns at once. One at a time, Python would take far longer than the work."""

from typing import NamedTuple

import numpy as np
from scipy import sparse


class SparseBins(NamedTuple):
    """Each distinct value of a column, 0 included, is a bin."""

    n_bins: np.ndarray  #: for each column
    values: np.ndarray  #: for each bin, column after column
    codes: np.ndarray  #: for each entry: its bin, from 1, or 0 if it is missing


def bin_short_columns(matrix: sparse.csc_array) -> SparseBins:
    n_columns, n_entries = matrix.shape[1], matrix.nnz
    columns = np.r_[np.repeat(np.arange(n_columns), np.diff(matrix.indptr)), np.arange(n_columns)]
    values = np.r_[matrix.data.astype(float) + 0.0, np.zeros(n_columns)]  # Adding 0 turns -0.0 into 0.0.
    order = np.lexsort((values, columns))
    columns, values = columns[order], values[order]
    is_present = ~np.isnan(values)
    is_new = is_present & np.r_[True, (columns[1:] != columns[:-1]) | (values[1:] != values[:-1])]
    n_bins = np.bincount(columns[is_new], minlength=n_columns)
    codes = np.empty(len(order), dtype=np.int64)
    codes[order] = (np.cumsum(is_new) - (np.cumsum(n_bins) - n_bins)[columns]) * is_present
    return SparseBins(n_bins, values[is_new], codes[:n_entries])


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`concatenate([arange(start, start + length), ...])`"""
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
