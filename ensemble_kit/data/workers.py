"""`Workers`: sums over all the processes that hold rows of one table."""

from collections.abc import Sized
from typing import ClassVar, TypeVar

import numpy as np

Sums = TypeVar("Sums", float, np.ndarray)


class Workers:
    """The only worker of a local fit. `ensemble_kit.distributed` has a subclass for a cluster.

    On a cluster each call waits for the others, so all workers must make the same calls in the same order,
    from one thread.
    """

    #: Whether this process holds all the rows.
    is_local: ClassVar[bool] = True

    def sum(self, sums: Sums) -> Sums:
        """This worker's sums, added to the same sums of the others. All get the same bits."""
        return sums

    def sum_in_place(self, sums: np.ndarray) -> None:
        """`sum` for a contiguous array, whose type is kept: integers add up exactly."""

    def count(self, rows: Sized) -> int:
        """The length of `rows`, over all workers."""
        return int(self.sum(len(rows)))

    def sum_before(self, count: int) -> int:
        """The same count, added up over the workers that come before this one."""
        return 0

    def pool(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows and weights with the weighted mean of all workers' `y`: all rows if they are at hand."""
        return y, weights


LOCAL = Workers()
