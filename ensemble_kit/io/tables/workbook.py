"""Spreadsheets (xlsx, xlsb, xls and ods), through python-calamine."""

import re
import zipfile
from typing import IO

import numpy as np
import pyarrow as pa
import python_calamine as calamine

from ensemble_kit.io.tables.layout import find_layout, without_repeated_header
from ensemble_kit.io.tables.names import loosely
from ensemble_kit.io.tables.records import Block, Request, Source, TableError, counted, listed, quoted

_UNSAVED_FORMULA = re.compile(
    rb'<c r="([A-Z]+)(\d+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def open_workbook(file: IO[bytes], request: Request, archive: zipfile.ZipFile | None) -> Source:
    try:
        workbook = calamine.CalamineWorkbook.from_filelike(file)
        name = _choose_sheet(workbook, request)
        has_merges = archive is None or "content.xml" not in archive.namelist()  # calamine has none for ods.
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=has_merges)
    except calamine.CalamineError as error:
        raise TableError(f"The file is not a whole xlsx, xls or ods workbook ({error}).") from error
    decimal = request.options.decimal or request.trained.get("decimal", ".")
    cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    rows = [[_as_text(cell, decimal) for cell in row] for row in cells]
    if archive is not None:
        _report_unsaved_formulas(archive, rows, request)
    n_titles = next((index for index, row in enumerate(rows) if sum(map(bool, row)) > 1), 0)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges if has_merges else ():
        for row in rows[top : bottom + 1] if top >= n_titles else ():
            row[left : right + 1] = rows[top][left : left + 1] * len(row[left : right + 1])
    layout = find_layout(enumerate(rows, start=1), request, "row")
    # Empty rows inside the table are rows. Those around it are only the rest of the sheet.
    used = [line for line, row in enumerate(rows, start=1) if line >= layout.first_line and any(row)] or [
        1,
        0,
    ]
    columns = [pa.chunked_array([column]) for column in zip(*rows, strict=True)]
    block = Block(dict(zip(layout.names, columns, strict=True)), np.arange(1, len(rows) + 1))
    block = block.rows((block.lines >= used[0]) & (block.lines <= used[-1]))
    block = without_repeated_header(block, layout.header, request.notes, "row")
    about = f"sheet {quoted(name)} of {listed(workbook.sheet_names)}" if len(workbook.sheet_names) > 1 else ""
    if about and request.options.sheet is None:
        request.notes.tell(f"Read {about}. Pass --sheet for another.")
    return Source(layout.names, iter([block]), layout.unnamed, sheet=about)


def _choose_sheet(workbook: calamine.CalamineWorkbook, request: Request) -> str:
    """The first visible sheet that holds more than a few notes, and has the columns that are asked for."""
    names, asked = workbook.sheet_names, request.options.sheet
    if asked is not None and not (names := [name for name in names if name.casefold() == asked.casefold()]):
        raise TableError(
            f"There is no sheet {quoted(asked)}. The sheets are {listed(workbook.sheet_names, 20)}."
        )
    if len(names) == 1:
        return names[0]
    wanted = {loosely(name) for name in (*request.columns, request.target) if isinstance(name, str)}
    sizes, has_wanted = dict.fromkeys(names, 0), dict.fromkeys(names, False)
    for about in workbook.sheets_metadata:
        if (
            about.visible == calamine.SheetVisibleEnum.Visible
            and about.typ == calamine.SheetTypeEnum.WorkSheet
        ):
            rows = workbook.get_sheet_by_name(about.name, load_merged_cells=False).to_python(nrows=50)
            sizes[about.name] = sum(cell != "" for row in rows for cell in row)
            has_wanted[about.name] = any(wanted <= {loosely(str(cell)) for cell in row} for row in rows[:10])
    return max(names, key=lambda name: (has_wanted[name], sizes[name] >= max(sizes.values()) / 4))


def _report_unsaved_formulas(archive: zipfile.ZipFile, rows: list[list[str]], request: Request) -> None:
    """calamine gives them as empty cells."""
    places = []
    for member in filter(re.compile(r"xl/worksheets/[^/]*\.xml").fullmatch, archive.namelist()):
        for letters, row in _UNSAVED_FORMULA.findall(archive.read(member)):
            column = sum((letter - ord("@")) * 26**power for power, letter in enumerate(letters[::-1]))
            if not "".join(
                cell for cells in rows[int(row) - 1 : int(row)] for cell in cells[column - 1 : column]
            ):
                places.append((letters + row).decode())
    if places:
        request.notes.warn(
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
