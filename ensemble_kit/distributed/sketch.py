"""Bins that all workers share, found from a small sketch of each column."""

from collections.abc import Sequence

import attrs
import numpy as np

from ensemble_kit.data.binning import find_bins

_SKETCH_POINTS = 2048
_MOST_REPEATS = 1 << 18


@attrs.frozen(eq=False)
class Sketch:
    """Ascending values, and how many rows lie above the one before and up to each. Exact for few values."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, column: np.ndarray) -> "Sketch":
        ordered = np.sort(column)
        ordered = ordered[: np.searchsorted(ordered, np.nan)]
        return cls._thinned(ordered, np.arange(1, len(ordered) + 1))

    @classmethod
    def merge(cls, sketches: Sequence["Sketch"]) -> "Sketch":
        values = np.concatenate([sketch.values for sketch in sketches])
        order = values.argsort()
        return cls._thinned(
            values[order], np.concatenate([sketch.counts for sketch in sketches])[order].cumsum()
        )

    @classmethod
    def _thinned(cls, ordered: np.ndarray, n_up_to: np.ndarray) -> "Sketch":
        kept = np.flatnonzero(np.append(ordered[:-1] != ordered[1:], len(ordered) > 0))
        if len(kept) > _SKETCH_POINTS:
            # Evenly by rows, and by distinct values: else a very common value would crowd out the rest.
            shares = np.linspace(0, 1, _SKETCH_POINTS // 2)
            by_rows = np.searchsorted(n_up_to[kept], (shares * n_up_to[-1]).astype(np.int64))
            kept = kept[np.union1d(by_rows, (shares * (len(kept) - 1)).astype(np.int64))]
        return cls(ordered[kept], np.diff(n_up_to[kept], prepend=0))

    def bins(self, max_bins: int) -> tuple[np.ndarray, np.ndarray]:
        """Each bin's lowest and highest value."""
        scale = min(1.0, _MOST_REPEATS / max(self.counts.sum(), 1))
        return find_bins(np.repeat(self.values, np.ceil(self.counts * scale).astype(int)), 0, max_bins)
