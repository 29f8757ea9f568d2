"""Spreadsheets (xlsx, xlsb, xls and ods), through python-calamine."""

import re
import zipfile
from collections.abc import Iterator
from typing import IO
from xml.etree import ElementTree

import python_calamine as calamine

from ensemble_kit.io.tables.layout import find_header, without_repeated_header
from ensemble_kit.io.tables.names import loosely
from ensemble_kit.io.tables.records import Block, Source, TableError, counted, listed, quoted

_UNSAVED_FORMULA = re.compile(
    rb'<c r="([A-Z]+\d+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def open_workbook(file: IO[bytes], source: Source, archive: zipfile.ZipFile | None) -> Iterator[Block]:
    ods = archive.read("content.xml") if archive and "content.xml" in archive.namelist() else None
    file.seek(0)
    try:
        workbook = calamine.CalamineWorkbook.from_filelike(file)
        sheet = workbook.get_sheet_by_name(_choose_sheet(workbook, source), load_merged_cells=not ods)
    except calamine.CalamineError as error:
        raise TableError(f"The file is not a whole xlsx, xls or ods workbook ({error}).") from error
    if len(workbook.sheet_names) > 1:
        source.sheet = f"sheet {quoted(sheet.name)} of {listed(workbook.sheet_names)}"
        if source.options.sheet is None:
            source.notes.tell(f"Read {source.sheet}. Pass --sheet for another.")
    if archive:
        _report_unsaved_formulas(archive, source)
    decimal = source.options.decimal or source.trained.get("decimal", ".")
    cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    rows = [[_as_text(cell, decimal) for cell in row] for row in cells]
    n_titles = next((index for index, row in enumerate(rows) if sum(map(bool, row)) > 1), 0)
    for (top, left), (bottom, right) in _merged_in_ods(ods, sheet.name) if ods else sheet.merged_cell_ranges:
        for row in rows[top : bottom + 1] if top >= n_titles else ():
            row[left : right + 1] = rows[top][left : left + 1] * len(row[left : right + 1])
    numbered = list(enumerate(rows, start=1))
    header, n_above = find_header(numbered, source)
    # Empty rows inside the table are rows. Those around it are only the rest of the sheet.
    used = [line for line, row in numbered[n_above:] if any(row)]
    block = Block.of_rows(numbered[used[0] - 1 : used[-1]] if used else [], source.names)
    return iter([without_repeated_header(block, header, source)])


def _choose_sheet(workbook: calamine.CalamineWorkbook, source: Source) -> str:
    """The first visible sheet that holds more than a few notes, and has the columns that are asked for."""
    names, asked = workbook.sheet_names, source.options.sheet
    if asked is not None and not (names := [name for name in names if name.casefold() == asked.casefold()]):
        raise TableError(f"There is no sheet {quoted(asked)}. There are {listed(workbook.sheet_names, 20)}.")
    if len(names) == 1:
        return names[0]
    wanted = {loosely(name) for name in (*source.model_names, source.target) if isinstance(name, str)}
    sizes, has_wanted = dict.fromkeys(names, 0), dict.fromkeys(names, False)
    for about in workbook.sheets_metadata:
        if (about.visible, about.typ) == (
            calamine.SheetVisibleEnum.Visible,
            calamine.SheetTypeEnum.WorkSheet,
        ):
            rows = workbook.get_sheet_by_name(about.name, load_merged_cells=False).to_python(nrows=50)
            sizes[about.name] = sum(cell != "" for row in rows for cell in row)
            has_wanted[about.name] = any(wanted <= {loosely(str(cell)) for cell in row} for row in rows[:10])
    return max(names, key=lambda name: (has_wanted[name], sizes[name] >= max(sizes.values()) / 4))


def _merged_in_ods(content: bytes, name: str) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    """The corners of each merged range, which calamine gives for the other formats only."""

    def count(element: ElementTree.Element, what: str) -> int:
        return int(element.get(f"{_ODS}number-{what}", 1))

    # Spans with no covered cells, as pandas writes them, have the wrong size.
    tables = ElementTree.fromstring(content).iter(f"{_ODS}table") if b"covered-table-cell" in content else ()
    top = 0
    for row in (r for t in tables if t.get(f"{_ODS}name") == name for r in t.iter(f"{_ODS}table-row")):
        left = 0
        for cell in row:
            height, width = count(cell, "rows-spanned"), count(cell, "columns-spanned")
            if height * width > 1:
                yield (top, left), (top + height - 1, left + width - 1)
            left += count(cell, "columns-repeated")
        top += count(row, "rows-repeated")


def _report_unsaved_formulas(archive: zipfile.ZipFile, source: Source) -> None:
    """calamine gives them as empty cells."""
    sheets = filter(re.compile(r"xl/worksheets/[^/]*\.xml").fullmatch, archive.namelist())
    if places := [
        cell.decode() for sheet in sheets for cell in _UNSAVED_FORMULA.findall(archive.read(sheet))
    ]:
        source.notes.warn(
            f"The workbook has {counted(len(places), 'formula')} with no saved value, read as missing: "
            f"{listed(places)}. Open it in a spreadsheet program, and save it."
        )


def _as_text(cell: object, decimal: str) -> str:
    """Sheets mix real numbers with typed text, so all is made text and read as a CSV file's is."""
    if isinstance(cell, calamine.CellError):
        return cell.value
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        if cell.is_integer() and abs(cell) < 2**63:
            return str(int(cell))
        # A stored 1.234 is never in doubt, and one more digit shows it.
        return re.sub(r"^(-?[1-9]\d{0,2}\.\d{3})$", r"\g<1>0", repr(cell)).replace(".", decimal)
    return str(cell)
