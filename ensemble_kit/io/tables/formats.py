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

import attrs
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from ensemble_kit.io.tables import arff, delimited, libsvm, records
from ensemble_kit.io.tables.records import Block, Request, Source, TableError, listed
from ensemble_kit.io.tables.workbook import open_workbook

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# These would otherwise pass for badly made CSV files.
_OTHER_FORMATS = {".json", ".jsonl", ".ndjson", ".xml", ".html", ".feather", ".arrow", ".pkl"}
_DAMAGE = (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error, zipfile.BadZipFile)


@contextlib.contextmanager
def open_table(path: Path, request: Request) -> Iterator[Source]:
    """Any `TableError` raised while the file is open gets the file's name in front."""
    place = str(path)
    try:
        with contextlib.ExitStack() as stack:
            if path.exists() and not path.is_file():
                raise TableError("This is a folder or a pipe, not a file.")
            file = stack.enter_context(_DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rb"))
            source = _open(file, path.suffix, request, stack)
            place += f", {source.sheet} (see --sheet)" if source.sheet else ""
            yield source
    except TableError as error:
        raise TableError(f"{place}: {error}") from error.__cause__
    except _DAMAGE as error:
        raise TableError(f"{place}: The compressed file is damaged or cut short ({error}).") from error
    except UnicodeDecodeError as error:
        raise TableError(
            f"{place}: The file is not {request.options.encoding or error.encoding} text throughout. "
            "Pass --encoding, such as cp1252."
        ) from error


def _open(file: IO[bytes], suffix: str, request: Request, stack: contextlib.ExitStack) -> Source:
    if suffix.lower() in _OTHER_FORMATS:
        raise TableError("This format is not read. Save the table as CSV, Parquet or a spreadsheet.")
    signature = file.read(4)
    file.seek(0)
    if signature == b"PAR1":
        return stack.enter_context(_open_parquet(file))
    if signature == b"\xd0\xcf\x11\xe0":
        return open_workbook(file, request, None)
    if signature == b"PK\x03\x04":
        archive = stack.enter_context(zipfile.ZipFile(file))
        names = [name for name in archive.namelist() if Path(name).name[0] != "." and name[-1] != "/"]
        if {"[Content_Types].xml", "content.xml"}.intersection(names):
            file.seek(0)
            return open_workbook(file, request, archive)
        if len(names) != 1:
            raise TableError(f"The archive holds {listed(names) or 'nothing'}. Unpack the table.")
        return _open(stack.enter_context(archive.open(names[0])), Path(names[0]).suffix, request, stack)

    encoding = request.options.encoding or delimited.find_encoding(file, request)
    text = stack.enter_context(io.TextIOWrapper(file, encoding))
    text.seek(0)
    head = [line.removeprefix("\ufeff") or "\n" for line in itertools.islice(text, 300)]
    head += itertools.islice(text, 5000 if head and head[-1][0] in "#%\n" else 0)
    if head and "\0" in head[0][:2]:
        raise TableError("The file is not text. If it is UTF-16, pass --encoding utf-16-le.")
    if arff.is_arff(head):
        source = arff.open_arff(itertools.chain(head, text), request.notes)
    elif request.options.separator is None and libsvm.is_libsvm(head):
        first = libsvm.first_index(itertools.chain(head, text), request.width) if request.width else 1
        text.seek(0)
        source = libsvm.open_libsvm(text, request, first)
    else:
        source = delimited.open_delimited(head, text, request)
    return attrs.evolve(source, encoding=encoding)


@contextlib.contextmanager
def _open_parquet(file: IO[bytes]) -> Iterator[Source]:
    """Columns have the types that pandas would give them. An index with a name comes first."""
    try:
        parquet = pa.parquet.ParquetFile(file, buffer_size=2**20)
        empty = parquet.schema_arrow.empty_table().to_pandas()
        index = [
            name for name in empty.index.names if name in parquet.schema_arrow.names and name not in empty
        ]
        if not (names := [*index, *map(str, empty.columns)]):
            raise TableError("The file is empty.")

        def blocks() -> Iterator[Block]:
            row, n_rows = 1, max(1000, records.BLOCK_SIZE // (8 * len(names)))
            for batch in parquet.iter_batches(n_rows, use_threads=False):
                frame = pa.Table.from_batches([batch], parquet.schema_arrow).to_pandas(date_as_object=False)
                frame = (frame.reset_index(index) if index else frame).reset_index(drop=True)
                columns = {name: _plain(cells) for name, (_, cells) in zip(names, frame.items(), strict=True)}
                yield Block(columns, np.arange(row, row + len(frame)))
                row += len(frame)

        yield Source(names, blocks(), index=index)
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
