"""Weka's ARFF: declarations of the columns, and then rows that are CSV but for their quotes."""

import re
from collections.abc import Iterator

from ensemble_kit.io.tables.delimited import Parser
from ensemble_kit.io.tables.layout import unique_names
from ensemble_kit.io.tables.records import Notes, Source, TableError, quoted

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"\s*@attribute\s+({_QUOTED}|[^\s{{]+)\s*(?:{{\s*({_QUOTED}|[^,}}]*)|(\w+))", re.I)
_PAIR = re.compile(rf"(\d+)\s+({_QUOTED}|[^,}}]+)")


def is_arff(head: list[str]) -> bool:
    lines = (line for line in map(str.strip, head) if line and line[0] != "%")
    return next(lines, "").lower().startswith("@relation")


def open_arff(lines: Iterator[str], notes: Notes) -> Source:
    attributes, number = [], 0
    for number, line in enumerate(lines, start=1):
        if (keyword := line.strip().lower()).startswith("@data"):
            break
        if (attribute := _ATTRIBUTE.match(line)) and (attribute[3] or "").lower() != "relational":
            attributes.append(attribute)
        elif keyword[:1] not in "%" and not keyword.startswith("@relation"):
            raise TableError(f"Line {number} does not declare a plain column: {quoted(line.strip())}.")
    if not attributes:
        raise TableError("The file declares no columns.")
    names = unique_names([_unquoted(attribute[1]) for attribute in attributes], notes)
    kinds = [(attribute[3] or "string").lower() for attribute in attributes]
    zeros = [attribute[2] or "0" for attribute in attributes]  # What a sparse row leaves out.
    blocks = Parser(",", (_as_csv(line, zeros) or "\n" for line in lines), number + 1).blocks(names)
    categories = [name for name, kind in zip(names, kinds, strict=True) if kind == "string"]
    return Source(names, blocks, unit="line", separator=",", categories=categories)


def _unquoted(word: str) -> str:
    return re.sub(r"\\([\\'\"%])", r"\1", word[1:-1]) if word[:1] in ("'", '"') else word


def _as_csv(line: str, zeros: list[str]) -> str:
    if line.lstrip().startswith("{"):
        cells = dict(enumerate(zeros)) | {int(index): cell for index, cell in _PAIR.findall(line)}
        line = ",".join(cells.values()) + "\n"
    return re.sub(
        rf"(?<![^,\s])(?:({_QUOTED})|%.*|\?(?![^,\s]))",
        lambda match: '"' + _unquoted(match[1]).replace('"', '""') + '"' if match[1] else "",
        line.replace("\t", " "),
    )
