"""Lays out sentences and tables for a terminal."""

import io
import shutil

from rich import box
from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from ensemble_kit.analysis.display.text import Table, printable

# A rule under the header and nothing else, in ASCII, which every encoding can carry.
RULE_ONLY = box.Box("    \n    \n -- \n    \n    \n    \n    \n    \n", ascii=True)
GAP = 2

Block = str | Table


def renderable(blocks: list[Block], width: int) -> RenderableType:
    """Each text is a line, wrapped if it must be."""
    parts: list[RenderableType] = []
    for block in blocks:
        parts += _table_parts(block, width) if isinstance(block, Table) else [Text(printable(block))]
    return Group(*parts)


def as_text(blocks: list[Block]) -> str:
    width = max(40, shutil.get_terminal_size((120, 24)).columns)
    output = io.StringIO()
    Console(file=output, width=width, color_system=None, force_jupyter=False).print(renderable(blocks, width))
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def _table_parts(table: Table, width: int) -> list[RenderableType]:
    """A table too wide for the terminal continues below, so that no number is ever cut short."""
    lines = [[printable(cell) for cell in line] for line in [table.header, *table.rows]]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    is_too_wide = sum(widths) + GAP * (len(widths) - 1) > width
    groups = [[0]]
    for column in range(1, len(widths)):
        is_full = sum(widths[c] + GAP for c in groups[-1]) + widths[column] > width
        if len(groups[-1]) > 1 and (is_full or (is_too_wide and column == table.second_part)):
            groups.append([0])
        groups[-1].append(column)
    parts: list[RenderableType] = []
    for group in groups:
        part = RichTable(box=RULE_ONLY, show_edge=False, pad_edge=False, padding=(0, 0, 0, GAP - 1))
        for column in group:
            is_text = column < table.n_text_columns
            part.add_column(Text(lines[0][column]), justify="left" if is_text else "right", overflow="fold")
        for row, line in enumerate(lines[1:]):
            part.add_row(
                *(Text(line[c]) for c in group), style="bold" if row == table.highlighted_row else ""
            )
        parts += [Text(), part]
    return parts[1:]
