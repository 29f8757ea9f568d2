"""Numbers and names as people read them."""

import math
import re
from collections.abc import Iterable

import attrs
import numpy as np
import pandas as pd

ABSENT = "-"
# Control characters would drive a terminal or break an SVG, and direction overrides would reorder a line.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


@attrs.frozen
class Table:
    """Cells as they will be shown. The first `n_text_columns` are aligned left, and the others right."""

    header: list[str]
    rows: list[list[str]]
    n_text_columns: int = 1
    highlighted_row: int | None = None
    second_part: int | None = None  # The column at which to divide a table that is too wide.


def printable(value: object, max_length: int | None = None) -> str:
    text = UNPRINTABLE.sub(lambda match: ascii(match.group())[1:-1], str(value))
    if max_length is None or len(text) <= max_length:
        return text
    # Long names often differ only at the end.
    tail = max_length // 3
    return f"{text[: max_length - tail - 1]}…{text[-tail:]}"


def number(value: float, like: float | None = None) -> str:
    """With the decimals that suit `like`, so that the numbers of one column line up."""
    if math.isnan(value):
        return ABSENT
    size = abs(value if like is None else like)
    if size == 0 or not math.isfinite(size):
        return f"{value:g}"
    if not 1e-4 <= size < 1e8:
        return f"{value:.2e}"
    magnitude = math.floor(math.log10(size))
    return f"{value:z,.{max(0, 3 - magnitude if magnitude >= 0 else 2 - magnitude)}f}"


def cell(value: object) -> str:
    """One value from the user's table."""
    if pd.isna(value):
        return "missing"
    return f"{value:.7g}" if isinstance(value, float | np.floating) else printable(value, 24)


def percent(share: float) -> str:
    return ABSENT if math.isnan(share) else f"{share:z.1%}"


def p_value(p: float) -> str:
    # Rounded down, so that a significant 0.0498 is not shown as 0.050.
    return "p < 0.001" if p < 0.001 else f"p = {math.floor(p * 1000) / 1000:.3f}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms" if seconds >= 0.001 else "<1ms"
    return f"{seconds:.1f}s" if seconds < 100 else f"{seconds:,.0f}s"


def size(n_bytes: float) -> str:
    if math.isnan(n_bytes):
        return ABSENT
    power = min(3, int(math.log10(max(n_bytes, 1)) // 3))
    scaled = n_bytes / 1000**power
    return f"{scaled:.{int(scaled < 9.95 and power > 0)}f}{['B', 'kB', 'MB', 'GB'][power]}"


def count(n: int, noun: str, plural: str | None = None) -> str:
    return f"{n:,} {noun if n == 1 else plural or noun + 's'}"


def quoted(name: object) -> str:
    """A column or a class within a sentence, where it could be taken for an ordinary word."""
    return f'"{printable(name, 60)}"'


def listing(items: Iterable[object], at_most: int = 6) -> str:
    words = [str(item) for item in items]
    if len(words) > at_most:
        words = [*words[: at_most - 1], f"{len(words) - at_most + 1:,} more"]
    return " and ".join([", ".join(words[:-1]), words[-1]]) if len(words) > 1 else "".join(words)
