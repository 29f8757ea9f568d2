"""What a model remembers of its training columns, so that it reads later tables the same way."""

import functools
import numbers
from collections import Counter
from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np
from scipy import sparse

from ensemble_kit.data.columns import RawColumn, as_levels, raw_columns
from ensemble_kit.data.containers import column_names, is_frame, is_pandas, is_sparse, take_columns
from ensemble_kit.data.limits import MAX_CATEGORIES, check_limit

_FEW_ROWS = 32


@attrs.frozen(slots=False)
class Column:
    """One feature. Learners get it as floats: the number, seconds since 1970, or a category's position."""

    name: Any  #: the position, in a table without names
    kind: str = "number"  #: "number", "date", "duration", "category", "ordered", or "other" if unreadable
    categories: tuple[Any, ...] | None = None  #: sorted by value, unless they are "ordered"
    was_empty: bool = False  #: if so, its kind is only a guess, and later tables may hold any other

    @classmethod
    def infer(cls, name: Any, raw: RawColumn) -> "Column":
        if raw.levels is None:
            return cls(name, raw.kind, was_empty=raw.is_empty())
        check_limit(len(raw.levels), MAX_CATEGORIES, f"categories in column {name!r}")
        if raw.kind == "ordered":
            return cls(name, raw.kind, tuple(raw.levels))
        seen = np.flatnonzero(np.bincount(raw.values.astype(np.intp) + 1)[1:])
        return cls(name, raw.kind, tuple(sort_values(raw.levels[i] for i in seen)))

    @functools.cached_property
    def positions(self) -> dict[Any, int]:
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
            if raw.levels and self.kind == "number" and all(map(_is_number, raw.levels)):
                return np.array([*raw.levels, np.nan], dtype=float)[raw.values]
            found = f"values such as {raw.levels[raw.values.max()]!r}" if raw.levels else f"{raw.kind}s"
            raise ValueError(f"Column {self.name!r} held {self.kind}s in training, but now holds {found}.")
        raw = as_levels(raw)
        levels = raw.levels or []
        table = np.array([*(self.positions.get(level, np.nan) for level in levels), np.nan], dtype=np.float32)
        if self.categories and np.isnan(table).all() and not raw.is_empty():
            then, now = self.categories[0], levels[raw.values.max()]
            if _is_number(then) != _is_number(now) and _is_number(then) == _is_number(self.categories[-1]):
                raise ValueError(
                    f"Column {self.name!r} held values such as {then!r} in training, but now holds values "
                    f"such as {now!r}. Text and numbers never match: convert the column."
                )
        return table.take(raw.values)


@attrs.frozen(slots=False)
class Schema:
    """The features in training order."""

    columns: tuple[Column, ...]
    has_names: bool

    def __len__(self) -> int:
        return len(self.columns)

    @functools.cached_property
    def names(self) -> list[Any]:
        return [column.name for column in self.columns]

    @functools.cached_property
    def all_numbers(self) -> bool:
        return all(column.kind == "number" for column in self.columns)

    @classmethod
    def infer(cls, X: Any, *categorical_features: Any) -> tuple["Schema", list[RawColumn] | None]:
        """The schema of a table, and the columns that were read to find it, which `encode` can reuse."""
        names = column_names(X)
        _check_unique(names or [])
        plain = cls(tuple(map(Column, names or range(X.shape[1]))), names is not None)
        marked = {position for given in categorical_features for position in plain.marked(given)}
        if is_sparse(X) or (not is_frame(X) and X.dtype.kind in "biuf"):
            columns = list(plain.columns)
            for j in marked:
                columns[j] = Column.infer(plain.names[j], as_levels(RawColumn("number", _dense_column(X, j))))
            return cls(tuple(columns), plain.has_names), None
        raws = [as_levels(raw) if j in marked else raw for j, raw in enumerate(raw_columns(X))]
        return cls(tuple(map(Column.infer, plain.names, raws)), plain.has_names), raws

    def marked(self, categorical_features: Any) -> list[int]:
        """The positions that `categorical_features` lists. "from_dtype", as in scikit-learn, lists none."""
        given = categorical_features
        if given is None or (isinstance(given, str) and given == "from_dtype"):
            return []
        return self.locate(given, "categorical_features")

    def locate(self, keys: Any, setting: str) -> list[int]:
        """The positions of the columns that a setting gives by name, by position or as a mask."""
        keys = [keys] if isinstance(keys, str | numbers.Integral) else list(keys)
        if keys and all(isinstance(key, bool | np.bool_) for key in keys):
            if len(keys) != len(self):
                raise ValueError(f"{setting} has {len(keys)} entries, but X has {len(self)} columns.")
            return np.flatnonzero(keys).tolist()
        for key in keys:
            if not (0 <= int(key) < len(self) if isinstance(key, numbers.Integral) else key in self.names):
                raise ValueError(f"{setting} names the column {key!r}, which X does not have.")
        return [int(key) if isinstance(key, numbers.Integral) else self.names.index(key) for key in keys]

    def align(self, X: Any, owner: str) -> Any:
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

    def encode(self, X: Any, raws: list[RawColumn] | None = None) -> Any:
        """An aligned table as numbers: a 2-D array, a sparse matrix, or a list of columns."""
        if self.all_numbers and isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
            return X
        if is_sparse(X):
            X = X.sparse.to_coo().tocsc() if is_pandas(X) else X
            if not self.all_numbers:
                return self._encode_sparse(X)
            return X if X.dtype.char in "fd" else X.astype(float)
        if raws is None and is_frame(X) and X.shape[0] <= _FEW_ROWS:
            few = self._encode_few(X)
            if few is not None:
                return few
        return [column.encode(raw) for column, raw in zip(self.columns, raws or raw_columns(X), strict=True)]

    def _encode_few(self, X: Any) -> np.ndarray | None:
        """A short cut for ordinary values, since taking a frame apart costs more than predicting a row."""
        if is_pandas(X):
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
            return np.array([list(map(_ordinary_number, self.columns, row)) for row in rows], dtype=float)
        except (LookupError, TypeError):
            return None

    def _encode_sparse(self, X: Any) -> Any:
        X = sparse.csc_array(X, dtype=float)
        changed = [j for j, column in enumerate(self.columns) if column.kind != "number"]
        kept = [j for j, column in enumerate(self.columns) if column.kind == "number"]
        codes = [self.columns[j].encode(RawColumn("number", _dense_column(X, j))) for j in changed]
        parts = [X[:, kept], *(sparse.csc_array(column[:, None]) for column in codes)]
        return sparse.hstack(parts, format="csc")[:, np.argsort(kept + changed)]


def _ordinary_number(column: Column, value: Any) -> float:
    if value is None or (type(value) is float and value != value):
        return np.nan
    if column.kind == "number" and type(value) in (float, int, bool):
        return value
    return column.positions[value]


def _dense_column(X: Any, position: int) -> np.ndarray:
    if is_pandas(X):
        return X.iloc[:, position].to_numpy()
    return X[:, [position]].toarray().ravel() if sparse.issparse(X) else X[:, position]


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real | np.bool_)


def _check_unique(names: list[Any]) -> None:
    if len(set(names)) < len(names):
        raise ValueError(f"X has more than one column named {Counter(names).most_common(1)[0][0]!r}.")


def sort_values(values: Iterable[Any]) -> list[Any]:
    """Values in an order that does not depend on how they arrived, even if they cannot be compared."""
    values = list(values)
    try:
        return sorted(values)
    except TypeError:
        return sorted(values, key=lambda value: (type(value).__name__, repr(value)))
