"""`Ensemble`: the machinery that every algorithm shares, and the hooks in which they differ."""

import contextlib
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import get_tags

from ensemble_kit.core.adapter import as_fast
from ensemble_kit.core.aggregation import Ballot, Committee
from ensemble_kit.core.estimator import Estimator, estimator_class
from ensemble_kit.core.explaining import Explainable
from ensemble_kit.core.learner_settings import fresh_copy, kind_of
from ensemble_kit.core.loops import independent_steps, sequential_steps
from ensemble_kit.core.members import as_estimator
from ensemble_kit.core.prediction import margins
from ensemble_kit.core.progress import progress_bar
from ensemble_kit.core.run import Round, Run, Turn
from ensemble_kit.core.settings import (
    BOOLEAN,
    COLLECTION,
    JOBS,
    LEARNER,
    NONE,
    SEED,
    draw_seed,
    fitted,
    having,
    integer,
    setting,
)
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.validation import Intake
from ensemble_kit.parallel import threads
from ensemble_kit.protocols import Member, Task


@estimator_class
class Ensemble(Explainable, Estimator):
    """The base of every ensemble. A subclass adds `Classifier` or `Regressor`, and answers three questions.

    - What does each member learn from? `next_task`.
    - How much say does it get, and what does it change for the next? `vote` and `update`.
    - How do the members combine? `aggregate`.

    Hooks run on a private copy of the ensemble, so they may set fitted attributes on `self`.

    Parameters
    ----------
    estimator : the learner that each member is a copy of; None for the algorithm's own.
    n_estimators : how many members to fit.
    warm_start : keep the members of the last fit, and add more up to `n_estimators`.
    random_state : one seed gives the same bits for any `n_jobs`.
    n_jobs : threads; None for the cores that this process may use, -2 for all but one.
    verbose : show a progress bar.
    categorical_features : names, positions or a mask of the columns whose numbers are category codes.
    callback : called with a `Round` after each member. It ends the fit by returning True.
    """

    estimator: Any = setting(default=None, allowed=NONE | LEARNER, kw_only=False)
    n_estimators: Any = setting(default=100, allowed=integer(1))
    warm_start: bool = setting(default=False, allowed=BOOLEAN)
    random_state: Any = setting(default=None, allowed=SEED)
    n_jobs: int | None = setting(default=None, allowed=JOBS)
    verbose: int = setting(default=0, allowed=BOOLEAN | integer(0))
    categorical_features: Any = setting(default=None, allowed=NONE | COLLECTION)
    callback: Callable[[Round], Any] | None = setting(
        default=None, allowed=NONE | having("a function", "__call__")
    )

    estimator_: Any = fitted()
    committee_: Committee = fitted()
    history_: dict[str, np.ndarray] = fitted()
    seed_: int = fitted()

    #: Whether each member depends on the ones before it. If not, members are fitted in parallel.
    sequential: ClassVar[bool] = False
    #: Whether members learn the gradient of a loss, and so are regressors even in a classifier.
    learns_gradients: ClassVar[bool] = False
    #: Whether the first few members make a model of their own, as `staged_predict` needs.
    has_stages: ClassVar[bool] = True

    # The hooks, in the order in which `fit` calls them.

    def choose_learner(self, data: Data) -> Any:
        """The learner to use if `estimator` is None."""
        raise ValueError(f"{type(self).__name__} has no learner of its own: pass one as `estimator`.")

    def start(self, run: Run) -> None:
        """Set up, before the first round."""

    def next_task(self, run: Run, turn: Turn) -> Task:
        """What the next member is to learn. Take any randomness from `turn`."""
        return Task.of(run.data, run.sample_weight, seed=turn.seed)

    def fit_member(self, run: Run, turn: Turn, out: np.ndarray | None) -> Member:
        return run.trainer.fit_member(self.next_task(run, turn), out)

    def hold_out(self, run: Run, turn: Turn, member: Member) -> Any:
        """For independent members: work to do on the member's thread. `vote` and `update` get the result."""

    def vote(self, run: Run, output: Any) -> float | None:
        """The member's weight. In a sequence, `output` is for the training rows, and None tries again."""
        return 1.0

    def update(self, run: Run, output: Any, weight: float) -> None:
        """Take the member in. A warm start repeats this for the members that it keeps."""

    def finish(self, run: Run) -> None:
        """Wrap up, after the last round."""

    def aggregate(self, ballot: Ballot) -> np.ndarray:
        """(n, k) the members' combined scores. Read fitted attributes only: settings may have changed."""
        return ballot.mean()

    # The machinery.

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from a table. Weights are relative, and a row of weight 0 is an absent row."""
        return self._fit(X, y, sample_weight)

    def _fit(self, X: Any, y: Any, sample_weight: Any, state: Any = None) -> Self:
        is_warm = getattr(self, "warm_start", False) and self.__sklearn_is_fitted__()
        with self._draft(keep_fitted=is_warm) as draft, threads(self.n_jobs):
            data, present = draft._intake().read(X, y, sample_weight)
            draft._learn(data, present, state)
        return self

    def _intake(self) -> Intake:
        learner = getattr(self, "estimator", None)
        return Intake(
            owner=type(self).__name__,
            is_classifier=is_classifier(self),
            multi_output=get_tags(self).target_tags.multi_output,
            categorical_features=self.categorical_features,
            learners_categorical_features=getattr(learner, "categorical_features", None),
            class_weight=getattr(self, "class_weight", None),
            schema=getattr(self, "schema_", None),
            classes=getattr(self, "classes_", None),
        )

    def _learn(self, data: Data, present: np.ndarray, state: Any = None) -> None:
        if not self.__sklearn_is_fitted__():
            self._remember(data.schema, data.classes)
            self.seed_, self.committee_ = draw_seed(self.random_state), Committee((), np.empty(0))
        run = Run(data, present, self._fast_learner(data), getattr(self, "n_estimators", 0), state=state)
        run.n_outputs = data.y[0].size if data.classes is None else len(data.classes)
        self.start(run)
        n_kept = len(self.committee_.members)
        if run.n_rounds < n_kept:
            raise ValueError(
                f"n_estimators={run.n_rounds} is fewer than the {n_kept} members that warm_start keeps."
            )
        steps = (sequential_steps if self.sequential else independent_steps)(self, run)
        with (
            contextlib.closing(steps),
            progress_bar(type(self).__name__, run.n_rounds, bool(self.verbose)) as show,
        ):
            for member, weight, output in steps:
                index, going_in = len(run.members), run.sample_weight
                if self.callback is not None and going_in is not None:
                    going_in = going_in / going_in.sum()
                run.members.append(member)
                run.weights.append(weight)
                run.metrics = {"weight": weight}
                self.update(run, output, weight)
                run.history.append(run.metrics)
                show(run.metrics)
                if (
                    self.callback is not None
                    and index >= n_kept
                    and self.callback(self._round(run, going_in))
                ):
                    break
                if run.finished and index + 1 >= n_kept:
                    break
        self.finish(run)
        if not run.members:
            raise ValueError(f"{type(self).__name__} accepted no member.")
        self.committee_ = Committee(tuple(run.members), np.array(run.weights, dtype=float))
        self.history_ = {
            name: np.array([row.get(name, np.nan) for row in run.history]) for name in run.history[-1]
        }

    def _fast_learner(self, data: Data) -> Any:
        given = getattr(self, "estimator", None)
        learner = self.choose_learner(data) if given is None else fresh_copy(given)
        self.check_kind(learner)
        if self.committee_.members and type(learner) is not type(self.estimator_):
            raise ValueError("warm_start cannot add members of another kind of learner.")
        self.estimator_ = learner
        return None if learner is None else as_fast(learner)

    def check_kind(self, learner: Any) -> None:
        needed = "classifier" if is_classifier(self) and not self.learns_gradients else "regressor"
        if kind_of(learner) == {"classifier": "regressor", "regressor": "classifier"}[needed]:
            reason = "its members learn a gradient, so it" if self.learns_gradients else "it"
            raise ValueError(
                f"{type(self).__name__} was given {type(learner).__name__}, a {kind_of(learner)}, but "
                f"{reason} needs a {needed}, such as DecisionTree{needed.title()}."
                + " To boost a classifier, use AdaBoostClassifier."
                * self.learns_gradients
            )

    def learner_name(self, index: int) -> str:
        return type(self.estimator_).__name__

    def _round(self, run: Run, sample_weight: np.ndarray | None) -> Round:
        member, index = run.members[-1], len(run.members) - 1
        return Round(
            index=index,
            weight=run.weights[-1],
            metrics=dict(run.metrics),
            sample_weight=sample_weight,
            scores=margins(run.scores) if self.sequential and run.scores is not None else None,
            estimator=lambda: self._as_estimator(member),
            predictions=lambda: self._as_estimator(member).predict(run.data.X),
        )

    def _as_estimator(self, member: Member) -> Any:
        classes = None if self.learns_gradients else getattr(self, "classes_", None)
        return as_estimator(as_fast(self.estimator_), member, self.schema_, classes)

    @property
    def estimators_(self) -> list[Any]:
        """The members, one for each round. Each predicts from the user's own `X`."""
        self._check_fitted()
        shown = vars(self.committee_)
        if "_estimators" not in shown:
            shown["_estimators"] = list(map(self._as_estimator, self.committee_.members))
        return shown["_estimators"]

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the members' gains. As in scikit-learn, gradient boosting adds gains up,
        and the others average each member's shares by its weight."""
        self._check_fitted()
        total = np.zeros(self.n_features_in_)
        for member, weight in zip(self.committee_.members, self.committee_.weights, strict=True):
            gains = member.importances(self.n_features_in_)
            total += weight * gains / (1 if self.learns_gradients else gains.sum() or 1)
        return total / (total.sum() or 1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        with contextlib.suppress(AttributeError):  # No learner, or one without tags.
            theirs = get_tags(self.estimator).input_tags
            tags.input_tags.allow_nan, tags.input_tags.sparse = theirs.allow_nan, theirs.sparse
        return tags
