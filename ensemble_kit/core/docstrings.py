"""Assembles an estimator's numpydoc docstring, so that each setting's text is written once.

A class's own docstring has a summary; then entries `name : text`, with further lines indented, for the
settings and fitted attributes that it adds or changes; and then any example. It inherits the other entries.
"""

import inspect
import re
import textwrap

import attrs
from sklearn.base import ClassifierMixin

_ENTRY = re.compile(r"^(\w+(?:, \w+)*) : (.*(?:\n {4}.*)*)\n?", re.MULTILINE)


def assemble_docstring(cls: type) -> None:
    own = _own_docstring(cls)
    if not own or "\n---" in own:  # A subclass may have written its own sections.
        return
    entries: dict[str, str] = {}
    for base in cls.__mro__:
        for names, text in _ENTRY.findall(_own_docstring(base)):
            text = inspect.cleandoc(text[0].upper() + text[1:])
            for name in names.split(", "):
                entries.setdefault(name, textwrap.indent(text, "    "))
    settings = {field.name: field for field in attrs.fields(cls) if field.init}
    parameters = [
        f"{name} : {_accepted(settings[name])}\n{text}" for name, text in entries.items() if name in settings
    ]
    if not issubclass(cls, ClassifierMixin):
        entries.pop("classes_", None)
    attributes = [f"{name}\n{text}" for name, text in entries.items() if name.endswith("_")]
    prose, prompt, example = _ENTRY.sub("", own).partition(">>> ")
    sections = {
        "Parameters": "\n".join(parameters),
        "Attributes": "\n".join(attributes),
        "Examples": prompt + example,
    }
    headed = [f"{title}\n{'-' * len(title)}\n{body}" for title, body in sections.items() if body]
    cls._own_docstring, cls.__doc__ = own, "\n\n".join([prose.strip(), *headed])  # type: ignore[attr-defined]


def _own_docstring(cls: type) -> str:
    return vars(cls).get("_own_docstring") or inspect.cleandoc(vars(cls).get("__doc__") or "")


def _accepted(field: attrs.Attribute) -> str:
    allowed = field.metadata.get("allowed")
    return f"{allowed.description}, default={field.default!r}" if allowed else f"default={field.default!r}"
