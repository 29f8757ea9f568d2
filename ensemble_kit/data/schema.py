"""What a model remembers of its training columns, so that it reads later tables the same way."""

import functools
import json
import numbers
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np
from scipy import sparse

from ensemble_kit.data.columns import RawColumn, as_levels, raw_columns
from ensemble_kit.data.containers import (
    Table,
    column_names,
    is_frame,
    is_pandas,
    is_sparse,
    replace_columns,
    take_columns,
    text_columns,
)
from ensemble_kit.data.limits import MAX_CATEGORIES, check_limit
from ensemble_kit.data.matching import CategoryMatcher
from ensemble_kit.data.text_numbers import as_numbers, parse_amounts

READINGS = "ensemble_kit.readings"  #: the key in a frame's `attrs` of each column's `reading`, as JSON
#: Up to so many rows, a frame is converted whole, since taking out each column would cost more.
_FEW_ROWS, _SOME_ROWS = 32, 4096
_NUMPY_NUMBERS = np.float64, np.int64, np.float32, np.int32, np.int16, np.int8, np.uint8, np.bool_

ColumnName: TypeAlias = Any  #: usually text, but pandas allows any hashable value
ColumnKeys: TypeAlias = str | int | Iterable[ColumnName]  #: names, positions or a boolean mask


@attrs.frozen(slots=False)
class Column:
    """One feature. Learners get it as floats: the number, seconds since 1970, or a category's position."""

    name: ColumnName  #: the position, in a table without names
    kind: str = "number"  #: "number", "date", "duration", "category", "ordered", or "other" if unreadable
    categories: tuple[Any, ...] | None = None  #: sorted by value, unless they are "ordered"
    was_empty: bool = False  #: if so, its kind is only a guess, and later tables may hold any other
    was_text: bool = False  #: whether its numbers were parsed from text
    #: how `read_table` read it from a file (decimal mark, unit and so on), for reading later files
    reading: dict[str, str | list[str]] | None = attrs.field(default=None, eq=False, repr=False)

    @classmethod
    def infer(cls, name: ColumnName, raw: RawColumn) -> "Column":
        if raw.levels is None:
            return cls(name, raw.kind, was_empty=raw.is_empty(), was_text=raw.is_text)
        check_limit(len(raw.levels), MAX_CATEGORIES, f"categories in column {name!r}")
        if raw.kind == "ordered":
            return cls(name, raw.kind, tuple(raw.levels))
        seen = np.flatnonzero(_occurs(raw))
        return cls(name, raw.kind, tuple(sort_values(raw.levels[i] for i in seen)))

    @functools.cached_property
    def positions(self) -> dict[Hashable, int]:
        return {value: position for position, value in enumerate(self.categories or ())}

    def encode(self, raw: RawColumn) -> np.ndarray:
        """The column's numbers. A category that training did not have is missing, NaN."""
        if raw.kind == "other" or self.kind == "other":
            raise TypeError(f"Column {self.name!r} {raw.problem or 'was unreadable in training'}.")
        if self.categories is None:
            if raw.kind == self.kind:
                return raw.values
            if self.was_empty or raw.is_empty():
                return np.full(len(raw.values), np.nan)
            if raw.levels and self.kind == "number":
                parsed = as_numbers(raw)
                if parsed.kind == "number":
                    return parsed.values
                found = f"values such as {parsed.problem}"
            else:
                found = f"values such as {raw.levels[raw.values.max()]!r}" if raw.levels else f"{raw.kind}s"
            raise ValueError(f"Column {self.name!r} held {self.kind}s in training, but now holds {found}.")
        source = raw.values.dtype if raw.exact is None else raw.exact.dtype
        raw = as_levels(raw)
        return self._level_positions(raw, source).take(raw.values)

    def _level_positions(self, raw: RawColumn, source: np.dtype) -> np.ndarray:
        """Each level's position among the categories, and then NaN for missing values."""
        levels, categories = raw.levels or [], self.categories or ()
        table = np.array([*(self.positions.get(level, np.nan) for level in levels), np.nan], dtype=np.float32)
        is_doubtful = np.isnan(table[:-1])
        if source.kind == "f":  # A float this large may be the rounding of several codes.
            is_doubtful |= np.abs(np.array(levels, dtype=float)) >= 2.0 ** (np.finfo(source).nmant + 1)
        if not (categories and is_doubtful.any()):
            return table
        doubtful = np.flatnonzero(is_doubtful & _occurs(raw)).tolist()
        for index in doubtful:
            found = self._matcher.candidates(levels[index], source)
            if len(found) > 1:
                raise ValueError(
                    f"Column {self.name!r} holds {levels[index]!r}, which may be {categories[found[0]]!r} or "
                    f"{categories[found[1]]!r} of training. Give the column the type that it had then."
                )
            table[index] = found[0] if found else np.nan
        is_foreign = doubtful and not any(self._matcher.is_comparable(levels[index]) for index in doubtful)
        if is_foreign and np.isnan(table).all():
            raise ValueError(
                f"Column {self.name!r} held values such as {categories[0]!r} in training, but now holds "
                f"values such as {levels[doubtful[0]]!r}. These types never match: convert the column."
            )
        return table

    @functools.cached_property
    def _matcher(self) -> CategoryMatcher:
        return CategoryMatcher(self.categories or ())


