"""Opens a file with the reader that its first bytes call for."""

import contextlib
import lzma
import zlib
from collections.abc import Iterator, Sequence
from gzip import BadGzipFile
from pathlib import Path

from ensemble_kit.io.tables.delimited import open_delimited
from ensemble_kit.io.tables.libsvm import is_libsvm, open_libsvm
from ensemble_kit.io.tables.parquet import open_parquet
from ensemble_kit.io.tables.records import Notes, ReadingOptions, Source, TableError
from ensemble_kit.io.tables.workbook import open_workbook

# These would otherwise pass for badly made CSV files, or badly made workbooks.
_OTHER_FORMATS = {
    ".json",
    ".jsonl",
    ".ndjson",
    ".xml",
    ".html",
    ".arff",
    ".ods",
    ".feather",
    ".arrow",
    ".pkl",
}


@contextlib.contextmanager
def open_table(
    path: Path, options: ReadingOptions, notes: Notes, expected: Sequence[str] = ()
) -> Iterator[Source]:
    """Any `TableError` raised while the file is open gets the file's name in front."""
    try:
        with _reader(path, options, notes, expected) as source:
            yield source
    except TableError as error:
        raise TableError(f"{path}: {error}") from error.__cause__
    except (EOFError, BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise TableError(f"{path}: The compressed file is damaged or cut short ({error}).") from error


def _reader(
    path: Path, options: ReadingOptions, notes: Notes, expected: Sequence[str]
) -> contextlib.AbstractContextManager[Source]:
    if path.exists() and not path.is_file():
        raise TableError("This is a folder or a pipe, not a file.")
    with path.open("rb") as file:
        signature = file.read(4)
    if path.suffix.lower() in _OTHER_FORMATS or signature == b"\xd0\xcf\x11\xe0":  # The last is xls.
        raise TableError("This format is not read. Save the table as CSV, Parquet, xlsx or libsvm.")
    if signature == b"PAR1":
        return open_parquet(path)
    if signature == b"PK\x03\x04":
        return open_workbook(path, options, expected, notes)
    if options.separator is None and is_libsvm(path):
        return open_libsvm(path, expected, notes)
    return open_delimited(path, options, expected, notes)
