"""The libsvm format (`label index:value ...`), through scikit-learn."""

import contextlib
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ensemble_kit.io.tables.delimited import open_bytes
from ensemble_kit.io.tables.records import Block, Notes, Source, TableError, quoted

MOST_COLUMNS = 1_000_000
MOST_DENSE_CELLS = 10_000_000
LINES_IN_A_BLOCK = 50_000
_LABEL = re.compile(rb"[-+.\deE]+")
_LABEL_AND_PAIRS = re.compile(rb"[-+.\deE]+(\s+(qid|\d+):[-+.\w]*)+")


def is_libsvm(path: Path) -> bool:
    with open_bytes(path) as file:
        rows = filter(None, map(_content, file.read(2**16).splitlines()))
    first = next((row for row in rows if not _LABEL.fullmatch(row)), b"")  # A row of zeros is only a label.
    return bool(_LABEL_AND_PAIRS.fullmatch(first[:1000].rpartition(b" ")[0] if len(first) > 1000 else first))


@contextlib.contextmanager
def open_libsvm(path: Path, expected: Sequence[str], notes: Notes) -> Iterator[Source]:
    """A column is named after its index in the file, so that two files agree whichever indices they use."""
    with open_bytes(path) as file:
        rows = ((line, row) for line, row in enumerate(map(_content, file), start=1) if row)
        if expected:
            indices = [int(name[8:]) for name in expected if re.fullmatch(r"feature_\d+", name)]
            batches = iter(lambda: list(itertools.islice(rows, LINES_IN_A_BLOCK)), [])
            blocks = (_block(batch, indices, notes) for batch in batches)
        else:  # Only the whole file shows how many columns there are.
            blocks = (_block(batch, None, notes) for batch in [list(rows)])
        first = next(blocks)
        yield Source(list(first.columns), itertools.chain([first], blocks), unit="line")


def _content(line: bytes) -> bytes:
    return line.removeprefix(b"\xef\xbb\xbf").partition(b"#")[0].strip()


def _block(rows: list[tuple[int, bytes]], indices: list[int] | None, notes: Notes) -> Block:
    matrix, labels, queries = _load(rows)
    if indices is None:
        if matrix.shape[1] > MOST_COLUMNS:
            raise TableError(f"The file has {matrix.shape[1]:,} columns, and the limit is {MOST_COLUMNS:,}.")
        indices = list(range(0 if (matrix.indices == 0).any() else 1, matrix.shape[1]))
    elif not np.isin(matrix.indices, indices).all():
        notes.warn("The file has indices that the model was not trained on. They are ignored.")
    matrix.resize(len(rows), max(matrix.shape[1], max(indices, default=0) + 1))
    matrix = matrix[:, indices]
    names = [f"feature_{index}" for index in indices]
    n_cells = len(rows) * len(names)
    if n_cells <= MOST_DENSE_CELLS or matrix.nnz > n_cells / 2:
        frame = pd.DataFrame(matrix.toarray(), columns=names)
    else:
        frame = pd.DataFrame.sparse.from_spmatrix(matrix, columns=names)
    columns = {name: _with_zeros(column) for name, column in frame.items()}
    if len(queries) == len(rows):
        columns["qid"] = pd.Series(queries)
    return Block(columns | {"label": pd.Series(labels)}, np.array([line for line, _ in rows]))


def _with_zeros(column: pd.Series) -> pd.Series:
    """Some releases of pandas fill the gaps of a sparse matrix with NaN."""
    if isinstance(column.dtype, pd.SparseDtype) and column.dtype.fill_value != 0:
        stored = column.array
        return pd.Series(pd.arrays.SparseArray(stored.sp_values, stored.sp_index, fill_value=0.0))
    return column


def _load(rows: list[tuple[int, bytes]]) -> Any:
    from sklearn.datasets import load_svmlight_file

    try:
        text = io.BytesIO(b"\n".join(row for _, row in rows))
        return load_svmlight_file(text, zero_based=True, query_id=True)
    except (ValueError, OverflowError) as error:
        if len(rows) > 1:  # scikit-learn does not say which line is at fault, so halve until one is left.
            _load(rows[: len(rows) // 2])
            _load(rows[len(rows) // 2 :])
        line, row = rows[0]
        raise TableError(
            f"Line {line} is not in libsvm format ({error}): {quoted(row.decode(errors='replace'))}."
        ) from None
