"""What gradient boosting's "auto" settings become. A *path* is rounds times rate."""

import math
import statistics
from typing import Any

import numpy as np
from scipy.special import entr

from ensemble_kit.data.dataset import Data
from ensemble_kit.losses.links import has_log_link
from ensemble_kit.protocols import Loss, Objective

#: A pilot finds how far to go, as rounds times rate. It can be quick, since that hardly depends on the rate.
PILOT_RATE = 0.15
LONGEST_PATH = 60.0
PATIENCE_PATH = 2.25
MOST_PILOTS = 5
#: The final fit has more rows and a lower rate, and both let it go a little further.
FINAL_STRETCH = 1.4
#: The final fit takes the lowest rate that gets there with about this many members.
FINAL_MEMBERS = 1000
LOWEST_RATE = 0.02

#: A shift is found on this many held-out rows, or on as many as this many splits give.
CALIBRATION_ROWS, CALIBRATION_SPLITS = 2000, 7
#: At the rate of other pilots, the errors on held-out rows would be larger than the final fit's.
CALIBRATION_RATE = 0.075

#: This share of the rounds gets linear leaves. They take a float64 copy of the table, so not of a large one.
LINEAR_SHARE, LINEAR_RIDGE, MOST_LINEAR_VALUES = 0.1, 10.0, 20_000_000
#: Classes are nearly separable if a pilot leaves less than this share of the entropy.
SEPARABLE_SHARE = 0.5
#: Below this path the target is mostly noise.
NOISY_PATH = 5.0

LEAST_ROWS_TO_SPLIT = 20
UNVALIDATED_PATH = 10.0  #: for a table with fewer rows than that


