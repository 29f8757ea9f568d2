"""Stacking: a final learner finds how to combine different learners, from their held-out predictions."""

import itertools
from typing import Any, Self

import attrs
import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag

from ensemble_kit.core import Aggregation, Ballot, Classifier, Regressor, Run, Turn, estimator_class
from ensemble_kit.core.adapter import Adapter, adapt_fitted
from ensemble_kit.core.exporting import OnnxTable, Tensor
from ensemble_kit.core.loops import spread_turns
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
from ensemble_kit.core.splitting import Split, checked_groups, folds_of
from ensemble_kit.data.containers import Table, prepend_columns
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.schema import Column, Schema
from ensemble_kit.ensembles.named import NamedEnsemble
from ensemble_kit.learners import Encoded, LinearRegressor
from ensemble_kit.protocols import Member, Task

_LEAST_PROBABILITY = 1e-7


def _with_scores(member: Member) -> Member:
    learner = getattr(member, "learner", None)
    if hasattr(learner, "decision_function") and not hasattr(learner, "predict_proba"):
        return attrs.evolve(member, gives_scores=True)  # type: ignore[misc]
    return member


@estimator_class
class Stacking(NamedEnsemble):
    """Stacked generalisation (Wolpert, 1992). Besides `NamedEnsemble`'s settings:

    final_estimator : learns from the members' held-out probabilities or values. A classifier that has no
        probabilities gives its `decision_function`, or else its labels, one-hot.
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

    aggregation = Aggregation("learned")

    def fit(
        self,
        X: Table,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn from a table. With `groups`, a group's rows stay in one fold."""
        with self.fitting() as draft:
            draft.learn(*draft.read_training(X, y, sample_weight, groups=groups))
        return self

    def start(self, run: Run[list[Split]]) -> None:
        super().start(run)
        self.passthrough_ = self.passthrough
        groups = checked_groups(run.data.row_arrays.get("groups"))
        run.state = [] if self._is_prefit else folds_of(self.cv, run.data, groups, run.present)

    @property
    def _is_prefit(self) -> bool:
        return isinstance(self.cv, str) and self.cv == "prefit"

    def fit_member(self, run: Run, turn: Turn, out: np.ndarray | None) -> Member:
        if self._is_prefit:
            return _with_scores(adapt_fitted(self._named()[self.names_[turn.index]], run.data))
        return super().fit_member(run, turn, out)

    def fit_named(self, data: Data, turn: Turn, task: Task) -> Member:
        return _with_scores(super().fit_named(data, turn, task))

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
        learner = self.final_estimator
        if learner is None:
            learner = self._default_final(run.members, outputs)
        self.check_kind(learner)
        stacked = self._stack(data, outputs)
        task = Task.of(stacked, seed=Turn(self.seed_, -1).seed)
        self.final_member_ = Adapter(learner, keeps_seed=True).prepare(stacked).fit_member(task)

    def _default_final(self, members: list[Member], outputs: np.ndarray) -> Any:
        raise NotImplementedError

    def _features(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def _stack(self, data: Data, outputs: np.ndarray) -> Data:
        """What the final learner sees."""
        outputs = self._features(outputs)
        width = outputs.shape[1] // len(self.names_)
        names = [f"{name}__{position}" for name in self.names_ for position in range(width)]
        X = prepend_columns(data.X, outputs, names) if self.passthrough_ else outputs
        columns = (*map(Column, names), *(data.schema.columns if self.passthrough_ else ()))
        return Data(X, Schema(columns, has_names=False), data.y, data.classes, data.weights)

    def aggregate(self, ballot: Ballot) -> np.ndarray:
        return self.final_member_.output(self._stack(ballot.data, ballot.side_by_side()))

    def write_onnx(self, table: OnnxTable) -> Tensor:
        features = self._write_features(table, table.side_by_side(self.committee_.members))
        return table.after(features, keeps_columns=self.passthrough_).output(self.final_member_)

    def _write_features(self, table: OnnxTable, outputs: Tensor) -> Tensor:
        return outputs

    @property
    def final_estimator_(self) -> Any:
        self._check_fitted()
        return self.final_member_.learner


@estimator_class
class StackingClassifier(Classifier, Stacking):
    """See `Stacking`. The default final learner is a logistic regression on the members' log-odds."""

    class_weight: Any = setting(default=None, allowed=CLASS_WEIGHT)

    #: For each member, the least probability that is taken at its word; 0 for one that gives scores.
    #: Without this attribute, the final learner sees the probabilities themselves.
    probability_floors_: np.ndarray = fitted()

    def _features(self, outputs: np.ndarray) -> np.ndarray:
        by_member = np.array(outputs, order="C").reshape(len(outputs), len(self.names_), -1)
        for member, floor in enumerate(getattr(self, "probability_floors_", ())):
            if floor:
                logs = np.log(np.maximum(by_member[:, member], floor))
                is_binary = logs.shape[1] == 2
                by_member[:, member] = logs - (logs[:, :1] if is_binary else logs.mean(axis=1, keepdims=True))
        if by_member.shape[2] == 2:  # The first class adds nothing.
            return np.ascontiguousarray(by_member[:, :, 1])
        return by_member.reshape(len(outputs), -1)

    def _write_features(self, table: OnnxTable, outputs: Tensor) -> Tensor:
        """`_features` is linear in the logarithms, so a matrix does the rest."""
        k = len(self.classes_)
        floors = getattr(self, "probability_floors_", np.zeros(len(self.names_)))
        logs = table.apply("Log", table.apply("Max", outputs.name, floors.repeat(k)))
        values = table.apply("Where", floors.repeat(k) > 0, logs, outputs.name)
        centring = np.eye(k) - (np.eye(k)[:, :1] if k == 2 else 1 / k)
        matrix = block_diag(*((centring if floor else np.eye(k))[:, int(k == 2) :] for floor in floors))
        return Tensor(table.apply("MatMul", values, matrix), matrix.shape[1])

    def _default_final(self, members: list[Member], outputs: np.ndarray) -> Any:
        from ensemble_kit.learners.logistic import SteadyLogisticRegression

        # A forest's 0 only means less than one tree's vote, so it counts as half of the member's least step.
        self.probability_floors_ = np.array(
            [
                0.0
                if getattr(member, "gives_scores", False)
                else np.clip(output[output > 0].min(initial=1) / 2, _LEAST_PROBABILITY, 0.01)
                for member, output in zip(members, np.hsplit(outputs, len(members)), strict=True)
            ]
        )
        if not self.passthrough:
            return SteadyLogisticRegression(len(members))
        return Encoded(SteadyLogisticRegression(len(members), self._features(outputs).std(axis=0)))


@estimator_class
class StackingRegressor(Regressor, Stacking):
    """See `Stacking`. The default final learner is a lightly penalised `LinearRegressor`."""

    def _default_final(self, members: list[Member], outputs: np.ndarray) -> Any:
        return LinearRegressor(l2_regularization=0.1)
