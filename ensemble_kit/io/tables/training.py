"""Reads a whole file as features and a target."""

import functools
import json
import os
import re
import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import pandas as pd
import pyarrow as pa

from ensemble_kit.data.schema import READINGS
from ensemble_kit.io.tables.columns import ColumnReader, ways_in_table
from ensemble_kit.io.tables.formats import open_table
from ensemble_kit.io.tables.layout import rows_with, without_padding_rows
from ensemble_kit.io.tables.names import find_column, find_columns, loosely
from ensemble_kit.io.tables.records import (
    Block,
    Cells,
    Notes,
    ReadingOptions,
    Source,
    TableError,
    TableWarning,
    counted,
    listed,
    quoted,
)
from ensemble_kit.io.tables.values import DATE, MISSING, NUMBER, SPREADSHEET_ERRORS, whole_if_possible

_AS_WRITTEN = (MISSING | SPREADSHEET_ERRORS) - {""}
# What pandas, R, readr, data.table and Spark call row numbers that they write, or read back without a name.
_INDEX_NAMES = re.compile(r"Unnamed: 0(\.\d+)*|index|level_0|__index_level_0__|row[._]?names?|\.\.\.1|_c0")
_DATE_NAME = re.compile(r"(?i)(?<![a-z])(date|datum|day)(?![a-z])|(?-i:[a-z]Date)")


@attrs.frozen(kw_only=True)
class Roles:
    """The columns that are not features. With no `target`, it is the last column that has no other role."""

    target: str | int | None = None
    has_target: bool = True
    drop: Sequence[str] = ()
    weight: str | None = None
    group: str | None = None


@attrs.frozen
class Table:
    """`y`, `weights` and `groups` bear the names of their columns. `lines` says where each row was."""

    X: pd.DataFrame
    y: pd.Series | None
    lines: np.ndarray
    unit: str
    notes: Notes
    weights: pd.Series | None = None
    groups: pd.Series | None = None
    names_in_file: Sequence[str] = ()


def read_table(
    path: str | os.PathLike[str],
    target: str | int | None = -1,
    *,
    drop: str | Sequence[str] = (),
    **options: Any,
) -> tuple[pd.DataFrame, pd.Series | None]:
    """Read a CSV (or kin), Parquet, spreadsheet, ARFF or libsvm file.

    Anything left out, such as rows with no target, is reported by a `TableWarning`. Where the file could mean
    two things, a `TableError` names the column and the line.

    Parameters
    ----------
    path : str or path
        The file. Its content decides the format.
    target : str, int or None
        A column's name, in any letter case, or its position. With None, `y` is None.
    drop : str or list of str
        Columns to leave out.
    **options : keywords
        These settle what the file leaves open: `separator`, `encoding`, `header`, `sheet`, `decimal`,
        `dates`, `missing` and `category`. See docs/files.md.

    Returns
    -------
    X, y : DataFrame and Series
        `X.attrs` records how each column was read. A model fitted on `X` stores that, and `ensemble-kit
        predict` reads new files in the same way.
    """
    roles = Roles(
        target=target, has_target=target is not None, drop=[drop] if isinstance(drop, str) else drop
    )
    table = read_training_table(Path(path).expanduser(), roles, ReadingOptions(**options))
    for message, is_warning in table.notes.messages.items():
        if is_warning:
            warnings.warn(f"{path}: {message}", TableWarning, stacklevel=2)
    return table.X, table.y


