"""Excel workbooks, through openpyxl."""

import contextlib
import datetime
import itertools
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from ensemble_kit.io.tables.layout import Row, find_table
from ensemble_kit.io.tables.numbers import AMBIGUOUS
from ensemble_kit.io.tables.records import Notes, ReadingOptions, Source, TableError, listed, quoted


@contextlib.contextmanager
def open_workbook(
    path: Path, options: ReadingOptions, expected: Sequence[str], notes: Notes
) -> Iterator[Source]:
    try:
        import openpyxl
    except ImportError as error:
        raise TableError("Reading xlsx needs an extra: pip install 'ensemble_kit[excel]'.") from error

    # An open file, because openpyxl would judge a path by its extension.
    with path.open("rb") as file:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", module="openpyxl")  # About styles, which we do not read.
                workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        except (zipfile.BadZipFile, KeyError, OSError, ParseError) as error:
            raise TableError(
                "The file is a zip archive, but not a whole xlsx workbook. Unpack it."
            ) from error
        sheet = _choose_sheet(workbook.worksheets, options.sheet, notes)
        yield find_table(_rows(sheet, options.decimal), options.header, expected, notes)


def _choose_sheet(sheets: list[Any], wanted: str | None, notes: Notes) -> Any:
    titles = [sheet.title for sheet in sheets]
    if wanted is not None:
        for sheet in sheets:
            if sheet.title.casefold() == wanted.casefold():
                return sheet
        raise TableError(f"There is no sheet {quoted(wanted)}. The sheets are {listed(titles, 20)}.")
    if len(sheets) == 1:
        return sheets[0]
    # The first sheet, unless it is hidden or holds only a few notes.
    sizes = [
        sum(bool(cell) for _, cells in itertools.islice(_rows(sheet, None), 50) for cell in cells)
        * (sheet.sheet_state == "visible")
        for sheet in sheets
    ]
    chosen = next(sheet for sheet, size in zip(sheets, sizes, strict=True) if size >= max(sizes) / 4)
    notes.tell(f"Read sheet {quoted(chosen.title)} of {listed(titles)}. Pass --sheet for another.")
    return chosen


def _rows(sheet: Any, decimal: str | None) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some writers state a size that is too small, and openpyxl would stop there.
    previous = None
    for line, row in enumerate(sheet.iter_rows(), start=1):
        if any(cells := [_as_text(cell, decimal) for cell in row]):
            # Empty rows inside the table are rows. Those around it are only the rest of the sheet.
            yield from ((empty, []) for empty in range((previous or line) + 1, line))
            yield line, cells
            previous = line


def _as_text(cell: Any, decimal: str | None) -> str:
    """Sheets mix real numbers with typed text, so all is made text and read as a CSV file's is."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int | float) and value == int(value) and abs(value) < 2**63:
        is_padded = set(cell.number_format) == {"0"}  # How a sheet shows a postcode.
        return str(int(value)).zfill(len(cell.number_format) if is_padded and value >= 0 else 0)
    if isinstance(value, float):
        text = repr(value)
        # A stored 1.234 is never in doubt, and one more digit shows it.
        return (text + "0" if AMBIGUOUS.fullmatch(text) else text).replace(".", decimal or ".")
    return str(value)
