"""Weka's ARFF: declarations of the columns, and then rows. SciPy's reader lacks text and sparse rows."""

import itertools
import re
from collections.abc import Iterable, Iterator

from ensemble_kit.io.tables import records
from ensemble_kit.io.tables.delimited import even_block
from ensemble_kit.io.tables.names import unique_names
from ensemble_kit.io.tables.records import Block, Source, TableError, quoted

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(?:{{\s*({_QUOTED}|[^,}}]*)|(\w+))", re.I)
_CELL = re.compile(rf"(?:^|,)\s*({_QUOTED}|[^,]*)")
_PAIR = re.compile(rf"(\d+)\s+({_QUOTED}|[^,}}]+)")
_COMMENT = re.compile(rf"({_QUOTED})|(?<![^,\s])%.*")


def is_arff(head: list[str]) -> bool:
    return next(_content(head), (0, ""))[1].lower().startswith("@relation")


def open_arff(file: Iterable[str], source: Source) -> Iterator[Block]:
    lines, attributes = itertools.islice(_content(file), 1, None), []
    for number, line in itertools.takewhile(lambda item: item[1].lower() != "@data", lines):
        if not (attribute := _ATTRIBUTE.match(line)) or (attribute[3] or "").lower() == "relational":
            raise TableError(f"Line {number} does not declare a plain column: {quoted(line)}.")
        attributes.append(attribute)
    source.names = unique_names([_unquoted(attribute[1]) for attribute in attributes], source.notes)
    kinds = [(attribute[3] or "string").lower() for attribute in attributes]
    source.categories = [name for name, kind in zip(source.names, kinds, strict=True) if kind == "string"]
    source.separator = ","
    zeros = dict(enumerate(attribute[2] or "0" for attribute in attributes))  # What a sparse row leaves out.
    rows = ((number, [*map(_unquoted, _cells(line, zeros))]) for number, line in lines)
    return (even_block(batch, source) for batch in records.batches(rows, len(zeros)))


def _content(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    lines = (_COMMENT.sub(r"\1", line) if "%" in line else line for line in lines)
    return ((number, line.strip()) for number, line in enumerate(lines, start=1) if line.strip())


def _cells(line: str, zeros: dict[int, str]) -> Iterable[str]:
    if line.startswith("{"):
        return (zeros | {int(index): cell for index, cell in _PAIR.findall(line)}).values()
    return _CELL.findall(line)


def _unquoted(word: str) -> str:
    if word[:1] in ("'", '"'):
        return re.sub(r"\\([\\'\"%])", r"\1", word[1:-1])
    return "" if word.strip() == "?" else word
