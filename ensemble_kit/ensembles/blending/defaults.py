"""The models that `AutoEnsemble` tries. docs/accuracy.md has the evidence for them."""

import numpy as np

from ensemble_kit.core.splitting import Splitter
from ensemble_kit.ensembles.blending.candidates import (
    Booster,
    Candidate,
    Networks,
    default_booster,
    n_encoded_columns,
)
from ensemble_kit.ensembles.forest import ExtraTreesClassifier, ExtraTreesRegressor
from ensemble_kit.ensembles.gradient_boosting import GradientBoostingClassifier
from ensemble_kit.ensembles.tuning import rules
from ensemble_kit.learners import LinearRegressor, LinearTreeRegressor, ObliviousTreeRegressor
from ensemble_kit.learners.network import Network
from ensemble_kit.losses import SquaredError
from ensemble_kit.protocols import Data

#: The likeliest first, since a time limit may cut the list short.
DEFAULT_NAMES = (
    "boosting",
    "network",
    "linear_leaf_boosting",
    "random_cut_boosting",
    "extra_trees",
    "oblivious_boosting",
    "poisson_boosting",
    "smooth_network",
    "deep_boosting",
    "shallow_boosting",
    "linear",
)

_MOST_LINEAR_COLUMNS, _MOST_NETWORK_COLUMNS = 500, 2000
_MOST_TREES_A_ROUND = 5


def default_candidates(data: Data, cv: Splitter | None) -> dict[str, Candidate]:
    """Those that suit the table. `cv` is a splitter for the pilots."""
    classifies, n_columns = data.classes is not None, n_encoded_columns(data)
    usual = rules.for_chosen_rounds(data, SquaredError())
    n_leaves = usual["max_leaf_nodes"]

    def booster(**settings: object) -> Booster:
        return Booster(default_booster(data).set_params(cv=cv, **settings))

    extra_trees = ExtraTreesClassifier if classifies else ExtraTreesRegressor
    found = {
        "boosting": booster(),
        "random_cut_boosting": booster(splitter="random", max_leaf_nodes=2 * n_leaves, max_features=0.6),
        "deep_boosting": booster(
            splitter="best", max_leaf_nodes=min(4 * n_leaves, 1023), min_samples_leaf=10
        ),
        "shallow_boosting": booster(splitter="best", max_depth=3),
        "extra_trees": Candidate(extra_trees(max_features=0.5, min_samples_leaf=1 + len(data) // 10_000)),
    }
    if rules.n_targets(data) <= _MOST_TREES_A_ROUND:  # These have no vector leaves.
        found["oblivious_boosting"] = booster(estimator=ObliviousTreeRegressor(max_features=0.5))
        if len(data) * len(data.schema) <= rules.MOST_LINEAR_VALUES:
            shape = {name: usual[name] for name in ("max_leaf_nodes", "max_features", "l2_regularization")}
            tree = LinearTreeRegressor(**shape, linear_regularization=rules.LINEAR_RIDGE)
            found["linear_leaf_boosting"] = booster(estimator=tree)
    if not classifies and data.y.min() >= 0 and np.count_nonzero(data.y) >= rules.LEAST_ROWS_TO_SPLIT:
        found["poisson_boosting"] = booster(loss="poisson", min_samples_leaf=5)
    if n_columns <= _MOST_NETWORK_COLUMNS:
        found |= {"network": Networks(Network(32), cv), "smooth_network": Networks(Network(3), cv)}
    if n_columns <= _MOST_LINEAR_COLUMNS:
        linear = LinearRegressor(l2_regularization=10.0)
        logistic = GradientBoostingClassifier(linear, n_estimators=30, learning_rate=1.0)
        found["linear"] = Candidate(logistic if classifies else linear)
    return {name: found[name] for name in DEFAULT_NAMES if name in found}
