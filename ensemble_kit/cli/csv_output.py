"""Writes CSV that is safe to open in a spreadsheet."""

import contextlib
import csv
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import numpy as np

from ensemble_kit.io.atomic import open_atomically

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_HARMLESS = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?|[-+]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@contextlib.contextmanager
def open_csv(path: Path | None, header: Sequence[str]) -> Iterator[Callable[[Sequence[np.ndarray]], None]]:
    """Yields a function that writes more rows, given as columns. With no path they go to standard output."""
    output = contextlib.nullcontext(sys.stdout) if path is None else _open(path)
    with output as file:
        pending = [
            [as_inert_text(name) for name in _distinct(header)]
        ]  # So that an early error prints nothing.

        def write(columns: Sequence[np.ndarray]) -> None:
            _write_rows(file, [*pending, *zip(*map(_cells, columns), strict=True)])
            pending.clear()

        yield write
        write([])


def as_inert_text(cell: str) -> str:
    """A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first."""
    return "'" + cell if _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell) else cell


def _open(path: Path) -> contextlib.AbstractContextManager[IO[str]]:
    return open_atomically(path, "w", encoding="utf-8", newline="")


def _distinct(header: Sequence[str]) -> list[str]:
    """The user's columns may have the names of ours."""
    names: dict[str, None] = {}
    for name in header:
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


def _cells(column: np.ndarray) -> list[Any]:
    if column.dtype.kind in "biuf":
        return column.tolist()
    return [as_inert_text(str(cell)) for cell in (column if column.dtype.kind == "M" else column.tolist())]


def _write_rows(file: IO[str], rows: list[Any]) -> None:
    lines: list[str] = []
    # The csv module quotes a cell with a carriage return only if its own line ends have one.
    csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n").writerows(rows)
    text = "".join(line[:-2] + "\n" for line in lines)
    file.write(_CONTROL.sub(lambda match: ascii(match[0])[1:-1], text) if file.isatty() else text)
