"""Finds the table among rows of text: below any title, with or without a header."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from ensemble_kit.io.tables.dates import looks_like_date
from ensemble_kit.io.tables.numbers import is_number, read_numbers
from ensemble_kit.io.tables.records import (
    CELLS_IN_A_BLOCK,
    TEXT,
    Block,
    Notes,
    Source,
    TableError,
    counted,
    quoted,
)
from ensemble_kit.io.tables.words import MISSING_ANYWHERE, is_missing_number, loosely, tidy

Row = tuple[int, list[str]]  # The line on which a row begins, and its cells.

SAMPLE_ROWS = 200
MOST_ROWS_ABOVE_THE_TABLE = 100
_TOTAL = re.compile(
    r"((grand|sub) ?)?(totals?|totale|totaal|sum|summe|gesamt|average|итого|合计|合計):?", re.I
)


def find_table(
    rows: Iterator[Row],
    header: bool | None,
    expected: Sequence[str],
    notes: Notes,
    separator: str | None = None,
) -> Source:
    """`expected` holds the names of a model's columns, if it is known which to look for."""
    unit = "line" if separator else "row"
    head: list[Row] = []
    sample: list[Row] = []
    for line, cells in rows:
        head.append((line, cells))
        if any(tidied := [tidy(cell) for cell in cells]):
            sample.append((line, tidied))
        if len(sample) == SAMPLE_ROWS:
            break
    if not sample:
        raise TableError("The file is empty.")

    if unit == "row":
        widest = max(len(cells) for _, cells in sample)
        sample = [(line, cells + [""] * (widest - len(cells))) for line, cells in sample]
    shape = _Shape.of([cells for _, cells in sample])
    start, has_header = shape.find_start(header, expected)
    if start:
        line, cells = sample[0]
        title = quoted(next(filter(None, cells)))
        notes.warn(f"Skipped {counted(start, unit)} above the table, from {unit} {line}: {title}.")
    line, cells = sample[start]
    names = shape.header_cells(start) if has_header else [""] * shape.width
    if not has_header:
        notes.tell(f"The file has no header, so its columns are named column_0 to column_{len(names) - 1}.")
    elif header is None and not expected and not _are_years(list(filter(is_number, names))):
        notes.warn(f"Took the numbers in {unit} {line} as column names. Pass --no-header if they are data.")
    first_line = line + 1 if has_header else line if start else 0
    data = itertools.chain((row for row in head if row[0] >= first_line), rows)
    unique = _unique_names(names, notes)
    unnamed = frozenset(made for made, name in zip(unique, names, strict=True) if not name)
    return Source(unique, _blocks(data, unique, unit), unnamed, unit, separator)


def is_padding(block: Block, name: str, source: Source) -> bool:
    """Whether a column has neither a name nor a value, as one made by a separator that ends each line."""
    return name in source.unnamed and not _filled(block.columns[name]).any()


def without_padding_rows(block: Block, source: Source, notes: Notes) -> Block:
    """Leaves out what a spreadsheet adds to its data: empty rows, and a last row of totals."""
    kept = np.zeros(len(block.lines), dtype=bool)
    for column in block.columns.values():
        kept[~kept] = _filled(column[~kept])
    if kept.sum() > 1:
        last = np.flatnonzero(kept)[-1]
        cells = {name: tidy(column[last]) for name, column in block.columns.items()}
        words = [name for name, cell in cells.items() if not is_missing_number(cell) and not is_number(cell)]
        if len(words) == 1 and _TOTAL.fullmatch(label := cells[words[0]]):
            kept[last] = (block.columns[words[0]][:last] == label).any()
            if not kept[last]:
                notes.warn(f"Skipped {source.unit} {block.lines[last]}, which is labelled {quoted(label)}.")
    return block if kept.all() else block.rows(kept)


def _filled(cells: np.ndarray) -> np.ndarray:
    return np.strings.strip(cells) != ""