def read_training_table(path: Path, roles: Roles, options: ReadingOptions) -> Table:
    source = Source(options, notes := Notes(), roles.target)
    with open_table(path, source) as blocks:
        block = whole_file(blocks, source)
        names = _usable_names(block, source, roles)
        dropped = find_columns(map(str, roles.drop), names, "to drop")
        weight = None if roles.weight is None else find_column(roles.weight, names, "for the weights")
        group = None if roles.group is None else find_column(roles.group, names, "for the groups")
        target = _find_target(roles, names, [*dropped, weight, group])
        taken = {*dropped, weight, group, target}
        if not (features := [name for name in names if name not in taken]):
            hint = " If it has more, pass --separator." if len(names) == 1 else ""
            raise TableError(f"No column is left to learn from; the file has only {listed(names)}.{hint}")
        categories = {*find_columns(options.category, names, "to read as categories"), *source.categories}
        readers = column_readers(block, source)

        y = groups = None
        if target in categories:
            y = readers[target].levels(block, _AS_WRITTEN).as_series()
        elif target is not None:
            y = readers[target].infer(block, (NUMBER, DATE))
        if y is not None:
            block, y = rows_with_a_target(block, y.rename(target), source)
        if group is not None:
            groups = readers[group].levels(block, _AS_WRITTEN).as_series().rename(group)
            _require(groups.notna(), block, source, f"has no group in column {quoted(group)}")
        weights = None if weight is None else read_weights(readers[weight], block)
        X = _read_features(block, [readers[name] for name in features], categories, source)
    for reader in readers.values():
        notes.messages |= reader.notes.messages
    matched = {code for reader in readers.values() for code in reader.matched}
    if unmatched := [code for code in options.missing if code not in matched]:
        notes.warn(f"No cell matches --missing {listed(unmatched)}.")
    # As text, because pandas copies `attrs` deeply at every step.
    X.attrs[READINGS] = json.dumps(_readings([readers[name] for name in X], source))
    return Table(X, y, block.lines, source.unit, notes, weights, groups, source.names)


def whole_file(parts: Iterable[Block], source: Source) -> Block:
    if blocks := list(parts):
        columns = {name: _joined([block.columns[name] for block in blocks]) for name in source.names}
        block = Block(columns, np.concatenate([block.lines for block in blocks]))
        if not isinstance(columns[source.names[0]], pd.Series):
            block = without_padding_rows(block, source)
        if len(block.lines):
            return block
    raise TableError(f"The file has a header ({listed(source.names, 3)}) but no rows.")


