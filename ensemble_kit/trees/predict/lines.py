"""Blocks of rows as the prediction kernels read them: one line of values for each column in use."""

from typing import Any

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.data.dataset import Data
from ensemble_kit.data.encoding import Encoding
from ensemble_kit.jit.compiling import inline, kernel
from ensemble_kit.jit.instructions import reinterpret
from ensemble_kit.jit.memory import aligned_zeros
from ensemble_kit.jit.vectors import load, store

TILE = 8
_READ_ROWS = 2048
_SIGN = -(2**63)

#: A line that is looked up from the line of its feature's categories, in `lookups[:, start:stop]`.
#: It `varies` if those codes differ between the encodings.
LOOKUP = np.dtype([(name, "i8") for name in ("line", "source", "start", "stop", "is_set", "varies")])


class Lines:
    """The plan of a block: numeric columns, then categorical features, then the columns made from those."""

    def __init__(self, encodings: list[Encoding], columns: np.ndarray) -> None:
        first = encodings[0]
        is_lookup = first.is_set[columns] | np.isin(columns, list(first.grades))
        numeric, looked_up = columns[~is_lookup], columns[is_lookup]
        categorical, sources = np.unique(first.features[looked_up], return_inverse=True)
        self.features = np.concatenate([first.features[numeric], categorical])
        self.n_numeric, self.n_lines = len(numeric), len(self.features) + len(looked_up)
        self.line_of = np.zeros(len(first.features), dtype=np.int64)
        self.line_of[numeric] = np.arange(len(numeric))
        self.line_of[looked_up] = np.arange(len(self.features), self.n_lines)

        tables = [[encoding.codes(column) for column in looked_up.tolist()] for encoding in encodings]
        self.lookups = np.array([np.concatenate([np.empty(0, dtype=np.uint16), *row]) for row in tables])
        self.plan = np.zeros(len(looked_up), dtype=LOOKUP)
        self.plan["line"], self.plan["source"] = self.line_of[looked_up], len(numeric) + sources
        self.plan["stop"] = np.cumsum([len(table) for table in tables[0]])
        self.plan["start"][1:], self.plan["is_set"] = self.plan["stop"][:-1], first.is_set[looked_up]
        differs = (self.lookups != self.lookups[0]).any(axis=0)
        self.plan["varies"] = np.logical_or.reduceat(differs, self.plan["start"])

    def new_tiles(self, n_rows: int) -> np.ndarray:
        """Room for keys: a cache line for each line of each `TILE` rows."""
        make: Any = aligned_zeros if n_rows > 256 else np.zeros  # Aligning takes as long as a few rows do.
        return make((-(-n_rows // TILE), self.n_lines, TILE), np.int64)

    def read_tiles(self, data: Data, rows: slice, tiles: np.ndarray) -> bool:
        """Fill tiles from a dense table, and say whether a number is missing."""
        n_rows, rest_has_missing = rows.stop - rows.start, False
        if n_rows > _READ_ROWS:
            rest = slice(rows.start + _READ_ROWS, rows.stop)
            rows, n_rows = slice(rows.start, rest.start), _READ_ROWS
            rest_has_missing = self.read_tiles(data, rest, tiles[_READ_ROWS // TILE :])
        block = np.zeros((len(self.features), n_rows + TILE))
        data.read_block(self.features, rows, block)
        return _to_tiles(block, n_rows, self.n_numeric, tiles) or rest_has_missing

    def new_sparse_tiles(self, data: Data, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Tiles for rows of zeros, and the line of each feature or -1."""
        tiles, line_of_feature = self.new_tiles(n_rows), np.full(len(data.schema), -1)
        tiles[:, : self.n_numeric] = _SIGN  # The key of 0.
        line_of_feature[self.features] = np.arange(len(self.features))
        return tiles, line_of_feature


@inline
def key_of(value: float) -> int:
    """Bits that sort, as unsigned integers, as the floats do. Missing is 0, below all others."""
    bits = reinterpret(value + 0.0)
    return bits ^ (bits >> 63 | _SIGN) if value == value else 0


@kernel
def _to_tiles(block: Any, n_rows: int, n_numeric: int, tiles: Any) -> bool:
    """Numbers become keys. The positions of categories keep their bits."""
    has_missing, tiles = False, tiles[: (n_rows + TILE - 1) // TILE]
    for line in range(len(block)):
        values = block[line, : TILE * len(tiles)]
        for row in range(len(values) * (line < n_numeric)):
            has_missing |= values[row] != values[row]
            values[row] = reinterpret(key_of(values[row]))
        for number in range(len(tiles)):
            store(tiles[number], TILE * line, reinterpret(load(values, TILE * number, TILE)))
    return has_missing


@kernel
def write_entries(
    starts: Any, features: Any, values: Any, line_of_feature: Any, n_numeric: int, erase: bool, tiles: Any
) -> None:
    """Put some rows of a CSR matrix into tiles of zeros, or take them out again."""
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            line, value = line_of_feature[features[entry]], 0.0 if erase else float(values[entry])
            if line >= 0:
                tiles[row // TILE, line, row % TILE] = (
                    key_of(value) if line < n_numeric else reinterpret(value)
                )


@inline
def look_up(lookups: Any, lookup: Any, position: float) -> int:
    """The code of a category, given its position. The last code is for missing values."""
    last = lookup.stop - lookup.start - 1
    return lookups[unsigned(lookup.start + (int(position) if 0 <= position < last else last))]
