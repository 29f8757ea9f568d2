"""What gradient boosting's "auto" settings become. docs/accuracy.md has the evidence for these rules."""

import math
from typing import Any

import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.losses import Tweedie

#: A pilot finds how far to go, as rounds times rate. It can be quick, since that hardly depends on the rate.
PILOT_RATE = 0.15
LONGEST_PATH = 60.0
PATIENCE_PATH = 2.25
#: The final fit has more rows and a lower rate, and both let it go a little further.
FINAL_STRETCH = 1.4
#: The final fit takes the lowest rate that gets there with about this many members.
FINAL_MEMBERS = 1000
LOWEST_RATE = 0.02

LEAST_ROWS_TO_SPLIT = 50
UNVALIDATED_PATH = 10.0  #: for a table with fewer rows than that


def for_given_rounds(data: Data) -> dict[str, Any]:
    """The textbook algorithm, with the tree size that histogram boosters commonly use."""
    return {
        "learning_rate": 0.1,
        "subsample": 1.0,
        "max_depth": None,
        "max_leaf_nodes": 31,
        "min_samples_leaf": int(np.clip(data.n_total // 50, 1, 20)),
        "max_features": None,
        "max_bins": 255,
        "l2_regularization": 0.0,
    }


def for_chosen_rounds(data: Data, loss: Any) -> dict[str, Any]:
    """Larger trees for more rows, held back by a penalty and by drawing features rather than by leaf size."""
    n_rows, n_features = data.n_total, len(data.schema)
    if n_rows < LEAST_ROWS_TO_SPLIT:
        return for_given_rounds(data)
    return for_given_rounds(data) | {
        "learning_rate": 0.05,
        "max_leaf_nodes": int(np.clip(0.3 * math.sqrt(n_rows), 4, 255)),
        "min_samples_leaf": 1,
        "max_features": math.ceil(max(1.3 * math.sqrt(n_features), 0.2 * n_features)),
        "l2_regularization": 2.0 * _hessian_unit(data, loss),
    }


def _hessian_unit(data: Data, loss: Any) -> float:
    """A Tweedie hessian grows with the target, so the penalty must shrink for amounts far below 1."""
    if not isinstance(loss, Tweedie):
        return 1.0
    total, squares = data.total(np.array([np.abs(data.y).sum(), np.square(data.y).sum()]))
    return min(1.0, float(squares / total) if total else 1.0) ** (2 - loss.power)


def n_pilots(n_validation_rows: int) -> int:
    """A few rows say little about when to stop, so small tables try several splits."""
    return int(np.clip(1000 // n_validation_rows, 1, 5))


def final_rate(path: float, n_outputs: int) -> float:
    return round(float(np.clip(path * n_outputs / FINAL_MEMBERS, LOWEST_RATE, PILOT_RATE)), 3)
