"""Blocks of rows as the prediction kernels read them.

Each column that some tree uses has a *slot*: its position in `block[slot, row]`. For `by_row`, a block is
stored in *batches* of eight rows, as `batches[batch, slot, row]`.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.data.dataset import Data
from ensemble_kit.data.encoding import Encoding
from ensemble_kit.jit.compiling import inline, kernel
from ensemble_kit.jit.instructions import reinterpret
from ensemble_kit.jit.memory import aligned_zeros
from ensemble_kit.jit.vectors import load, store

#: One element of a structured array. Kernels read its fields as attributes, which NumPy's types do not allow.
Record: TypeAlias = Any

BATCH_ROWS = 8
_READ_ROWS = 2048
SIGN = -(2**63)

#: Fills `slot` with the codes, from `codes[:, start:stop]`, of the category positions in slot `source`.
#: It `varies` if those codes differ between the encodings.
LOOKUP = np.dtype([(name, "i8") for name in ("slot", "source", "start", "stop", "is_set", "varies")])


class BlockLayout:
    """The slots: numeric columns, then categorical features, then the columns made from those."""

    def __init__(self, encodings: list[Encoding], columns: np.ndarray) -> None:
        first = encodings[0]
        is_lookup = first.is_set[columns] | np.isin(columns, list(first.statistics))
        numeric, looked_up = columns[~is_lookup], columns[is_lookup]
        categorical, sources = np.unique(first.features[looked_up], return_inverse=True)
        self.features = np.concatenate([first.features[numeric], categorical])
        self.n_numeric, self.n_slots = len(numeric), len(self.features) + len(looked_up)
        self.slot_of = np.zeros(len(first.features), dtype=np.int64)
        self.slot_of[numeric] = np.arange(len(numeric))
        self.slot_of[looked_up] = np.arange(len(self.features), self.n_slots)

        tables = [[encoding.codes(column) for column in looked_up.tolist()] for encoding in encodings]
        self.codes = np.array([np.concatenate([np.empty(0, dtype=np.uint16), *row]) for row in tables])
        self.lookups = np.zeros(len(looked_up), dtype=LOOKUP)
        self.lookups["slot"], self.lookups["source"] = self.slot_of[looked_up], len(numeric) + sources
        self.lookups["stop"] = np.cumsum([len(table) for table in tables[0]])
        self.lookups["start"][1:], self.lookups["is_set"] = self.lookups["stop"][:-1], first.is_set[looked_up]
        differs = (self.codes != self.codes[0]).any(axis=0)
        self.lookups["varies"] = np.logical_or.reduceat(differs, self.lookups["start"])
        is_set = self.lookups["is_set"].repeat(self.lookups["stop"] - self.lookups["start"])
        self.highest_set_code = int((self.codes * is_set).max(initial=0))

    def new_batches(self, n_rows: int) -> np.ndarray:
        """Zeroed batches, in which each slot takes one cache line."""
        shape = -(-n_rows // BATCH_ROWS), self.n_slots, BATCH_ROWS
        # Aligning costs as much as predicting a few rows.
        return aligned_zeros(shape, np.int64) if n_rows > 256 else np.zeros(shape, np.int64)

    def read_batches(self, data: Data, rows: slice, batches: np.ndarray) -> bool:
        """Fill batches from a dense table, and say whether a number is missing."""
        n_rows, rest_has_missing = rows.stop - rows.start, False
        if n_rows > _READ_ROWS:
            rest = slice(rows.start + _READ_ROWS, rows.stop)
            rows, n_rows = slice(rows.start, rest.start), _READ_ROWS
            rest_has_missing = self.read_batches(data, rest, batches[_READ_ROWS // BATCH_ROWS :])
        block = np.zeros((len(self.features), n_rows + BATCH_ROWS))
        data.read_block(self.features, rows, block)
        return _to_batches(block, n_rows, self.n_numeric, batches) or rest_has_missing

    def new_sparse_batches(self, data: Data, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Batches for rows of zeros, and the slot of each feature or -1."""
        batches, slot_of_feature = self.new_batches(n_rows), np.full(len(data.schema), -1)
        batches[:, : self.n_numeric] = SIGN  # The key of 0.
        slot_of_feature[self.features] = np.arange(len(self.features))
        return batches, slot_of_feature


def read_features(data: Data, features: np.ndarray, rows: slice, block: np.ndarray) -> None:
    """`data.read_block`, for a sparse table too."""
    if data.is_sparse:
        block[:, : rows.stop - rows.start] = data.by_row[rows][:, features].toarray().T
    else:
        data.read_block(features, rows, block)


@inline
def sort_key(value: float) -> int:
    """Bits that sort, as unsigned integers, as the floats do. Missing is 0, below all others."""
    bits = reinterpret(value + 0.0)
    return bits ^ (bits >> 63 | SIGN) if value == value else 0


@kernel
def _to_batches(block: np.ndarray, n_rows: int, n_numeric: int, batches: np.ndarray) -> bool:
    """Numbers become sort keys, and category positions stay floats. Returns whether a number is missing."""
    has_missing, batches = False, batches[: (n_rows + BATCH_ROWS - 1) // BATCH_ROWS]
    for slot in range(len(block)):
        values = block[slot, : BATCH_ROWS * len(batches)]
        if slot < n_numeric:
            for row in range(len(values)):
                has_missing |= values[row] != values[row]
                values[row] = reinterpret(sort_key(values[row]))
        for number in range(len(batches)):
            store(
                batches[number], BATCH_ROWS * slot, reinterpret(load(values, BATCH_ROWS * number, BATCH_ROWS))
            )
    return has_missing


@kernel
def write_entries(
    starts: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
    slot_of_feature: np.ndarray,
    n_numeric: int,
    erase: bool,
    batches: np.ndarray,
) -> None:
    """Put some rows of a CSR matrix into batches of zeros, or take them out again."""
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            slot, value = slot_of_feature[features[entry]], 0.0 if erase else float(values[entry])
            if slot >= 0:
                batches[row // BATCH_ROWS, slot, row % BATCH_ROWS] = (
                    sort_key(value) if slot < n_numeric else reinterpret(value)
                )


@inline
def look_up(codes: np.ndarray, lookup: Record, position: float) -> int:
    """The code of a category, given its position. The last code is for missing values."""
    last = lookup.stop - lookup.start - 1
    return codes[unsigned(lookup.start + (int(position) if 0 <= position < last else last))]
