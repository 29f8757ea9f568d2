"""Reads a file with the columns and types that training had, not with types guessed afresh."""

import contextlib
import numbers
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import pandas as pd

from ensemble_kit.data.schema import Column, Schema
from ensemble_kit.io.tables.columns import TRUTH_VALUES, ColumnReader
from ensemble_kit.io.tables.formats import open_table
from ensemble_kit.io.tables.numbers import read_number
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
from ensemble_kit.io.tables.training import Table, read_weights, rows_with_a_target, whole_file
from ensemble_kit.io.tables.words import find_columns, loosely, tidy


@attrs.frozen
class Batch:
    X: pd.DataFrame | np.ndarray
    kept: list[np.ndarray]  # The cells of the columns to keep, as the file has them.


@contextlib.contextmanager
def stream_table(
    path: Path, schema: Schema, keep: Sequence[str], options: ReadingOptions, notes: Notes
) -> Iterator[tuple[list[str], Iterator[Batch]]]:
    """The names of the kept columns, and every row of the file, a block at a time."""
    wanted = [str(name) for name in schema.names]
    with open_table(path, options, notes, wanted if schema.has_names else ()) as source:
        kept = find_columns(keep, source.names, "to keep")
        if schema.has_names:
            found = _locate(wanted, wanted, source, kept, notes)
        elif not (found := _by_position(wanted, source.names, kept)):
            raise TableError(
                f"The model was fitted on {counted(len(wanted), 'column')} without names, and the file has "
                f"{len(source.names)}. Name any others with --keep."
            )
        features = _Features(schema, [found[name] for name in wanted], ColumnReader(source, options, notes))

        def batches() -> Iterator[Batch]:
            for block in source.blocks:
                X = features.read(block)
                yield Batch(
                    X if schema.has_names else X.to_numpy(), [as_text(block.columns[n]) for n in kept]
                )
            features.report_unseen()

        yield kept, batches()


def read_test_table(path: Path, training: Table, options: ReadingOptions) -> Table:
    """A second file with the features, target and weights of `training`."""
    assert training.y is not None
    notes = Notes()
    schema, _ = Schema.infer(training.X)
    target = str(training.y.name)
    weight = None if training.weights is None else str(training.weights.name)
    wanted = [*schema.names, target, *filter(None, [weight])]
    with open_table(path, options, notes, wanted) as source:
        found = _locate(wanted, training.names_in_file, source, [], notes)
        reader = ColumnReader(source, options, notes)
        block = whole_file(source, notes)
        if training.y.dtype.kind in "biuf":
            y = pd.Series(reader.as_numbers(block, found[target]))
        else:
            y = reader.levels(block, found[target], real=frozenset(training.y)).as_series()
        block, y = rows_with_a_target(block, y.rename(target), reader)
        features = _Features(schema, [found[name] for name in schema.names], reader)
        X = features.read(block)
        features.report_unseen()
        weights = None if weight is None else read_weights(reader, block, found[weight])
    if training.y.dtype.kind == "b":
        y = y.astype(bool)
    return Table(X=X, y=y, lines=block.lines, notes=notes, weights=weights, unit=source.unit)


def _locate(
    wanted: Sequence[str], order: Sequence[str], source: Source, kept: list[str], notes: Notes
) -> dict[str, str]:
    """The file's name for each wanted column. A file with no header may have them in `order`."""
    exact, is_wanted = set(source.names), set(wanted)
    alike = defaultdict(list)
    for name in source.names:
        if name not in is_wanted:
            alike[loosely(name)].append(name)
    found = {name: name for name in wanted if name in exact}
    found |= {n: alike[loosely(n)][0] for n in wanted if n not in exact and len(alike[loosely(n)]) == 1}
    absent = [name for name in wanted if name not in found]
    has_header = source.unnamed != exact
    if absent and not has_header and (found := _by_position(order, source.names, kept)):
        notes.tell(f"Its columns are taken to be, in order, {listed(order)}.")
    elif absent:
        raise TableError(
            f"The file lacks {counted(len(absent), 'column')} that training had: {listed(absent)}. "
            + (f"It has {listed(source.names)}." if has_header else f"It has {len(exact)}, and no header.")
        )
    elif not has_header:
        notes.tell("Each column is taken to stand where it stood in the training file.")
    return found