@attrs.frozen
class _Shape:
    """The first rows of a file, and what is usual among them."""

    rows: list[list[str]]
    width: int
    n_used: int  # Columns with anything in them.
    numeric: list[int]  # Columns of numbers or dates.

    @classmethod
    def of(cls, rows: list[list[str]]) -> "_Shape":
        lower = rows[len(rows) // 2 :]
        width = max(Counter(map(len, lower)).items(), key=lambda item: item[::-1])[0]
        columns = list(itertools.zip_longest(*lower, fillvalue=""))[:width]
        numeric = []
        for index, column in enumerate(columns):
            cells = [cell for cell in column if not is_missing_number(cell)][-20:]
            if sum(map(_is_value, cells)) > len(cells) / 2:
                numeric.append(index)
        return cls(rows, width, sum(map(any, columns)), numeric)

    def find_start(self, header: bool | None, expected: Sequence[str]) -> tuple[int, bool]:
        """The first row of the table, and whether it is a header."""
        top = range(min(len(self.rows), MOST_ROWS_ABOVE_THE_TABLE))
        if header is not False:
            known = {loosely(name) for name in expected if not is_number(name)}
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
                elif not candidates or self._values_in(index):
                    break
                if not self.numeric or self._values_in(index):
                    break
            if candidates:
                return max(candidates, key=lambda index: len(set(self.rows[index]) - {""})), True
        start = next((index for index in top if not self._is_title(index)), 0)
        return start, self._is_header(start) if header is None else header

    def header_cells(self, start: int) -> list[str]:
        names = self.rows[start]
        body = [row for row in self.rows[start + 1 :] if len(row) == self.width]
        if len(names) == self.width - 1 and len(body) > 1 and any(row[-1] for row in body):
            labels = [row[0] for row in body]
            counting = labels == [str(number + 1) for number in range(len(labels))]
            if counting or (len(set(labels)) == len(labels) and not any(map(is_number, labels))):
                return ["", *names]  # R writes no name above its row labels.
        while len(names) > self.width and not names[-1]:
            names = names[:-1]
        return names

    def _is_full(self, index: int) -> bool:
        row = self.rows[index]
        is_comment = row[0].startswith("#") and len(row) != self.width
        return sum(map(bool, row)) > self.n_used / 2 and not is_comment

    def _is_title(self, index: int) -> bool:
        row = self.rows[index]
        if row[0].startswith("#") and len(row) != self.width:
            return True
        is_one_word = bool(row[0]) and not any(row[1:]) and not _is_value(row[0])
        return is_one_word and self.width > 1 and (len(row) < self.width or 0 in self.numeric)

    def _values_in(self, index: int) -> list[str]:
        row = self.rows[index]
        return [row[column] for column in self.numeric if column < len(row) and _is_value(row[column])]

    def _is_header(self, index: int) -> bool:
        row = self.rows[index]
        body = [other for other in self.rows[index + 1 :] if other != row]
        below = [set(column) for column in itertools.zip_longest(*body, fillvalue="")]
        below += [set()] * len(row)
        words = [column for column, cell in enumerate(row) if cell and not _is_value(cell)]
        above_numbers = [c for c in words if c in self.numeric and not is_missing_number(row[c])]
        n_repeated = sum(row[c] in below[c] or row[c] in MISSING_ANYWHERE for c in words)
        is_new_class = not n_repeated and any(len(below[c]) <= len(body) / 5 for c in words)
        values = self._values_in(index)
        if not values:
            is_wordy = bool(above_numbers) or is_new_class or (bool(words) and not self.numeric)
            return is_wordy and n_repeated <= len(words) / 2
        if n_repeated:
            return False
        if len(above_numbers) >= len(values):
            return True
        # Numbers as names: 0, 1, 2, ... from a data frame, or years, or wavelengths.
        if not _is_rising(values) or all(cell in below[column] for column, cell in enumerate(row)):
            return False
        first = 0 if len(values) < 5 else int(values[0] == "1")  # Real rows begin 1, 2, 3 often enough.
        counting = len(values) > 2 and values == [str(first + step) for step in range(len(values))]
        years = _are_years(values) and not (body and _are_years(self._values_in(index + 1)))
        return bool(above_numbers) or (is_new_class and len(values) > 2) or counting or years


def _is_value(cell: str) -> bool:
    return is_number(cell) or looks_like_date(cell)


def _is_rising(cells: list[str]) -> bool:
    values = np.fmin(*read_numbers(cells).T)
    return len(cells) > 1 and bool((np.diff(values) > 0).all())


def _are_years(cells: list[str]) -> bool:
    return all(re.fullmatch(r"(19|20)\d\d", cell) for cell in cells)


def _unique_names(cells: list[str], notes: Notes) -> list[str]:
    names: dict[str, None] = {}
    written = set(cells)
    for position, cell in enumerate(cells):
        name = cell or f"column_{position}"
        while name in names or (name != cell and name in written):
            name = f"{name}_{position}"
        if cell and name != cell:
            notes.warn(f"Two columns are named {quoted(cell)}. The later one is now {quoted(name)}.")
        names[name] = None
    return list(names)


def _blocks(rows: Iterator[Row], names: list[str], unit: str) -> Iterator[Block]:
    even = _of_one_width(rows, len(names), unit)
    while batch := list(itertools.islice(even, max(1000, CELLS_IN_A_BLOCK // len(names)))):
        lines, cells = zip(*batch, strict=True)
        yield Block(dict(zip(names, np.array(cells, dtype=TEXT).T, strict=True)), np.array(lines))


def _of_one_width(rows: Iterator[Row], width: int, unit: str) -> Iterator[Row]:
    for line, cells in rows:
        if len(cells) == width:
            yield line, cells
        elif unit == "row" and not "".join(cells[width:]).strip():  # The rows of a sheet end anywhere.
            yield line, (cells + [""] * width)[:width]
        elif not "".join(cells).strip():
            continue
        elif len(cells) > width and not "".join(cells[width:]).strip():
            yield line, cells[:width]
        else:
            raise TableError(
                f"{unit.capitalize()} {line} has {counted(len(cells), 'field')} where the table has {width}. "
                f"It begins {quoted(', '.join(cells[:4]))}. Correct or remove it."
            )
