"""Users' names, labels and categories as text that is safe to show."""

import re

# Control characters would drive a terminal or break an SVG, and direction overrides would reorder a line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def escaped(value: object) -> str:
    """`str(value)`, with each control character written as its Python escape."""
    return _UNPRINTABLE.sub(lambda match: ascii(match.group())[1:-1], str(value))
