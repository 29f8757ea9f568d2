"""The scores of all folds, and what follows from them: means, intervals and the ranking."""

from functools import cached_property

import attrs
import numpy as np
import pandas as pd

from ensemble_kit.analysis.evaluation.cross_validation import FoldResult
from ensemble_kit.analysis.evaluation.fitting import Fitted
from ensemble_kit.analysis.evaluation.metrics import Metric
from ensemble_kit.analysis.evaluation.problem import Problem
from ensemble_kit.analysis.evaluation.significance import LEAST_FOLDS, Estimate, estimate
from ensemble_kit.data.dataset import Data
from ensemble_kit.protocols import WeakLearner


@attrs.frozen(eq=False)
class Results:
    problem: Problem
    metrics: list[Metric]
    models: dict[
        str, WeakLearner
    ]  # As compared: unfitted and seeded, with those that failed, without the baseline.
    by_model: dict[str, list[FoldResult]]  # Of the models that finished, then of the baseline.
    failures: dict[str, str]
    baseline: str
    n_jobs: int | None

    @property
    def metric(self) -> Metric:
        """The one that ranks the models."""
        return self.metrics[0]

    @property
    def finished(self) -> list[str]:
        return [name for name in self.by_model if name != self.baseline]

    @cached_property
    def ranking(self) -> list[str]:
        """Best first. Later metrics break ties, and models that lack a metric come last by it."""
        losses = [
            [-metric.sign * self.estimate(name, metric.name).mean for name in self.finished]
            for metric in reversed(self.metrics)
        ]
        return [self.finished[position] for position in np.lexsort(losses)]

    @property
    def best(self) -> str:
        return self.ranking[0]

    def scores(self, name: str, metric: str) -> np.ndarray:
        return np.array([fold.scores[metric] for fold in self.by_model[name]])

    def defined_folds(self, metric: str) -> np.ndarray:
        """A fold that gives no model a score is left out for all, so the means still cover the same rows."""
        return np.logical_or.reduce([~np.isnan(self.scores(name, metric)) for name in self.by_model])

    def estimate(self, name: str, metric: str) -> Estimate:
        return estimate(*self._samples(name, metric), self.problem)

    def lead_over(self, name: str) -> Estimate:
        """How far the best model is ahead of this one, fold by fold."""
        best, other = self._samples(self.best, self.metric.name), self._samples(name, self.metric.name)
        scores, replicates = (self.metric.sign * (a - b) for a, b in zip(best, other, strict=True))
        return estimate(scores, replicates, self.problem, counts_rows=self.metric.scorer == "accuracy")

    def _samples(self, name: str, metric: str) -> tuple[np.ndarray, np.ndarray]:
        defined = self.defined_folds(metric)
        replicates = np.array([fold.replicates[metric] for fold in self.by_model[name]])
        return self.scores(name, metric)[defined], replicates[defined].ravel()

    def costs(self, name: str) -> dict[str, float]:
        """Times are medians, because the first fold may also pay for loading compiled code."""
        folds = self.by_model[name]
        return {
            "fit_seconds": float(np.median([fold.fit_seconds for fold in folds])),
            "predict_seconds": float(np.median([fold.predict_seconds for fold in folds])),
            "size_bytes": folds[0].size_bytes,
        }

    @property
    def has_too_few_folds(self) -> bool:
        """Whether a lead that is not significant says more about the folds than about the models."""
        return 1 < self.defined_folds(self.metric.name).sum() < LEAST_FOLDS

    @property
    def n_kept_folds(self) -> int:
        return len(self.fitted(self.best))

    def fitted(self, name: str) -> list[Fitted]:
        """The models of the first few folds."""
        return [fold.fitted for fold in self.by_model[name] if fold.fitted is not None]

    @cached_property
    def _first_tests(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows that were ever held out, and where each first appears among all folds' test rows."""
        return np.unique(np.concatenate([test for _, test in self.problem.folds.splits]), return_index=True)

    @property
    def held_out(self) -> Data:
        return self.problem.scored.take(self._first_tests[0])

    def held_out_predictions(self, name: str) -> np.ndarray:
        """One for each row of `held_out`. Classes are given as positions."""
        return np.concatenate([fold.predictions.values for fold in self.by_model[name]])[self._first_tests[1]]

    def held_out_probabilities(self, name: str) -> np.ndarray | None:
        parts = [part for fold in self.by_model[name] if (part := fold.predictions.probabilities) is not None]
        return np.concatenate(parts)[self._first_tests[1]] if parts else None

    def for_every_row(self, values: np.ndarray) -> np.ndarray:
        """Spreads values for `held_out` over all rows. Those that were never held out get NaN."""
        present = self.problem.scored_present
        rows, n_rows = np.flatnonzero(present)[self._first_tests[0]], len(present)
        if len(rows) == n_rows:
            return values
        spread = np.full((n_rows, *values.shape[1:]), np.nan, float if values.dtype.kind == "f" else object)
        spread[rows] = values
        return spread

    def to_frame(self) -> pd.DataFrame:
        rows = {}
        for name in [*self.ranking, self.baseline]:
            row = {}
            for metric in self.metrics:
                score = self.estimate(name, metric.name)
                row[metric.name] = score.mean
                row[f"{metric.name}_low"] = score.mean - score.margin
                row[f"{metric.name}_high"] = score.mean + score.margin
            p_value = np.nan if name == self.best else self.lead_over(name).p_value
            rows[name] = row | {"p_value": p_value} | self.costs(name)
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
