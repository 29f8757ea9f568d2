"""Intervals and paired tests for scores that are not independent of each other.

Folds share training rows, so their scores vary less than those of fresh samples would, and a plain t-test
finds differences that are not there. Nadeau and Bengio ("Inference for the Generalization Error", 2003)
widen the variance of the mean from s²/k to s² (1/k + test rows / training rows).

A single split has no folds to compare. Its test rows are cut into k blocks instead, and scored k times with
one block left out (the jackknife), which gives the variance s² (k - 1)²/k.
"""

import attrs
import numpy as np
import pandas as pd
from scipy import stats

from ensemble_kit.analysis.evaluation.problem import Problem

CONFIDENCE = 0.95
JACKKNIFE_BLOCKS = 20
# With fewer folds, even a large lead is seldom significant.
LEAST_FOLDS = 5


@attrs.frozen
class Estimate:
    """A mean score, or the mean difference between two models' scores."""

    mean: float
    standard_error: float
    degrees_of_freedom: int

    @property
    def margin(self) -> float:
        """Half the width of the interval."""
        return float(self.standard_error * stats.t.ppf((1 + CONFIDENCE) / 2, self.degrees_of_freedom))

    @property
    def p_value(self) -> float:
        """Two-sided, against a true mean of zero."""
        if self.standard_error == 0:
            return float(self.mean == 0)
        return float(2 * stats.t.sf(abs(self.mean) / self.standard_error, self.degrees_of_freedom))

    @property
    def is_significant(self) -> bool:
        return self.p_value < 1 - CONFIDENCE


def estimate(
    scores: np.ndarray, replicates: np.ndarray, problem: Problem, counts_rows: bool = False
) -> Estimate:
    """`scores` has a value for each fold. `replicates` is the same, or the jackknife's for a single split.

    With `counts_rows`, they are differences in accuracy.
    """
    k = len(replicates)
    mean = float(np.mean(scores)) if len(scores) else np.nan
    if k < 2 or not np.isfinite(replicates).all():
        return Estimate(mean, np.nan, 1)
    variance = np.var(replicates, ddof=1)
    if len(problem.folds) == 1:
        factor = (k - 1) ** 2 / k
    else:
        n_train, n_test = np.sum([(len(train), len(test)) for train, test in problem.folds.splits], axis=0)
        factor = 1 / k + n_test / n_train
        if counts_rows:
            # One more row right in every fold has no spread, yet proves little. At least that share of rows
            # tells the two models apart, which puts a binomial floor under the true variance.
            variance = max(variance, abs(mean) * (1 - abs(mean)) * len(problem.folds) / n_test)
    return Estimate(mean, float(np.sqrt(factor * variance)), k - 1)


def jackknife_samples(problem: Problem) -> list[np.ndarray]:
    """The single split's test positions, each time without one block. Groups and copies stay whole."""
    rows, groups = problem.folds.splits[0][1], problem.folds.groups
    groups = problem.folds.copies if groups is None else groups
    units = np.arange(len(rows)) if groups is None else pd.factorize(groups[rows])[0]
    blocks = problem.random().permutation(units.max() + 1)[units] % JACKKNIFE_BLOCKS
    return [np.flatnonzero(blocks != block) for block in np.unique(blocks)] if blocks.any() else []
