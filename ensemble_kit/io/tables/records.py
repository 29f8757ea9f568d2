"""What the steps of reading hand to one another, and the wording of their messages."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TypeAlias, TypeVar

import attrs
import numpy as np
import pandas as pd
import pyarrow as pa
from attrs.validators import in_, optional

# Text whose meaning is still to be decided, or a column that has a type.
Cells: TypeAlias = pa.ChunkedArray | pd.Series
Row: TypeAlias = tuple[int, list[str]]  # The line on which a row begins, and its cells.
Item = TypeVar("Item")
BLOCK_SIZE = 2**20  # Characters of text, or about as many bytes.


class TableError(ValueError):
    """The file cannot be read without guessing. The message names the cause and the way out."""


class TableWarning(UserWarning):
    """Part of the file was left out, or looks like a slip."""


def _as_tuple(value: str | float | Sequence[str | float]) -> tuple[str, ...]:
    return (str(value),) if isinstance(value, str | int | float) else tuple(map(str, value))


def _one_character(separator: str | None) -> str | None:
    separator = "\t" if separator in ("tab", r"\t") else separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise TableError(f"The separator must be one plain character, or 'tab', not {separator!r}.")
    return separator


@attrs.frozen(kw_only=True)
class ReadingOptions:
    """Settles what a file leaves open. `None` means that it is worked out from the file."""

    separator: str | None = attrs.field(default=None, converter=_one_character)
    encoding: str | None = None
    header: bool | None = None
    sheet: str | None = None
    decimal: str | None = attrs.field(default=None, validator=optional(in_((".", ","))))
    dates: str | None = attrs.field(default=None, validator=optional(in_(("month-first", "day-first"))))
    missing: tuple[str, ...] = attrs.field(default=(), converter=_as_tuple)
    category: tuple[str, ...] = attrs.field(default=(), converter=_as_tuple)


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
    """Rows of a file, with the line on which each begins."""

    columns: dict[str, Cells]
    lines: np.ndarray

    @classmethod
    def of_rows(cls, rows: Sequence[Row], names: Sequence[str]) -> "Block":
        cells = ([row[index] or None for _, row in rows] for index in range(len(names)))
        columns = (pa.chunked_array([column], pa.string()) for column in cells)
        return cls(dict(zip(names, columns, strict=True)), np.array([line for line, _ in rows], int))

    def rows(self, chosen: np.ndarray) -> "Block":
        def some(part: Cells) -> Cells:
            return part[chosen].reset_index(drop=True) if isinstance(part, pd.Series) else part.filter(chosen)

        return Block({name: some(cells) for name, cells in self.columns.items()}, self.lines[chosen])


@attrs.define
class Source:
    """A file that is being read: what is known beforehand, and then what the reader of its format finds."""

    options: ReadingOptions
    notes: Notes
    target: str | int | None = None
    model_names: Sequence[str] = ()  # A model's columns,
    model_width: int = 0  # or their number, if they have no names.
    trained: dict[str, str] = attrs.field(factory=dict)  # How the model's training file was read.

    names: list[str] = attrs.field(factory=list)
    unnamed: frozenset[str] = frozenset()  # Names that we made up.
    unit: str = "row"  # What the user would call a row's place: a "line" in a text file.
    separator: str = ""
    encoding: str = ""
    sheet: str = ""  # Which sheet this is, in words, if there are several.
    index: Sequence[str] = ()  # Columns that the file declares to be row labels,
    categories: Sequence[str] = ()  # to be categories,
    labels: Sequence[str] = ()  # or not to be features.


def rows_in_a_block(width: int) -> int:
    return 1 + BLOCK_SIZE // (8 * min(width, 125))


def batches(rows: Iterator[Item], width: int) -> Iterator[list[Item]]:
    return iter(lambda: list(itertools.islice(rows, rows_in_a_block(width))), [])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(value: object) -> str:
    """A cell or a name as a message shows it: short, and with control characters spelt out."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(values: Sequence[object], most: int = 5) -> str:
    shown = ", ".join(quoted(value) if isinstance(value, str) else str(value) for value in values[:most])
    return shown + (f" and {len(values) - most:,} more" if len(values) > most else "")
