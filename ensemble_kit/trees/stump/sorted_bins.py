"""The rows of a bin in the order of their values. A bin is sorted when first needed, as most never are."""

import threading
from collections.abc import Callable

import numpy as np

from ensemble_kit.data.binning import SPARSE
from ensemble_kit.trees.records import Table

CUT = 1 << 31
_ROWS_AT_ONCE = 4096  # Sorting fewer would not be worth the calls.


class SortedBins:
    """An *entry* is a row number, plus `CUT` if the next value is higher. Row n stands for all the zeros that
    a sparse column does not list. `values_of(column, rows)` gives the values.
    """

    def __init__(
        self,
        table: Table,
        first_cells: np.ndarray,
        n_cells: int,
        values_of: Callable[[int, np.ndarray], np.ndarray],
    ) -> None:
        self._table, self._first_cells, self._values_of = table, first_cells, values_of
        self._n_rows, columns = table.codes.shape[1], table.columns
        self.spans = np.zeros((n_cells, 2), dtype=np.int64)  #: where each sorted bin's entries are
        # Room for all. Only what is used takes memory.
        self.entries = np.empty(table.codes.size + len(table.entry_rows) + len(columns), dtype=np.uint32)
        self._n_entries, self._lock = 0, threading.Lock()

    def sort(self, cells: np.ndarray, columns: np.ndarray) -> None:
        """Make sure that these cells, of these columns, are sorted."""
        with self._lock:
            for i in np.flatnonzero(self.spans[cells, 1] == 0).tolist():
                if not self.spans[cells[i], 1]:
                    self._sort_around(int(columns[i]), int(cells[i] - self._first_cells[columns[i]]))

    def _sort_around(self, position: int, code: int) -> None:
        table, column = self._table, self._table.columns[position]
        is_sparse = column["storage"] == SPARSE
        listed = slice(column["start"], column["stop"])
        codes = table.entry_codes[listed] if is_sparse else table.codes[column["start"]]
        n_codes = min(max(256 * _ROWS_AT_ONCE // len(codes), 8), 255)
        first = code - (code - 1) % n_codes
        last = min(first + n_codes - 1, int(column["n_bins"]))
        places = np.flatnonzero(codes - first <= last - first)  # Lower codes wrap round.
        rows, codes = table.entry_rows[listed].take(places) if is_sparse else places, codes.take(places)
        values = self._values_of(position, rows)
        if is_sparse and first <= column["usual_code"] <= last:
            rows, values = np.append(rows, self._n_rows), np.append(values, 0.0)
            codes = np.append(codes, column["usual_code"])
        order = values.argsort()
        values, entries = values.take(order), self.entries[self._n_entries :][: len(order)]
        entries[:] = rows.take(order)
        entries[:-1] += (values[1:] != values[:-1]).astype(np.uint32) << 31
        edges = self._n_entries + np.bincount(codes, minlength=last + 1)[first - 1 :].cumsum()
        self.spans[self._first_cells[position] + first :][: last - first + 1] = np.column_stack(
            [edges[:-1], edges[1:]]
        )
        self._n_entries += len(order)
