"""Ensemble selection (Caruana et al., 2004): weights for a blend, from out-of-fold predictions."""

from collections.abc import Callable, Sequence

import numpy as np

from ensemble_kit.protocols import Data

#: For some rows, the loss of any output (n, k) on them. Tuples compare in order, so later losses break ties.
LossOn = Callable[[Data], Callable[[np.ndarray], tuple[float, ...]]]

N_STEPS = 32
_MOST_ROWS = 30_000  # More would hardly change the weights.
_LEAST_PROBABILITY = 1e-7


def plain_loss(data: Data) -> Callable[[np.ndarray], tuple[float]]:
    """Log loss for probabilities, and squared error for values."""
    rows, shares = np.arange(len(data)), data.weights / data.weights.sum()
    if data.classes is None:
        return lambda output: (float((np.square(output[:, 0] - data.y) * shares).sum()),)
    return lambda output: (
        float((-np.log(np.maximum(output[rows, data.y], _LEAST_PROBABILITY)) * shares).sum()),
    )


def head_start(n_rows: int) -> int:
    """The steps that go to the safest model unseen. The fewer the rows, the more of a lead is noise."""
    return round(N_STEPS * min(0.5, 5 / np.sqrt(n_rows)))


def select(outputs: Sequence[np.ndarray], data: Data, loss_on: LossOn, n_head_start: int = 0) -> np.ndarray:
    """The weights of the outputs. Each step adds the one, with replacement, that helps the mean most.

    The first output is counted `n_head_start` times before that, so that noise does not displace it.
    """
    if len(data) > _MOST_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(len(data), _MOST_ROWS, replace=False))
        outputs, data = [output[rows] for output in outputs], data.take(rows)
    loss = loss_on(data)
    counts, total = np.zeros(len(outputs)), n_head_start * outputs[0]
    counts[0] = n_head_start
    best = (loss(outputs[0]), counts.copy()) if n_head_start else None
    for size in range(n_head_start + 1, N_STEPS + 1):
        losses = [loss((total + output) / size) for output in outputs]
        chosen = losses.index(min(losses))
        counts[chosen] += 1
        total = total + outputs[chosen]
        if best is None or losses[chosen] < best[0]:
            best = losses[chosen], counts.copy()
    assert best is not None
    return best[1] / best[1].sum()


def blend(outputs: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    return np.sum([weight * output for weight, output in zip(weights, outputs, strict=True)], axis=0)


def nested_blend(outputs: Sequence[np.ndarray], data: Data, parts: np.ndarray, loss_on: LossOn) -> np.ndarray:
    """Each part of the rows under weights that the other parts chose, so its score allows for the choice."""
    blended = outputs[0].copy()
    for part in np.unique(parts) if np.ptp(parts) else ():
        own, others = np.flatnonzero(parts == part), np.flatnonzero(parts != part)
        weights = select(
            [output[others] for output in outputs], data.take(others), loss_on, head_start(len(data))
        )
        blended[own] = blend([output[own] for output in outputs], weights)
    return blended
