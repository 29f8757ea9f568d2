"""Opens a file with the reader that its content calls for."""

import bz2
import contextlib
import gzip
import io
import itertools
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from ensemble_kit.io.tables import arff, delimited, libsvm, records
from ensemble_kit.io.tables.records import Block, Source, TableError, listed
from ensemble_kit.io.tables.workbook import open_workbook

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# These would otherwise pass for badly made CSV files.
_OTHER_FORMATS = {".json", ".jsonl", ".ndjson", ".xml", ".html", ".feather", ".arrow", ".pkl"}


@contextlib.contextmanager
def open_table(path: Path, source: Source) -> Iterator[Iterator[Block]]:
    """Fills in `source`, and gives the rows. Any error in reading gets the file's name in front."""
    try:
        if path.exists() and not path.is_file():
            raise TableError("This is a folder or a pipe, not a file.")
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(_DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rb"))
            blocks = _open(file, path.suffix, source, stack)
            if not source.names:
                raise TableError("The file is empty.")
            yield blocks
    except TableError as error:
        sheet = source.sheet and f", {source.sheet} (see --sheet)"
        raise TableError(f"{path}{sheet}: {error}") from error.__cause__
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
        raise TableError(f"{path}: The compressed file is damaged or cut short ({error}).") from error
    except UnicodeDecodeError as error:
        fault = f"The file is not {source.encoding} text throughout"
        raise TableError(f"{path}: {fault}. Pass --encoding, such as cp1252.") from error


def _open(file: IO[bytes], suffix: str, source: Source, stack: contextlib.ExitStack) -> Iterator[Block]:
    if suffix.lower() in _OTHER_FORMATS:
        raise TableError("This format is not read. Save the table as CSV, Parquet or a spreadsheet.")
    signature = file.read(4)
    file.seek(0)
    if signature == b"PAR1":
        return stack.enter_context(_open_parquet(file, source))
    if signature == b"\xd0\xcf\x11\xe0":
        return open_workbook(file, source, None)
    if signature == b"PK\x03\x04":
        archive = stack.enter_context(zipfile.ZipFile(file))
        names = [name for name in archive.namelist() if Path(name).name[0] != "." and name[-1] != "/"]
        if {"[Content_Types].xml", "content.xml"}.intersection(names):
            return open_workbook(file, source, archive)
        if len(names) != 1:
            raise TableError(f"The archive holds {listed(names) or 'nothing'}. Unpack the table.")
        return _open(stack.enter_context(archive.open(names[0])), Path(names[0]).suffix, source, stack)

    source.unit, source.encoding = "line", source.options.encoding or delimited.find_encoding(file, source)
    text = delimited.rewound(stack.enter_context(io.TextIOWrapper(file, source.encoding)))
    head = list(itertools.islice((line for line in text if line[0] not in "#%\n"), 100))
    if head and "\0" in head[0][:2]:
        raise TableError("The file is not text. If it is UTF-16, pass --encoding utf-16-le.")
    if arff.is_arff(head):
        return arff.open_arff(delimited.rewound(text), source)
    if source.options.separator is None and libsvm.is_libsvm(head):
        return libsvm.open_libsvm(text, source)
    return delimited.open_delimited(head, text, source)


@contextlib.contextmanager
def _open_parquet(file: IO[bytes], source: Source) -> Iterator[Iterator[Block]]:
    """Columns have the types that pandas would give them. An index with a name comes first."""

    def blocks() -> Iterator[Block]:
        row = 1
        for batch in parquet.iter_batches(records.rows_in_a_block(len(source.names)), use_threads=False):
            frame = pa.Table.from_batches([batch], schema).to_pandas(date_as_object=False)
            columns = (_plain(cells) for _, cells in frame.reset_index(index).reset_index(drop=True).items())
            yield Block(dict(zip(source.names, columns, strict=True)), np.arange(row, row + len(frame)))
            row += len(frame)

    try:
        parquet = pa.parquet.ParquetFile(file, buffer_size=2**20)
        empty = (schema := parquet.schema_arrow).empty_table().to_pandas()
        index = [name for name in empty.index.names if name in schema.names and name not in empty]
        source.index, source.names = index, [*index, *map(str, empty.columns)]
        yield blocks()
    except pa.ArrowException as error:
        raise TableError(f"The Parquet file cannot be read: {str(error).splitlines()[0]}") from error


def _plain(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.ArrowDtype):
        column = pa.array(column).to_pandas(date_as_object=False)
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return column.dt.tz_convert(None)
    if column.dtype == object and pd.api.types.infer_dtype(column) == "decimal":
        return column.astype(float)
    return column.astype(float) if column.dtype.kind in "iu" and column.hasnans else column
