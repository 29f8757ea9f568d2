"""Classifiers that take only the labels 0 to k - 1, such as XGBoost's, behind the user's own labels."""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
from sklearn.metrics import accuracy_score

from ensemble_kit.core.learner_settings import settings_of
from ensemble_kit.core.settings import is_integer


@attrs.frozen(eq=False)
class NumberedLabels:
    """A classifier that was fitted on positions in `classes_`. Other attributes are the classifier's."""

    learner: Any
    classes_: np.ndarray

    def predict(self, X: Any) -> np.ndarray:
        positions = np.asarray(self.learner.predict(X))
        if not np.isin(positions, np.arange(len(self.classes_))).all():
            raise ValueError(f"{type(self.learner).__name__} predicted a label that it was not fitted on.")
        return self.classes_[positions.astype(np.intp)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return accuracy_score(y, self.predict(X), sample_weight=sample_weight)

    def __getattr__(self, name: str) -> Any:
        # Copying, fitting or staging the classifier itself would lose the labels.
        if name.startswith("_") or name in ("learner", "fit", "get_params", "set_params", "staged_predict"):
            raise AttributeError(name)
        return getattr(self.learner, name)


def may_number_labels(learner: Any, labels: np.ndarray) -> bool:
    """Whether a learner that failed on these sorted labels is worth fitting again on their positions.

    It is not if a setting such as `class_weight={0: 5}` would then silently refer to other classes.
    """
    if labels.dtype.kind in "iu" and np.array_equal(labels, np.arange(len(labels))):
        return False
    mappings = (value for value in settings_of(learner).values() if isinstance(value, Mapping))
    return not any(is_integer(key) or isinstance(key, bool) for mapping in mappings for key in mapping)
