"""Gives a column of text its type: numbers, dates or categories."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import attrs
import numpy as np
import pandas as pd

from ensemble_kit.io.tables import dates, numbers
from ensemble_kit.io.tables.records import (
    Block,
    Notes,
    ReadingOptions,
    Source,
    TableError,
    as_text,
    counted,
    is_text,
    listed,
    quoted,
)
from ensemble_kit.io.tables.words import (
    MISSING_ANYWHERE,
    SPREADSHEET_ERRORS,
    is_missing_number,
    loosely,
    tidy,
)

FEW_LEVELS = 10
TRUTH_VALUES = {"true": "1", "false": "0"}


@attrs.frozen
class Spelling:
    """A kind of value that can be read in two ways, such as 1,234 or 01/02/2024."""

    noun: str
    option: str
    ways: tuple[str, str]
    read: Callable[[Sequence[str]], np.ndarray]  # Shape (cells, 2): the value each way, or NaN.


NUMBER = Spelling("number", "decimal", (".", ","), numbers.read_numbers)
DATE = Spelling("date", "dates", ("month-first", "day-first"), dates.read_dates)


@attrs.frozen
class Levels:
    """A column as its distinct cells, so that each is looked at once. A missing cell has the code -1."""

    name: str
    cells: list[str]
    codes: np.ndarray
    lines: np.ndarray

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes + 1, minlength=len(self.cells) + 1)[1:]

    def first_line(self, level: int) -> int:
        return int(self.lines[np.argmax(self.codes == level)])

    def spread(self, values: np.ndarray) -> np.ndarray:
        """A value for each row, from a value for each level."""
        return np.append(values, np.nan)[self.codes]

    def as_series(self) -> pd.Series:
        return pd.Series(self.spread(np.array(self.cells, dtype=object)))


@attrs.define
class ColumnReader:
    """Reads the text columns of one file. It remembers how earlier blocks spelt numbers and dates."""

    source: Source
    options: ReadingOptions
    notes: Notes
    _ways_taken: dict[str, int] = attrs.field(factory=dict, init=False)

    def infer(self, block: Block, name: str) -> pd.Series:
        """The column in the type that its cells show."""
        if not is_text(column := block.columns[name]):
            if column.dtype == object and any(
                isinstance(cell, np.ndarray | list | dict) for cell in column[:1000]
            ):
                raise TableError(f"Column {quoted(name)} holds lists or records. Leave it out with --drop.")
            return column
        cells = np.strings.strip(block.columns[name])
        present = self._present(cells)
        if numbers.look_like_codes(cells[present]):
            self.notes.tell(
                f"Column {quoted(name)} has digits that a number would lose, so it is read as categories."
            )
            return self.levels(block, name).as_series()
        if (values := self._plain_numbers(cells, present)) is not None:
            return whole_if_possible(values, cells)
        levels = self.levels(block, name)
        for spelling in (NUMBER, DATE):
            readings = self._readings(levels, spelling, units=len(levels.cells) > FEW_LEVELS)
            if self._is_meant_as(levels, readings, spelling):
                values = levels.spread(self._values(block, levels, readings, spelling))
                return (
                    whole_if_possible(values) if spelling is NUMBER else pd.Series(dates.as_datetimes(values))
                )
        self._warn_of_near_twins(levels)
        return levels.as_series()

    def as_numbers(self, block: Block, name: str) -> np.ndarray:
        if not is_text(column := block.columns[name]) and column.dtype.kind in "biuf":
            return column.to_numpy(float, na_value=np.nan)
        cells = np.strings.strip(as_text(column))
        if (values := self._plain_numbers(cells, self._present(cells))) is not None:
            return values
        levels = self.levels(block, name)
        # A model that learned from a boolean column remembers it as numbers.
        levels = attrs.evolve(levels, cells=[TRUTH_VALUES.get(cell.lower(), cell) for cell in levels.cells])
        return levels.spread(self._values(block, levels, self._readings(levels, NUMBER, units=True), NUMBER))

    def as_dates(self, block: Block, name: str) -> np.ndarray:
        if not is_text(column := block.columns[name]) and column.dtype.kind == "M":
            return column.to_numpy()
        levels = self.levels(block, name)
        values = self._values(block, levels, self._readings(levels, DATE), DATE)
        return dates.as_datetimes(levels.spread(values))

    def levels(self, block: Block, name: str, real: frozenset[str] = frozenset()) -> Levels:
        """The column as categories. Words in `real` are categories even if they often mean "missing"."""
        codes, cells = pd.factorize(as_text(block.columns[name]).astype(object))
        missing = (MISSING_ANYWHERE - real) | set(self.options.missing)
        tidied = [tidy(cell) for cell in cells]
        if errors := sorted(SPREADSHEET_ERRORS.intersection(tidied) - real):
            self.notes.warn(
                f"Column {quoted(name)} has spreadsheet errors ({listed(errors)}), read as missing."
            )
        merged, cells = pd.factorize(np.array([None if c in missing else c for c in tidied], dtype=object))
        return Levels(name, list(cells), merged[codes], block.lines)

    def _present(self, cells: np.ndarray) -> np.ndarray:
        # Spreadsheet errors count as present here, to send their column the long way, which reports them.
        missing = [*(MISSING_ANYWHERE - SPREADSHEET_ERRORS), *self.options.missing]
        return ~pd.Index(cells.astype(object), dtype=object).isin(missing)

    def _plain_numbers(self, cells: np.ndarray, present: np.ndarray) -> np.ndarray | None:
        plain = numbers.read_plain_numbers(cells if present.all() else cells[present], self.options.decimal)
        if plain is None:
            return None
        values = np.full(len(cells), np.nan)
        values[present] = plain
        return values

    def _readings(self, levels: Levels, spelling: Spelling, units: bool = False) -> np.ndarray:
        cells = levels.cells
        if spelling is NUMBER and units:
            unit = numbers.shared_unit([cell for cell in cells if not is_missing_number(cell)])
            if unit:
                self.notes.tell(
                    f"Column {quoted(levels.name)} is read as numbers, in {quoted(unit.strip())}."
                )
                cells = [cell.removesuffix(unit) for cell in cells]
        readings = spelling.read(cells)
        if given := getattr(self.options, spelling.option):
            return readings[:, [spelling.ways.index(given)] * 2]
        return readings

    def _is_meant_as(self, levels: Levels, readings: np.ndarray, spelling: Spelling) -> bool:
        """Whether any other cells are slips in a column of numbers, not categories beside numeric ones."""
        fits, stray = ~np.isnan(readings).all(axis=1), _strays(levels, readings)
        n_fitting, n_stray = levels.counts[fits].sum(), levels.counts[stray].sum()
        if not n_fitting or not n_stray:
            return bool(n_fitting)
        share = n_stray / (n_stray + n_fitting)
        if fits.sum() <= FEW_LEVELS and n_stray >= 5 and share >= 0.05:  # Such as 0, 1, 2, 3+.
            if share < 0.5:
                words = listed([levels.cells[level] for level in np.flatnonzero(stray)], 3)
                self.notes.tell(
                    f"Column {quoted(levels.name)} has {words} beside a few {spelling.noun}s, "
                    "so it is read as categories."
                )
            return False
        few_cells = share <= 0.1 or (n_stray <= 2 and n_fitting > n_stray)
        few_words = stray.sum() <= 3 and fits.sum() > FEW_LEVELS
        return bool(few_cells or few_words)

    def _values(self, block: Block, levels: Levels, readings: np.ndarray, spelling: Spelling) -> np.ndarray:
        """One value for each level, or an error that points at the first cell in doubt."""
        name = quoted(levels.name)
        if (stray := _strays(levels, readings)).any():
            level = int(np.argmax(stray))
            others = int(levels.counts[stray].sum()) - 1
            may_be_header = levels.name in self.source.unnamed and levels.codes[0] == level
            raise TableError(
                f"Column {name} holds {spelling.noun}s, but {self._cell(levels, level)}"
                + (f", and {counted(others, 'more cell')} cannot be read either" if others else "")
                + f". Correct it, or pass --missing {quoted(levels.cells[level])} if it means no value, "
                f"or train with --category {name}."
                + " If that row names the columns, pass --header."
                * bool(may_be_header)
            )
        if spelling is NUMBER and len(signs := numbers.currencies(levels.cells)) > 1:
            raise TableError(f"Column {name} mixes the currencies {listed(signs)}. Convert them to one.")
        in_doubt = ~np.isnan(readings).any(axis=1) & (readings[:, 0] != readings[:, 1])
        way = self._choose_way(block, levels, readings, spelling, in_doubt)
        return np.where(np.isnan(readings[:, way]), readings[:, 1 - way], readings[:, way])

    def _choose_way(
        self, block: Block, levels: Levels, readings: np.ndarray, spelling: Spelling, in_doubt: np.ndarray
    ) -> int:
        """Asks the column, then its earlier blocks, then the other columns. It never tosses a coin."""
        ways = _ways_shown(readings)
        if levels.name in self._ways_taken:
            ways.add(self._ways_taken[levels.name])
        if not in_doubt.any():
            if len(ways) == 1:
                self._ways_taken[levels.name] = min(ways)
            return 0
        level = int(np.argmax(in_doubt))
        ways = ways or _ways_in_block(block, spelling)
        if not ways and spelling is NUMBER:
            # Those who write decimal commas separate their fields with semicolons, or perhaps tabs.
            has_commas = any("," in levels.cells[index] for index in np.flatnonzero(in_doubt))
            if self.source.separator == "," or (self.source.separator != ";" and not has_commas):
                ways = {0}
        if len(ways) != 1:
            choices = " or ".join(f"--{spelling.option} {quoted(way)}" for way in spelling.ways)
            raise TableError(
                f"In column {quoted(levels.name)}, {self._cell(levels, level)}, a {spelling.noun} that can "
                f"be read in two ways, and the file does not show which. Pass {choices}."
            )
        self._ways_taken[levels.name] = min(ways)
        return min(ways)

    def _cell(self, levels: Levels, level: int) -> str:
        return f"{self.source.unit} {levels.first_line(level)} has {quoted(levels.cells[level])}"

    def _warn_of_near_twins(self, levels: Levels) -> None:
        """They are not merged, as case can matter: Aa and AA are different genotypes."""
        if len(levels.cells) > len(levels.codes) / 2:
            return
        twins = defaultdict(list)
        for level in np.argsort(-levels.counts, kind="stable"):
            twins[loosely(levels.cells[level]).rstrip(".")].append(level)
        if pair := next((group for group in twins.values() if len(group) > 1), None):
            self.notes.warn(
                f"In column {quoted(levels.name)}, {self._cell(levels, pair[1])} where others have "
                f"{quoted(levels.cells[pair[0]])}. They count as different categories."
            )


def _strays(levels: Levels, readings: np.ndarray) -> np.ndarray:
    stray = np.isnan(readings).all(axis=1)
    stray[stray] = [not is_missing_number(levels.cells[level]) for level in np.flatnonzero(stray)]
    return stray


def _ways_shown(readings: np.ndarray) -> set[int]:
    fits = ~np.isnan(readings)
    return {way for way in (0, 1) if (fits[:, way] & ~fits[:, 1 - way]).any()}


def _ways_in_block(block: Block, spelling: Spelling) -> set[int]:
    ways: set[int] = set()
    for cells in filter(is_text, block.columns.values()):
        sample = {tidy(cell) for cell in cells[:: max(1, len(cells) // 200)].tolist()}
        readings = spelling.read([cell for cell in sample if not is_missing_number(cell)])
        if not np.isnan(readings).all(axis=1).any():
            ways |= _ways_shown(readings)
    return ways


def whole_if_possible(values: np.ndarray, cells: np.ndarray | None = None) -> pd.Series:
    """Integers where every value is one, so that the labels 1 and 1.0 are the same."""
    if (values == np.round(values)).all():
        if (np.abs(values) < 2**53).all():
            return pd.Series(values.astype(np.int64))
        if cells is not None and (np.abs(values) < 2**63).all() and np.strings.isdigit(cells).all():
            return pd.Series(cells.astype(np.int64))  # Too long for a float to keep every digit.
    return pd.Series(values)
