"""Printing, and checking where results may be written."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from ensemble_kit.analysis.display.text import printable
from ensemble_kit.io.tables.records import Notes


def say(*lines: str, to_stderr: bool = False) -> None:
    """Prints lines as plain text. Standard error keeps them out of piped results."""
    for line in lines:
        print(printable(line), file=sys.stderr if to_stderr else sys.stdout, flush=True)


def note_lines(notes: Notes, only_warnings: bool = False, about: str = "") -> list[str]:
    return [
        f"{'Warning' if is_warning else 'Note'}{about}: {message}"
        for message, is_warning in notes.messages.items()
        if is_warning or not only_warnings
    ]


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Fails before the work is done, not after, and never lets a result replace what it was made from."""
    existing = [path for path in inputs if path is not None and path.exists()]
    planned = set()
    for path in filter(None, outputs):
        if path.is_dir():
            raise ValueError(f"Cannot write {path}: it is a folder.")
        if path.exists() and not path.is_file():
            continue
        if path.exists() and any(map(path.samefile, existing)):
            raise ValueError(f"Cannot write {path}: that would replace a file that this command reads.")
        if path.resolve() in planned:
            raise ValueError(f"Cannot write two results to {path}.")
        planned.add(path.resolve())
        folder = path.resolve().parent
        if not folder.is_dir():
            raise ValueError(f"Cannot write {path}: there is no folder {folder}.")
        if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
            raise ValueError(f"Cannot write {path}: permission denied.")
