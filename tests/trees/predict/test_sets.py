"""A set of categories is held in its node if its codes fit, and looked up if not."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import ensemble_kit as ek
from ensemble_kit.protocols import Tree


@pytest.mark.parametrize("n_levels", [2, 31, 32, 61, 62, 63, 64, 200])
@pytest.mark.parametrize("has_missing", [False, True])
def test_each_category_goes_to_its_own_side(n_levels, has_missing):
    codes = np.arange(4 * n_levels) % n_levels
    x = np.where(has_missing & (np.arange(len(codes)) % 5 == 0), np.nan, np.arange(len(codes)) % 3)
    X = pd.DataFrame({"level": pd.Categorical(codes), "x": x})
    data, _ = ek.BaggingRegressor().read_training(X, codes)
    for right in ([0], [n_levels - 1], np.arange(0, n_levels, 2)):
        tree = Tree.from_nodes(
            data.schema, left=[1, -1, 3, -1, -1], right=[2, -1, 4, -1, -1], features=[0, 0, 1, 0, 0],
            thresholds=0.5, missing_right=True, categories_right={0: right}, values=np.arange(5)[:, None],
            weights=1,
        )  # fmt: skip
        assert_array_equal(
            tree.output(data)[:, 0], np.where(np.isin(codes, right), np.where(x < 0.5, 3, 4), 1)
        )