def _by_position(order: Sequence[str], names: list[str], kept: list[str]) -> dict[str, str]:
    for candidates in (names, [name for name in names if name not in kept]):
        if len(candidates) == len(order):
            return dict(zip(order, candidates, strict=True))
    return {}


@attrs.define
class _Features:
    """Turns blocks into the table that a model expects, and counts the categories that it never saw."""

    schema: Schema
    names_in_file: list[str]
    reader: ColumnReader
    _lookups: dict[str, "_Categories"] = attrs.field(factory=dict, init=False)

    def read(self, block: Block) -> pd.DataFrame:
        pairs = zip(self.schema.columns, self.names_in_file, strict=True)
        return pd.DataFrame({column.name: self._column(block, column, name) for column, name in pairs})

    def report_unseen(self) -> None:
        for name, categories in self._lookups.items():
            if categories.n_unseen:
                examples = listed([cell for cell, _ in categories.examples.most_common(3)])
                self.reader.notes.warn(
                    f"Column {quoted(name)} has unseen categories in {counted(categories.n_unseen, 'row')} "
                    f"(such as {examples}). They count as missing."
                )

    def _column(self, block: Block, column: Column, name: str) -> Any:
        cells = block.columns[name]
        if column.categories is not None:
            if name not in self._lookups:
                self._lookups[name] = _Categories.of(column.categories)
            return self._lookups[name].read(self.reader, block, name)
        if column.kind == "date":
            return self.reader.as_dates(block, name)
        if not is_text(cells) and (column.kind != "number" or cells.dtype.kind == "f"):
            return cells  # As it is, so that a sparse column stays sparse.
        if column.kind == "duration":
            try:
                return pd.to_timedelta(self.reader.levels(block, name).as_series())
            except ValueError as error:
                raise TableError(f"Column {quoted(name)} held durations in training: {error}.") from error
        return self.reader.as_numbers(block, name)


@attrs.define
class _Categories:
    """Finds a stored category from the text of a cell, whatever type the category has."""

    by_text: dict[str, Any]
    by_number: dict[Any, Any]
    real: frozenset[str]
    n_unseen: int = 0
    examples: Counter[str] = attrs.field(factory=Counter)

    @classmethod
    def of(cls, categories: Sequence[Any]) -> "_Categories":
        by_text = {tidy(str(category)): category for category in categories}
        by_text |= {category: category for category in categories if isinstance(category, str)}
        by_number = {c: c for c in categories if isinstance(c, numbers.Real | np.bool_)}
        return cls(by_text, by_number, frozenset(by_text) - {""})

    def read(self, reader: ColumnReader, block: Block, name: str) -> pd.Series:
        levels = reader.levels(block, name, self.real)
        values = [self._find(cell) for cell in levels.cells]
        unseen = {
            cell: int(count)
            for cell, value, count in zip(levels.cells, values, levels.counts, strict=True)
            if value is None
        }
        self.n_unseen += sum(unseen.values())
        if len(self.examples) < 100:  # An ID column would fill the memory.
            self.examples.update(unseen)
        stored = np.fromiter(values, dtype=object, count=len(values))
        return pd.Series(levels.spread(stored)).infer_objects()

    def _find(self, cell: str) -> Any:
        if cell in self.by_text or not self.by_number:
            return self.by_text.get(cell)
        with_point, with_comma = read_number(TRUTH_VALUES.get(cell.lower(), cell))
        return self.by_number.get(with_point, self.by_number.get(with_comma))
