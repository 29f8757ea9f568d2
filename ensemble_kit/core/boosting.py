"""`Boosting`: the base of ensembles that add members one after another, and can stop early."""

import copy
import math
from collections.abc import Callable, Iterable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier

from ensemble_kit.core.ensemble import Ensemble
from ensemble_kit.core.estimator import estimator_class
from ensemble_kit.core.run import Run
from ensemble_kit.core.scoring import SCORING, Scoring, scorer_on, with_known_scores
from ensemble_kit.core.settings import NONE, fitted, having, integer, number, setting
from ensemble_kit.core.splitting import Split, Splitter, checked_groups, folds_of, hold_out
from ensemble_kit.core.validation import Validation
from ensemble_kit.data.containers import Table
from ensemble_kit.data.dataset import Data
from ensemble_kit.jit.parallel import threads
from ensemble_kit.trees.tree_sum import TreeSum


@estimator_class
class Boosting(Ensemble):
    """An `Ensemble` whose members come one after another, with validation and early stopping.

    scoring : a scikit-learn scorer or its name. It is recorded in `history_`, and stopping follows it in
        place of the loss.
    n_iter_no_change : stop after this many rounds with no fall in validation loss, and keep the best round.
    tol : a fall in the validation loss of no more than this counts as none.
    validation_fraction : the share of rows that is held out for validation, unless `fit` gets `X_val`.
    cv : a splitter whose last split holds the rows out instead, such as `TimeSeriesSplit()`.
    n_estimators_ : the rounds that were kept.
    """

    n_iter_no_change: int | None = setting(default=None, allowed=NONE | integer(1))
    tol: float = setting(default=0.0, allowed=number("[0, inf)"))
    validation_fraction: float = setting(default=0.15, allowed=number("(0, 1)"))
    cv: Splitter | Iterable[Split] | None = setting(
        default=None,
        allowed=NONE
        | having("a splitter", "split", "get_n_splits")
        | having("(train, test) pairs", "__iter__"),
    )

    scoring: Scoring = setting(default=None, allowed=SCORING)

    n_estimators_: int = fitted()

    sequential = True

    def fit(
        self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None, *, X_val: Table | None = None,
        y_val: ArrayLike | None = None, sample_weight_val: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:  # fmt: skip
        """Learn from a table. Validation uses `X_val` and `y_val` if given, and keeps `groups` whole."""
        with self.fitting() as draft:
            data, present = draft.read_training(X, y, sample_weight, groups=groups)
            validation = None
            if X_val is not None or y_val is not None or sample_weight_val is not None:
                if X_val is None or y_val is None:
                    raise ValueError("X_val and y_val must be given together.")
                validation, _ = draft.read_training(X_val, y_val, sample_weight_val, like=data)
            draft.learn(data, present, validation)
        return self

    def learn(self, data: Data, present: np.ndarray | None = None, validation: Data | None = None) -> None:
        super().learn(data, present, validation)
        self.n_estimators_ = len(self.committee_.members)

    def plan(self, run: Run) -> None:
        n_kept = len(self.committee_.members)
        if self.n_iter_no_change and run.validation is None:
            if n_kept and "validation_loss" not in self.history_:
                raise ValueError(
                    "n_iter_no_change would validate on rows that the kept members have learned. "
                    "Pass X_val and y_val, or set it from the first fit on."
                )
            training, validation = self.split(run, self.seed_)
            if not run.data.workers.count(validation):
                raise ValueError(
                    f"n_iter_no_change needs validation rows, and {len(run.data)} sample(s) are too few."
                )
            run.data, run.validation = run.data.take(training), Validation(run.data.take(validation))
        if run.validation is not None:
            run.validation.patience, run.validation.tolerance = self.n_iter_no_change, self.tol
            run.validation.least_rounds = n_kept

    def validation_metric(self, run: Run, data: Data) -> Callable[[np.ndarray], float] | None:
        """`scoring`. The scorer gets a copy of the model that answers for `data.X` from the known scores."""
        if self.scoring is None:
            return None
        scorer = self.scorer_on(data)

        def metric(scores: np.ndarray) -> float:
            model = copy.copy(self)
            model.committee_ = run.committee()
            score = float(scorer(with_known_scores(model, data.X, scores)))
            if math.isnan(score):
                raise ValueError(
                    f"scoring={self.scoring!r} gave NaN on the {len(data)} rows that it measures. "
                    "They may be too few, or lack a class."
                )
            return score

        return metric

    def scorer_on(self, data: Data) -> Callable[..., float]:
        """`scoring` of these rows, as a function of a model. Any keywords go on to the scorer."""
        return scorer_on(self.scoring, data)

    def apply(self, X: Table) -> np.ndarray:
        """(n, n_rounds, n_trees) the node that each row ends in, in each tree of each round.

        As in scikit-learn, a regressor with one tree in a round has no last axis.
        """
        data = self.read(X)
        rounds = [TreeSum.of(member, self.schema_) for member in self.committee_.members]
        if not all(one.is_plain and len(one.terms) == len(rounds[0].terms) for one in rounds):
            raise ValueError("apply needs members that are trees, and not whole models.")
        with threads(self.n_jobs):
            nodes = np.array([[term.tree.apply(data) for term in one.terms] for one in rounds]).transpose(
                2, 0, 1
            )
        return nodes[:, :, 0] if nodes.shape[2] == 1 and not is_classifier(self) else nodes

    def split(self, run: Run, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The positions in `run.data` of training and validation rows."""
        groups, splitter = checked_groups(run.data.row_arrays.get("groups")), self.cv
        if groups is not None and splitter is None:
            from sklearn.model_selection import GroupShuffleSplit

            splitter = GroupShuffleSplit(1, test_size=self.validation_fraction, random_state=seed % 2**32)
        if splitter is None:
            return hold_out(run.data, self.validation_fraction, seed)
        return folds_of(splitter, run.data, groups, run.present)[-1]  # In time order, it learns from most.
