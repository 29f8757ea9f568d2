"""Reads a file with the columns, types and readings that training had, not with ones guessed afresh."""

import contextlib
import functools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs
import numpy as np
import pandas as pd
import pyarrow.compute as pc

from ensemble_kit.data.schema import Column, Schema
from ensemble_kit.data.text_numbers import is_number
from ensemble_kit.io.tables.columns import ColumnReader
from ensemble_kit.io.tables.formats import open_table
from ensemble_kit.io.tables.names import find_columns, loosely
from ensemble_kit.io.tables.records import (
    Block,
    Notes,
    ReadingOptions,
    Request,
    Source,
    TableError,
    counted,
    listed,
    quoted,
)
from ensemble_kit.io.tables.training import (
    Table,
    column_readers,
    read_weights,
    rows_with_a_target,
    whole_file,
)
from ensemble_kit.io.tables.values import KINDS, NUMBER, as_text, read_numbers, tidy, truth_as_digits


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
    columns, width = (wanted, 0) if schema.has_names else ([], len(wanted))
    request = Request(options, notes, columns, width, trained=_reading(schema.columns[0]))
    with open_table(path, request) as source:
        kept = find_columns(keep, source.names, "to keep")
        if schema.has_names:
            found = _locate(wanted, wanted, source, kept, notes)
        elif not (found := _by_position(wanted, source, kept)):
            raise TableError(
                f"The model was fitted on {counted(len(wanted), 'column')} without names, and the file has "
                f"{len(source.names)}. Name any others with --keep."
            )
        features = [
            _Feature.of(column, found[str(column.name)], source, request) for column in schema.columns
        ]

        def batches() -> Iterator[Batch]:
            for block in (block for block in source.blocks if len(block.lines)):
                X = pd.DataFrame({feature.column.name: feature.read(block) for feature in features})
                cells = [np.array(pc.utf8_ltrim(as_text(block.columns[name]), " ")) for name in kept]
                yield Batch(X if schema.has_names else X.to_numpy(), cells)
            _report_unseen(features, notes)

        yield kept, batches()


def read_test_table(path: Path, training: Table, options: ReadingOptions) -> Table:
    """A second file with the features, target and weights of `training`."""
    assert training.y is not None
    notes = Notes()
    schema, _ = Schema.infer(training.X)
    target = str(training.y.name)
    weight = None if training.weights is None else str(training.weights.name)
    wanted = [*schema.names, target, *filter(None, [weight])]
    request = Request(options, notes, wanted, trained=_reading(schema.columns[0]))
    with open_table(path, request) as source:
        found = _locate(wanted, training.names_in_file, source, [], notes)
        block = whole_file(source, notes)
        readers = column_readers(block, source, request)
        if training.y.dtype.kind in "biuf":
            y = readers[found[target]].read(block, NUMBER)
        else:
            y = readers[found[target]].levels(block, frozenset(map(str, training.y.unique()))).as_series()
        block, y = rows_with_a_target(block, y.rename(target), source, notes)
        features = [_Feature.of(column, found[column.name], source, request) for column in schema.columns]
        for reader in (feature.reader for feature in features):  # All rows are here to show their own ways.
            stored = {reader.reading.pop(kind.option, "") for kind in KINDS}
            reader.ways_elsewhere = functools.partial(lambda ways, kind: ways & {*kind.ways}, stored)
        X = pd.DataFrame({feature.column.name: feature.read(block) for feature in features})
        _report_unseen(features, notes)
        weights = None if weight is None else read_weights(readers[found[weight]], block)
    y = y.astype(bool) if training.y.dtype.kind == "b" else y
    return Table(X, y, block.lines, notes, weights, unit=source.unit)


def _reading(column: Column) -> dict[str, str]:
    return {key: value for key, value in (column.reading or {}).items() if isinstance(value, str)}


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
    if absent and not has_header and (found := _by_position(order, source, kept)):
        notes.tell(f"Its columns are taken to be, in order, {listed(order)}.")
    elif absent:
        raise TableError(
            f"The file lacks {counted(len(absent), 'column')} that training had: {listed(absent)}. "
            + (f"It has {listed(source.names)}." if has_header else f"It has {len(exact)}, and no header.")
        )
    elif not has_header:
        notes.tell("Each column is taken to stand where it stood in the training file.")
    return found


def _by_position(order: Sequence[str], source: Source, kept: list[str]) -> dict[str, str]:
    names = [name for name in source.names if name not in (*source.index, *source.labels)]
    for candidates in (names, [name for name in names if name not in kept]):
        if len(candidates) == len(order):
            return dict(zip(order, candidates, strict=True))
    return {}


@attrs.define
class _Feature:
    """Reads a column as a model expects it, and counts the categories that the model never saw."""

    column: Column
    reader: ColumnReader
    by_text: dict[str, object]
    by_number: dict[object, object]
    n_unseen: int = 0
    examples: Counter[str] = attrs.field(factory=Counter)

    @classmethod
    def of(cls, column: Column, name: str, source: Source, request: Request) -> "_Feature":
        missing = [*(column.reading or {}).get("missing", ()), *request.options.missing]
        categories = column.categories or ()
        by_text = {tidy(str(c)): c for c in categories} | {c: c for c in categories if isinstance(c, str)}
        by_number = {c: c for c in categories if is_number(c)}
        if not source.separator:  # A sheet stores the postcode 01234 as a number.
            by_number |= {int(text): c for text, c in by_text.items() if text.isdecimal()}
        return cls(column, ColumnReader(name, source, request, _reading(column), missing), by_text, by_number)

    def read(self, block: Block) -> pd.Series:
        if self.column.categories is None:
            return self.reader.read(block, next((k for k in KINDS if k.noun == self.column.kind), NUMBER))
        levels = self.reader.levels(block, real=frozenset(self.by_text) - {""})
        texts = levels.cells.to_pylist()
        found = [self.by_text.get(text) for text in texts]
        if self.by_number:
            mark = self.reader.request.options.decimal or self.reader.reading.get("decimal")
            numbers = NUMBER.choose(read_numbers(truth_as_digits(levels.cells)), mark)
            exact = [int(text) if text.isdecimal() else n for text, n in zip(texts, numbers, strict=True)]
            found = [self.by_number.get(n) if c is None else c for c, n in zip(found, exact, strict=True)]
        unseen: Counter[str] = Counter()
        for text, count, category in zip(texts, levels.counts.tolist(), found, strict=True):
            if category is None:
                unseen[text] += count
        self.n_unseen += unseen.total()
        if len(self.examples) < 100:  # An ID column would fill the memory.
            self.examples.update(unseen)
        stored = np.fromiter([*found, None], dtype=object, count=len(found) + 1)
        return pd.Series(stored[levels.codes], dtype=object)


def _report_unseen(features: list[_Feature], notes: Notes) -> None:
    for feature in features:
        if feature.n_unseen:
            examples = listed([cell for cell, _ in feature.examples.most_common(3)])
            notes.warn(
                f"Column {quoted(feature.reader.name)} has unseen categories in "
                f"{counted(feature.n_unseen, 'row')} (such as {examples}). They count as missing."
            )
