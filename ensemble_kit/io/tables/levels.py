"""A column as its distinct cells, so that each is looked at once."""

from collections.abc import Collection

import attrs
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ensemble_kit.io.tables.records import Cells, quoted
from ensemble_kit.io.tables.values import as_text, flags, is_in, tidy

_MANY_ROWS = 20_000


@attrs.frozen
class Levels:
    cells: pa.Array  # They may repeat, in a long column where that is rare.
    codes: np.ndarray  # Each row's position in `cells`, or -1 if it is missing.
    missing: list[str]  # The cells that were taken to be missing.
    lines: np.ndarray
    unit: str

    @classmethod
    def of(cls, column: Cells, missing: Collection[str], lines: np.ndarray, unit: str) -> "Levels":
        text = as_text(column)
        if len(text) > _MANY_ROWS and len(text[:_MANY_ROWS].unique()) == _MANY_ROWS:
            written, codes = text.combine_chunks(), np.arange(len(text))  # Hashing IDs would gain nothing.
        else:
            encoded = text.dictionary_encode().combine_chunks()
            written, codes = encoded.dictionary, encoded.indices.to_numpy()
        cells = pc.ascii_trim_whitespace(written)
        if (is_odd := ~flags(pc.ascii_is_printable(cells))).any():
            cells = pc.replace_with_mask(cells, is_odd, [*map(tidy, cells.filter(is_odd).to_pylist())])
        is_missing = is_in(cells, missing)
        found = cells.filter(is_missing).to_pylist()
        if found or cells != written:
            merged = pc.if_else(is_missing, None, cells).dictionary_encode()
            cells, codes = merged.dictionary, merged.indices.fill_null(-1).to_numpy()[codes]
        return cls(cells, codes, found, lines, unit)

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes + 1, minlength=len(self.cells) + 1)[1:]

    def as_series(self) -> pd.Series:
        cells = self.cells.cast(pa.large_string())  # As pandas stores text.
        return cells.take(pa.array(self.codes, mask=self.codes < 0)).to_pandas()

    def first(self, chosen: np.ndarray) -> str:
        """Says where the first of the chosen levels stands."""
        row = np.argmax(np.append(chosen, False)[self.codes])
        return f"{self.unit} {self.lines[row]} has {quoted(self.cells[self.codes[row]])}"

    def near_twins(self) -> str:
        """Points at a level that differs from a commoner one only in case, spaces or a full stop."""
        if len(self.cells) > len(self.codes) / 2:
            return ""
        folded = pc.utf8_lower(pc.utf8_normalize(self.cells, "NFKC"))
        groups = pc.replace_substring_regex(folded, r"[\s_]|\.+$", "").dictionary_encode().indices.to_numpy()
        twins = np.flatnonzero(groups == np.argmax(np.bincount(groups, minlength=1)))
        if len(twins) < 2:
            return ""
        usual, rare = twins[np.argsort(-self.counts[twins], kind="stable")[:2]]
        return f"{self.first(np.arange(len(groups)) == rare)} where others have {quoted(self.cells[usual])}"

    def look_like_codes(self, is_sheet: bool) -> bool:
        """Whether a number would lose digits: the zeros that lead a postcode, or the end of a long ID."""
        if not (digits := flags(pc.ascii_is_decimal(self.cells))).any():
            return False
        lengths, shares = np.array(pc.binary_length(self.cells)), self.counts / self.counts.sum()
        padded = digits & (lengths > 1) & flags(pc.starts_with(self.cells, "0"))
        # One 007 among amounts of all lengths is only a number, unless a sheet holds it as text.
        is_usual = shares[padded].sum() > 0.1 or shares[np.isin(lengths, lengths[padded])].sum() > 0.9
        is_padded = is_usual or (is_sheet and padded.any())
        return bool((is_padded and shares[digits].sum() >= 0.9) or (lengths.max() > 19 and digits.all()))
