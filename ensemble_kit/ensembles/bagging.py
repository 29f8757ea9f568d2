"""Bagging: each member learns from its own random draw of rows, and all have an equal say."""

from collections.abc import Callable, Iterator
from typing import Literal

import attrs
import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch, Tags
from sklearn.utils.metaestimators import available_if

from ensemble_kit.core import Aggregation, Classifier, Regressor, Run, Turn, estimator_class, vote
from ensemble_kit.core.adapter import AdaptedMember
from ensemble_kit.core.estimator import takes_several_outputs
from ensemble_kit.core.settings import (
    BOOLEAN,
    CLASS_WEIGHT,
    NONE,
    SEED,
    ClassWeight,
    Seed,
    draw_seed,
    fitted,
    having,
    integer,
    number,
    one_of,
    setting,
)
from ensemble_kit.data.containers import Table
from ensemble_kit.data.labels import above_half, as_tables, is_multilabel, with_several_labels
from ensemble_kit.data.validation import InputValidator
from ensemble_kit.ensembles.bags.bagged import Bagged
from ensemble_kit.ensembles.bags.draws import Bootstrap
from ensemble_kit.ensembles.bags.out_of_bag import OutOfBagScores, rows_checksum
from ensemble_kit.ensembles.bags.permutation import permutation_importances
from ensemble_kit.ensembles.routing import RoutingEnsemble
from ensemble_kit.jit.parallel import threads
from ensemble_kit.learners import DecisionTreeClassifier, DecisionTreeRegressor
from ensemble_kit.learners.class_weights import balanced
from ensemble_kit.losses.adapter import flat
from ensemble_kit.protocols import Data, Learner, Member, Task

BOOTSTRAP = BOOLEAN | one_of("auto", "unique", "partition", "balanced") | having("a Sampler", "draw")


@estimator_class
class Bagging(Bagged, RoutingEnsemble):
    """Bootstrap aggregating (Breiman, 1996).

    bootstrap : True draws rows with replacement and False without. "unique" draws with replacement and drops
        the repeats, "partition" gives each member a part of its own, and "balanced" draws equally from each
        class. Or pass a `Sampler`. "auto" is True if the rows' weights differ, and False if not. Heavier
        rows are drawn more often, unless a member gets all rows, a partition's or a `Sampler`'s.
    bootstrap_features : draw the features with replacement. A member gets each one that was drawn once.
    oob_score : score each row by the members that did not draw it. True, or a metric(y, predicted).
    estimator : any learner, another ensemble included. None is a full tree.
    max_samples : how many rows each member draws: a count or a share, which may be above 1 with replacement.
        None is as many as there are.
    max_features : how many features each member draws: a count or a share.
    oob_score_ : the out-of-bag accuracy, R² or metric, if `oob_score` is set.
    """

    bootstrap: Bootstrap = setting(default=True, allowed=BOOTSTRAP)
    max_samples: float | None = setting(default=None, allowed=NONE | integer(1) | number("(0, 1e9]"))
    bootstrap_features: bool = setting(default=False, allowed=BOOLEAN)
    oob_score: bool | Callable[..., float] = setting(
        default=False, allowed=BOOLEAN | having("a metric", "__call__")
    )

    rows_checksum_: int = fitted()
    oob_score_: float = fitted()
    oob_prediction_: np.ndarray = fitted()
    oob_decision_function_: np.ndarray = fitted()

    def start(self, run: Run[OutOfBagScores | None]) -> None:
        n_kept = len(self.committee_.members)
        super().start(run)
        if getattr(self, "bootstrap_features", False):
            self.bags_[n_kept:] = [attrs.evolve(bag, replaces_features=True) for bag in self.bags_[n_kept:]]
        run.state = self._start_out_of_bag(run)

    @property
    def aggregation(self) -> Aggregation:
        if getattr(self, "voting_", None) != "hard":
            return Aggregation("mean")
        return Aggregation("mean", transform=above_half if is_multilabel(self.classes_) else vote)

    # Out of the bag.

    def _start_out_of_bag(self, run: Run) -> OutOfBagScores | None:
        checksum = rows_checksum(run.data, run.present)
        self.rows_checksum_ = checksum if getattr(self, "rows_checksum_", checksum) == checksum else -1
        for name in ("oob_score_", "oob_prediction_", "oob_decision_function_"):
            vars(self).pop(name, None)
        if not self.oob_score:
            return None
        if self.rows_checksum_ != checksum:
            raise ValueError("oob_score needs every warm start to be on the same rows, in the same order.")
        if self.bags_[0].counts() is None:
            raise ValueError(
                "oob_score needs rows that are left out: set bootstrap=True, or max_samples below 1."
            )
        return OutOfBagScores(run.data, run.n_outputs)

    def evaluate_member(self, run: Run, turn: Turn, member: Member) -> tuple[np.ndarray, np.ndarray] | None:
        rows = self.bags_[turn.index].left_out(run.data) if self.oob_score else None
        if rows is None:
            return None
        output, transform = member.output(run.data.take(rows)), self.aggregation.transform
        return rows, output if transform is None else transform(output)

    def update(
        self, run: Run[OutOfBagScores], output: tuple[np.ndarray, np.ndarray] | None, weight: float
    ) -> None:
        if output is not None:
            run.state.add(*output)

    def finish(self, run: Run[OutOfBagScores]) -> None:
        super().finish(run)
        if self.oob_score:
            self.oob_score_ = run.state.score(self.oob_score if callable(self.oob_score) else None)
            if run.data.fitted_classes is None:
                self.oob_prediction_ = flat(run.state.means(run.present))
            else:
                self.oob_decision_function_ = run.state.means(run.present)

    def oob_permutation_importance(
        self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None, *, n_repeats: int = 1,
        random_state: Seed = 0,
    ) -> Bunch:  # fmt: skip
        """How much worse each member does on the rows that it did not draw, when one feature is shuffled.

        Pass what `fit` was given: the model keeps no training rows. The loss is the error rate, or the mean
        squared error. The result has `importances` (n_features, n_members), and their `importances_mean` and
        `importances_std` over the members. A member that drew every row is left out.
        """
        self._check_fitted()
        for name, value, allowed in (
            ("n_repeats", n_repeats, integer(1)),
            ("random_state", random_state, SEED),
        ):
            if not allowed.accepts(value):
                raise ValueError(f"{name} must be {allowed.description}, not {value!r}.")
        data, present = self.read_training(X, y, sample_weight)
        if rows_checksum(data, present) != self.rows_checksum_:
            raise ValueError(
                "Out-of-bag importances need the rows that all members were fitted on, in the same order and "
                "with the same weights. For other rows, use sklearn.inspection.permutation_importance."
            )
        with threads(self.n_jobs):
            members, seed = self.committee_.members, draw_seed(random_state)
            return permutation_importances(members, self.bags_, data, n_repeats, seed)


