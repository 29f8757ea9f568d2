"""A classifier's two kinds of target: one class in each row, or several labels that are each 0 or 1.

`classes` is (k,) for the first, and (k, 2) for the second: the 0 and the 1 of each label, in the type of `y`.
Members learn several labels as several numeric targets, since the mean of a label is its probability.
"""

import numpy as np


def is_multilabel(classes: np.ndarray | None) -> bool:
    return classes is not None and classes.ndim == 2


def is_binary(classes: np.ndarray | None) -> bool:
    """Whether there are two classes, so that the second's score or probability determines the first's."""
    return classes is not None and classes.shape == (2,)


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


def as_tables(classes: np.ndarray, probabilities: np.ndarray) -> np.ndarray | list[np.ndarray]:
    """`predict_proba` as scikit-learn's trees give it: with several labels, an (n, 2) table for each."""
    if not is_multilabel(classes):
        return probabilities
    return [np.column_stack([1 - column, column]) for column in probabilities.T]


def as_columns(predictions: np.ndarray | list[np.ndarray]) -> np.ndarray:
    """The reverse of `as_tables`. Other predictions stay as they are."""
    if isinstance(predictions, list) and np.ndim(predictions[0]) == 2:
        return np.column_stack([table[:, -1] for table in predictions])
    return np.asarray(predictions)
