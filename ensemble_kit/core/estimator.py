"""What our ensembles and learners have in common: attrs classes that behave as scikit-learn estimators."""

import contextlib
from collections.abc import Iterator
from typing import Any, Self, TypeVar, dataclass_transform

import attrs
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import get_tags

from ensemble_kit.core.docstrings import assemble_docstring
from ensemble_kit.core.learner_settings import (
    constructor_arguments,
    make_copyable,
    nested_settings,
    resolve_changes,
)
from ensemble_kit.core.settings import check_settings, fitted, setting
from ensemble_kit.data.containers import as_table
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.schema import Schema

Class = TypeVar("Class", bound=type)


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(setting, fitted, attrs.field))
def estimator_class(cls: Class) -> Class:
    """Make a class's annotated attributes its keyword-only settings."""
    # With slots, pickle would drop the fitted state; with eq, a fitted model would equal an unfitted one.
    attrs.define(slots=False, eq=False, repr=False, kw_only=True, on_setattr=attrs.setters.NO_OP)(cls)
    assemble_docstring(cls)
    return cls


def takes_several_outputs(estimator: object) -> bool:
    """Whether its tags allow a 2-D `y`: several targets, or several labels."""
    tags = get_tags(estimator)
    return tags.classifier_tags.multi_label if tags.classifier_tags else tags.target_tags.multi_output


@estimator_class
class Estimator(BaseEstimator):
    """The base of every ensemble and learner.

    random_state : one seed gives the same bits, for any number of threads.
    categorical_features : names, positions or a mask of the columns whose numbers are category codes.
    class_weight : "balanced", or a weight for each label. It multiplies the rows' weights.
    classes_ : the labels, in the order of the columns of `predict_proba`.
    n_features_in_ : the number of columns in training.
    feature_names_in_ : their names, if all were text.
    """

    schema_: Schema = fitted()
    classes_: np.ndarray = fitted()
    n_features_in_: int = fitted()
    feature_names_in_: np.ndarray = fitted()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "schema_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.required = True
        return tags

    def __sklearn_clone__(self) -> Self:
        for part in self.get_params().values():
            make_copyable(part)
        return super().__sklearn_clone__()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in constructor_arguments(self)}
        return own | nested_settings(own) if deep else own

    def set_params(self, **changes: Any) -> Self:
        for name, value in resolve_changes(self, self.get_params(deep=False), changes).items():
            setattr(self, name, value)
        return self

    @contextlib.contextmanager
    def draft(self, keep_fitted: bool = False) -> Iterator[Self]:
        """A copy to fit, which replaces this estimator's state only if the fit succeeds."""
        check_settings(self)
        draft = object.__new__(type(self))
        vars(draft).update(
            {k: v for k, v in vars(self).items() if keep_fitted or not k.endswith("_") or k[0] == "_"}
        )
        yield draft
        self.__dict__ = vars(draft)

    def _remember(self, schema: Schema, classes: np.ndarray | None) -> None:
        self.schema_, self.n_features_in_ = schema, len(schema)
        if classes is not None:
            self.classes_ = classes
        if isinstance(schema.names[0], str) and all(isinstance(name, str) for name in schema.names):
            self.feature_names_in_ = np.array(schema.names, dtype=object)

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def read(self, X: Any) -> Data:
        """Check a table against the training columns, for members to predict from."""
        self._check_fitted()
        return Data(self.schema_.align(as_table(X), type(self).__name__), self.schema_)
