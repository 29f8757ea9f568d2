"""The libsvm format (`label index:value ...`), through scikit-learn."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
import pandas as pd
from scipy import sparse

from ensemble_kit.io.tables.delimited import rewound
from ensemble_kit.io.tables.records import Block, Source, TableError, batches, quoted

MOST_COLUMNS = 1_000_000
MOST_DENSE_CELLS = 10_000_000


def is_libsvm(head: list[str]) -> bool:
    rows = (row.split() for _, row in _content(head) if len(row.split()) > 1)  # Zeros are left out.
    return bool(re.fullmatch(r"[-+.\deE]+( (qid|\d+):[-+.\w]*)+", " ".join(next(rows, [])[:100])))


def open_libsvm(file: IO[str], source: Source) -> Iterator[Block]:
    """A column is named after its index in the file, so that two files agree whichever indices they use."""
    indices = [int(name[8:]) for name in source.model_names if re.fullmatch(r"feature_\d+", name)]
    if width := source.model_width:  # The indices count from 1, unless a 0 comes before the last of those.
        ends = (end for _, row in _content(rewound(file)) for end in re.findall(rf"\s(0|{width}):", row))
        indices = list(range(width) if next(ends, "") == "0" else range(1, width + 1))
    rows = _content(rewound(file))
    # Only a model or the whole file shows the width.
    blocks = (_block(batch, indices, source) for batch in (batches(rows, 5) if indices else [list(rows)]))
    first = next(blocks)
    source.names, source.labels = list(first.columns), ("qid", "label")
    return itertools.chain([first], blocks)


def _content(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    return ((number, row) for number, line in enumerate(lines, 1) if (row := line.partition("#")[0].strip()))


def _block(rows: list[tuple[int, str]], indices: list[int], source: Source) -> Block:
    matrix, labels, queries = _load(rows)
    if not indices:
        if matrix.shape[1] > MOST_COLUMNS:
            raise TableError(f"The file has {matrix.shape[1]:,} columns, and the limit is {MOST_COLUMNS:,}.")
        indices = list(range(0 if (matrix.indices == 0).any() else 1, matrix.shape[1]))
    elif not np.isin(matrix.indices, indices).all():
        source.notes.warn("The file has indices that the model was not trained on. They are ignored.")
    matrix.resize(len(rows), max(matrix.shape[1], max(indices, default=0) + 1))
    matrix, n_cells = matrix[:, indices].tocsc(), len(rows) * len(indices)
    if n_cells <= MOST_DENSE_CELLS or matrix.nnz > n_cells / 2:
        arrays = matrix.toarray().T
    else:  # `DataFrame.sparse.from_spmatrix` fills the gaps with NaN in some releases of pandas.
        arrays = (pd.arrays.SparseArray.from_spmatrix(matrix[:, [j]]) for j in range(len(indices)))
    columns = {f"feature_{index}": pd.Series(array) for index, array in zip(indices, arrays, strict=True)}
    columns |= {"qid": pd.Series(queries)} if len(queries) == len(rows) else {}
    return Block(columns | {"label": pd.Series(labels)}, np.array([line for line, _ in rows]))


def _load(rows: list[tuple[int, str]]) -> tuple[sparse.csr_matrix, np.ndarray, np.ndarray]:
    from sklearn.datasets import load_svmlight_file

    try:
        text = io.BytesIO("\n".join(row for _, row in rows).encode())
        return load_svmlight_file(text, zero_based=True, query_id=True)
    except (ValueError, OverflowError) as error:
        if len(rows) > 1:  # scikit-learn does not say which line is at fault, so halve until one is left.
            _load(rows[: len(rows) // 2])
            _load(rows[len(rows) // 2 :])
        line, row = rows[0]
        raise TableError(f"Line {line} is not in libsvm format ({error}): {quoted(row)}.") from None
