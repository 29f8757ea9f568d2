import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import ensemble_kit as ek
from ensemble_kit import distributed


@pytest.mark.parametrize("n_levels", [40, 300])
def test_workers_share_the_sets_of_many_levels(client, n_levels):
    """Without the towns, the score would be 0."""
    random = np.random.default_rng(n_levels)
    levels, x = random.integers(n_levels, size=18_000), random.uniform(-1, 1, 18_000)
    X = pd.DataFrame({"town": np.char.add("t", levels.astype(str)), "x": x})
    y = pd.Series(random.choice([-1, 1], n_levels)[levels] * x + random.normal(size=len(x)) / 10)
    model = ek.GradientBoostingRegressor(n_estimators=15, learning_rate=0.4, max_leaf_nodes=8, random_state=0)
    distributed.fit(model, *(dd.from_pandas(part[:12_000], npartitions=4) for part in (X, y)))
    assert model.score(X[12_000:], y[12_000:]) > 0.9
