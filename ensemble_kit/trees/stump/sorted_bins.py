"""The rows of a bin in the order of their values. A bin is sorted when first needed, as most never are."""

import threading
from collections.abc import Callable

import numpy as np

from ensemble_kit.data.binning import SPARSE
from ensemble_kit.trees.records import BinnedDataset

CAN_CUT = 1 << 31
_ROWS_AT_ONCE = 4096  # Sorting fewer would not be worth the calls.


class SortedBins:
    """An *entry* is a row number, plus `CAN_CUT` if the next value is higher. Row n stands for all the zeros
    that a sparse column does not list. `values_of(column, rows)` gives the values.
    """

    def __init__(
        self,
        dataset: BinnedDataset,
        first_bins: np.ndarray,
        n_total_bins: int,
        values_of: Callable[[int, np.ndarray], np.ndarray],
    ) -> None:
        self._dataset, self._first_bins, self._values_of = dataset, first_bins, values_of
        self._n_rows, columns = dataset.codes.shape[1], dataset.columns
        self.spans = np.zeros((n_total_bins, 2), dtype=np.int64)  #: where each sorted bin's entries are
        # Room for all. Only what is used takes memory.
        self.entries = np.empty(dataset.codes.size + len(dataset.entry_rows) + len(columns), dtype=np.uint32)
        self._n_entries, self._lock = 0, threading.Lock()

    def sort(self, bins: np.ndarray, columns: np.ndarray) -> None:
        """Make sure that these bins, of these columns, are sorted."""
        with self._lock:
            for i in np.flatnonzero(self.spans[bins, 1] == 0).tolist():
                if not self.spans[bins[i], 1]:
                    self._sort_around(int(columns[i]), int(bins[i] - self._first_bins[columns[i]]))

    def _sort_around(self, position: int, code: int) -> None:
        dataset, column = self._dataset, self._dataset.columns[position]
        is_sparse = column["storage"] == SPARSE
        listed = slice(column["start"], column["stop"])
        codes = dataset.entry_codes[listed] if is_sparse else dataset.codes[column["start"]]
        n_codes = min(max(256 * _ROWS_AT_ONCE // len(codes), 8), 255)
        first = code - (code - 1) % n_codes
        last = min(first + n_codes - 1, int(column["n_bins"]))
        places = np.flatnonzero(codes - first <= last - first)  # Lower codes wrap round.
        rows, codes = dataset.entry_rows[listed].take(places) if is_sparse else places, codes.take(places)
        values = self._values_of(position, rows)
        if is_sparse and first <= column["default_code"] <= last:
            rows, values = np.append(rows, self._n_rows), np.append(values, 0.0)
            codes = np.append(codes, column["default_code"])
        order = values.argsort()
        values, entries = values.take(order), self.entries[self._n_entries :][: len(order)]
        entries[:] = rows.take(order)
        entries[:-1] += (values[1:] != values[:-1]).astype(np.uint32) << 31
        edges = self._n_entries + np.bincount(codes, minlength=last + 1)[first - 1 :].cumsum()
        self.spans[self._first_bins[position] + first :][: last - first + 1] = np.column_stack(
            [edges[:-1], edges[1:]]
        )
        self._n_entries += len(order)
