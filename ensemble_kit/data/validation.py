"""Everything that users pass to `fit` is checked here, once, and becomes `Data`."""

import numbers
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from ensemble_kit.data.containers import Table, as_table, is_pandas, take_rows
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.labels import is_multilabel, read_labels
from ensemble_kit.data.limits import MAX_CLASSES, MAX_COLUMNS, MAX_ROWS, MAX_ROWS_TIMES_CLASSES, check_limit
from ensemble_kit.data.ordering import with_merged_orders
from ensemble_kit.data.schema import ColumnKeys, Schema, sort_values

#: The key in `Data.row_arrays` of the rows' weights before `class_weight` multiplied them, if it did.
OWN_WEIGHTS = "sample_weight"


@attrs.frozen(kw_only=True)
class InputValidator:
    """Validates one estimator's training input."""

    owner: str  #: the estimator's name, for messages
    is_classifier: bool
    multi_output: bool = False
    categorical_features: ColumnKeys | None = None
    learners_categorical_features: ColumnKeys | None = None  #: those that the base learner lists
    class_weight: str | Mapping[Any, float] | None = None
    schema: Schema | None = None  #: with `classes`: what an earlier fit found, and these rows must match
    classes: np.ndarray | None = None
    target_shape: tuple[int, ...] | None = None  #: what `y.shape[1:]` must be, if it is known

    def read(
        self, X: Any, y: Any, sample_weight: Any = None, **row_arrays: ArrayLike | None
    ) -> tuple[Data, np.ndarray]:
        """The checked data, and a mask of the rows that it holds: a row of weight 0 is an absent row."""
        X = as_table(X)
        check_limit(X.shape[0], MAX_ROWS, "rows")
        check_limit(X.shape[1], MAX_COLUMNS, "columns")
        check_row_order(X, y=y, sample_weight=sample_weight, **row_arrays)
        if self.schema is None:
            X = with_merged_orders(X)
        y, weights = self._shaped_target(y, X.shape[0]), checked_weights(sample_weight, X.shape[0])
        present = weights > 0
        rows = None if present.all() else np.flatnonzero(present)
        if rows is not None:
            y, weights = y[rows], weights[rows]
        _check_complete(y, rows)
        classes, label_classes, arrays = None, None, {}
        if self.is_classifier and y.ndim == 2:
            if self.class_weight is not None:
                raise ValueError(
                    "class_weight cannot go with several labels. Weigh the rows with sample_weight."
                )
            label_classes, y = read_labels(y)
        elif self.is_classifier:
            classes, y = self.labels(y)
            if self.class_weight is not None:
                own = weights / weights.max()
                weights = own * self.class_factors(classes, y, own)[y]
                present[present] = kept = weights > 0
                y, weights, arrays[OWN_WEIGHTS] = y[kept], weights[kept], own[kept]
        else:
            y = self._numbers(y)
            _check_complete(y, rows)  # Again, since text such as "nan" has become a number.
        if not present.all():
            X = take_rows(X, np.flatnonzero(present))
        weights /= weights.max()  # Equal weights become exactly 1, and the mean cannot overflow.
        weights = np.maximum(weights / weights.mean(), np.finfo(float).tiny)
        if self.schema is None:
            schema, raw_columns = Schema.infer(
                X, self.categorical_features, self.learners_categorical_features
            )
        else:
            schema, raw_columns, X = self.schema, None, self.schema.align(X, self.owner)
        for name, values in row_arrays.items():
            if values is not None:
                arrays[name] = present_values(name, values, present)
        return Data(
            X, schema, y, classes, weights, raw_columns, label_classes=label_classes, row_arrays=arrays
        ), present

    def _shaped_target(self, y: ArrayLike | None, n_rows: int) -> np.ndarray:
        if y is None:
            raise ValueError(f"{self.owner} requires y to be passed, but the target y is None.")
        if sparse.issparse(y):
            raise ValueError("y is a sparse matrix: pass y.toarray().")
        if isinstance(y, list | tuple) and self.is_classifier and _needs_objects(y):
            y = np.fromiter(y, dtype=object, count=len(y))
        _check_not_ragged(y)
        y = _unmasked(y)
        if y.dtype.kind == "c":
            raise ValueError("Complex data not supported.")
        if y.ndim == 2 and y.shape[1] == 1:
            if self.is_classifier or not self.multi_output:
                message = "A column-vector y was passed when a 1d array was expected. Use y.ravel()."
                warnings.warn(message, DataConversionWarning, stacklevel=2)
            y = y[:, 0]
        if y.ndim != 1 and not (y.ndim == 2 and y.shape[1] and self.multi_output):
            raise ValueError(
                f"y should be a 1d array for {self.owner}, but has shape {y.shape}. "
                "Gradient boosting, trees, forests and bagging take several targets or labels, a column each."
            )
        expected = self.target_shape
        if self.classes is not None:
            expected = self.classes.shape[:1] if is_multilabel(self.classes) else ()
        if expected is not None and y.shape[1:] != expected:
            raise ValueError(
                f"y has {y[:1].size} column(s), but the training rows had {expected[0] if expected else 1}."
            )
        if len(y) != n_rows:
            raise ValueError(f"X and y have inconsistent numbers of samples: {n_rows} and {len(y)}.")
        return y

    def _numbers(self, y: np.ndarray) -> np.ndarray:
        try:
            if y.dtype.kind in "mM":
                raise TypeError("it holds times")
            y = y.astype(float, copy=False)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{self.owner} needs a numeric target ({error}). For class labels, use a classifier."
            ) from None
        return y

    def labels(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The classes, and each row's position among them."""
        classes, codes = distinct_labels(y)
        if _is_quantity(classes, codes):
            twin = self.owner.replace("Classifier", "Regressor")
            raise ValueError(
                f"Unknown label type: y is continuous ({len(classes):,} distinct numbers), and {self.owner} "
                f"needs class labels. Use {twin if twin != self.owner else 'a regressor'}, or convert y to "
                "text if these really are classes."
            )
        check_limit(len(classes), MAX_CLASSES, "classes (use a regressor if y is a quantity)")
        check_limit(len(y) * len(classes), MAX_ROWS_TIMES_CLASSES, "rows times classes")
        if self.classes is None:
            return classes, codes
        try:
            return self.classes, label_positions(classes, self.classes)[codes]
        except KeyError as error:
            raise ValueError(f"y holds the label {error}, which the training rows did not.") from None

    def class_factors(self, classes: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """What `class_weight` multiplies each class's weights by."""
        if isinstance(self.class_weight, str):
            return 1 / np.maximum(np.bincount(y, weights, len(classes)), 1e-300)
        assert self.class_weight is not None
        labels = classes.tolist()
        unknown = [label for label in self.class_weight if label not in labels]
        # A fold may lack a rare class, so a spare label is an error only beside a class without a weight.
        if unknown and any(label not in self.class_weight for label in labels):
            raise ValueError(f"class_weight names {unknown[0]!r}, but the classes are {labels[:20]}.")
        return checked_weights(
            [self.class_weight.get(label, 1) for label in labels], len(labels), "class_weight"
        )


def present_values(name: str, values: ArrayLike, present: np.ndarray) -> np.ndarray:
    """A value for each row, such as its group, for the rows that are present."""
    import pandas as pd

    values = _unmasked(values)
    if values.shape[:1] != present.shape:
        raise ValueError(f"{name} has {values.size} entries, but X has {len(present)} rows.")
    if (is_missing := pd.isna(values).reshape(len(values), -1).any(axis=1) & present).any():
        raise ValueError(f"{name} has no value in row {is_missing.argmax()}.")
    return values[present]


def is_in_another_order(X: Table, values: object) -> bool:
    """Whether a pandas object has the index labels of `X` in another order. Either pairing may be meant."""
    if not is_pandas(X):
        return False
    import pandas as pd

    if not isinstance(values, pd.Series | pd.DataFrame) or values.index.equals(X.index):
        return False
    is_alike = len(values) == len(X) and values.index.nlevels == X.index.nlevels
    return bool(is_alike and values.index.isin(X.index).all() and X.index.isin(values.index).all())


def check_row_order(X: Table, **per_row: object) -> None:
    for name, values in per_row.items():
        if is_in_another_order(X, values):
            warn_of_row_order(name)


def warn_of_row_order(name: str) -> None:
    warnings.warn(
        f"X and {name} have the same index labels in a different order, and their rows are paired by "
        f"position. Pass {name}.loc[X.index] to pair them by label, or {name}.values if that is meant.",
        stacklevel=2,
    )


def _unmasked(values: ArrayLike) -> np.ndarray:
    """An array with None for each masked entry. `np.asarray` would expose the value under the mask."""
    if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        return np.array(np.ma.asarray(values).tolist(), dtype=object)
    return np.asarray(values)


def _is_quantity(classes: np.ndarray, codes: np.ndarray) -> bool:
    """Whether labels have fractions or, like whole prices, are many numbers that often occur only once."""
    if classes.dtype.kind == "f" and (classes % 1).any():
        return True
    if classes.dtype.kind not in "iuf" or len(classes) <= 100:
        return False
    # Integers that leave few gaps number the classes, however rare each is.
    is_numbering = classes.dtype.kind != "f" and int(classes[-1]) - int(classes[0]) < 3 * len(classes)
    return not is_numbering and np.mean(np.bincount(codes) == 1) > 1 / 3


def distinct_labels(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels, and each row's position among them."""
    if y.dtype != object:
        classes = np.unique(y)
        return classes, np.searchsorted(classes, y).astype(np.int32)
    labels = sort_values(set(y.tolist()))
    plain = all(isinstance(label, numbers.Real | np.bool_) for label in labels)
    classes = np.array(labels) if plain else np.fromiter(labels, dtype=object, count=len(labels))
    return classes, label_positions(y, classes)


def label_positions(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each label's position in `classes`. Raises `KeyError` with a label that is not there."""
    if labels.dtype.kind in "biuf" and classes.dtype.kind in "biuf":
        found = np.minimum(np.searchsorted(classes, labels), len(classes) - 1)
        if np.array_equal(classes[found], labels):
            return found.astype(np.int32)
    positions = {label: position for position, label in enumerate(classes.tolist())}
    return np.fromiter(map(positions.__getitem__, labels.tolist()), dtype=np.int32, count=len(labels))


def _check_not_ragged(y: object) -> None:
    """Refuse a list or a set in each row, unless all are lists of one length, which make a table."""
    is_list = isinstance(y, list | tuple)
    if not is_list and not (getattr(y, "ndim", 1) == 1 and np.asarray(y).dtype == object):
        return
    rows: Any = y if is_list else np.asarray(y).ravel()
    kinds = set(map(type, rows))
    if not kinds & {list, set, np.ndarray}:
        return
    if is_list and kinds <= {list, tuple, np.ndarray} and len({np.shape(row) for row in rows}) == 1:
        return
    raise ValueError(
        "y is ragged: it has a list or set in each row, where it needs a column for each target or label. "
        "sklearn.preprocessing.MultiLabelBinarizer turns lists of labels into such columns of 0 and 1."
    )


def _needs_objects(labels: Iterable[object]) -> bool:
    """Whether NumPy would mangle the labels: tuples become rows, and numbers beside text become text."""
    kinds = set(map(type, labels))
    return tuple in kinds or (str in kinds and len(kinds) > 1)


def _check_complete(y: np.ndarray, rows: np.ndarray | None) -> None:
    if y.dtype.kind in "OmM":
        import pandas as pd

        absent = pd.isna(y)
        if y.dtype == object:
            present = y[~absent]  # pd.NA cannot be compared.
            absent[~absent] = (present == np.inf) | (present == -np.inf)
    else:
        absent = ~np.isfinite(y) if y.dtype.kind == "f" else np.zeros(1, dtype=bool)
    if absent.any():
        first = np.argwhere(absent)[0, 0]
        raise ValueError(
            f"Input y contains NaN, infinity or a missing value in {absent.sum()} place(s), first in row "
            f"{first if rows is None else rows[first]}. Drop those rows, or give them a weight of 0."
        )


def checked_weights(weights: ArrayLike | None, length: int, name: str = "sample_weight") -> np.ndarray:
    if weights is None:
        return np.ones(length)
    try:
        weights = (
            np.full(length, weights, float) if np.isscalar(weights) else _unmasked(weights).astype(float)
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}.") from None
    if weights.shape != (length,):
        raise ValueError(f"{name} has shape {weights.shape}, but must have {length} entries.")
    invalid = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
    if len(invalid):
        raise ValueError(
            f"{name} must be finite and not negative; entry {invalid[0]} is {weights[invalid[0]]}."
        )
    if not weights.any():
        raise ValueError(f"{name} is all zeros; at least one weight must be non-zero.")
    return weights
