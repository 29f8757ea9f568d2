"""`shap_values` and `expected_value_`, for any estimator that turns out to be a sum of trees."""

from typing import Any

import numpy as np

from ensemble_kit.data.containers import take_columns
from ensemble_kit.data.dataset import Data
from ensemble_kit.jit.parallel import threads


class Explainable:
    def shap_values(self: Any, X: Any) -> np.ndarray:
        """Exact Shapley values, (n, n_features), with a last axis for more than two classes or one target.

        With `expected_value_`, a row's values add up to the raw score of a booster, or else to the predicted
        value or probability; for two classes, that of the second. The features are in training order.
        """
        total, data = self._tree_sum(), self.read(X)
        out = np.zeros((len(data), self.n_features_in_, len(total.constant)))
        with threads(getattr(self, "n_jobs", None)):
            for part in (part for part in total.parts if part.terms or part.offsets):
                is_outermost = part is total.parts[0]
                rows = data if is_outermost else Data(take_columns(data.X, part.features), part.schema)
                if part.terms:
                    part.explainer.add_values(rows, part.features, out)
                for offset, weight in part.offsets:
                    out[:, part.features[offset.columns[0]]] += weight * offset.scores(rows)
        out /= total.divisor
        return out[:, :, 0] if out.shape[2] == 1 else out

    @property
    def expected_value_(self) -> Any:
        """What `shap_values` start from: the mean of the leaves, by the training weight that reached each."""
        mean = self._tree_sum().mean
        return float(mean[0]) if len(mean) == 1 else mean.copy()

    def _tree_sum(self: Any) -> Any:
        from ensemble_kit.core.tree_sum import NotASumOfTrees, TreeSum, n_scores

        self._check_fitted()

        def make() -> TreeSum:
            is_binary = hasattr(self, "classes_") and n_scores(self) == 2
            first = -1.0 if hasattr(self, "decision_function") else 0.0
            return TreeSum(self, [first, 1.0] if is_binary else None)

        try:
            return self.committee_.derived("tree sum", make) if hasattr(self, "committee_") else make()
        except NotASumOfTrees as error:
            raise NotASumOfTrees(
                f"SHAP needs a sum or mean of built-in trees, and this {type(self).__name__} is not one: "
                f"{error}."
            ) from None
