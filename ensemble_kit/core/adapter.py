"""Lifts any `WeakLearner` to the fast protocol, so that ensembles know only one kind of learner."""

import contextlib
import copy
import functools
import inspect
import itertools
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, ClassVar

import attrs
import numpy as np
import sklearn

from ensemble_kit.core import inner_models
from ensemble_kit.core.errors import LearnerError
from ensemble_kit.core.estimator import Estimator
from ensemble_kit.core.exporting import OnnxTable, Tensor
from ensemble_kit.core.learner_settings import (
    constructor_arguments,
    flat_copy,
    fresh_copy,
    seeds_among,
    settings_of,
    with_settings,
)
from ensemble_kit.core.members import MemberView
from ensemble_kit.core.metadata import METADATA, routes_weights
from ensemble_kit.core.numbered_labels import NumberedLabels, may_number_labels
from ensemble_kit.core.sampling import by_weight
from ensemble_kit.data.containers import take_columns, take_rows
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.labels import as_columns, target_method
from ensemble_kit.data.schema import Schema
from ensemble_kit.data.validation import label_positions
from ensemble_kit.jit.library_threads import limit_libraries
from ensemble_kit.losses.adapter import flat
from ensemble_kit.losses.links import Link
from ensemble_kit.protocols import FastLearner, Task
from ensemble_kit.trees.tree_sum import TreeSum

_WIDE = 128  # With fewer features, BLAS spends more on waking its threads than they save.


def as_fast(learner: Any, regresses: bool = False) -> FastLearner:
    """The learner itself if it has `prepare`, unless a subclass has replaced how it fits or predicts."""
    for cls in type(learner).__mro__:
        if "prepare" in vars(cls):
            return learner
        if vars(cls).keys() & {"fit", "predict", "predict_proba"}:
            break
    return Adapter(learner, regresses=regresses)


@attrs.frozen(eq=False)
class Adapter:
    learner: Any
    keeps_seed: bool = False  #: whether a `random_state` that the user gave the learner stands
    regresses: bool = False  #: whether it learns numbers even if the data has classes

    may_hold_gil: ClassVar[bool] = True

    def prepare(self, data: Data) -> "AdaptedTrainer":
        template = flat_copy(self.learner)
        if template is None:
            settings = settings_of(self.learner)
        else:
            settings = {name: getattr(template, name) for name in constructor_arguments(template)}
        seeds = [name for name in seeds_among(settings) if not self.keeps_seed or settings[name] is None]
        classes = None if self.regresses else data.classes
        return AdaptedTrainer(self.learner, data, classes, seeds, *weight_argument(self.learner), template)

    def wrap(self, member: "AdaptedMember", schema: Schema, classes: Any) -> Any:
        """The user's own fitted learner, if it can predict from the user's `X` as it is."""
        is_whole = member.features is None and member.scale == 1 and member.constant is None
        if is_whole and not schema.has_parsed_text:
            return member.learner
        has_an_output_for_each = classes is not None and len(classes) == member.n_outputs
        return MemberView(member, schema, classes if has_an_output_for_each else member.classes)


def adapt_fitted(model: Any, data: Data) -> "AdaptedMember":
    """A copy of a model that is fitted already, as a member for the target of `data`."""
    n_outputs = data.targets.shape[1]
    return AdaptedMember(copy.deepcopy(model), None, data.classes, n_outputs, seen=np.arange(n_outputs))


def weight_argument(learner: Any) -> tuple[str | None, bool]:
    """The keyword under which `fit` takes weights, and whether it must be given."""
    if hasattr(learner, "steps") and not sklearn.get_config()["enable_metadata_routing"]:
        step, last = learner.steps[-1]
        name, is_required = weight_argument(last)
        return name and f"{step}__{name}", is_required
    if hasattr(learner, "steps") and routes_weights(learner):
        return "sample_weight", False
    function = getattr(learner.fit, "__func__", None)
    return _weight_parameter(function) if function else _weight_parameter.__wrapped__(learner.fit)


