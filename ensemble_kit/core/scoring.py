"""`score`, with the checks on `y` and the weights that `fit` makes; and scikit-learn's scorers."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ensemble_kit.core.settings import NONE, Allowed, having
from ensemble_kit.data.containers import Table
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.validation import check_row_order


class Scorable:
    def score(self: Any, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """A classifier's accuracy, or a regressor's R²."""
        return default_metric(self, X, y, sample_weight)(self.predict(X))


def default_metric(
    model: object, X: Table, y: ArrayLike, sample_weight: ArrayLike | None
) -> Callable[[np.ndarray], float]:
    """The score of any predictions for `X`."""
    from sklearn.metrics import accuracy_score, r2_score

    check_row_order(X, y=y, sample_weight=sample_weight)
    if np.ma.is_masked(y) or np.ma.is_masked(sample_weight):
        raise ValueError("y or sample_weight has masked entries. Drop those rows.")
    metric = accuracy_score if hasattr(model, "classes_") else r2_score
    return lambda predicted: metric(y, predicted, sample_weight=sample_weight)


def _is_scorer_name(value: object) -> bool:
    if not isinstance(value, str):
        return False
    from sklearn.metrics import get_scorer_names

    return value in get_scorer_names()


Scoring = str | Callable[..., float] | None
SCORING = (
    NONE | Allowed("the name of a scikit-learn scorer", _is_scorer_name) | having("a scorer", "__call__")
)


def scorer_on(scoring: Scoring, data: Data) -> Callable[..., float]:
    """The score of these rows, as a function of a model. Any keywords go on to the scorer."""
    from sklearn.metrics import check_scoring

    scorer = check_scoring(scoring=scoring)
    y = data.y if data.classes is None else data.classes[data.y]
    weights = {"sample_weight": data.weights} if data.is_weighted else {}
    return lambda model, **keywords: scorer(model, data.X, y, **weights, **keywords)


def with_known_scores(ensemble: Any, X: Table, scores: np.ndarray) -> object:
    """For a scorer: a copy of an ensemble that answers for `X` from its known raw scores."""
    view = copy.copy(ensemble)
    vars(view)["raw_scores"] = lambda rows: scores.copy() if rows is X else ensemble.raw_scores(rows)
    return view
