"""A classifier's two kinds of target: one class in each row, or several labels that are each 0 or 1.

`classes` is (k,) for the first, and (k, 2) for the second: the 0 and the 1 of each label, in the type of `y`.
Members learn several labels as several numeric targets, since the mean of a label is its probability.
"""

from typing import Any

import numpy as np
from sklearn.utils import Tags

from ensemble_kit.data.top_class import top_class


def is_multilabel(classes: np.ndarray | None) -> bool:
    return classes is not None and classes.ndim == 2


def is_binary(classes: np.ndarray | None) -> bool:
    """Whether there are two classes, so that the second's score or probability determines the first's."""
    return classes is not None and classes.shape == (2,)


def with_several_labels(tags: Tags) -> Tags:
    """For a classifier's `__sklearn_tags__`: let `fit` take a 2-D `y` of 0 and 1."""
    assert tags.classifier_tags is not None
    tags.classifier_tags.multi_label = True
    return tags


def read_labels(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The classes of a 2-D `y`, and `y` as floats."""
    is_on = y == 1
    if (is_other := ~is_on & (y != 0)).any():
        row, column = np.argwhere(is_other)[0]
        raise ValueError(
            f"Unknown label type: a 2-D y is several labels, each 0 or 1, but column {column} holds "
            f"{y[row].tolist()[column]!r}. scikit-learn's MultiLabelBinarizer makes such columns from lists "
            "of labels, and its MultiOutputClassifier fits several targets of any classes."
        )
    pair = np.array([0, 1], dtype=y.dtype if y.dtype.kind in "biuf" else int)
    return np.tile(pair, (y.shape[1], 1)), is_on.astype(float)


def above_half(probabilities: np.ndarray) -> np.ndarray:
    """(n, k) which labels are predicted."""
    return probabilities > 0.5


def predicted_labels(classes: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """What `predict` returns: each row's likeliest class, or the likelier side of each label."""
    if is_multilabel(classes):
        return above_half(probabilities).astype(classes.dtype)
    return classes.take(top_class(probabilities))


def described(classes: np.ndarray | None, values: np.ndarray) -> list[str]:
    """One row's outputs in words: the likeliest class with its probability, or else each number."""
    if classes is None or is_multilabel(classes):
        return [f"{value:.6g}" for value in values]
    return [f"{classes[np.argmax(values)]} ({max(values):.0%})"]


def output_names(classes: np.ndarray | None, n_outputs: int) -> list[str]:
    """The classes, or else the positions of the targets or labels."""
    return list(map(str, range(n_outputs) if classes is None or is_multilabel(classes) else classes))


def target_method(learner: object, n_targets: int) -> str:
    """The method of a plain learner that estimates numeric targets: for labels, their probabilities."""
    return "predict_proba" if n_targets > 1 and hasattr(learner, "predict_proba") else "predict"


def as_tables(classes: np.ndarray, probabilities: np.ndarray) -> np.ndarray | list[np.ndarray]:
    """`predict_proba` as scikit-learn's trees give it: with several labels, an (n, 2) table for each."""
    if not is_multilabel(classes):
        return probabilities
    return [np.column_stack([1 - column, column]) for column in probabilities.T]


def as_columns(predictions: np.ndarray | list[np.ndarray], learner: Any = None) -> np.ndarray:
    """The reverse of `as_tables`. Other predictions stay as they are.

    A `learner` from elsewhere gives a table only the columns of the values that it saw.
    """
    if not (isinstance(predictions, list) and np.ndim(predictions[0]) == 2):
        return np.asarray(predictions)
    pairs = zip(predictions, getattr(learner, "classes_", [[0, 1]] * len(predictions)), strict=True)
    return np.column_stack([table[:, np.equal(values, 1)].sum(axis=1) for table, values in pairs])
