"""`Encoded`: lets a learner that needs plain numbers take any table."""

from typing import Any, Self

import attrs
import numpy as np
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.metaestimators import available_if

from ensemble_kit.core.adapter import Adapter
from ensemble_kit.core.estimator import Estimator, estimator_class
from ensemble_kit.core.exporting import OnnxTable, Tensor
from ensemble_kit.core.learner_settings import kind_of
from ensemble_kit.core.scoring import Scorable
from ensemble_kit.core.settings import COLLECTION, LEARNER, NONE, SEED, draw_seed, fitted, setting
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.numeric import NumericEncoding
from ensemble_kit.data.schema import Schema
from ensemble_kit.data.validation import InputValidator
from ensemble_kit.protocols import Task


@estimator_class
class Encoded(Scorable, Estimator):
    """Gives `estimator` standardised numbers, with missing values imputed and marked, and categories one-hot.

    estimator : any learner that needs plain, finite numbers.
    estimator_ : its fitted copy.

    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> model = Encoded(KNeighborsClassifier(1)).fit([[1.0, "red"], [None, "blue"], [3.0, "red"]], [0, 1, 0])
    >>> model.predict([[None, "blue"]])
    array([1])
    """

    estimator: Any = setting(default=None, allowed=LEARNER, kw_only=False)
    random_state: Any = setting(default=None, allowed=SEED)
    categorical_features: Any = setting(default=None, allowed=NONE | COLLECTION)

    encoding_: NumericEncoding = fitted()
    member_: Any = fitted()

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """If `estimator` takes no weights, unequal ones become a weighted resample."""
        with self.draft() as draft:
            # A learner that does not say what it is gets text as labels, and numbers as they are.
            kind = kind_of(self.estimator) or (
                "regressor" if np.asarray(y).dtype.kind in "iuf" else "classifier"
            )
            validator = InputValidator(
                owner=type(self).__name__,
                is_classifier=kind == "classifier",
                multi_output=kind == "regressor",
                categorical_features=self.categorical_features,
            )
            data, present = validator.read(X, y, sample_weight)
            draft.encoding_ = NumericEncoding.fit(data)
            y = (
                data.y
                if kind_of(self.estimator) or kind == "classifier"
                else np.asarray(y)[present].reshape(data.y.shape)
            )
            numbers = draft._numbers(data, y)
            task = Task.of(numbers, seed=draw_seed(self.random_state) % 2**32)
            draft.member_ = Adapter(self.estimator, keeps_seed=True).prepare(numbers).fit_member(task)
            draft._remember(data.schema, data.classes)
        return self

    def _numbers(self, data: Data, y: Any = None) -> Data:
        matrix = self.encoding_.transform(data)
        return Data(matrix, Schema((), False), y, data.classes, data.weights)

    @property
    def estimator_(self) -> Any:
        """The fitted copy of `estimator`."""
        self._check_fitted()
        return self.member_.learner

    def predict(self, X: Any) -> np.ndarray:
        numbers = self._numbers(self.read(X))
        if self.member_.constant is not None:
            return self.classes_[np.full(len(numbers), self.member_.constant)]
        return np.asarray(self.estimator_.predict(numbers.X))

    def _has_probabilities(self) -> bool:
        return hasattr(getattr(self, "estimator_", self.estimator), "predict_proba")

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        numbers = self._numbers(self.read(X))
        return self.member_.output(numbers)

    @available_if(lambda self: hasattr(getattr(self, "estimator_", self.estimator), "decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        numbers = self._numbers(self.read(X))
        if self.member_.constant is not None:
            return np.zeros(len(numbers))
        return np.asarray(self.estimator_.decision_function(numbers.X))

    def write_onnx(self, table: OnnxTable) -> Tensor:
        return table.encoded(self.encoding_).output(self.member_)

    def write_onnx_scores(self, table: OnnxTable) -> Tensor:
        """`decision_function`, with a score for each class."""
        return table.encoded(self.encoding_).output(attrs.evolve(self.member_, gives_scores=True))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = kind_of(self.estimator)
        if tags.estimator_type == "classifier":
            tags.classifier_tags = ClassifierTags()
        elif tags.estimator_type == "regressor":
            tags.regressor_tags, tags.target_tags.multi_output = RegressorTags(), True
        return tags
