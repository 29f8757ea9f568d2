"""One column of any table, reduced to numbers or to levels, whichever library it came from."""

import numbers
from collections.abc import Iterator
from typing import Any

import attrs
import narwhals.stable.v2 as nw
import numpy as np

from ensemble_kit.data.containers import is_frame, is_pandas


@attrs.frozen(eq=False)
class RawColumn:
    """A column as found, before it is matched with the column of the same name in training."""

    kind: str  #: "number", "date", "duration", "category", "ordered", or "other" if we cannot read it
    #: Numbers (seconds for times), NaN if missing; or positions in `levels`, -1 if missing.
    values: np.ndarray
    levels: list[Any] | None = None
    problem: str = ""  #: what is wrong with a column of kind "other"

    def is_empty(self) -> bool:
        if self.levels is not None:
            return bool(self.values.max() < 0)
        return bool(np.isnan(self.values[0]) and np.isnan(self.values).all())


def raw_columns(X: Any) -> Iterator[RawColumn]:
    if is_pandas(X):
        return (_from_pandas(series) for _, series in X.items())
    if is_frame(X):
        return map(_from_narwhals, nw.from_native(X, eager_only=True).iter_columns())
    return map(_from_numpy, X.T)


def _from_numpy(values: np.ndarray) -> RawColumn:
    if values.dtype.kind in "biuf":
        return RawColumn("number", values)
    if values.dtype.kind in "mM":
        # Through one unit, so that the same instant gives the same bits from every library.
        ticks = values.astype(f"{values.dtype.kind}8[us]")
        seconds = np.where(np.isnat(ticks), np.nan, ticks.view(np.int64) / 1e6)
        return RawColumn("date" if values.dtype.kind == "M" else "duration", seconds)
    return _from_objects(values.astype(object, copy=False))


def _from_objects(values: np.ndarray) -> RawColumn:
    import pandas as pd

    present = ~pd.isna(values)
    found = pd.api.types.infer_dtype(values[present])
    if found in ("date", "datetime", "datetime64"):
        return _from_pandas(pd.Series(pd.to_datetime(values, utc=True)))
    if found in ("timedelta", "timedelta64"):
        return _from_pandas(pd.Series(pd.to_timedelta(values)))
    if found == "time":
        return _from_objects(
            np.array([pd.Timedelta(str(v)) if ok else None for v, ok in zip(values, present, strict=True)])
        )
    kinds = {str} if found == "string" else set(map(type, values[present]))
    if found != "complex" and all(issubclass(kind, numbers.Number | np.bool_) for kind in kinds):
        return RawColumn("number", np.where(present, values, np.nan).astype(float))
    unreadable = [kind for kind in kinds if kind.__hash__ is None or issubclass(kind, complex)]
    if unreadable:
        problem = f"holds {unreadable[0].__name__} values, but each argument must be a string or a number"
        return RawColumn("other", np.zeros(len(values)), problem=problem)
    if any(issubclass(kind, float | np.floating) for kind in kinds):
        row = next(i for i, v in enumerate(values) if present[i] and not isinstance(v, numbers.Number))
        problem = f"mixes numbers with {values[row]!r} (row {row}); use NaN or None for a missing value"
        return RawColumn("other", np.zeros(len(values)), problem=problem)
    codes, levels = pd.factorize(values)
    return RawColumn("category", codes, levels.tolist())


def _from_pandas(series: Any) -> RawColumn:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return _from_numpy(series.to_numpy())
    if dtype.name == "category":
        levels = series.array.categories.tolist()
        return RawColumn("ordered" if dtype.ordered else "category", series.array.codes, levels)
    if hasattr(dtype, "pyarrow_dtype"):
        import pyarrow as pa

        return _from_narwhals(nw.from_native(pa.chunked_array(pa.array(series)), series_only=True))
    if dtype.kind in "biuf":
        return RawColumn("number", series.to_numpy(dtype=float, na_value=np.nan))
    if dtype.name.startswith("period"):
        return _from_pandas(series.dt.to_timestamp())
    if dtype.name.startswith("datetime64"):
        return _from_numpy(series.dt.tz_convert(None).to_numpy())
    if dtype.type is str:
        codes, levels = series.array.factorize()
        return RawColumn("category", codes, levels.tolist())
    return _from_objects(series.to_numpy(dtype=object))


def _from_narwhals(series: Any) -> RawColumn:
    dtype = series.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        is_narrow = dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)
        plain = dtype.is_float() or (is_narrow and not series.null_count())
        return RawColumn("number", (series if plain else series.cast(nw.Float64)).to_numpy())
    if dtype in (nw.Date, nw.Datetime, nw.Duration):
        return _from_numpy(series.to_numpy())
    if dtype == nw.Categorical and series.implementation.is_pyarrow():  # Its levels may be of any type.
        array = series.to_native().combine_chunks()
        codes = array.indices.cast("int64").fill_null(-1).to_numpy()
        return _without_null_level(array.type.ordered, codes, array.dictionary.to_pylist())
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        text = series.cast(nw.String)
        levels = list(dtype.categories) if dtype == nw.Enum else text.drop_nulls().unique().to_list()
        if not levels:
            return RawColumn("category", np.full(len(series), -1), [])
        codes = text.replace_strict(levels, list(range(len(levels))), default=-1, return_dtype=nw.Int32)
        return RawColumn(
            "ordered" if dtype == nw.Enum else "category", codes.fill_null(-1).to_numpy(), levels
        )
    return _from_objects(np.fromiter(series.to_list(), dtype=object, count=len(series)))


def _without_null_level(is_ordered: bool, codes: np.ndarray, levels: list[Any]) -> RawColumn:
    """Arrow may list the missing value among the levels."""
    kept = [position for position, level in enumerate(levels) if level is not None and level == level]
    renumbered = np.full(len(levels) + 1, -1)
    renumbered[kept] = np.arange(len(kept))
    return RawColumn("ordered" if is_ordered else "category", renumbered[codes], [levels[i] for i in kept])


def as_levels(column: RawColumn) -> RawColumn:
    """A column of integer codes, such as `categorical_features` marks, as levels."""
    if column.levels is not None or column.kind == "other":
        return column
    present = column.values == column.values
    levels, positions = np.unique(column.values[present], return_inverse=True)
    codes = np.full(len(present), -1)
    codes[present] = positions
    return RawColumn("category", codes, [int(v) if float(v).is_integer() else v for v in levels.tolist()])
