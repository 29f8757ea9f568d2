"""Parquet, through DuckDB. Its columns keep the types that the file gives them."""

import contextlib
import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ensemble_kit.io.tables.records import CELLS_IN_A_BLOCK, Block, Source, TableError


@contextlib.contextmanager
def open_parquet(path: Path) -> Iterator[Source]:
    import duckdb

    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        try:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            # DuckDB takes a path as a pattern, and would add a column for a folder named like year=2024.
            result = connection.execute(
                "SELECT * FROM read_parquet(?, hive_partitioning = false)", [glob.escape(str(path.resolve()))]
            )
            # pandas stores the labels of its rows under such names.
            names = [name for name, *_ in result.description if not name.startswith("__index_level_")]
            n_vectors = max(1, CELLS_IN_A_BLOCK // (duckdb.__standard_vector_size__ * max(1, len(names))))
            yield Source(names, _blocks(result, names, n_vectors))
        except duckdb.Error as error:
            raise TableError(f"The Parquet file cannot be read: {str(error).splitlines()[0]}") from error


def _blocks(result: Any, names: list[str], n_vectors: int) -> Iterator[Block]:
    first = 1
    while len(frame := result.fetch_df_chunk(n_vectors)):
        yield Block({name: _plain(frame[name]) for name in names}, np.arange(first, first + len(frame)))
        first += len(frame)


def _plain(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return column.dt.tz_convert(None)
    if pd.api.types.is_integer_dtype(column) and column.hasnans:
        return column.astype(float)
    return column
