"""The error for a learner that fails."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError


class LearnerError(ValueError, TypeError, RuntimeError):
    """A learner failed, or returned something that cannot be used. Its own error is the `__cause__`.

    It has several bases, so that code which catches the learner's usual errors catches this too.
    """


@contextlib.contextmanager
def as_learner_error(describe: Callable[[], str], kind: type[Exception] = Exception) -> Iterator[None]:
    """Raise errors of that kind again as `LearnerError`, after words that say where they arose."""
    try:
        yield
    except (CancelledError, MemoryError):
        raise
    except kind as error:
        raise LearnerError(f"{describe()}: {error}") from error
