"""Reads a whole file as features and a target."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import pandas as pd

from ensemble_kit.io.tables.columns import ColumnReader, whole_if_possible
from ensemble_kit.io.tables.formats import open_table
from ensemble_kit.io.tables.layout import is_padding, without_padding_rows
from ensemble_kit.io.tables.records import (
    Block,
    Notes,
    ReadingOptions,
    Source,
    TableError,
    TableWarning,
    counted,
    is_text,
    listed,
    quoted,
)
from ensemble_kit.io.tables.words import MISSING_ANYWHERE, find_column, find_columns


@attrs.frozen(kw_only=True)
class Roles:
    """The columns that are not features. With no `target`, it is the last column that has no other role."""

    target: str | int | None = None
    has_target: bool = True
    drop: Sequence[str] = ()
    weight: str | None = None
    group: str | None = None


@attrs.frozen(kw_only=True)
class Table:
    """`y`, `weights` and `groups` bear the names of their columns. `lines` says where each row was."""

    X: pd.DataFrame
    y: pd.Series | None
    lines: np.ndarray
    notes: Notes = attrs.field(factory=Notes)
    weights: pd.Series | None = None
    groups: pd.Series | None = None
    unit: str = "row"
    names_in_file: Sequence[str] = ()


def read_table(
    path: str | os.PathLike[str],
    target: str | int | None = -1,
    *,
    drop: str | Sequence[str] = (),
    **options: Any,
) -> tuple[pd.DataFrame, pd.Series | None]:
    """Reads a CSV (or kin), Parquet, xlsx or libsvm file as `X, y`.

    `target` is a column's name, in any letter case, or its position; with `None`, `y` is `None`. `drop` names
    columns to leave out. `options` settle what the file leaves open: `separator`, `encoding`, `header`,
    `sheet`, `decimal`, `dates`, `missing` and `category` (see docs/files.md).

    Anything left out, such as rows with no target, is reported by a `TableWarning`. Where the file could mean
    two things, a `TableError` names the column and the line.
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
    notes = Notes()
    with open_table(path, options, notes) as source:
        block = whole_file(source, notes)
        names = [name for name in source.names if not is_padding(block, name, source)]
        dropped = find_columns(map(str, roles.drop), names, "to drop")
        weight = None if roles.weight is None else find_column(roles.weight, names, "for the weights")
        group = None if roles.group is None else find_column(roles.group, names, "for the groups")
        target = _find_target(roles, names, [*dropped, weight, group])
        taken = {*dropped, weight, group, target}
        features = [name for name in names if name not in taken]
        if not features:
            raise TableError(
                f"No column is left to learn from; the file has only {listed(names)}."
                + (" If it has more, pass --separator." if len(names) == 1 else "")
            )
        categories = set(find_columns(options.category, names, "to read as categories"))
        reader = ColumnReader(source, options, notes)

        y = None
        if target is not None:
            block, y = rows_with_a_target(block, _column(reader, block, target, target in categories), reader)
        X = pd.DataFrame({name: _column(reader, block, name, name in categories) for name in features})
        if empty := [name for name in features if X[name].isna().all()]:
            notes.warn(f"No values at all in {counted(len(empty), 'column')}: {listed(empty)}.")
        groups = None
        if group is not None:
            groups = _column(reader, block, group, as_written=True)
            _require(groups.notna(), block, reader, f"has no group in column {quoted(group)}")
        weights = None if weight is None else read_weights(reader, block, weight)
    return Table(
        X=X,
        y=y,
        lines=block.lines,
        notes=notes,
        weights=weights,
        groups=groups,
        unit=source.unit,
        names_in_file=source.names,
    )


def whole_file(source: Source, notes: Notes) -> Block:
    blocks = list(source.blocks)
    if blocks:
        block = blocks[0]
        has_text = any(map(is_text, block.columns.values()))
        if len(blocks) > 1:
            join = np.concatenate if has_text else lambda parts: pd.concat(parts, ignore_index=True)
            columns = {name: join([part.columns[name] for part in blocks]) for name in source.names}
            block = Block(columns, np.concatenate([part.lines for part in blocks]))
        block = without_padding_rows(block, source, notes) if has_text else block
        if len(block.lines):
            return block
    raise TableError(f"The file has a header ({listed(source.names, 3)}) but no rows.")


def rows_with_a_target(block: Block, y: pd.Series, reader: ColumnReader) -> tuple[Block, pd.Series]:
    known = y.notna().to_numpy()
    if not known.any():
        raise TableError(f"The target {quoted(y.name)} has no values. Choose another with --target.")
    if not known.all():
        lines = block.lines[~known].tolist()
        reader.notes.warn(
            f"Left out {counted(len(lines), 'row')} with no value for the target {quoted(y.name)}: "
            f"{reader.source.unit}{'s' * (len(lines) > 1)} {listed(lines)}."
        )
        block, y = block.rows(known), y[known].reset_index(drop=True)
    if pd.api.types.is_float_dtype(y):
        _require(np.isfinite(y), block, reader, f"has an infinite target in column {quoted(y.name)}")
        y = whole_if_possible(y.to_numpy(float)).rename(y.name)
    return block, y


def read_weights(reader: ColumnReader, block: Block, name: str) -> pd.Series:
    weights = reader.as_numbers(block, name)
    valid = np.isfinite(weights) & (weights >= 0)
    _require(valid, block, reader, f"has a missing, negative or infinite weight in column {quoted(name)}")
    return pd.Series(weights, name=name)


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


def _column(reader: ColumnReader, block: Block, name: str, as_written: bool) -> pd.Series:
    if as_written:
        column = reader.levels(block, name, real=MISSING_ANYWHERE - {""}).as_series()
    else:
        column = reader.infer(block, name)
    return column.rename(name)


def _require(valid: Any, block: Block, reader: ColumnReader, fault: str) -> None:
    if not valid.all():
        raise TableError(f"{reader.source.unit.capitalize()} {block.lines[np.argmin(valid)]} {fault}.")
