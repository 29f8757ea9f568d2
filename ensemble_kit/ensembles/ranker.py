"""LambdaMART (Burges, 2010): gradient boosting of scores that put each query's best rows first."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from ensemble_kit.core import Run, estimator_class
from ensemble_kit.core.sampling import without_replacement
from ensemble_kit.core.scoring import SCORING, Scoring
from ensemble_kit.core.settings import NONE, fitted, integer, one_of, setting, share_of
from ensemble_kit.data.containers import Table
from ensemble_kit.data.limits import MAX_RELEVANCES, check_limit
from ensemble_kit.data.validation import distinct_labels
from ensemble_kit.ensembles.gradient_boosting import GradientBoosting
from ensemble_kit.losses import LambdaRank
from ensemble_kit.protocols import Data


@estimator_class
class GradientBoostingRanker(GradientBoosting):
    """LambdaMART: gradient boosting of scores that order the rows of a query by relevance.

    Validation and `subsample` take whole queries.

    ndcg_at : how many places at the top of a query count, in `fit` and `score`; None for all.
    gain : what a row of relevance y is worth: "exponential" is 2**y - 1, and "linear" is y.
    scoring : "ndcg", or a scorer, which gets `groups` if it has that argument. The loss in `history_` is
        1 - NDCG, so stopping follows NDCG by default.

    >>> X, y, queries = [[1], [2], [3], [2], [4]], [0, 1, 2, 0, 3], ["a", "a", "a", "b", "b"]
    >>> model = GradientBoostingRanker().fit(X, y, groups=queries)
    >>> model.predict([[4], [1], [3]]).argsort()
    array([1, 2, 0])
    """

    ndcg_at: int | None = setting(default=10, allowed=NONE | integer(1))
    gain: Literal["exponential", "linear"] = setting(
        default="exponential", allowed=one_of("exponential", "linear")
    )
    scoring: Scoring = setting(default=None, allowed=one_of("ndcg") | SCORING)

    loss_: LambdaRank = fitted()

    __metadata_request__fit = __metadata_request__score = {"groups": True}  # noqa: RUF012 - scikit-learn's form

    def fit(
        self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None, *, X_val: Table | None = None,
        y_val: ArrayLike | None = None, sample_weight_val: ArrayLike | None = None,
        groups: ArrayLike | None = None, groups_val: ArrayLike | None = None,
    ) -> Self:  # fmt: skip
        """`y` is each row's relevance, from 0 up, and `groups` the label of its query, in any order."""
        given = [part is not None for part in (X_val, y_val, groups_val)]
        if (any(given) or sample_weight_val is not None) and not all(given):
            raise ValueError("X_val, y_val and groups_val must be given together.")
        with self.fitting() as draft:
            data, present = draft.read_training(X, y, sample_weight, groups=groups)
            validation = None
            if y_val is not None:
                validation, _ = draft.read_training(
                    X_val, y_val, sample_weight_val, like=data, groups=groups_val
                )
            draft.learn(data, present, validation)
        return self

    def read_training(
        self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None, *, like: Data | None = None,
        **row_arrays: ArrayLike | None,
    ) -> tuple[Data, np.ndarray]:  # fmt: skip
        data, present = super().read_training(X, y, sample_weight, like=like, **row_arrays)
        if "groups" not in data.row_arrays or data.row_arrays["groups"].ndim != 1:
            raise ValueError(
                f"{type(self).__name__} needs groups, with one label for each row that names its query. In "
                "a search or a pipeline, use sklearn.set_config(enable_metadata_routing=True) to pass it on."
            )
        if data.y.min() < 0:
            row = np.flatnonzero(present)[data.y.argmin()]
            raise ValueError(f"A relevance must be at least 0, and y is {data.y.min()} in row {row}.")
        data.row_arrays["groups"] = groups = distinct_labels(data.row_arrays["groups"])[1]
        for query in np.flatnonzero(np.bincount(groups) > MAX_RELEVANCES):
            check_limit(len(np.unique(data.y[groups == query])), MAX_RELEVANCES, "values of y in one query")
        return data, present

    def make_loss(self) -> LambdaRank:
        return LambdaRank(self.ndcg_at, self.gain)

    def split(self, run: Run, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """A query that `cv` parts goes to the side of its first row. A lone query is never held out."""
        groups = run.data.row_arrays["groups"]
        if np.ptp(groups) == 0:
            return np.arange(len(groups)), np.arange(0)
        training, validation = super().split(run, seed)
        rows = np.union1d(training, validation)
        queries, first = np.unique(groups[rows], return_index=True)
        is_held = np.isin(groups[rows], queries[np.isin(rows[first], validation)])
        if self.cv is not None and is_held.all() == is_held.any():
            raise ValueError(
                "cv leaves no whole query to learn from, or none to validate on. Try GroupKFold."
            )
        return rows[~is_held], rows[is_held]

    def draw_rows(self, data: Data, share: float, random: np.random.Generator) -> np.ndarray:
        groups = data.cached("queries", lambda: np.unique(data.row_arrays["groups"], return_inverse=True)[1])
        n_queries = int(groups.max()) + 1
        return without_replacement(n_queries, share_of(share, n_queries), random)[groups]

    def scorer_on(self, data: Data) -> Callable[[Self], float]:
        if self.scoring == "ndcg":
            ndcg = self._ndcg_on(data)
            return lambda model: ndcg(model.predict(data.X))
        scorer = super().scorer_on(data)
        if callable(self.scoring) and "groups" in inspect.signature(self.scoring).parameters:
            return functools.partial(scorer, groups=data.row_arrays["groups"])
        return scorer

    def score(
        self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None, *,
        groups: ArrayLike | None = None,
    ) -> float:  # fmt: skip
        """The mean NDCG of the queries. A query with no relevant row counts as 1."""
        predictions = self.predict(X)
        data, present = self.read_training(X, y, sample_weight, groups=groups)
        return self._ndcg_on(data)(predictions[present])

    def staged_score(
        self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None, *,
        groups: ArrayLike | None = None,
    ) -> Iterator[float]:  # fmt: skip
        """`score` after each round."""
        stages = self.staged_predict(X)
        data, present = self.read_training(X, y, sample_weight, groups=groups)
        return map(self._ndcg_on(data), (predictions[present] for predictions in stages))

    def _ndcg_on(self, data: Data) -> Callable[[np.ndarray], float]:
        return self.loss_.queries(data).rank
