"""Writes a file so that a failure, a kill or a full disk leaves the old one whole, and no stray file.

The new content goes to a draft, which then replaces the file. On Linux the draft has no name until it is
complete, so it vanishes with a killed process. Elsewhere the next write to the folder removes it: a writer
holds a lock on its draft, and the system releases the locks of the dead.
"""

import contextlib
import os
import secrets
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

if sys.platform != "win32":
    import fcntl

_DRAFT = ".ensemble_kit-{}.part"


@contextlib.contextmanager
def open_atomically(
    path: str | os.PathLike[str], mode: str = "wb", encoding: str | None = None, newline: str | None = None
) -> Iterator[IO[Any]]:
    """Like `open`, but what is written takes the place of `path` only if the block ends without an error."""
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or /dev/null must not be replaced.
        with open(path, mode, encoding=encoding, newline=newline) as file:
            yield file
        return
    final = Path(path).resolve()
    _remove_abandoned_drafts(final.parent)
    draft = final.with_name(_DRAFT.format(secrets.token_hex(8)))
    try:
        with open(_create(draft), mode, encoding=encoding, newline=newline) as file:
            has_name = draft.exists()
            if final.exists():
                os.chmod(draft if has_name else file.fileno(), stat.S_IMODE(final.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
            if not has_name:  # With a `src_dir_fd`, which an absolute path ignores, Python follows the link.
                os.link(f"/proc/self/fd/{file.fileno()}", draft, src_dir_fd=file.fileno())
            if sys.platform == "win32":  # It cannot rename an open file.
                file.close()
            os.replace(draft, final)
    finally:
        draft.unlink(missing_ok=True)


def _create(draft: Path) -> int:
    """A new, locked file. It has no name yet where the file system allows that."""
    while True:
        if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                return _locked(os.open(draft.parent, os.O_TMPFILE | os.O_WRONLY, 0o666))
        descriptor = _locked(
            os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), 0o666)
        )
        if draft.exists():
            return descriptor
        os.close(descriptor)  # Another writer took it for abandoned just before it was locked.


def _locked(descriptor: int) -> int:
    if sys.platform != "win32":
        with contextlib.suppress(
            OSError
        ):  # Where there are no locks, no draft is taken for abandoned either.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


def _remove_abandoned_drafts(folder: Path) -> None:
    for draft in filter(Path.is_file, folder.glob(_DRAFT.format("[0-9a-f]" * 16))):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:  # It is in use, or not ours.
            if sys.platform != "win32":  # Windows refuses to remove a file that is open.
                fcntl.flock(stack.enter_context(draft.open("rb")), fcntl.LOCK_SH | fcntl.LOCK_NB)
            draft.unlink()