@functools.lru_cache  # Reading a signature is slow beside a small fit.
def _weight_parameter(fit: Callable[..., object]) -> tuple[str | None, bool]:
    parameter = inspect.signature(fit).parameters.get("sample_weight")
    return (parameter.name, parameter.default is parameter.empty) if parameter else (None, False)


@attrs.define(eq=False)
class AdaptedTrainer:
    learner: Any
    data: Data
    classes: np.ndarray | None  #: None if the learner is a regressor
    seed_names: list[str]
    weight_argument: str | None
    needs_weights: bool
    template: Any  #: an unfitted clone that can be copied shallowly, or None
    _has_fitted: bool = attrs.field(default=False, init=False)

    def fit_member(self, task: Task, out: np.ndarray | None = None) -> "AdaptedMember":
        with contextlib.ExitStack() as stack:
            if out is not None and len(self.data.schema) < _WIDE:  # A round of a sequence.
                stack.enter_context(limit_libraries())
            if self._has_fitted and self.template is not None:  # The first fit has checked these settings.
                stack.enter_context(sklearn.config_context(skip_parameter_validation=True))
            return self._fit_member(task, out)

    def _fit_member(self, task: Task, out: np.ndarray | None) -> "AdaptedMember":
        data, classes = self.data, self.classes
        if task.is_gradient:  # Not the Newton target: nearest neighbours, for one, diverge on that.
            y, weights, classes = task.weighted_targets[:, 0] / data.weights, data.weights, None
        elif classes is None:
            y, weights = flat(task.targets), task.weights
        else:
            y, weights = task.labels, task.weights
        n_outputs = y[0].size if classes is None else len(classes)
        rows, weights = self._rows_and_weights(task, weights)
        X, y = (data.parsed, y.copy()) if rows is None else (take_rows(data.parsed, rows), y[rows])
        learner, keywords = self._unfitted(task), self._keywords(rows, weights)
        member = AdaptedMember(learner, task.features, classes, n_outputs, task.votes)
        if classes is not None and y.min() == y.max():  # Many learners refuse a draw with one class.
            member = attrs.evolve(member, constant=int(y[0]))
        else:
            X = X if task.features is None else take_columns(X, task.features)
            if classes is None:
                member = attrs.evolve(member, learner=self._fit(learner, X, y, keywords))
            else:
                learner = self._fit_classifier(learner, task, X, y, keywords)
                member = attrs.evolve(member, learner=learner, seen=np.flatnonzero(np.bincount(y)))
        if out is not None or task.line_search:
            output = member.output(data)
            if task.line_search:
                member = attrs.evolve(member, scale=task.line_search(output[:, 0]))
            if out is not None:
                out[:] = output * member.scale
        return member

    def _unfitted(self, task: Task) -> Any:
        if self.template is not None:  # `clone` and `set_params` take as long as a small fit.
            learner = object.__new__(type(self.template))
            vars(learner).update(vars(self.template), **dict.fromkeys(self.seed_names, task.seed % 2**31))
            return learner
        learner = fresh_copy(self.learner)
        if self.seed_names:
            learner = with_settings(learner, dict.fromkeys(self.seed_names, task.seed % 2**31))
        if isinstance(learner, Estimator):
            _pass_on_categories(learner, self.data.schema, task.features)
        return learner

    def _keywords(self, rows: np.ndarray | None, weights: np.ndarray | None) -> dict[str, Any]:
        """The weights, and the metadata of those rows that the learner asked for."""
        metadata: Any = self.data.row_arrays.get(METADATA)
        keywords = {}
        if metadata is not None:
            keywords = (metadata if rows is None else metadata[rows]).keywords_for(self.learner)
        if weights is not None:
            name = str(self.weight_argument)
            keywords[name] = weights * np.asarray(keywords[name]) if name in keywords else weights
        return keywords

    def _fit(self, learner: Any, X: Any, y: np.ndarray, keywords: dict[str, Any]) -> Any:
        result = _explained(self.data, learner.fit, X, y, **keywords)
        self._has_fitted = True
        return result if hasattr(result, "predict") else learner

    def _fit_classifier(
        self, learner: Any, task: Task, X: Any, y: np.ndarray, keywords: dict[str, Any]
    ) -> Any:
        """Fit on the user's labels or, if the learner refuses those, on the numbers 0 to k - 1."""
        try:
            return self._fit(learner, X, self.data.classes[y], keywords)
        except (TypeError, ValueError):
            seen, positions = np.unique(y, return_inverse=True)
            labels = self.data.classes[seen]
            if isinstance(learner, Estimator) or not may_number_labels(learner, labels):
                raise
            return NumberedLabels(self._fit(self._unfitted(task), X, positions, keywords), labels)

    def _rows_and_weights(
        self, task: Task, weights: np.ndarray
    ) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The rows to fit on, or None for all, and the weights to pass, or None for none."""
        counts, is_even = task.counts, weights.min() == weights.max()
        drawn = weights if counts is None else weights * counts
        if self.weight_argument:
            if counts is None and is_even and weights is self.data.weights and not self.needs_weights:
                return None, None
            rows = np.flatnonzero(drawn > 0)
            return None if len(rows) == len(drawn) else rows, drawn.take(rows)
        if not is_even:
            counts = by_weight(
                drawn, np.random.default_rng([task.seed, 1]), None if counts is None else counts.sum()
            )
        return None if counts is None else np.repeat(np.arange(len(counts)), counts), None


def _pass_on_categories(learner: Any, schema: Schema, features: np.ndarray | None) -> None:
    """Tell one of our own estimators which of its columns the ensemble holds to be categories."""
    if all(column.kind != "category" for column in schema.not_numbers.values()):
        return
    is_category = np.array([column.kind == "category" for column in schema.columns])
    is_category[schema.marked(learner.categorical_features)] = True
    learner.categorical_features = np.flatnonzero(
        is_category if features is None else is_category[features]
    ).tolist()


@attrs.frozen(eq=False)
class AdaptedMember:
    learner: Any
    features: np.ndarray | None
    classes: np.ndarray | None
    n_outputs: int
    votes: bool = False
    scale: float = 1.0
    seen: np.ndarray | None = None  #: the positions of the classes that its draw had
    constant: int | None = None  #: the only class of its draw, in which case the learner is not fitted
    gives_scores: bool = False  #: whether the output is the learner's `decision_function`

    def output(self, data: Data) -> np.ndarray:
        if self.constant is not None:
            return np.tile(np.arange(self.n_outputs) == self.constant, (len(data), 1)).astype(float)
        X = data.parsed if self.features is None else take_columns(data.parsed, self.features)
        if self.classes is None:
            method = target_method(self.learner, self.n_outputs)
            return self._numbers(data, method, X, self.n_outputs) * self.scale
        if self.gives_scores and (scores := self._scores(data, X)) is not None:
            return scores
        output = np.zeros((len(data), self.n_outputs))
        if self.votes or not hasattr(self.learner, "predict_proba"):
            labels = self._shaped(_explained(data, self.learner.predict, X), "predict", (len(data), 1))
            output[np.arange(len(data)), self._positions(labels[:, 0], data)] = 1
        else:
            seen = self._seen(data)
            output[:, seen] = self._numbers(data, "predict_proba", X, len(seen))
        return output

    def _seen(self, data: Data) -> np.ndarray:
        if hasattr(self.learner, "classes_"):
            return self._positions(np.asarray(self.learner.classes_), data)
        assert self.seen is not None
        return self.seen

    def _scores(self, data: Data, X: Any) -> np.ndarray | None:
        """A score for each class, or None if the learner scores something else, such as pairs of classes."""
        seen = self._seen(data)
        scores = np.asarray(_explained(data, self.learner.decision_function, X), float).reshape(len(data), -1)
        if scores.shape[1] == 1:
            scores = np.hstack([-scores, scores])
        if scores.shape[1] != len(seen):
            return None
        output = np.repeat(scores.min(axis=1, keepdims=True), self.n_outputs, axis=1)
        output[:, seen] = scores
        return output

    def importances(self, n_features: int) -> np.ndarray:
        """Raises `AttributeError` if the learner has none."""
        importances = np.zeros(n_features)
        if self.constant is None:
            importances[slice(None) if self.features is None else self.features] = (
                self.learner.feature_importances_
            )
        return importances

    @property
    def method(self) -> str:
        """The method of a classifier that its output comes from."""
        if self.gives_scores:
            return "decision_function"
        return "predict_proba" if hasattr(self.learner, "predict_proba") and not self.votes else "predict"

    def using(self, method: str) -> "AdaptedMember":
        """The member whose output comes from that method. "auto" prefers scores to mere labels."""
        if method == "auto":
            has_scores = hasattr(self.learner, "decision_function")
            return attrs.evolve(self, gives_scores=has_scores and not hasattr(self.learner, "predict_proba"))
        if not hasattr(self.learner, method):
            raise ValueError(
                f"stack_method={method!r} needs a method that {type(self.learner).__name__} lacks."
            )
        return attrs.evolve(self, gives_scores=method == "decision_function", votes=method == "predict")

    def as_trees(self, schema: Schema, link: Link | None = None) -> TreeSum:
        """The trees whose sum is the output or, given a link, whose sum gives the output through that."""
        return inner_models.as_trees(self, schema, link)

    @property
    def packs_itself(self) -> bool:
        """Our own estimators do, and read the rows by their own schema."""
        return hasattr(self.learner, "schema_")

    def write_onnx(self, table: OnnxTable) -> Tensor:
        return inner_models.write_onnx(self, table)

    def _numbers(self, data: Data, method: str, X: Any, width: int) -> np.ndarray:
        values = as_columns(_explained(data, getattr(self.learner, method), X), self.learner)
        values = self._shaped(values, method, (len(data), width))
        try:
            values = values.astype(float)  # A copy: the learner may hand out one buffer every time.
        except (TypeError, ValueError) as error:
            raise ValueError(f"{type(self.learner).__name__}.{method} must return numbers: {error}") from None
        if not np.isfinite(values).all():
            row = np.argwhere(~np.isfinite(values))[0, 0]
            raise ValueError(
                f"{type(self.learner).__name__}.{method} returned NaN or infinity for row {row}."
                + _advice(self.learner, data)
            )
        return values

    def _shaped(self, values: Any, method: str, shape: tuple[int, int]) -> np.ndarray:
        values = np.asarray(values)
        if values.shape != shape and (values.shape, shape[1]) != (shape[:1], 1):
            expected = shape[:1] if method == "predict" and shape[1] == 1 else shape
            raise ValueError(
                f"{type(self.learner).__name__}.{method} returned shape {values.shape}, not {expected}."
            )
        return values.reshape(shape)

    def _positions(self, labels: np.ndarray, data: Data) -> np.ndarray:
        assert self.classes is not None
        try:
            return label_positions(labels, self.classes)
        except KeyError as error:
            raise ValueError(
                f"{type(self.learner).__name__} predicted {error}, which is not one of the labels "
                f"{self.classes[:10].tolist()}.{_advice(self.learner, data)}"
            ) from None


def _explained(data: Data, method: Any, *arguments: Any, **keywords: Any) -> Any:
    """Call a learner's method, and suggest the likely cure if it fails on text or missing values."""
    try:
        return method(*arguments, **keywords)
    except (CancelledError, MemoryError):
        raise
    except Exception as error:
        advice = _advice(getattr(method, "__self__", method), data)
        if not advice:
            raise
        raise LearnerError(f"{error}{advice}") from error


def _advice(learner: Any, data: Data) -> str:
    if isinstance(learner, Estimator):  # Ours take any table.
        return ""
    found = [f"Column {c.name!r} does not hold numbers" for c in data.schema.columns if c.kind != "number"]
    gaps = (
        f"Column {name!r} has missing or infinite values"
        for feature, name in enumerate(data.schema.names)
        if not np.isfinite(data.entries(feature)[1]).all()
    )
    cause, name = next(itertools.chain(found, gaps), None), type(learner).__name__
    return f"\n{cause}. If {name} needs plain numbers, use Encoded({name}(...))." if cause else ""
