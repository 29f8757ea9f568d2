"""`shap_values`, `expected_value_` and `explain`, for any estimator that turns out to be a sum of trees."""

from typing import TYPE_CHECKING

import numpy as np

from ensemble_kit.core.aggregation import Aggregation
from ensemble_kit.core.committee import Committee
from ensemble_kit.data.containers import Table
from ensemble_kit.data.labels import is_binary, output_names
from ensemble_kit.data.schema import Schema
from ensemble_kit.jit.parallel import threads
from ensemble_kit.trees.shap.explainer import Explainer
from ensemble_kit.trees.tree_sum import NotASumOfTrees, TreeSum

# The mixin goes with an `Estimator`. As its subclass, it would hide the settings of a base listed later.
if TYPE_CHECKING:
    import shap

    from ensemble_kit.core.estimator import Estimator as _WithEstimator
else:
    _WithEstimator = object

_PREDICTING = ("predict", "predict_proba", "decision_function", "probabilities", "predictions", "aggregate")


class Explainable(_WithEstimator):
    if TYPE_CHECKING:

        def combination(self) -> tuple[Committee, Aggregation]:
            """The fitted members, and how they combine."""

    def scores_as_trees(self) -> TreeSum:
        """The scores before any link. Raises `NotASumOfTrees`, with the reason, if they are not that."""
        committee, aggregation = self.combination()
        if method := overridden_prediction(self):
            raise NotASumOfTrees(f"{type(self).__name__} has its own `{method}`")
        if aggregation.rule not in ("sum", "mean"):
            raise NotASumOfTrees(f"{type(self).__name__} does not add or average its members")
        return aggregation.as_trees(committee, self.schema_)

    def shap_values(self, X: Table) -> np.ndarray:
        """Exact Shapley values, (n, n_features), with a last axis for many classes, targets or labels.

        With `expected_value_`, a row's values add up to the raw score of a booster, or else to the predicted
        value or probability; for two classes, that of the second. The features are in training order.
        """
        explainer, data = self._explainer(), self.read(X)
        with threads(getattr(self, "n_jobs", None)):
            values = explainer.values(data)
        return values[:, :, 0] if values.shape[2] == 1 else values

    def explain(self, X: Table) -> "shap.Explanation":
        """`shap_values` with the rows and their names, for the plots of the shap package."""
        try:
            import shap
        except ImportError as error:
            raise ImportError('explain needs the shap package: pip install "ensemble_kit[shap]".') from error

        values, data = self.shap_values(X), self.read(X)
        numbers = np.column_stack([data.column(feature) for feature in range(len(data.schema))])
        names = output_names(getattr(self, "classes_", None), values.shape[-1])
        return shap.Explanation(
            values,
            base_values=np.full((len(data), *values.shape[2:]), self.expected_value_),
            data=numbers,
            display_data=None if data.schema.all_numbers else _readable(numbers, data.schema),
            feature_names=[
                str(name) if data.schema.has_names else f"x[{name}]" for name in data.schema.names
            ],
            output_names=names if values.ndim == 3 else None,
        )

    @property
    def expected_value_(self) -> float | np.ndarray:
        """What `shap_values` start from: the mean score of the training rows."""
        mean = self._explainer().mean
        return float(mean[0]) if len(mean) == 1 else mean.copy()

    def _explainer(self) -> Explainer:
        def make() -> Explainer:
            total = self.scores_as_trees()
            if total.n_outputs == 2 and is_binary(getattr(self, "classes_", None)):
                total = total.times(np.array([[-1.0 if hasattr(self, "decision_function") else 0.0], [1.0]]))
            return Explainer(total)

        committee, _ = self.combination()
        try:
            return committee.derived(Explainer, make)
        except NotASumOfTrees as error:
            raise NotASumOfTrees(
                f"SHAP needs a sum or mean of trees, and this {type(self).__name__} is not one: {error}."
            ) from None


def _readable(numbers: np.ndarray, schema: Schema) -> np.ndarray:
    """The rows with categories and dates as text."""
    shown = numbers.astype(object)
    for feature, column in enumerate(schema.columns):
        values = numbers[:, feature]
        if column.categories is not None:
            names = np.array([*map(str, column.categories), "missing"], dtype=object)
            shown[:, feature] = names[np.nan_to_num(values, nan=-1).astype(np.intp)]
        elif column.kind == "date":
            shown[:, feature] = np.datetime_as_string(values.astype("datetime64[s]"), unit="auto")
    return shown


def overridden_prediction(model: object) -> str | None:
    """A method by which a user's subclass may predict something other than its aggregation declares."""
    for name in _PREDICTING:
        method = getattr(type(model), name, None)
        if method is not None and not getattr(method, "__module__", "").startswith("ensemble_kit."):
            return name
    return None
