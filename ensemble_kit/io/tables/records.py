"""What the steps of reading hand to one another."""

from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np
from attrs.validators import in_, optional

TEXT = np.dtypes.StringDType()  # A quarter of the memory of Python strings.
CELLS_IN_A_BLOCK = 500_000


class TableError(ValueError):
    """The file cannot be read without guessing. The message names the cause and the way out."""


class TableWarning(UserWarning):
    """Part of the file was left out, or looks like a slip."""


def _as_tuple(value: str | int | Sequence[str | int]) -> tuple[str, ...]:
    return (str(value),) if isinstance(value, str | int) else tuple(map(str, value))


def _spelt_out(separator: str | None) -> str | None:
    return "\t" if separator in ("tab", r"\t") else separator


@attrs.frozen(kw_only=True)
class ReadingOptions:
    """Settles what a file leaves open. `None` means that it is worked out from the file."""

    separator: str | None = attrs.field(default=None, converter=_spelt_out)
    encoding: str | None = None
    header: bool | None = None
    sheet: str | None = None
    decimal: str | None = attrs.field(default=None, validator=optional(in_((".", ","))))
    dates: str | None = attrs.field(default=None, validator=optional(in_(("month-first", "day-first"))))
    missing: tuple[str, ...] = attrs.field(default=(), converter=_as_tuple)
    category: tuple[str, ...] = attrs.field(default=(), converter=_as_tuple)

    @separator.validator
    def _is_one_character(self, _: Any, separator: str | None) -> None:
        if separator is not None and len(separator) != 1:
            raise TableError(f"The separator must be one character, or 'tab', not {separator!r}.")


@attrs.define
class Notes:
    """What the user should hear about a file, each thing once. The value says whether it is a warning."""

    messages: dict[str, bool] = attrs.field(factory=dict)

    def tell(self, message: str) -> None:
        self.messages.setdefault(message, False)

    def warn(self, message: str) -> None:
        self.messages[message] = True


@attrs.frozen
class Block:
    """Consecutive rows of a file, with the line on which each begins.

    A column is an array of `TEXT` that has yet to be given a type, or a pandas Series if the file has types.
    """

    columns: dict[str, Any]
    lines: np.ndarray

    def rows(self, chosen: np.ndarray) -> "Block":
        columns = {
            name: cells[chosen] if is_text(cells) else cells[chosen].reset_index(drop=True)
            for name, cells in self.columns.items()
        }
        return Block(columns, self.lines[chosen])


@attrs.frozen
class Source:
    """An open file. `blocks` can be run through once."""

    names: list[str]
    blocks: Iterator[Block]
    unnamed: frozenset[str] = frozenset()  # Names that we made up.
    unit: str = "row"  # What the user would call a row's place: a "line" in a text file.
    separator: str | None = None


def is_text(cells: Any) -> bool:
    return isinstance(cells, np.ndarray)


def as_text(cells: Any) -> np.ndarray:
    """A column of a `Block` as a CSV file would have it."""
    if is_text(cells):
        return cells
    text = [str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in cells.tolist()]
    return np.where(cells.isna(), "", np.array(text, dtype=TEXT))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(value: object) -> str:
    """A cell or a name as a message shows it: short, and with control characters spelt out."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(values: Sequence[Any], most: int = 5) -> str:
    shown = ", ".join(quoted(value) if isinstance(value, str) else str(value) for value in values[:most])
    return shown + (f" and {len(values) - most:,} more" if len(values) > most else "")
