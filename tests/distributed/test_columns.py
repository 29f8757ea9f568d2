"""A column is read on a cluster as it is locally, however its values fall into partitions."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ensemble_kit import GradientBoostingRegressor, RandomForestRegressor, distributed
from tests.distributed.tables import lazy

COLUMNS = {
    "numbers, then words": [0, 1, 2, 3, 4, 5, 6, "7 or more"],
    "whole amounts, then fractions and blanks": ["1", "2", "3", "4", "4.5", "5.25", " ", "6.5"],
    "floats, then text": [0.5, 1.5, 2.5, 3.5, "4", "5", "6", "7"],
    "codes that look like amounts in one partition": ["1.1", "1.2", "2.1", "2.2", "a", "b", "c", "d"],
}


def booster():
    return GradientBoostingRegressor(n_estimators=10, subsample=1.0, max_features=None, random_state=0)


@pytest.mark.parametrize("values", COLUMNS.values(), ids=COLUMNS)
def test_partitions_of_different_kinds_give_the_local_predictions(client, values):
    level = np.arange(8).repeat(50)
    X, y = pd.DataFrame({"c": np.array(values, dtype=object)[level]}), pd.Series(level**2 % 11 + level / 7)
    local, as_text = booster().fit(X, y), dd.from_pandas(X, npartitions=4)
    model = distributed.fit(booster(), *lazy(X, y))
    assert model.schema_ == local.schema_
    assert_allclose(model.predict(X), local.predict(X))
    assert_allclose(distributed.predict(local, as_text).compute(), local.predict(X))
    forest = distributed.fit(RandomForestRegressor(n_estimators=6), as_text, dd.from_pandas(y, npartitions=4))
    assert forest.score(X, y) > 0.95


def test_a_word_in_another_partition_than_the_amounts_is_named(client):
    X = pd.DataFrame({"c": np.array([*np.arange(300) / 8, *["refused"] * 100], dtype=object)})
    with pytest.raises(ValueError, match="'c' mixes numbers with 'refused'"):
        distributed.fit(booster(), *lazy(X, pd.Series(np.arange(400.0))))


def test_the_client_is_told_of_a_target_in_another_order(client):
    X = pd.DataFrame({"a": np.arange(400.0)})
    X_lazy, y_lazy = lazy(X, X["a"])
    with pytest.warns(UserWarning, match="X and y have the same index labels"):
        distributed.fit(booster(), X_lazy.map_partitions(lambda part: part[::-1]), y_lazy)
