"""Decides what a column of text means: numbers, dates, durations or categories."""

from collections.abc import Callable, Collection

import attrs
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ensemble_kit.io.tables import values
from ensemble_kit.io.tables.levels import Levels
from ensemble_kit.io.tables.records import Block, Notes, Source, TableError, counted, listed, quoted
from ensemble_kit.io.tables.values import KINDS, MISSING, NUMBER, SPREADSHEET_ERRORS, Kind, flags, matches

FEW_LEVELS = 10
SAMPLE = 200


@attrs.define
class ColumnReader:
    """Reads one column of a file. Its `reading` is filled in training, and obeyed afterwards."""

    name: str
    source: Source
    notes: Notes
    reading: dict[str, str] = attrs.field(factory=dict)
    missing: Collection[str] = ()  # More cells that mean "no value".
    ways_elsewhere: Callable[[Kind], set[str]] = lambda kind: set()  # Asked if the column shows no way.
    matched: set[str] = attrs.field(factory=set, init=False)  # The missing codes that were found.
    _ways: set[str] = attrs.field(factory=set, init=False)  # Those that the blocks so far have shown.
    _had_doubt: bool = attrs.field(default=False, init=False)

    def infer(self, block: Block, kinds: Collection[Kind] = KINDS) -> pd.Series:
        """The column in the type that its cells show."""
        column, name = block.columns[self.name], quoted(self.name)
        if isinstance(column, pd.Series):
            if column.dtype == object and column[:1000].map(pd.api.types.is_list_like).any():
                raise TableError(f"Column {name} holds lists or records. Leave it out with --drop.")
            return self._without_missing_codes(column)
        if (numbers := self._plain_numbers(column)) is not None:
            return values.whole_if_possible(numbers)
        levels = self._levels(block)
        if levels.look_like_codes(is_sheet=not self.source.separator):
            self.notes.tell(f"Column {name} is read as categories, since a number would lose its digits.")
            kinds = ()
        sample = levels.cells.take(levels.codes[levels.codes >= 0][:: 1 + len(column) // SAMPLE])
        for kind in kinds if matches(levels.cells[: 5 * SAMPLE], values.HAS_DIGIT).any() else ():
            bare = values.split_units(sample)[0] if kind is NUMBER else sample
            is_stray = values.strays(sample, kind.read(bare))
            if is_stray.sum() > len(sample) / 2 and len(sample.filter(is_stray).unique()) > 3:
                continue  # Names or IDs need not be read in full.
            cells, has_unit = self._without_unit(levels, kind, learn=True)
            if self._is_meant_as(levels, both := self._read(cells, kind), kind):
                return values.whole_if_possible(self._values(levels, np.where(has_unit, both, np.nan), kind))
            self.reading.pop("unit", None)
        if twins := levels.near_twins():  # They are not merged: Aa and AA are different genotypes.
            self.notes.warn(f"In column {name}, {twins}. They count as different categories.")
        return self._without_missing_numbers(levels).as_series()

    def read(self, block: Block, kind: Kind) -> pd.Series:
        """The column as values of a known kind."""
        if isinstance(column := block.columns[self.name], pd.Series):
            if column.dtype.kind in kind.dtype_kinds or isinstance(column.dtype, pd.PeriodDtype):
                return self._without_missing_codes(column)
        elif kind is NUMBER and (numbers := self._plain_numbers(column)) is not None:
            return numbers
        levels = self._levels(block)
        cells, has_unit = self._without_unit(levels, kind, learn=False)
        both = self._read(values.truth_as_digits(cells), kind)  # A model takes booleans for numbers.
        return self._values(levels, np.where(has_unit, both, np.nan), kind)

    def levels(self, block: Block, real: frozenset[str] = frozenset()) -> Levels:
        """The column as categories. Words in `real` are categories even if they often mean "missing"."""
        return self._without_missing_numbers(self._levels(block, real))

    def _levels(self, block: Block, real: frozenset[str] = frozenset()) -> Levels:
        missing = {*(MISSING | SPREADSHEET_ERRORS) - real, *self.missing}
        levels = Levels.of(block.columns[self.name], missing, block.lines, self.source.unit)
        self.matched.update(levels.missing)
        if errors := sorted(SPREADSHEET_ERRORS.intersection(levels.missing)):
            fault = f"has spreadsheet errors ({listed(errors)}), read as missing"
            self.notes.warn(f"Column {quoted(self.name)} {fault}.")
        return levels

    def _without_missing_numbers(self, levels: Levels) -> Levels:
        """A number among the missing codes is missing from categories too, however it is spelt."""
        if not self.missing:
            return levels
        numbers = pd.Series(np.append(NUMBER.choose(NUMBER.read(levels.cells), None), np.nan))
        is_code = (numbers.notna() & self._without_missing_codes(numbers).isna()).to_numpy()
        return attrs.evolve(levels, codes=np.where(is_code[levels.codes], -1, levels.codes))

    def _without_missing_codes(self, column: pd.Series) -> pd.Series:
        """Matches by value, so that -999 is also -999.0 and -999,0."""
        kind = next((kind for kind in KINDS if column.dtype.kind in kind.dtype_kinds), None)
        for code in self.missing if column.dtype.kind != "b" else ():
            way = self.reading.get(kind.option) if kind else None
            value = kind.choose(kind.read(pa.array([code])), way)[0] if kind else code
            if (found := column == (float(value) if kind is NUMBER else value)).any():
                self.matched.add(code)
                column = column.mask(found)
        return column

    def _plain_numbers(self, column: pa.ChunkedArray) -> pd.Series | None:
        """The usual column of numbers, in one cast. `None` if its cells need a closer look."""
        numbers, mark = values.read_plain_numbers(column)
        if mark:
            known = self._known_ways(NUMBER) or ({mark} if values.shows_decimal_mark(column) else set())
            if (known or self._default_ways(NUMBER, mark)) != {mark}:
                return None
            self._ways.add(mark)
            self._had_doubt, self.reading["decimal"] = True, mark
        return None if numbers is None else self._without_missing_codes(pd.Series(numbers, copy=False))

    def _without_unit(self, levels: Levels, kind: Kind, learn: bool) -> tuple[pa.Array, np.ndarray]:
        """The bare numbers, and which of them are in the column's unit."""
        if kind is NUMBER and len(levels.cells) > (FEW_LEVELS if learn else 0):
            bare, units = values.split_units(levels.cells)
            found = units.drop_null().value_counts()
            if "unit" not in self.reading and 0 < len(found) <= 3 and units.null_count <= len(units) / 2:
                self.reading["unit"] = found.field("values")[np.argmax(found.field("counts"))].as_py()
            if unit := self.reading.get("unit"):  # In training a bare number is in doubt: 900 beside 1.2k.
                return bare, flags(pc.equal(units, unit).fill_null(not learn))[:, None]
        return levels.cells, np.ones((len(levels.cells), 1), dtype=bool)

    def _read(self, cells: pa.Array, kind: Kind) -> np.ndarray:
        given = getattr(self.source.options, kind.option, None)
        return kind.read(cells)[:, [kind.ways.index(given)] * 2 if given else [0, 1]]

    def _is_meant_as(self, levels: Levels, both: np.ndarray, kind: Kind) -> bool:
        """Whether any other cells are slips in a column of numbers, not categories beside numeric ones."""
        fits, stray = ~np.isnan(both).all(axis=1), values.strays(levels.cells, both)
        n_fitting, n_stray = levels.counts[fits].sum(), levels.counts[stray].sum()
        if not n_fitting or not n_stray:
            return bool(n_fitting)
        share = n_stray / (n_stray + n_fitting)
        if fits.sum() <= FEW_LEVELS and n_stray >= 5 and share >= 0.05:  # Such as 0, 1, 2, 3+.
            if share < 0.5:
                self.notes.tell(
                    f"Column {quoted(self.name)} has {listed(levels.cells.filter(stray).to_pylist(), 3)} "
                    f"beside a few {kind.noun}s, so it is read as categories."
                )
            return False
        few_cells = share <= 0.1 or (n_stray <= 2 and n_fitting > n_stray)
        return bool(few_cells or (stray.sum() <= 3 and fits.sum() > FEW_LEVELS))

    def _values(self, levels: Levels, both: np.ndarray, kind: Kind) -> pd.Series:
        """One value for each row, or an error that points at the first cell in doubt."""
        name, unit = quoted(self.name), self.reading.get("unit")
        if (stray := values.strays(levels.cells, both)).any():
            others = int(levels.counts[stray].sum()) - 1
            may_be_header = self.name in self.source.unnamed and levels.codes[0] == np.argmax(stray)
            raise TableError(
                f"Column {name} holds {kind.noun}s{f' in {quoted(unit)}' if unit else ''}, "
                f"but {levels.first(stray)}"
                + (f", and {counted(others, 'more cell')} cannot be read either" if others else "")
                + f". Correct it, or pass --missing {quoted(levels.cells.filter(stray)[0])} if it means no "
                f"value, or train with --category {name}."
                + (" If that row names the columns, pass --header." if may_be_header else "")
            )
        if unit:
            self.notes.tell(f"Column {name} is read as numbers, in {quoted(unit)}.")
        for sign in values.CURRENCIES:
            has_sign = flags(pc.match_substring(levels.cells, sign))
            if has_sign.any() and (first := self.reading.setdefault("currency", sign)) != sign:
                raise TableError(
                    f"Column {name} mixes the currencies {first} and {sign}: {levels.first(has_sign)}."
                )
        chosen = kind.choose(np.append(both, [[np.nan] * 2], axis=0), self._choose_way(levels, both, kind))
        return self._without_missing_codes(pd.Series(chosen[levels.codes]))

    def _choose_way(self, levels: Levels, both: np.ndarray, kind: Kind) -> str | None:
        """How to read the cells that could be read in two ways. It is an error if the signs disagree."""
        in_doubt = (both[:, 0] > both[:, 1]) | (both[:, 0] < both[:, 1])
        self._had_doubt |= bool(in_doubt.any())
        self._ways |= kind.ways_shown(both)
        if not (ways := self._known_ways(kind)) and in_doubt.any():
            has_comma = matches(levels.cells.filter(in_doubt), ".*,.*").any()
            ways = self._default_ways(kind, "," if has_comma else ".")
        if len(ways) == 1:
            self.reading[kind.option] = min(ways)
        elif self._had_doubt:
            cell = f"{levels.first(in_doubt)}, a {kind.noun} that can be read in two ways"
            fault = f"{cell}, and the file does not show which"
            if earlier := self.reading.get(kind.option):
                is_other = np.isnan(both[:, kind.ways.index(earlier)]) & ~np.isnan(both).all(axis=1)
                cell = levels.first(is_other if is_other.any() else in_doubt)
                fault = f"{cell}, and not all of its {kind.noun}s fit {quoted(earlier)} as earlier ones did"
            choices = " or ".join(f"--{kind.option} {quoted(way)}" for way in kind.ways)
            raise TableError(f"In column {quoted(self.name)}, {fault}. Pass {choices}.")
        return self.reading.get(kind.option)

    def _known_ways(self, kind: Kind) -> set[str]:
        given = getattr(self.source.options, kind.option, None)
        return {given} if given else {*self._ways, self.reading.get(kind.option, "")} & {*kind.ways} - {""}

    def _default_ways(self, kind: Kind, mark: str) -> set[str]:
        # Those who write decimal commas separate their fields with semicolons, or perhaps tabs.
        has_points = self.source.separator == "," or (self.source.separator != ";" and mark == ".")
        return self.ways_elsewhere(kind) or ({"."} if kind is NUMBER and has_points else set())


def ways_in_table(sample: list[pa.ChunkedArray], kind: Kind) -> set[str]:
    """The ways that are shown by the columns which hold only values of this kind."""
    cells = pc.utf8_trim_whitespace(
        pa.concat_arrays([column.fill_null("").combine_chunks() for column in sample])
    )
    both = kind.read(cells)
    is_pure = ~values.strays(cells, both).reshape(len(sample), -1).any(axis=1)
    return kind.ways_shown(both[np.repeat(is_pure, len(sample[0]))])