def for_given_rounds(data: Data, loss: Loss | Objective) -> dict[str, Any]:
    """The textbook algorithm, with the tree size that histogram boosters commonly use."""
    return {
        "learning_rate": 0.1,
        "subsample": 1.0,
        "max_depth": None,
        "max_leaf_nodes": 31,
        "min_samples_leaf": max(
            int(np.clip(data.workers.count(data) // 50, 1, 20)), _min_leaf_rows(data, loss)
        ),
        "max_features": None,
        "max_bins": 255,
        "l2_regularization": 0.0,
        "score_shift": 0.0,
        "vector_leaves": False,
        "linear_rounds": 0,
        "splitter": "best",
    }


def for_chosen_rounds(data: Data, loss: Loss | Objective) -> dict[str, Any]:
    """Larger trees for more rows, held back by a penalty and by drawing features rather than by leaf size."""
    n_rows, n_features = data.workers.count(data), len(data.schema)
    if n_rows < LEAST_ROWS_TO_SPLIT:
        return for_given_rounds(data, loss)
    # There a tree for each class costs little, and did better on the wine and penguin tables.
    is_small_with_three_classes = data.classes is not None and len(data.classes) == 3 and n_rows < 500
    return for_given_rounds(data, loss) | {
        "learning_rate": 0.05,
        "max_leaf_nodes": int(np.clip(0.3 * math.sqrt(n_rows), 4, 255)),
        "min_samples_leaf": _min_leaf_rows(data, loss),
        "max_features": _n_drawn(n_features),
        "l2_regularization": 2.0 * _hessian_unit(data, loss),
        "vector_leaves": n_targets(data) > 1 and not is_small_with_three_classes,
    }


def for_shared_trees(data: Data, chosen: dict[str, Any]) -> dict[str, Any]:
    """A tree that many outputs share needs more leaves. Noisy numbers then need a stronger penalty."""
    n_outputs, penalty = n_targets(data), chosen["l2_regularization"]
    n_leaves = int(chosen["max_leaf_nodes"] * np.clip(math.sqrt(max(n_outputs - 2, 0)), 1, 2.5))
    if data.fitted_classes is None:
        n_leaves, penalty = max(n_leaves, min(4 * n_outputs, 50)), penalty * min(n_outputs, 5)
    return {"max_leaf_nodes": n_leaves, "l2_regularization": penalty}


def for_separable_classes(data: Data) -> dict[str, Any]:
    """The best cut hugs the training rows, whereas many random ones fill the gap between the classes.
    Hessians are small there, and so must the penalty be."""
    n_features = len(data.schema)
    return {
        "splitter": "random",
        "l2_regularization": 0.3,
        "max_features": max(_n_drawn(n_features), min(3 * n_features // 4, 48)),
    }


def is_nearly_separable(data: Data, held_out_loss: float) -> bool:
    shares = np.bincount(data.y, data.weights) / data.weights.sum()
    return bool(held_out_loss < SEPARABLE_SHARE * entr(shares).sum())


def random_cut_bar(n_validation_rows: int) -> float:
    """The ratio of held-out losses that random cuts must beat. They are slower, so on many rows they must
    gain. On a few the ratio is mostly chance, and there they nearly always win."""
    return 0.98 + 5 / n_validation_rows


def leaves_for_noise(n_leaves: int) -> int:
    return max(n_leaves // 2, min(n_leaves, 10))


def linear_rounds(data: Data, loss: Loss | Objective, n_rounds: int) -> int:
    """The first rounds learn the broad trends, which constant leaves would turn into steps."""
    is_plain = n_targets(data) == 1 and getattr(loss, "min_leaf_rows", 1) == 1 and not has_log_link(loss)
    suits = is_plain and data.workers.is_local and len(data) * len(data.schema) <= MOST_LINEAR_VALUES
    return int(LINEAR_SHARE * n_rounds) if suits and len(data) >= LEAST_ROWS_TO_SPLIT else 0


def n_targets(data: Data) -> int:
    """The number of targets or labels, or of classes if there are more than two."""
    if data.classes is None:
        return data.y.shape[1] if data.y.ndim == 2 else 1
    return len(data.classes) if len(data.classes) > 2 else 1


def _n_drawn(n_features: int) -> int:
    return math.ceil(max(1.3 * math.sqrt(n_features), 0.2 * n_features))


def _min_leaf_rows(data: Data, loss: Loss | Objective) -> int:
    return max(1, min(getattr(loss, "min_leaf_rows", 1), data.workers.count(data) // 8))


def _hessian_unit(data: Data, loss: Loss | Objective) -> float:
    """If the hessian grows with the target, the penalty must shrink for amounts far below 1."""
    if not hasattr(loss, "hessian_unit"):
        return 1.0
    total, squares = data.workers.sum(np.array([np.abs(data.y).sum(), np.square(data.y).sum()]))
    return loss.hessian_unit(min(1.0, float(squares / total) if total else 1.0))


def rounds_needed(history: dict[str, np.ndarray], n_validation_rows: int, is_classifier: bool) -> int:
    """The first round that is as good as the best. Where no held-out row is hard, log loss falls for ever,
    and only confidence grows; so a total of a quarter over all those rows is taken to be no evidence."""
    if "validation_score" in history:
        return int(history["validation_score"].argmax()) + 1
    losses, slack = history["validation_loss"], 0.25 / n_validation_rows if is_classifier else 0.0
    return int(np.argmax(losses <= losses.min() + slack)) + 1


def has_enough_pilots(rounds: list[int], n_validation_rows: int) -> bool:
    """A few rows say little about when to stop, so small tables try several splits. So does any table
    whose pilots stopped at once: the rows that show a rare effect may not have been held out."""
    return len(rounds) >= 1000 // n_validation_rows and sum(rounds) >= 20


def typical_rounds(rounds: list[int], n_validation_rows: int) -> float:
    """On a few rows, a pilot that happens to meet no hard one runs on and on, and must not count much."""
    return statistics.geometric_mean(rounds) if n_validation_rows <= 500 else statistics.fmean(rounds)


def clear_gain(n_validation_rows: int) -> float:
    """The share by which one pilot's loss must be below another's for that not to be chance."""
    return 0.01 + 0.8 / math.sqrt(n_validation_rows)


def final_rate(path: float, n_outputs: int, factor: float = 1.0) -> float:
    return round(float(min(factor * max(path * n_outputs / FINAL_MEMBERS, LOWEST_RATE), PILOT_RATE)), 3)
