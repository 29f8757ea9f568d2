"""The scores that boosting starts from: a constant or another model's, plus any offset and exposure."""

import numbers
from collections.abc import Sequence
from typing import Any, Literal

import attrs
import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from ensemble_kit.core.adapter import AdaptedMember, Adapter, adapt_fitted
from ensemble_kit.core.exporting import NotExportable, OnnxTable, Tensor
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.schema import Schema
from ensemble_kit.losses.links import Link, has_log_link
from ensemble_kit.protocols import Loss, Objective, ObjectiveState, Task, WeakLearner
from ensemble_kit.trees.tree import constant_tree
from ensemble_kit.trees.tree_sum import NotASumOfTrees, Offset, Term, TreeSum

Init = Literal["zero"] | float | Sequence[float] | WeakLearner | None


@attrs.frozen(eq=False)
class StartingPoint:
    loss: Loss | Objective
    constant: np.ndarray  #: (k,)
    model: AdaptedMember | None = None
    offset: int | None = None  #: the feature that is added to the score
    exposure: int | None = None  #: the feature whose logarithm is added
    #: Calibrates the finished model: one number, or (k,). Members never learn from scores that include it.
    shift: float | np.ndarray = 0.0

    @classmethod
    def fit(
        cls, loss: Loss | Objective, state: ObjectiveState, data: Data, init: Init, offset: str | int | None,
        exposure: str | int | None, seed: int,
    ) -> "StartingPoint":  # fmt: skip
        n_scores = state.scores.shape[1]
        start = cls(
            loss,
            np.zeros(n_scores),
            None,
            _feature(data, offset, "offset"),
            _feature(data, exposure, "exposure"),
        )
        if start.columns and n_scores > 1 and not hasattr(loss, "location"):
            raise ValueError(
                "offset and exposure need one score for each row, so they cannot go with many classes, "
                "or with several targets or labels."
            )
        if exposure is not None:
            if not has_log_link(loss):
                raise ValueError(
                    'exposure needs a loss with a log link, such as loss="poisson". Or use offset.'
                )
            if not data.column(start.exposure or 0).all():
                raise ValueError(
                    f"The exposure {exposure!r} is 0 in some training rows. They teach nothing: drop them."
                )
        if isinstance(init, list | tuple | range | np.ndarray):
            return attrs.evolve(start, constant=start._for_each_score(init, "init"))
        if hasattr(init, "predict"):
            start = attrs.evolve(start, model=_initial_model(init, data, seed))
        constant = np.zeros(n_scores)
        if init is None or len(constant[start.location]) < n_scores:
            constant += state.best_constant(start.scores(data) if start.columns or start.model else None)
        if init is not None:
            constant[start.location] = float(init) if isinstance(init, numbers.Real) else 0.0
        return attrs.evolve(start, constant=constant)

    @property
    def location(self) -> slice:
        """The scores that `init`, an offset and an exposure apply to: not those of a spread."""
        return getattr(self.loss, "location", slice(None))

    def shifted(self, shift: float | np.ndarray) -> "StartingPoint":
        """One number shifts the location."""
        if np.ndim(shift):
            return attrs.evolve(self, shift=self._for_each_score(shift, "score_shift"))
        return attrs.evolve(
            self, shift=float(shift) if self._is_location.all() else shift * self._is_location
        )

    def _for_each_score(self, values: ArrayLike, setting: str) -> np.ndarray:
        if np.shape(values) != self.constant.shape:
            raise ValueError(f"{setting} must be one number, or {len(self.constant)}: one for each score.")
        return np.array(values, dtype=float)

    @property
    def columns(self) -> list[int]:
        """The features that are in the score already, and that members therefore do not see."""
        return [feature for feature in (self.offset, self.exposure) if feature is not None]

    def other_features(self, data: Data) -> np.ndarray | None:
        """The features that members may use, or None for all."""
        return np.delete(np.arange(len(data.schema)), self.columns) if self.columns else None

    def scores(self, data: Data) -> np.ndarray:
        """(n, k)"""
        scores = np.empty((len(data), len(self.constant)))
        scores[:] = self.constant + self.shift
        if self.model is not None:
            predictions = self.model.output(data)[:, -len(self.constant) :]
            link = getattr(self.loss, "link", np.asarray)
            scores[:, self.location] += link(predictions)
        for offset in self._offsets:
            scores += offset.values(data)
        return scores

    @property
    def _is_location(self) -> np.ndarray:
        """(k,) 1 or 0."""
        marks = np.zeros(len(self.constant))
        marks[self.location] = 1
        return marks

    @property
    def _offsets(self) -> list[Offset]:
        return [Offset(feature, feature == self.exposure, self._is_location) for feature in self.columns]

    def as_trees(self, schema: Schema) -> TreeSum:
        constant = Term(constant_tree(schema, self.constant + self.shift))
        total = TreeSum(len(self.constant), [constant], self._offsets)
        if self.model is None:
            return total
        link = getattr(self.loss, "inverse_link", None)
        if isinstance(link, Link) and link.function != "softmax":  # The link undoes the model's own.
            return TreeSum.add([total, self.model.as_trees(schema, link)])
        if hasattr(self.loss, "link") or self.model.classes is not None:
            name = type(self.model.learner).__name__
            raise NotASumOfTrees(f"its init, {name}, goes through the link of its loss")
        trees = self.model.as_trees(schema)
        is_narrow = trees.n_outputs < total.n_outputs
        return TreeSum.add([total, trees.times(self._is_location[None]) if is_narrow else trees])

    def write_onnx(self, table: OnnxTable) -> Tensor:
        """For a model whose scores are not trees."""
        n_scores, output = len(self.constant), table.output(self.model)
        width = min(output.width, n_scores)
        scores = Tensor(table.apply("Gather", output.name, np.arange(-width, 0), axis=1), width)
        if hasattr(self.loss, "link"):
            link = getattr(self.loss, "inverse_link", None)
            if not isinstance(link, Link):
                raise NotExportable(f"its init goes through the link of {type(self.loss).__name__}")
            scores = table.unlinked(scores, link)
        rest = table.output(attrs.evolve(self, model=None))
        return Tensor(
            table.apply("Add", table.apply("Mul", scores.name, self._is_location), rest.name), n_scores
        )


def _feature(data: Data, key: str | int | None, setting: str) -> int | None:
    if key is None:
        return None
    (feature,) = data.schema.locate([key], setting)
    if data.schema.columns[feature].kind != "number":
        raise ValueError(f"{setting} must name a column of numbers, and {key!r} is not one.")
    return feature


def _initial_model(init: Any, data: Data, seed: int) -> AdaptedMember:
    """A model that is fitted already is used as it is; any other learns from the training rows."""
    if hasattr(init, "fit") and not _is_fitted(init):
        return Adapter(init, keeps_seed=True).prepare(data).fit_member(Task.of(data, seed=seed))
    return adapt_fitted(init, data)


def _is_fitted(model: Any) -> bool:
    if not hasattr(model, "__sklearn_tags__"):
        return any(name.endswith("_") for name in getattr(model, "__dict__", ()))
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True