@attrs.frozen
class NumberedColumns(Sequence[Column]):
    """The columns of a sparse matrix, made on demand: they could take far more memory than its values."""

    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, position: int) -> Column:  # type: ignore[override]
        return Column(range(self.size)[position])


@attrs.frozen(slots=False)
class Schema:
    """The features in training order."""

    columns: Sequence[Column]
    has_names: bool

    def __len__(self) -> int:
        return len(self.columns)

    @functools.cached_property
    def names(self) -> Sequence[ColumnName]:
        if isinstance(self.columns, NumberedColumns):
            return range(len(self))
        return [column.name for column in self.columns]

    @functools.cached_property
    def not_numbers(self) -> dict[int, Column]:
        """The columns of any other kind than "number", by position."""
        columns = () if isinstance(self.columns, NumberedColumns) else self.columns
        return {position: column for position, column in enumerate(columns) if column.kind != "number"}

    @functools.cached_property
    def has_parsed_text(self) -> bool:
        return not isinstance(self.columns, NumberedColumns) and any(one.was_text for one in self.columns)

    @property
    def all_numbers(self) -> bool:
        return not self.not_numbers

    @classmethod
    def infer(
        cls, X: Table, *categorical_features: ColumnKeys | None
    ) -> tuple["Schema", list[RawColumn] | None]:
        """The schema of a table, and the columns that were read to find it, which `encode` can reuse."""
        names = column_names(X)
        _check_unique(names or [])
        plain = cls(tuple(map(Column, names)) if names else NumberedColumns(X.shape[1]), names is not None)
        marked = {position for given in categorical_features for position in plain.marked(given)}
        if is_sparse(X) and not marked:
            return plain, None
        if is_sparse(X) or (not is_frame(X) and X.dtype.kind in "biuf"):
            columns = list(plain.columns)
            for j in marked:
                columns[j] = Column.infer(plain.names[j], as_levels(RawColumn("number", _dense_column(X, j))))
            return cls(tuple(columns), plain.has_names), None
        raws = [as_levels(raw) if j in marked else parse_amounts(raw) for j, raw in enumerate(raw_columns(X))]
        columns = list(map(Column.infer, plain.names, raws))
        if is_pandas(X) and READINGS in X.attrs:
            readings = json.loads(X.attrs[READINGS])
            columns = [attrs.evolve(column, reading=readings.get(column.name)) for column in columns]
        return cls(tuple(columns), plain.has_names), raws

    def marked(self, categorical_features: ColumnKeys | None) -> list[int]:
        """The positions that `categorical_features` lists. "from_dtype", as in scikit-learn, lists none."""
        given = categorical_features
        if given is None or (isinstance(given, str) and given == "from_dtype"):
            return []
        return self.locate(given, "categorical_features")

    def locate(self, keys: ColumnKeys, setting: str) -> list[int]:
        """The positions of the columns that a setting gives by name, by position or as a mask."""
        keys = [keys] if isinstance(keys, str | int | np.integer) else list(keys)
        if keys and all(isinstance(key, bool | np.bool_) for key in keys):
            if len(keys) != len(self):
                raise ValueError(f"{setting} has {len(keys)} entries, but X has {len(self)} columns.")
            return np.flatnonzero(keys).tolist()
        for key in keys:
            if not (0 <= int(key) < len(self) if isinstance(key, numbers.Integral) else key in self.names):
                raise ValueError(f"{setting} names the column {key!r}, which X does not have.")
        return [int(key) if isinstance(key, numbers.Integral) else self.names.index(key) for key in keys]

    def align(self, X: Table, owner: str) -> Table:
        """`X` with its columns in training order: by name if both have names, otherwise by position."""
        names = column_names(X) if self.has_names else None
        if names is not None and names != self.names:
            found = {name: position for position, name in enumerate(names)}
            missing = [name for name in self.names if name not in found]
            if missing:
                listed = ", ".join(map(repr, missing[:10]))
                raise ValueError(f"X lacks {len(missing)} column(s) that {owner} was fitted on: {listed}.")
            wanted = set(self.names)
            _check_unique([name for name in names if name in wanted])
            return take_columns(X, [found[name] for name in self.names])
        if X.shape[1] != len(self):
            raise ValueError(
                f"X has {X.shape[1]} features, but {owner} is expecting {len(self)} features as input."
            )
        return X

    def encode(self, X: Table, raws: list[RawColumn] | None = None) -> Table | list[np.ndarray]:
        """An aligned table as numbers: a 2-D array, a sparse matrix, or a list of columns."""
        if self.all_numbers and isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
            return X
        if is_sparse(X):
            if not self.all_numbers:
                return self._encode_sparse(X)
            X = _as_scipy(X)
            return X if X.dtype.char in "fd" else X.astype(float)
        if raws is None and is_pandas(X) and _FEW_ROWS < len(X) <= _SOME_ROWS and self.all_numbers:
            if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(X.dtypes.tolist())):
                return X.to_numpy(dtype=float)
        elif raws is None and is_frame(X) and X.shape[0] <= _FEW_ROWS:
            few = self._encode_few(X)
            if few is not None:
                return few
        return [column.encode(raw) for column, raw in zip(self.columns, raws or raw_columns(X), strict=True)]

    def parse_text(self, X: Table) -> Table:
        """An aligned table for a plugged-in learner: as it is, but with no text in a column of numbers."""
        positions = [
            j for j in text_columns(X) if j not in self.not_numbers and not self.columns[j].was_empty
        ]
        raws = zip(positions, raw_columns(take_columns(X, positions)), strict=True) if positions else ()
        parsed = {j: self.columns[j].encode(raw) for j, raw in raws if raw.is_text}
        return replace_columns(X, parsed) if parsed else X

    def _encode_few(self, X: Table) -> np.ndarray | None:
        """A fast path for plain values: reading a frame by column costs more than predicting a row."""
        if is_pandas(X) and len(X) == 1 and not self.all_numbers:
            try:  # `to_numpy` would convert all the levels of each categorical column.
                rows = [X.iloc[0].tolist()]
            except ValueError:  # A missing category, in a row that pandas takes to be all integers.
                return None
        elif is_pandas(X):
            # Unless they are objects, large integer codes would be rounded beside floats.
            array = X.to_numpy(dtype=None if self.all_numbers else object)
            if array.dtype.kind != "O":
                return array.astype(float) if array.dtype.kind in "biuf" else None
            rows = array.tolist()
        elif hasattr(X, "rows"):
            rows = X.rows()
        else:
            return None
        try:
            return np.array([list(map(_encode_value, self.columns, row)) for row in rows], dtype=float)
        except (LookupError, TypeError):
            return None

    def _encode_sparse(self, X: Table) -> sparse.csc_array:
        matrix = sparse.csc_array(_as_scipy(X), dtype=float)
        changed, kept = list(self.not_numbers), [j for j in range(len(self)) if j not in self.not_numbers]
        codes = [self.columns[j].encode(RawColumn("number", _dense_column(X, j))) for j in changed]
        parts = [matrix[:, kept], *(sparse.csc_array(column[:, None]) for column in codes)]
        return sparse.hstack(parts, format="csc")[:, np.argsort(kept + changed)]