@estimator_class
class BaggingClassifier(Classifier, Bagging):
    """Bagging (Breiman, 1996): each member learns from its own draw of rows, and all have an equal vote.

    class_weight : "balanced", or a weight for each label. It multiplies the rows' weights. With
        "balanced_subsample", the classes weigh the same within each member's own draw.
    voting : "soft" averages the members' probabilities, and "hard" counts their labels.
    oob_decision_function_ : each training row's out-of-bag probabilities, or NaN if every member drew it.

    >>> X, y = [[0], [1], [2], [7], [8], [9]], ["low"] * 3 + ["high"] * 3
    >>> BaggingClassifier(random_state=0).fit(X, y).predict([[1], [8]])
    array(['low', 'high'], dtype='<U4')
    """

    voting: Literal["soft", "hard"] = setting(default="soft", allowed=one_of("soft", "hard"))
    class_weight: ClassWeight | Literal["balanced_subsample"] = setting(
        default=None, allowed=CLASS_WEIGHT | one_of("balanced_subsample")
    )
    voting_: str = fitted()

    is_distributable = True

    def choose_learner(self, data: Data) -> Learner:
        return DecisionTreeClassifier()

    def start(self, run: Run) -> None:
        learner = self.estimator_
        if (
            is_multilabel(self.classes_)
            and hasattr(learner, "__sklearn_tags__")
            and not takes_several_outputs(learner)
        ):
            raise ValueError(
                f"y has several labels, and {type(learner).__name__} takes only one. Wrap it in "
                "sklearn.multiclass.OneVsRestClassifier."
            )
        self.voting_ = self.voting
        super().start(run)

    def predict_proba(self, X: Table) -> np.ndarray | list[np.ndarray]:  # type: ignore[override]
        """The probability of each of `classes_`. With several labels, a list of such a table for each."""
        probabilities = super().predict_proba(X)
        return as_tables(self.classes_, probabilities)

    def staged_predict_proba(self, X: Table) -> Iterator[np.ndarray | list[np.ndarray]]:
        """The probabilities after each round."""
        return (as_tables(self.classes_, stage) for stage in super().staged_predict_proba(X))

    def __sklearn_tags__(self) -> Tags:
        return with_several_labels(super().__sklearn_tags__())

    def validator(self) -> InputValidator:
        if self.class_weight == "balanced_subsample":  # `next_task` applies it.
            return attrs.evolve(super().validator(), class_weight=None)
        return super().validator()

    def next_task(self, run: Run, turn: Turn) -> Task:
        task = super().next_task(run, turn)
        return balanced(task) if self.class_weight == "balanced_subsample" else task

    def _has_scores(self) -> bool:
        learner = getattr(self, "estimator_", getattr(self, "estimator", None))
        has_labels = hasattr(self, "classes_") and is_multilabel(self.classes_)
        return self.aggregation.rule == "sum" or (hasattr(learner, "decision_function") and not has_labels)

    @available_if(_has_scores)
    def decision_function(self, X: Table) -> np.ndarray:
        """The mean of the members' own `decision_function`."""
        if self.aggregation.rule == "sum":
            return super().decision_function(X)
        data, members = self.read(X), self.committee_.members
        scorers = [attrs.evolve(m, gives_scores=True) if isinstance(m, AdaptedMember) else m for m in members]
        with threads(self.n_jobs):
            scores = sum((member.output(data) for member in scorers), np.zeros(1)) / len(members)
        return (scores[:, 1] - scores[:, 0]) / 2 if scores.shape[1] == 2 else scores


@estimator_class
class BaggingRegressor(Regressor, Bagging):
    """Bagging (Breiman, 1996): the mean of members that each learn from their own draw of rows.

    It takes one target or several.

    oob_prediction_ : each training row's out-of-bag prediction, or NaN if every member drew it.

    >>> X, y = [[i] for i in range(40)], [0] * 20 + [10] * 20
    >>> BaggingRegressor(random_state=0).fit(X, y).predict([[5], [35]])
    array([ 0., 10.])
    """

    is_distributable = True

    def choose_learner(self, data: Data) -> Learner:
        return DecisionTreeRegressor()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
