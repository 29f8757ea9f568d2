"""One column of any table, reduced to numbers or to levels, whichever library it came from."""

import numbers
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import attrs
import narwhals.stable.v2 as nw
import numpy as np

from ensemble_kit.data.containers import Table, exceeds_float64, is_frame, is_pandas

if TYPE_CHECKING:
    import pandas as pd


@attrs.frozen(eq=False)
class RawColumn:
    """A column as found, before it is matched with the column of the same name in training."""

    kind: str  #: "number", "date", "duration", "category", "ordered", or "other" if we cannot read it
    #: Numbers (seconds for times), NaN if missing; or positions in `levels`, -1 if missing.
    values: np.ndarray
    levels: list[Any] | None = None
    problem: str = ""  #: what is wrong with a column of kind "other"
    is_text: bool = False  #: whether it held plain text, as opposed to being declared categorical
    exact: np.ndarray | None = None  #: the numbers as objects, if `values` may have rounded large integers

    def is_empty(self) -> bool:
        if self.levels is not None:
            return bool(self.values.max() < 0)
        return bool(np.isnan(self.values[0]) and np.isnan(self.values).all())


def raw_columns(X: Table) -> Iterator[RawColumn]:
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
        floats = np.where(present, values, np.nan).astype(float)
        return RawColumn("number", floats, exact=values if exceeds_float64(floats) else None)
    unreadable = [kind for kind in kinds if kind.__hash__ is None or issubclass(kind, complex)]
    if unreadable:
        problem = f"holds {unreadable[0].__name__} values, but each argument must be a string or a number"
        return RawColumn("other", np.zeros(len(values)), problem=problem)
    codes, levels = pd.factorize(values)
    return RawColumn("category", codes, levels.tolist(), is_text=True)


def _from_pandas(series: "pd.Series") -> RawColumn:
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
        floats = series.to_numpy(dtype=float, na_value=np.nan)
        is_rounded = dtype.kind in "iu" and exceeds_float64(floats)
        return RawColumn("number", floats, exact=series.to_numpy(dtype=object) if is_rounded else None)
    if dtype.name.startswith("period"):
        return _from_pandas(series.dt.to_timestamp())
    if dtype.name.startswith("datetime64"):
        return _from_numpy(series.dt.tz_convert(None).to_numpy())
    if dtype.type is str:
        codes, levels = series.array.factorize()
        return RawColumn("category", codes, levels.tolist(), is_text=True)
    return _from_objects(series.to_numpy(dtype=object))


def _from_narwhals(series: nw.Series[Any]) -> RawColumn:
    dtype = series.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        is_narrow = dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)
        values = (series if is_narrow or dtype.is_float() else series.cast(nw.Float64)).to_numpy()
        is_rounded = values.dtype.kind == "f" and not dtype.is_float() and exceeds_float64(values)
        return RawColumn("number", values, exact=np.array(series.to_list(), object) if is_rounded else None)
    if dtype in (nw.Date, nw.Datetime, nw.Duration):
        return _from_numpy(series.to_numpy())
    if dtype == nw.Categorical and series.implementation.is_pyarrow():  # Its levels may be of any type.
        array = series.to_native().combine_chunks()
        codes = array.indices.cast("int64").fill_null(-1).to_numpy()
        return _without_null_level(array.type.ordered, codes, array.dictionary.to_pylist())
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        text = series.cast(nw.String)
        levels = (
            list(dtype.categories) if isinstance(dtype, nw.Enum) else text.drop_nulls().unique().to_list()
        )
        if not levels:
            return RawColumn("category", np.full(len(series), -1), [])
        codes = text.replace_strict(levels, list(range(len(levels))), default=-1, return_dtype=nw.Int32)
        kind = "ordered" if dtype == nw.Enum else "category"
        return RawColumn(kind, codes.fill_null(-1).to_numpy(), levels, is_text=dtype == nw.String)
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
    values = column.values if column.exact is None else column.exact
    levels, positions = np.unique(values[present], return_inverse=True)
    codes = np.full(len(present), -1)
    codes[present] = positions
    return RawColumn("category", codes, [int(v) if float(v).is_integer() else v for v in levels.tolist()])