def column_readers(block: Block, source: Source) -> dict[str, ColumnReader]:
    """Readers that ask the other columns where their own does not show how it is written."""
    n_rows, first = min(len(block.lines), 20_000), [*block.columns.values()][:50]
    rows = np.arange(0, n_rows, 1 + n_rows // 100)
    sample = [cells[:n_rows].take(rows) for cells in first if not isinstance(cells, pd.Series)]
    elsewhere = functools.cache(lambda kind: ways_in_table(sample, kind) if sample else set())
    missing = source.options.missing
    return {name: ColumnReader(name, source, Notes(), {}, missing, elsewhere) for name in source.names}


def rows_with_a_target(block: Block, y: pd.Series, source: Source) -> tuple[Block, pd.Series]:
    if not (known := y.notna().to_numpy()).any():
        raise TableError(f"The target {quoted(y.name)} has no values. Choose another with --target.")
    if lines := block.lines[~known].tolist():
        source.notes.warn(
            f"Left out {counted(len(lines), 'row')} with no value for the target {quoted(y.name)}: "
            f"{source.unit}{'s' * (len(lines) > 1)} {listed(lines)}."
        )
        block, y = block.rows(known), y[known].reset_index(drop=True)
    if y.dtype.kind == "f":
        _require(np.isfinite(y), block, source, f"has an infinite target in column {quoted(y.name)}")
        y = whole_if_possible(y.astype(float))
    return block, y


def read_weights(reader: ColumnReader, block: Block) -> pd.Series:
    weights = reader.read(block, NUMBER).astype(float).rename(reader.name)
    fault = f"has a missing, negative or infinite weight in column {quoted(reader.name)}"
    _require(np.isfinite(weights) & (weights >= 0), block, reader.source, fault)
    return weights


def _joined(parts: list[Cells]) -> Cells:
    if not isinstance(parts[0], pd.Series):
        return pa.chunked_array([chunk for part in parts for chunk in part.chunks], pa.string())
    column = pd.concat(parts, ignore_index=True) if len(parts) > 1 else parts[0]
    return column.astype("category") if parts[0].dtype == "category" else column  # Blocks' levels may differ.


def _usable_names(block: Block, source: Source, roles: Roles) -> list[str]:
    """All but the columns with neither name nor value, and an index that nobody asked for."""
    asked = (roles.target, roles.weight, roles.group, *roles.drop, *source.options.category)
    mentioned = {loosely(name) for item in map(str, asked) for name in (item, *item.split(","))}
    if index := [name for name in source.index if loosely(name) not in mentioned]:
        source.notes.warn(f"Left out the index, {listed(index)}.")
    unusable = {*index, *(name for name in source.unnamed if rows_with(block, {name: ""}).all())}
    return [name for name in source.names if name not in unusable]


def _read_features(
    block: Block, readers: list[ColumnReader], categories: set[str], source: Source
) -> pd.DataFrame:
    def read(reader: ColumnReader) -> pd.Series:
        if reader.name in categories:
            return reader.levels(block, _AS_WRITTEN).as_series().astype("category")
        column = reader.infer(block)
        del block.columns[reader.name]  # Its memory is free for the next column's values.
        return column

    with ThreadPoolExecutor(pa.cpu_count()) as pool:  # On short columns, threads would wait for the GIL.
        read_columns = pool.map(read, readers) if len(block.lines) > 10_000 else map(read, readers)
        columns = {reader.name: column for reader, column in zip(readers, read_columns, strict=True)}
    for name in list(columns)[:-1]:
        if not _are_row_numbers(name, columns[name], source):
            break
        source.notes.warn(f"Left out column {quoted(name)}, which holds saved row numbers.")
        del columns[name]
    for name in filter(_DATE_NAME.search, columns):
        if columns[name].dtype.kind in "if" and 20_000 < columns[name].min() <= columns[name].max() < 60_000:
            source.notes.warn(f"Column {quoted(name)} may hold serial dates. It is read as numbers.")
    if empty := [name for name, column in columns.items() if pd.isna(column.array).all()]:
        source.notes.warn(f"No values at all in {counted(len(empty), 'column')}: {listed(empty)}.")
    return pd.DataFrame({name: column.array for name, column in columns.items()}, copy=False)


def _readings(readers: list[ColumnReader], source: Source) -> dict[str, object]:
    """What a model stores of each column. docs/files.md lists the keys."""
    shared: dict[str, object] = {"unit": "", "decimal": "."} if source.separator == "," else {"unit": ""}
    for key in ("decimal", "dates"):  # A column that did not show its way gets that of the others.
        if len(ways := {reader.reading.get(key) for reader in readers} - {None}) == 1:
            shared[key] = ways.pop()
    if source.options.missing:
        shared["missing"] = list(source.options.missing)
    if source.encoding and not source.encoding.lower().startswith("utf"):
        shared["encoding"] = source.encoding
    if source.separator not in ",;\t|":
        shared["separator"] = source.separator
    return {reader.name: shared | reader.reading for reader in readers}


def _are_row_numbers(name: str, column: pd.Series, source: Source) -> bool:
    """Whether a first column is a frame's index. The less that its name says so, the more its values must."""
    has_header = len(source.unnamed) < len(source.names)
    is_index = _INDEX_NAMES.fullmatch(name) or (name in source.unnamed and has_header)
    if column.dtype.kind not in "iu" or len(column) < 2 or column.min() < 0:
        return False
    if is_index:  # Rows may have been shuffled, left out, drawn again or joined.
        return bool(column.nunique() > len(column) / 2 or (np.diff(column) == 1).mean() > 0.5)
    may_be = name in source.unnamed or re.fullmatch(r"X(\.\d+)?", name)  # X is read.csv's.
    return bool(may_be and len(column) >= 20 and column.iloc[0] <= 1 and (np.diff(column) == 1).all())


def _find_target(roles: Roles, names: list[str], taken: list[str | None]) -> str | None:
    if not roles.has_target:
        return None
    if roles.target is None:
        return next((name for name in reversed(names) if name not in taken), None)
    target = find_column(roles.target, names, "for the target")
    if target in taken:
        raise TableError(
            f"Column {quoted(target)} is the target, so it cannot be dropped or have another role."
        )
    return target


def _require(valid: pd.Series, block: Block, source: Source, fault: str) -> None:
    if not valid.all():
        raise TableError(f"{source.unit.capitalize()} {block.lines[np.argmin(valid)]} {fault}.")
