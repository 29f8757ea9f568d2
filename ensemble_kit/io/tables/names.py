"""The names of columns, as people type them."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

from ensemble_kit.io.tables.records import Notes, TableError, listed, quoted


def loosely(text: str) -> str:
    """The same for two spellings that differ only in case, width, spaces or underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", text).casefold())


def find_column(wanted: str | int, names: Sequence[str], purpose: str) -> str:
    """The column that a user means by a name, in any letter case, or by a position counted from 0."""
    if isinstance(wanted, str):
        if wanted in names:
            return wanted
        alike = [name for name in names if loosely(name) == loosely(wanted)]
        if len(alike) > 1:
            raise TableError(
                f"{quoted(wanted)} could be any of the columns {listed(alike)}. Spell it exactly."
            )
        if alike:
            return alike[0]
        if not re.fullmatch(r"-?\d+", wanted):
            spelt = {loosely(name): name for name in names}
            close = [spelt[match] for match in difflib.get_close_matches(loosely(wanted), spelt, n=1)]
            hint = f"Did you mean {quoted(close[0])}?" if close else f"The columns are {listed(names, 20)}."
            raise TableError(f"There is no column {quoted(wanted)} {purpose}. {hint}")
    if not -len(names) <= int(wanted) < len(names):
        raise TableError(f"There is no column {wanted} {purpose}: positions run from 0 to {len(names) - 1}.")
    return names[int(wanted)]


def find_columns(wanted: Iterable[str], names: Sequence[str], purpose: str) -> list[str]:
    """Like `find_column`, where each item may also be a list with commas."""
    found = []
    for item in wanted:
        is_one_name = "," not in item or loosely(item) in map(loosely, names)
        for part in [item] if is_one_name else item.split(","):
            found.append(find_column(part, names, purpose))
    return list(dict.fromkeys(found))


def unique_names(cells: list[str], notes: Notes) -> list[str]:
    names: dict[str, None] = {}
    written = set(cells)
    for position, cell in enumerate(cells):
        name = cell or f"column_{position}"
        while name in names or (name != cell and name in written):
            name = f"{name}_{position}"
        if cell and name != cell:
            notes.warn(f"Two columns are named {quoted(cell)}. The later one is now {quoted(name)}.")
        names[name] = None
    return list(names)
