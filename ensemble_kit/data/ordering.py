"""One order for an ordered categorical whose chunks or partitions each list only some of its levels."""

import graphlib
import itertools
import sys
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING

from ensemble_kit.data.containers import Table, is_pandas

if TYPE_CHECKING:
    import pyarrow as pa


def merged_order(name: object, orders: Iterable[Sequence[Hashable]]) -> list[Hashable]:
    """The only order of all levels that agrees with each of `orders`. Raises if there is none, or several."""
    sorter: graphlib.TopologicalSorter[Hashable] = graphlib.TopologicalSorter()
    for order in orders:
        for level in order:
            sorter.add(level)
        for lower, higher in itertools.pairwise(order):
            sorter.add(higher, lower)
    fault = f"Column {name!r} is ordered, but its parts {{}}. Give them all the same categories."
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        raise ValueError(fault.replace("{}", f"disagree on the order of {error.args[1][:2]}")) from None
    merged: list[Hashable] = []
    while ready := sorter.get_ready():
        if len(ready) > 1:
            raise ValueError(fault.replace("{}", f"leave the order of {list(ready[:2])} open"))
        merged += ready
        sorter.done(*ready)
    return merged


def with_merged_orders(X: Table) -> Table:
    """`X` with one dictionary for each ordered Arrow column. Arrow would append the chunks' dictionaries."""
    pa = sys.modules.get("pyarrow")
    if pa is None:
        return X
    if isinstance(X, pa.Table):
        for position, field in enumerate(X.schema):
            if getattr(field.type, "ordered", False):
                X = X.set_column(position, field.name, _with_one_dictionary(field.name, X.column(position)))
    elif is_pandas(X):
        for position, (name, dtype) in enumerate(X.dtypes.items()):
            if getattr(getattr(dtype, "pyarrow_dtype", None), "ordered", False):
                chunks = _with_one_dictionary(name, X.iloc[:, position].array.__arrow_array__())
                X = X.copy(deep=False)
                X.isetitem(position, sys.modules["pandas"].arrays.ArrowExtensionArray(chunks))
    return X


def _with_one_dictionary(name: object, column: "pa.ChunkedArray") -> "pa.ChunkedArray":
    import pyarrow as pa
    import pyarrow.compute as pc

    orders = [chunk.dictionary.drop_null().to_pylist() for chunk in column.chunks]
    if all(order == orders[0] for order in orders):
        return column
    dictionary = pa.array(merged_order(name, orders), column.type.value_type)
    codes = (pc.index_in(chunk.dictionary, dictionary).take(chunk.indices) for chunk in column.chunks)
    return pa.chunked_array(
        [pa.DictionaryArray.from_arrays(part, dictionary, ordered=True) for part in codes]
    )
