"""HTML, built as a tree of elements so that no string can ever become markup."""

import base64
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ensemble_kit.analysis.display import plots
from ensemble_kit.analysis.display.terminal import Block
from ensemble_kit.analysis.display.text import Table, printable

PIXELS_PER_INCH = 100
LONG_CELL = 19


def element(tag: str, *content: str | Element | None, **attributes: str) -> Element:
    """`content` is one text or any number of elements. Write `class_` for the attribute `class`."""
    made = Element(tag, {name.rstrip("_"): printable(value) for name, value in attributes.items()})
    for part in content:
        if isinstance(part, str):
            made.text = printable(part)
        elif part is not None:
            made.append(part)
    return made


def table(cells: Table) -> Element:
    def row(tag: str, texts: list[str], **attributes: str) -> Element:
        sides = ["left" if column < cells.n_text_columns else "right" for column in range(len(texts))]
        made = [element(tag, t, style=f"text-align:{side}") for t, side in zip(texts, sides, strict=True)]
        for cell, words in zip(made, texts, strict=True):
            if len(words) > LONG_CELL:
                cell.set("class", "long")
        return element("tr", *made, **attributes)

    body = [
        row("td", texts, **({"style": "font-weight:600"} if position == cells.highlighted_row else {}))
        for position, texts in enumerate(cells.rows)
    ]
    whole = element("table", element("thead", row("th", cells.header)), element("tbody", *body))
    return element("div", whole, class_="scrolls")


def image(panel: plots.Panel, description: str) -> Element:
    source = "data:image/svg+xml;base64," + base64.b64encode(plots.as_svg(panel)).decode()
    width, height = (str(round(PIXELS_PER_INCH * inches)) for inches in panel.inches)
    return element("img", src=source, alt=description, width=width, height=height)


def for_notebook(blocks: list[Block]) -> str:
    parts = [table(block) if isinstance(block, Table) else element("p", block) for block in blocks if block]
    # These classes keep Jupyter from typesetting what lies between two dollar signs.
    return serialise(element("div", *parts, class_="tex2jax_ignore mathjax_ignore"))


def serialise(root: Element) -> str:
    return ElementTree.tostring(root, encoding="unicode", method="html")
