"""Finds the table among rows of text: below any title, with or without a header, above any totals."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence

import attrs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ensemble_kit.io.tables.names import loosely, unique_names
from ensemble_kit.io.tables.records import Block, Row, Source, TableError, counted, quoted
from ensemble_kit.io.tables.values import KINDS, MISSING, NO_NUMBER, as_text, read_numbers, strays, tidy

SAMPLE_ROWS = 200
_TOTAL = r"(?i)((grand|sub) ?)?(totals?|totale|totaal|sum|summe|gesamt|average|итого|合计|合計):?"
_is_missing = re.compile(NO_NUMBER).fullmatch


def find_header(rows: Iterable[Row], source: Source) -> tuple[list[str], int]:
    """Names the columns. Gives the header's cells, and the number of lines above the data."""
    notes, header, unit = source.notes, source.options.header, source.unit
    sample: list[list[str]] = []
    lines, ends, n_comments = [], [], 0
    for line, cells in rows:
        if any(tidied := [*map(tidy, cells)]):
            n_comments += n_comments == len(sample) < 5000 and tidied[0].startswith("#")
            sample.append(tidied)
            lines.append(line)
            ends.append(line + "".join(cells).count("\n") * (unit == "line"))
        if len(sample) - n_comments >= min(SAMPLE_ROWS, max(12, 2000 // (1 + len(cells)))):
            break
    if not sample:
        raise TableError("The file is empty.")
    first = n_comments - 1 if 5 < n_comments < min(len(sample), 5000) else 0  # The last may be the header.
    top = _Top.of(sample[first : first + SAMPLE_ROWS])
    start, has_header = top.find_start(header, source.model_names)
    cells, last = top.header_cells(start) if has_header else [""] * top.width, first + start
    if last:
        title = quoted(next(filter(None, sample[0])))
        notes.warn(f"Skipped {counted(last, unit)} above the table, from {unit} {lines[0]}: {title}.")
    source.names = unique_names(cells, notes)
    source.unnamed = frozenset(name for name, cell in zip(source.names, cells, strict=True) if not cell)
    if not has_header:
        notes.tell(f"The file has no header, so its columns are named column_0 to column_{top.width - 1}.")
        return cells, lines[last] - 1 if last else 0
    if header is None and not source.model_names and not _are_years(top.values.intersection(cells)):
        place = f"{unit} {lines[last]}"
        notes.warn(f"Took the numbers in {place} as column names. Pass --no-header if they are data.")
    if last + 2 < len(sample) and top.is_second_header(start + 1):
        last += 1
        units = quoted(", ".join(sample[last]))
        notes.warn(f"Skipped {unit} {lines[last]}, a row of units or a second header: {units}.")
    return cells, ends[last]


def rows_with(block: Block, cells: dict[str, str]) -> np.ndarray:
    """Which rows have these cells in these columns."""
    found = np.ones(len(block.lines), dtype=bool)
    for name, cell in cells.items():
        found &= np.array(pc.equal(pc.ascii_trim_whitespace(as_text(block.columns[name])), cell), bool)
        if not found.any():
            break
    return found


def without_repeated_header(block: Block, header: list[str], source: Source) -> Block:
    """Files that were joined end to end have their header more than once."""
    named = {name: cell for name, cell in zip(source.names, header, strict=True) if cell}
    if len(named) < 2 or "".join(header).isdigit() or not (is_header := rows_with(block, named)).any():
        return block
    source.notes.warn(f"Skipped {source.unit} {block.lines[is_header][0]}, which repeats the header.")
    return block.rows(~is_header)


def without_padding_rows(block: Block, source: Source) -> Block:
    """Leaves out what a spreadsheet adds to its data: empty rows, and a last row of totals."""
    is_padding = rows_with(block, dict.fromkeys(source.names, ""))
    if (~is_padding).sum() > 1:
        last = np.flatnonzero(~is_padding)[-1]
        cells = pa.array([tidy(column[last].as_py() or "") for column in block.columns.values()])
        words = np.flatnonzero(strays(cells, read_numbers(cells)))
        label = cells[words[0]].as_py() if len(words) == 1 else ""
        if re.fullmatch(_TOTAL, label) and not rows_with(block, {source.names[words[0]]: label})[:last].any():
            source.notes.warn(f"Skipped {source.unit} {block.lines[last]}, which is labelled {label!r}.")
            is_padding[last] = True
    return block.rows(~is_padding) if is_padding.any() else block


@attrs.frozen
class _Top:
    """The first rows of a file, and what is usual among them."""

    rows: list[list[str]]
    values: frozenset[str]  # The cells that are numbers, dates or times.
    width: int
    n_used: int  # Columns with anything in them.
    numeric: list[int]  # Columns of such values.

    @classmethod
    def of(cls, rows: list[list[str]]) -> "_Top":
        lower = rows[len(rows) // 2 :]
        width = max(Counter(map(len, lower)).items(), key=lambda item: item[::-1])[0]
        columns = list(itertools.zip_longest(*lower, fillvalue=""))[:width]
        cells = pa.array({cell for row in rows for cell in row})
        for kind in KINDS:
            cells = cells.filter(np.isnan(kind.read(cells)).all(axis=1))
        values = frozenset(itertools.chain(*rows)).difference(cells.to_pylist())
        shares = [[c in values for c in column if c in values or not _is_missing(c)] for column in columns]
        numeric = [index for index, share in enumerate(shares) if sum(share) > len(share) / 2]
        return cls(rows, values, width, sum(map(any, columns)), numeric)

    def find_start(self, header: bool | None, expected: Sequence[str]) -> tuple[int, bool]:
        """The first row of the table, and whether it is a header."""
        top = range(min(len(self.rows), SAMPLE_ROWS // 2))
        if header is not False:
            known = {loosely(name) for name in expected if name not in self.values}
            for index in top if known else ():
                if len(known.intersection(map(loosely, self.rows[index]))) > len(known) / 2:
                    return index, True
            if expected and set(expected) <= set(self.rows[0]):
                return 0, True
            # Group names may stand above the header and units below it; the header has the most to say.
            candidates = []
            for index in filter(self._is_full, top):
                if self._is_header(index):
                    candidates.append(index)
                if not candidates or not self.numeric or self._values_in(index):
                    break
            if candidates:
                return max(candidates, key=lambda index: len(set(self.rows[index]) - {""})), True
        start = next((index for index in top if not self._is_title(index)), 0)
        return start, self._is_header(start) if header is None else header

    def header_cells(self, start: int) -> list[str]:
        names = self.rows[start]
        body = [row for row in self.rows[start + 1 :] if len(row) == self.width]
        if len(names) == self.width - 1 and len(body) > 1 and any(row[-1] for row in body):
            labels = {row[0] for row in body}
            if len(labels) == len(body) and (self.values.isdisjoint(labels) or "".join(labels).isdigit()):
                return ["", *names]  # R writes no name above its row labels.
        while len(names) > self.width and not names[-1]:
            names = names[:-1]
        return names

    def is_second_header(self, index: int) -> bool:
        """Whether a row has words or dashes where the rows below have numbers, and none of their words."""
        row, below = self.rows[index], self._below(index)
        marks = {c: cell for c, cell in enumerate(row) if cell not in MISSING}
        if self._values_in(index) or any(cell in below[c] for c, cell in marks.items() if cell != "-"):
            return False
        words = [c for c, cell in marks.items() if not _is_missing(cell)]
        n_units = len(set(words) & set(self.numeric))
        has_label = any(row[c][0] not in "([" and self._varies(below[c]) for c in {*words} - {*self.numeric})
        is_dashes = not words and any(marks[c] not in below[c] for c in {*marks} & {*self.numeric})
        return len(row) > 1 and (is_dashes or n_units > has_label)

    def _varies(self, cells: set[str]) -> bool:
        return len(cells) > len(self.rows) / 5

    def _below(self, index: int) -> list[set[str]]:
        body = [other for other in self.rows[index + 1 :] if other != self.rows[index]]
        return [*map(set, itertools.zip_longest(*body, fillvalue="")), *[set()] * len(self.rows[index])]

    def _is_full(self, index: int) -> bool:
        row = self.rows[index]
        return sum(map(bool, row)) > self.n_used / 2 and not (row[0][:1] == "#" and len(row) != self.width)

    def _is_title(self, index: int) -> bool:
        first, *others = row = self.rows[index]
        is_one_word = bool(first) and not any(others) and first not in self.values and self.width > 1
        is_comment = first.startswith("#") and len(row) != self.width
        return is_comment or (is_one_word and (len(row) < self.width or 0 in self.numeric))

    def _values_in(self, index: int) -> list[str]:
        row = self.rows[index]
        return [row[column] for column in self.numeric if column < len(row) and row[column] in self.values]

    def _is_header(self, index: int) -> bool:
        row, below, values = self.rows[index], self._below(index), self._values_in(index)
        words = [column for column, cell in enumerate(row) if cell and cell not in self.values]
        n_above_numbers = sum(not _is_missing(row[c]) for c in set(words) & set(self.numeric))
        n_repeated = sum(row[c] in below[c] or row[c] in MISSING for c in words)
        is_new_class = not n_repeated and not all(self._varies(below[c]) for c in words)
        if not values:
            is_wordy = n_above_numbers or is_new_class or (words and not self.numeric)
            return bool(is_wordy) and n_repeated <= len(words) / 2
        if n_repeated or n_above_numbers >= len(values):
            return not n_repeated
        # Numbers as names: 0, 1, 2, ... from a data frame, or years, or wavelengths.
        is_rising = len(values) > 1 and (np.diff(np.fmin(*read_numbers(pa.array(values)).T)) > 0).all()
        if not is_rising or all(cell in below[column] for column, cell in enumerate(row)):
            return False
        first = 0 if len(values) < 5 else int(values[0] == "1")  # Real rows begin 1, 2, 3 often enough.
        counting = values == [str(first + step) for step in range(len(values))]
        years = _are_years(values) and not (self.rows[index + 1 :] and _are_years(self._values_in(index + 1)))
        return bool(n_above_numbers) or ((is_new_class or counting) and len(values) > 2) or years


def _are_years(cells: Iterable[str]) -> bool:
    return all(re.fullmatch(r"(19|20)\d\d", cell) for cell in cells)
