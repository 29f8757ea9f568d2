"""`Ensemble`: the machinery that every algorithm shares, and the hooks in which they differ."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal, Self

import attrs
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from ensemble_kit.core.adapter import as_fast
from ensemble_kit.core.aggregation import Aggregation
from ensemble_kit.core.committee import Ballot, Committee
from ensemble_kit.core.estimator import Estimator, estimator_class, takes_several_outputs
from ensemble_kit.core.explaining import Explainable
from ensemble_kit.core.learner_settings import fresh_copy, kind_of
from ensemble_kit.core.loops import add_members
from ensemble_kit.core.members import as_estimator
from ensemble_kit.core.run import Round, Run, Turn
from ensemble_kit.core.scoring import default_metric
from ensemble_kit.core.settings import (
    BOOLEAN,
    COLLECTION,
    JOBS,
    LEARNER,
    NONE,
    SEED,
    Columns,
    Seed,
    draw_seed,
    fitted,
    having,
    integer,
    setting,
)
from ensemble_kit.core.tasks import fit_task
from ensemble_kit.core.validation import Validation
from ensemble_kit.data.containers import Table
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.validation import InputValidator
from ensemble_kit.jit.parallel import threads
from ensemble_kit.losses.adapter import flat
from ensemble_kit.protocols import FastLearner, Learner, Member, Task

if_staged = available_if(lambda self: self.aggregation.rule != "learned")


@estimator_class
class Ensemble(Explainable, Estimator):
    """The base of every ensemble. A subclass adds `Classifier` or `Regressor`, and answers three questions.

    - What does each member learn from? `next_task`.
    - How much say does it get, and what does it change for the next? `vote` and `update`.
    - How do the members combine? `aggregation`.

    Hooks run on a private copy of the ensemble, so they may set fitted attributes on `self`.

    estimator : the learner that each member is a copy of; None for the algorithm's own.
    n_estimators : how many members to fit.
    warm_start : keep the members of the last fit, and add more up to `n_estimators`.
    n_jobs : threads; None for the cores that this process may use, -2 for all but one.
    verbose : show a progress bar.
    callback : called with a `Round` after each member. It ends the fit by returning True.
    estimators_ : the members, one for each round. Each predicts from your own `X`.
    feature_importances_ : each feature's share of the gain, if the members have importances.
    history_ : a dict of arrays with a value for each round: "weight", and any losses and errors.
    seed_ : the seed that was used. Pass it as `random_state` to repeat an unseeded fit.
    """

    estimator: Learner | None = setting(default=None, allowed=NONE | LEARNER, kw_only=False)
    n_estimators: int = setting(default=100, allowed=integer(1))
    warm_start: bool = setting(default=False, allowed=BOOLEAN)
    random_state: Seed = setting(default=None, allowed=SEED)
    n_jobs: int | None = setting(default=None, allowed=JOBS)
    verbose: int = setting(default=0, allowed=BOOLEAN | integer(0))
    categorical_features: Columns | None = setting(default=None, allowed=NONE | COLLECTION)
    callback: Callable[[Round], object] | None = setting(
        default=None, allowed=NONE | having("a function", "__call__")
    )

    estimator_: Learner = fitted()
    committee_: Committee = fitted()
    history_: dict[str, np.ndarray] = fitted()
    seed_: int = fitted()

    #: Whether each member depends on the ones before it. If not, members are fitted in parallel.
    sequential: ClassVar[bool] = False
    #: "regressor" if members learn numbers, such as residuals, even in a classifier.
    learner_kind: ClassVar[Literal["regressor"] | None] = None

    # The hooks, in the order in which `fit` calls them.

    def read_training(
        self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None, *, like: Data | None = None,
        **row_arrays: ArrayLike | None,
    ) -> tuple[Data, np.ndarray]:  # fmt: skip
        """The checked rows, and a mask of those present. Validation rows must be `like` the training rows."""
        reader = self.validator()
        if like is not None:
            reader = attrs.evolve(
                reader, schema=like.schema, classes=like.fitted_classes, target_shape=like.y.shape[1:]
            )
        return reader.read(X, y, sample_weight, **row_arrays)

    def plan(self, run: Run) -> None:
        """Settle the rounds, and which rows train and which validate."""

    def choose_learner(self, data: Data) -> Learner:
        """The learner to use if `estimator` is None."""
        raise ValueError(f"{type(self).__name__} has no learner of its own: pass one as `estimator`.")

    def start(self, run: Run) -> None:
        """Set up, before the first round."""

    def next_task(self, run: Run, turn: Turn) -> Task:
        """What the next member is to learn. Take any randomness from `turn`."""
        return Task.of(run.data, run.sample_weight, seed=turn.seed)

    def fit_member(self, run: Run, turn: Turn, out: np.ndarray | None) -> Member:
        """Fit a member to `next_task`, and write its output for the training rows to `out`."""
        return fit_task(run.trainer, run.data, self.next_task(run, turn), out)

    def evaluate_member(self, run: Run, turn: Turn, member: Member) -> Any:
        """For independent members: work to do on the member's thread. `vote` and `update` get the result."""

    def vote(self, run: Run, output: Any) -> float | None:
        """The member's weight. In a sequence, `output` is for the training rows, and None tries again."""
        return 1.0

    def update(self, run: Run, output: Any, weight: float) -> None:
        """Take the member in. A warm start repeats this for the members that it keeps."""

    def validation_loss(self, run: Run, data: Data) -> Callable[[np.ndarray], float]:
        """The mean loss of validation rows, as a function of their scores: half the squared error."""

        def loss(scores: np.ndarray) -> float:
            errors = self.aggregation.predictions(scores) - data.targets
            return float(np.average(np.square(errors).sum(axis=1), weights=data.weights)) / 2

        return loss

    def validation_metric(self, run: Run, data: Data) -> Callable[[np.ndarray], float] | None:
        """A measure of some rows' scores, higher for better, that replaces the loss in stopping."""
        return None

    def finish(self, run: Run) -> None:
        """Wrap up, after the last round."""

    @property
    def aggregation(self) -> Aggregation:
        """How the members combine. Once fitted, read only fitted attributes: settings may change."""
        return Aggregation("mean")

    def aggregate(self, ballot: Ballot) -> np.ndarray:
        """(n, k) the combined scores. Override it only for a rule that `aggregation` cannot state."""
        return self.aggregation.scores(ballot)

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        """What `predict` returns for the combined scores."""
        return flat(self.aggregation.predictions(scores))

    # Fitting.

    def fit(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from a table. Weights are relative, and a row of weight 0 is an absent row."""
        with self.fitting() as draft:
            draft.learn(*draft.read_training(X, y, sample_weight))
        return self

    @contextlib.contextmanager
    def fitting(self) -> Iterator[Self]:
        """A copy on which to call `read_training` and `learn`. It replaces this model if they succeed."""
        is_warm = getattr(self, "warm_start", False) and self.__sklearn_is_fitted__()
        with self.draft(keep_fitted=is_warm) as draft, threads(self.n_jobs):
            yield draft

    def learn(self, data: Data, present: np.ndarray | None = None, validation: Data | None = None) -> None:
        """Fit on checked rows."""
        if not self.__sklearn_is_fitted__():
            self._remember(data.schema, data.fitted_classes)
            self.seed_, self.committee_ = draw_seed(self.random_state), Committee((), np.empty(0))
        run: Run = Run(
            data,
            present=np.ones(len(data), dtype=bool) if present is None else present,
            n_rounds=getattr(self, "n_estimators", 0),
            n_outputs=data.y[0].size if data.classes is None else len(data.classes),
            validation=None if validation is None else Validation(validation),
        )
        self.plan(run)
        run.learner = self.fast_learner(run.data)
        self.start(run)
        add_members(self, run)
        self.finish(run)
        if not run.members:
            raise ValueError(f"{type(self).__name__} accepted no member.")
        run.note_reweightings()
        self.committee_ = run.committee()
        self.history_ = {
            name: np.array([row.get(name, np.nan) for row in run.history]) for name in run.history[-1]
        }

    def validator(self) -> InputValidator:
        learner = getattr(self, "estimator", None)
        return InputValidator(
            owner=type(self).__name__,
            is_classifier=is_classifier(self),
            multi_output=takes_several_outputs(self),
            categorical_features=self.categorical_features,
            learners_categorical_features=getattr(learner, "categorical_features", None),
            class_weight=getattr(self, "class_weight", None),
            schema=getattr(self, "schema_", None),
            classes=getattr(self, "classes_", None),
        )

    def fast_learner(self, data: Data) -> FastLearner | None:
        """Settle `estimator_`, and lift it to the fast protocol."""
        given = getattr(self, "estimator", None)
        learner = self.choose_learner(data) if given is None else fresh_copy(given)
        self.check_kind(learner)
        if self.committee_.members and type(learner) is not type(self.estimator_):
            raise ValueError("warm_start cannot add members of another kind of learner.")
        self.estimator_ = learner
        return as_fast(learner, regresses=self.learner_kind == "regressor")

    def check_kind(self, learner: Learner) -> None:
        needed = self.learner_kind or ("classifier" if is_classifier(self) else "regressor")
        if kind_of(learner) == {"classifier": "regressor", "regressor": "classifier"}[needed]:
            advice = " To boost a classifier, use AdaBoostClassifier." if self.learner_kind else ""
            raise ValueError(
                f"{type(self).__name__} was given {type(learner).__name__}, a {kind_of(learner)}, but "
                f"it needs a {needed}, such as DecisionTree{needed.title()}.{advice}"
            )

    def learner_name(self, index: int) -> str:
        return type(self.estimator_).__name__

    # Predicting.

    def raw_scores(self, X: Table) -> np.ndarray:
        """(n, k) the members' combined scores, before any link."""
        data = self.read(X)
        return self._combine(Ballot(self.committee_, data))

    @if_staged
    def staged_raw_scores(self, X: Table) -> Iterator[np.ndarray]:
        """`raw_scores` after each round."""
        data = self.read(X)
        return map(self._combine, Ballot(self.committee_, data).stages())

    def combination(self) -> tuple[Committee, Aggregation]:
        """The fitted members, and how they combine."""
        self._check_fitted()
        return self.committee_, self.aggregation

    def _combine(self, ballot: Ballot) -> np.ndarray:
        with threads(self.n_jobs):
            return self.aggregate(ballot)

    def predict(self, X: Table) -> np.ndarray:
        """The label or value for each row."""
        return self.predictions(self.raw_scores(X))

    @if_staged
    def staged_predict(self, X: Table) -> Iterator[np.ndarray]:
        """The predictions after each round."""
        return map(self.predictions, self.staged_raw_scores(X))

    @if_staged
    def staged_score(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Iterator[float]:
        """Accuracy or R² after each round."""
        return map(default_metric(self, X, y, sample_weight), self.staged_predict(X))

    # The members.

    def as_estimator(self, member: Member) -> Any:
        """What `estimators_` shows for a member."""
        classes = None if self.learner_kind else getattr(self, "classes_", None)
        return as_estimator(as_fast(self.estimator_), member, self.schema_, classes)

    @property
    def estimators_(self) -> list[Any]:
        """The members, one for each round. Each predicts from the user's own `X`."""
        self._check_fitted()
        return self.committee_.derived(
            "estimators", lambda: [*map(self.as_estimator, self.committee_.members)]
        )

    def __len__(self) -> int:
        self._check_fitted()
        return len(self.committee_.members)

    def __getitem__(self, index: int | slice) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)

    def __bool__(self) -> bool:
        """Otherwise `model or default` would ask an unfitted model for its length."""
        return True

    def __array__(self, dtype: object = None, copy: bool | None = None) -> np.ndarray:
        """To NumPy a model is one object, so that an array of models does not become one of their members."""
        holder = np.empty((), dtype=object)
        holder[()] = self
        return holder

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the members' gains. As in scikit-learn, gains add up if members add to a
        score, and otherwise each member's shares are averaged by its weight."""
        self._check_fitted()
        adds_up = self.aggregation.rule == "sum" and self.aggregation.transform is None
        total = np.zeros(self.n_features_in_)
        for member, weight in zip(self.committee_.members, self.committee_.weights, strict=True):
            gains = member.importances(self.n_features_in_)  # type: ignore[attr-defined]
            total += weight * gains / (1 if adds_up else gains.sum() or 1)
        return total / (total.sum() or 1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        with contextlib.suppress(AttributeError):  # No learner, or one without tags.
            theirs = get_tags(self.estimator).input_tags
            tags.input_tags.allow_nan, tags.input_tags.sparse = theirs.allow_nan, theirs.sparse
        return tags
