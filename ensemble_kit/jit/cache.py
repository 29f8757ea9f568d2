"""Machine code on disk, a file for each kernel and set of argument types.

A file's name is a digest of all that its code depends on, but not of any path or time. So it is never stale,
and serves from a wheel, from a read-only folder, and for any user. A fault in reading or writing is a miss.
"""

import contextlib
import hashlib
import os
import uuid
from pathlib import Path

import platformdirs

BESIDE_THE_PACKAGE = Path(__file__).with_name("compiled")


def folders() -> list[Path]:
    """All are read, and the first that is writable is written."""
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    return [Path(chosen) if chosen else BESIDE_THE_PACKAGE, platformdirs.user_cache_path("ensemble_kit")]


def read(name: str) -> bytes | None:
    for folder in folders():
        with contextlib.suppress(OSError):
            stored = (folder / name).read_bytes()
            if stored[:32] == hashlib.sha256(stored[32:]).digest():  # Damaged machine code would crash.
                return stored[32:]
    return None


def write(name: str, content: bytes) -> None:
    for folder in folders():
        draft = folder / f"{name}.{uuid.uuid4().hex}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(hashlib.sha256(content).digest() + content)
            draft.replace(folder / name)
        except OSError:
            with contextlib.suppress(OSError):
                draft.unlink()
        else:
            return