def _encode_value(column: Column, value: Any) -> float:
    if type(value) in _NUMPY_NUMBERS:
        value = value.item()
    if value is None or (type(value) is float and value != value):
        return np.nan
    if column.kind == "number" and type(value) in (float, int, bool):
        return value
    if type(value) is float and abs(value) >= 2**24:
        raise LookupError("It may be a rounded code, which only the column's dtype can show.")
    return column.positions[value]


def _as_scipy(X: Table) -> Table:
    return X.sparse.to_coo().tocsc() if is_pandas(X) else X


def _occurs(raw: RawColumn) -> np.ndarray:
    """For each level, whether any row has it."""
    return np.bincount(raw.values.astype(np.intp) + 1, minlength=len(raw.levels or ()) + 1)[1:] > 0


def _dense_column(X: Table, position: int) -> np.ndarray:
    if is_pandas(X):
        return X.iloc[:, position].to_numpy()
    return X[:, [position]].toarray().ravel() if sparse.issparse(X) else X[:, position]


def _check_unique(names: list[ColumnName]) -> None:
    if len(set(names)) < len(names):
        raise ValueError(f"X has more than one column named {Counter(names).most_common(1)[0][0]!r}.")


def sort_values(values: Iterable[Any]) -> list[Any]:
    """Values in an order that does not depend on how they arrived, even if they cannot be compared."""
    values = list(values)
    try:
        return sorted(values)
    except TypeError:
        return sorted(values, key=lambda value: (type(value).__name__, repr(value)))
