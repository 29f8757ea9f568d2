"""Writes a file so that a failure, a kill or a full disk leaves the old one whole."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any


@contextlib.contextmanager
def open_atomically(path: str | os.PathLike[str], mode: str = "wb", **settings: Any) -> Iterator[IO[Any]]:
    """Like `open`, but what is written takes the place of `path` only if the block ends without an error."""
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or /dev/null must not be replaced.
        with open(path, mode, **settings) as file:
            yield file
        return
    final = Path(path).resolve()
    draft = final.with_name(f".{final.name[:50]}.{secrets.token_hex(4)}.part")
    try:
        with open(draft, mode.replace("w", "x"), **settings) as file:
            if final.exists():
                shutil.copymode(final, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, final)
    finally:
        draft.unlink(missing_ok=True)
