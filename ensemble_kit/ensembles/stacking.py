"""Stacking: a final learner finds how to combine different learners, from their held-out predictions."""

import itertools
from collections.abc import Sequence
from typing import Any, Literal, Self

import attrs
import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag
from sklearn.utils.metaestimators import available_if

from ensemble_kit.core import Aggregation, Ballot, Classifier, Regressor, Run, Turn, estimator_class
from ensemble_kit.core.adapter import Adapter, adapt_fitted
from ensemble_kit.core.exporting import OnnxTable, Tensor
from ensemble_kit.core.loops import spread_turns
from ensemble_kit.core.metadata import requested_names, with_metadata
from ensemble_kit.core.settings import (
    BOOLEAN,
    CLASS_WEIGHT,
    LEARNER,
    NONE,
    fitted,
    having,
    integer,
    one_of,
    setting,
)
from ensemble_kit.core.splitting import Split, checked_groups, folds_of
from ensemble_kit.data.containers import Table, prepend_columns
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.schema import Column, Schema
from ensemble_kit.ensembles.transforming import TransformingEnsemble
from ensemble_kit.learners import Encoded, LinearRegressor
from ensemble_kit.protocols import Member, Task

_LEAST_PROBABILITY = 1e-7


@estimator_class
class Stacking(TransformingEnsemble):
    """Stacked generalisation (Wolpert, 1992).

    final_estimator : learns from the members' held-out probabilities or values. A classifier that has no
        probabilities gives its `decision_function`, or else its labels, one-hot.
    cv : a number of folds, a splitter, or (train, test) pairs. Rows that no fold tests, as in a time-series
        split, are not shown to the final learner. "prefit" takes members fitted already, on other rows.
    passthrough : also show the final learner the columns of `X`.
    final_estimator_ : the fitted final learner.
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
        **metadata: Any,
    ) -> Self:
        """Learn from a table. With `groups`, a group's rows stay in one fold.

        Under scikit-learn's metadata routing, `groups` and any other arguments go to each learner that asked
        for them with `set_fit_request`, cut to the rows of its fold.
        """
        with self.fitting() as draft:
            data, present = draft.read_training(X, y, sample_weight, groups=groups)
            if "groups" in requested_names(self.given_learners()):
                metadata["groups"] = groups
            draft.learn(with_metadata(data, present, self.given_learners(), metadata), present)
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
            return self._with_method(adapt_fitted(self._named()[self.names_[turn.index]], run.data))
        return super().fit_member(run, turn, out)

    def fit_named(self, data: Data, turn: Turn, task: Task) -> Member:
        return self._with_method(super().fit_named(data, turn, task))

    def _with_method(self, member: Member) -> Member:
        """The member whose output is what the final learner is to see."""
        return member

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
    def _shown_outputs(self) -> range:
        """Which of a member's outputs `transform` gives. Of two classes, the first adds nothing."""
        n_outputs = len(getattr(self, "classes_", [None]))
        return range(n_outputs == 2, n_outputs)

    def transform(self, X: Table) -> Table:
        """Each member's prediction, probabilities or scores; then, with `passthrough`, the columns of `X`."""
        data = self.read(X)
        outputs = self.member_outputs(data)[:, :, self._shown_outputs].reshape(len(data), -1)
        names = self.output_names(len(self._shown_outputs))
        return prepend_columns(data.X, outputs, names) if self.passthrough_ else outputs

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """The names of the columns that `transform` gives."""
        inputs, names = self.input_names(input_features), self.output_names(len(self._shown_outputs))
        return np.array(names + inputs if self.passthrough_ else names, dtype=object)

    @property
    def final_estimator_(self) -> Any:
        self._check_fitted()
        return self.final_member_.learner


@estimator_class
class StackingClassifier(Classifier, Stacking):
    """Stacking (Wolpert, 1992): a final learner combines different learners, from their held-out output.

    By default it is a logistic regression on the members' log-odds.

    stack_method : the method of each member that the final learner learns from. "auto" is the first that it
        has of "predict_proba", "decision_function" and "predict". Labels are given one-hot.
    """

    stack_method: Literal["auto", "predict_proba", "decision_function", "predict"] = setting(
        default="auto", allowed=one_of("auto", "predict_proba", "decision_function", "predict")
    )
    class_weight: Any = setting(default=None, allowed=CLASS_WEIGHT)

    #: For each member, the least probability that is taken at its word; 0 for one that gives scores.
    #: Without this attribute, the final learner sees the probabilities themselves.
    probability_floors_: np.ndarray = fitted()

    def _with_method(self, member: Member) -> Member:
        if hasattr(member, "using"):
            return member.using(self.stack_method)
        if self.stack_method not in ("auto", "predict_proba"):
            raise ValueError(f"stack_method={self.stack_method!r} needs a method that a fast learner lacks.")
        return member

    @property
    def stack_method_(self) -> list[str]:
        """The method that is used of each member."""
        self._check_fitted()
        return [getattr(member, "method", "predict_proba") for member in self.committee_.members]

    def _final_has_scores(self) -> bool:
        final = getattr(self, "final_estimator_", self.final_estimator)
        return final is None or hasattr(final, "decision_function")

    @available_if(_final_has_scores)
    def decision_function(self, X: Table) -> np.ndarray:
        """The final learner's score for each class or, of two, for the second."""
        data = self.read(X)
        stacked = self._stack(data, self.member_outputs(data).reshape(len(data), -1))
        scores = attrs.evolve(self.final_member_, gives_scores=True).output(stacked)
        return scores[:, 1] if scores.shape[1] == 2 else scores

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
    """Stacking (Wolpert, 1992): a final learner combines different learners, from their held-out output.

    By default it is a lightly penalised `LinearRegressor`.
    """

    def _default_final(self, members: list[Member], outputs: np.ndarray) -> Any:
        return LinearRegressor(l2_regularization=0.1)
