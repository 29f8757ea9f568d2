"""The analyses that a comparison offers, one by one or together as a report."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import attrs
import pandas as pd

from ensemble_kit.analysis import report
from ensemble_kit.analysis.diagnostics import (
    bias_variance,
    diversity,
    effects,
    error_curves,
    hard_rows,
    importances,
    label_noise,
    leakage,
    mistakes,
    probabilities,
    regions,
    tree_drawing,
)
from ensemble_kit.analysis.diagnostics.study import Study, chosen_model
from ensemble_kit.analysis.evaluation.results import Results
from ensemble_kit.io.atomic import open_atomically


@attrs.frozen(eq=False, repr=False, slots=False)
class Diagnostics:
    """Each analysis returns a `Study`, or raises `NotApplicable` with the reason."""

    _results: Results
    _call: str
    # Kept, because several analyses use them.
    _importances: dict[str, pd.DataFrame] = attrs.field(factory=dict, init=False)

    def to_html(self, path: str | os.PathLike[str], *, command: str | None = None) -> None:
        """Runs every analysis and writes one self-contained page.

        `command` is shown as the way to reproduce it. The default is the call to `compare`.
        """
        quality: list[report.Analysis] = [self.residuals]
        if self._results.problem.classifies:
            quality = [self.roc, self.calibration, self.thresholds, self.confusion]
        differences: list[report.Analysis] = [
            *[self.error_curves, self.bias_variance, self.diversity, self.label_noise],
            *[self.hard_rows, self.decision_regions, self.member],
        ]
        contents = report.Contents(self.suspects, [self.importances, self.effects, *quality], differences)
        if not Path(path).parent.is_dir():
            raise FileNotFoundError(f"Cannot write {path}: there is no folder {Path(path).parent}.")
        with open_atomically(path, "w", encoding="utf-8") as file:
            file.write(report.page(self._results, contents, command or self._call))

    # What a model found. Each of these looks at the best model, unless `model` names another.

    def importances(self, model: str | None = None) -> Study:
        """How much the first metric suffers on held-out rows when each feature is shuffled."""
        name = chosen_model(self._results, model)
        return importances.importances(self._results, name, self._measure_importances(name))

    def effects(self, model: str | None = None) -> Study:
        """The direction in which the most important features act, by partial dependence."""
        name = chosen_model(self._results, model)
        return effects.effects(
            self._results, name, importances.that_matter(self._measure_importances(name)).index.tolist()
        )

    def roc(self, model: str | None = None) -> Study:
        """The ROC curve and its area: for the last of two classes, or for each class against the rest."""
        return probabilities.roc(self._results, chosen_model(self._results, model))

    def calibration(self, model: str | None = None) -> Study:
        """Predicted probabilities against observed shares."""
        return probabilities.calibration(self._results, chosen_model(self._results, model))

    def thresholds(self, model: str | None = None) -> Study:
        """Precision and recall by threshold or, past two classes, accuracy by level of confidence."""
        return probabilities.thresholds(self._results, chosen_model(self._results, model))

    def confusion(self, model: str | None = None) -> Study:
        """True classes against predicted ones."""
        return mistakes.confusion(self._results, chosen_model(self._results, model))

    def residuals(self, model: str | None = None) -> Study:
        """The errors of a regressor against its predictions."""
        return mistakes.residuals(self._results, chosen_model(self._results, model))

    def suspects(self) -> Study:
        """Columns that look like identifiers or give the target away, and rows that are in time order."""
        return self._leakage.as_study()

    # Why the scores differ.

    def error_curves(self) -> Study:
        """Training and test error against the number of members. Refits nothing."""
        return error_curves.error_curves(self._results)

    def bias_variance(self, *, n_refits: int = 10, max_rows: int | None = None) -> Study:
        """Splits each model's error, by refitting it on random halves of the training rows."""
        return bias_variance.bias_variance(self._results, n_refits, max_rows)

    def diversity(self) -> Study:
        """How much the members of each ensemble disagree. Refits nothing."""
        return diversity.diversity(self._results)

    def label_noise(self, shares: Sequence[float] = (0.1, 0.2, 0.3), *, max_rows: int | None = None) -> Study:
        """The first metric, after refitting with each of these shares of training labels made wrong."""
        return label_noise.label_noise(self._results, shares, max_rows)

    def hard_rows(self) -> Study:
        """Rows by their weight in AdaBoost, heaviest first."""
        return hard_rows.hard_rows(self._results, self._columns_by_importance())

    def decision_regions(self, features: Sequence[str | int] | None = None) -> Study:
        """A panel for each model, refitted on two features: by default, important numeric ones."""
        problem = self._results.problem
        if features is None:
            columns = regions.drawable_columns(problem.data, self._columns_by_importance())
        else:
            columns = regions.named_columns(problem, features)
        return regions.decision_regions(self._results, columns)

    def member(self, model: str | None = None, index: int = 0, *, max_depth: int = 3) -> Study:
        """A drawing of one tree: by default, the first member of the best model that has trees."""
        names = self._results.ranking if model is None else [chosen_model(self._results, model)]
        return tree_drawing.tree_drawing(self._results, names, index, max_depth)

    @cached_property
    def _leakage(self) -> leakage.Leakage:
        return leakage.find_leakage(self._results.problem)

    def _measure_importances(self, name: str) -> pd.DataFrame:
        if name not in self._importances:
            self._importances[name] = importances.measure(self._results, name)
        return self._importances[name]

    def _columns_by_importance(self) -> list[int]:
        return self._measure_importances(self._results.best).index.tolist()
