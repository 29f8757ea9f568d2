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

from ensemble_kit.data.matching import CategoryMatcher
from ensemble_kit.data.schema import Column, Schema
from ensemble_kit.io.tables import training
from ensemble_kit.io.tables.columns import ColumnReader
from ensemble_kit.io.tables.formats import open_table
from ensemble_kit.io.tables.names import find_columns, loosely
from ensemble_kit.io.tables.records import (
    Block,
    Notes,
    ReadingOptions,
    Source,
    TableError,
    counted,
    listed,
    quoted,
)
from ensemble_kit.io.tables.values import KINDS, NUMBER, as_text, tidy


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
    names, width = (wanted, 0) if schema.has_names else ([], len(wanted))
    source = Source(options, notes, None, names, width, _reading(schema.columns[0]))
    with open_table(path, source) as blocks:
        kept = find_columns(keep, source.names, "to keep")
        if schema.has_names:
            found = _locate(wanted, wanted, source, kept)
        elif not (found := _by_position(wanted, source, kept)):
            raise TableError(
                f"The model was fitted on {counted(len(wanted), 'column')} without names, and the file has "
                f"{len(source.names)}. Name any others with --keep."
            )
        features = [_Feature(column, found[str(column.name)], source) for column in schema.columns]

        def batches() -> Iterator[Batch]:
            for block in (block for block in blocks if len(block.lines)):
                X = pd.DataFrame({feature.column.name: feature.read(block) for feature in features})
                cells = [np.array(pc.utf8_ltrim(as_text(block.columns[name]), " ")) for name in kept]
                yield Batch(X if schema.has_names else X.to_numpy(), cells)
            _report_unseen(features, notes)

        yield kept, batches()


def read_test_table(path: Path, trained: training.Table, options: ReadingOptions) -> training.Table:
    """A second file with the features, target and weights of the first."""
    assert trained.y is not None
    schema, _ = Schema.infer(trained.X)
    wanted = [*schema.names, *(column.name for column in (trained.y, trained.weights) if column is not None)]
    source = Source(options, notes := Notes(), None, wanted, 0, _reading(schema.columns[0]))
    with open_table(path, source) as blocks:
        found = _locate(wanted, trained.names_in_file, source, [])
        block = training.whole_file(blocks, source)
        readers = training.column_readers(block, source)
        target, last = attrs.evolve(readers[found[trained.y.name]], notes=notes), readers[found[wanted[-1]]]
        if trained.y.dtype.kind in "biuf":
            y = target.read(block, NUMBER)
        else:
            y = target.levels(block, frozenset(map(str, trained.y.unique()))).as_series()
        block, y = training.rows_with_a_target(block, y.rename(trained.y.name), source)
        features = [_Feature(column, found[column.name], source) for column in schema.columns]
        for reader in (feature.reader for feature in features):  # All rows are here to show their own ways.
            stored = {reader.reading.pop(kind.option, "") for kind in KINDS}
            reader.ways_elsewhere = functools.partial(lambda ways, kind: ways & {*kind.ways}, stored)
        X = pd.DataFrame({feature.column.name: feature.read(block) for feature in features})
        _report_unseen(features, notes)
        weights = None if trained.weights is None else training.read_weights(last, block)
    y = y.astype(bool) if trained.y.dtype.kind == "b" else y
    return training.Table(X, y, block.lines, source.unit, notes, weights)


def _reading(column: Column) -> dict[str, str]:
    return {key: value for key, value in (column.reading or {}).items() if isinstance(value, str)}


def _locate(wanted: Sequence[str], order: Sequence[str], source: Source, kept: list[str]) -> dict[str, str]:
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
        source.notes.tell(f"Its columns are taken to be, in order, {listed(order)}.")
    elif absent:
        raise TableError(
            f"The file lacks {counted(len(absent), 'column')} that training had: {listed(absent)}. "
            + (f"It has {listed(source.names)}." if has_header else f"It has {len(exact)}, and no header.")
        )
    elif not has_header:
        source.notes.tell("Each column is taken to stand where it stood in the training file.")
    return found


def _by_position(order: Sequence[str], source: Source, kept: list[str]) -> dict[str, str]:
    names = [name for name in source.names if name not in (*source.index, *source.labels)]
    for candidates in (names, [name for name in names if name not in kept]):
        if len(candidates) == len(order):
            return dict(zip(order, candidates, strict=True))
    return {}


class _Feature:
    """Reads a column as a model expects it, and counts the categories that the model never saw."""

    def __init__(self, column: Column, name: str, source: Source) -> None:
        missing = [*(column.reading or {}).get("missing", ()), *source.options.missing]
        self.column, self.reader = column, ColumnReader(name, source, source.notes, _reading(column), missing)
        self.categories = known = column.categories or ()
        self.by_text = {tidy(str(c)): c for c in known} | {c: c for c in known if isinstance(c, str)}
        self.matcher = CategoryMatcher(known)
        self.n_unseen, self.examples = 0, Counter[str]()

    def read(self, block: Block) -> pd.Series:
        if self.column.categories is None:
            return self.reader.read(block, next((k for k in KINDS if k.noun == self.column.kind), NUMBER))
        levels = self.reader.levels(block, real=frozenset(self.by_text) - {""})
        found, counts = np.full(len(levels.cells) + 1, None), levels.counts.tolist()
        for code, text in enumerate(levels.cells.to_pylist()):
            found[code] = self.by_text[text] if text in self.by_text else self._by_value(text)
            if found[code] is None and counts[code]:
                self.n_unseen += counts[code]
                if len(self.examples) < 100:  # An ID column would fill the memory.
                    self.examples[text] += counts[code]
        return pd.Series(found[levels.codes], dtype=object)

    def _by_value(self, text: str) -> object:
        source = self.reader.source
        if (source.options.decimal or self.reader.reading.get("decimal")) == "," or source.separator == ";":
            text = text.replace(",", ".")
        is_stored_number = not source.separator and text.isdecimal()  # As a sheet stores the postcode 01234.
        level = int(text) if is_stored_number else {"true": True, "false": False}.get(text.lower(), text)
        positions = self.matcher.candidates(level, np.dtype(object))
        return self.categories[positions[0]] if len(positions) == 1 else None


def _report_unseen(features: list[_Feature], notes: Notes) -> None:
    for feature in features:
        if feature.n_unseen:
            examples = listed([cell for cell, _ in feature.examples.most_common(3)])
            notes.warn(
                f"Column {quoted(feature.reader.name)} has unseen categories in "
                f"{counted(feature.n_unseen, 'row')} (such as {examples}). They count as missing."
            )
