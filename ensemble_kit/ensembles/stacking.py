"""Stacking: a final learner finds how to combine different learners, from their held-out predictions."""

import itertools
from typing import Any

import numpy as np

from ensemble_kit.core import Ballot, Classifier, Regressor, Run, Turn, estimator_class
from ensemble_kit.core.adapter import Adapter, adapt_fitted
from ensemble_kit.core.loops import spread_turns
from ensemble_kit.core.named import NamedEnsemble
from ensemble_kit.core.settings import (
    BOOLEAN,
    CLASS_WEIGHT,
    LEARNER,
    NONE,
    fitted,
    having,
    integer,
    setting,
)
from ensemble_kit.core.splitting import folds_of, present_groups
from ensemble_kit.data.containers import prepend_columns
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.schema import Column, Schema
from ensemble_kit.learners import Encoded, LinearRegressor
from ensemble_kit.protocols import Member, Task


@estimator_class
class Stacking(NamedEnsemble):
    """Stacked generalisation (Wolpert, 1992). Besides `NamedEnsemble`'s settings:

    final_estimator : learns from the members' held-out probabilities or values.
    cv : a number of folds, a splitter, or (train, test) pairs. Rows that no fold tests, as in a time-series
        split, are not shown to the final learner. "prefit" takes members fitted already, on other rows.
    passthrough : also show the final learner the columns of `X`.
    """

    final_estimator: Any = setting(default=None, allowed=NONE | LEARNER)
    cv: Any = setting(
        default=5, allowed=NONE | integer(2) | having("a splitter", "split") | having("pairs", "__iter__")
    )
    passthrough: bool = setting(default=False, allowed=BOOLEAN)

    passthrough_: bool = fitted()
    final_member_: Any = fitted()

    has_stages = False  # The final learner needs every member.

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Any:
        """Learn from a table. With `groups`, a group's rows stay in one fold."""
        return self._fit(X, y, sample_weight, groups)

    def start(self, run: Run) -> None:
        super().start(run)
        self.passthrough_ = self.passthrough
        groups = present_groups(run.state, run.present)
        run.state = None if self._is_prefit else folds_of(self.cv, run.data, groups, run.present)

    @property
    def _is_prefit(self) -> bool:
        return isinstance(self.cv, str) and self.cv == "prefit"

    def fit_member(self, run: Run, turn: Turn, out: np.ndarray | None) -> Member:
        if self._is_prefit:
            return adapt_fitted(self._named()[self.names_[turn.index]], run.data)
        return super().fit_member(run, turn, out)

    def _fold_output(self, run: Run, turn: Turn, fold: int) -> np.ndarray:
        training, testing = map(run.data.take, run.state[fold])
        return self.fit_named(training, turn, Task.of(training, seed=turn.seed)).output(testing)

    def finish(self, run: Run) -> None:
        super().finish(run)
        data = run.data
        if self._is_prefit:
            outputs = np.hstack([member.output(data) for member in run.members])
        else:
            turns, folds = (
                [Turn(self.seed_, index) for index in range(len(run.members))],
                range(len(run.state)),
            )
            found = iter(
                list(spread_turns(Stacking._fold_output, self, run, [*itertools.product(turns, folds)]))
            )
            outputs = np.hstack([np.vstack([next(found) for _ in folds]) for _ in turns])
            tested = np.concatenate([testing for _, testing in run.state])
            order = np.argsort(tested, kind="stable")
            data, outputs = data.take(tested[order]), outputs[order]
        learner = self._default_final() if self.final_estimator is None else self.final_estimator
        self.check_kind(learner)
        stacked = self._stack(data, outputs)
        task = Task.of(stacked, seed=Turn(self.seed_, -1).seed)
        self.final_member_ = Adapter(learner, keeps_seed=True).prepare(stacked).fit_member(task)

    def _default_final(self) -> Any:
        raise NotImplementedError

    def _stack(self, data: Data, outputs: np.ndarray) -> Data:
        """What the final learner sees."""
        if len(getattr(self, "classes_", ())) == 2:
            outputs = np.ascontiguousarray(outputs[:, 1::2])  # The first class's probability adds nothing.
        width = outputs.shape[1] // len(self.names_)
        names = [f"{name}__{position}" for name in self.names_ for position in range(width)]
        X = prepend_columns(data.X, outputs, names) if self.passthrough_ else outputs
        columns = (*map(Column, names), *(data.schema.columns if self.passthrough_ else ()))
        return Data(X, Schema(columns, has_names=False), data.y, data.classes, data.weights)

    def aggregate(self, ballot: Ballot) -> np.ndarray:
        return self.final_member_.output(self._stack(ballot.data, ballot.side_by_side()))

    @property
    def final_estimator_(self) -> Any:
        self._check_fitted()
        return self.final_member_.learner


@estimator_class
class StackingClassifier(Classifier, Stacking):
    """See `Stacking`. The default final learner is logistic regression."""

    class_weight: Any = setting(default=None, allowed=CLASS_WEIGHT)

    def _default_final(self) -> Any:
        from ensemble_kit.learners.logistic import SteadyLogisticRegression

        learner = SteadyLogisticRegression(max_iter=1000)
        return Encoded(learner) if self.passthrough else learner


@estimator_class
class StackingRegressor(Regressor, Stacking):
    """See `Stacking`. The default final learner is a lightly penalised `LinearRegressor`."""

    def _default_final(self) -> Any:
        return LinearRegressor(l2_regularization=0.1)
