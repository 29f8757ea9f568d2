import os

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification

import ensemble_kit as ek
from ensemble_kit import distributed
from tests.distributed.tables import N_WORKERS, lazy, mixed_table

X, SCORE = mixed_table()
X_NEW, SCORE_NEW = mixed_table(1000, seed=1)


class Witness:
    """A learner that remembers where it learned, and from what."""

    def fit(self, X, y, sample_weight=None):
        self.process, self.X, self.y, self.weights = os.getpid(), X, y, sample_weight
        return self

    def predict(self, X):
        return np.full(len(X), self.y[0])


@pytest.mark.parametrize("kind", [ek.BaggingClassifier, ek.RandomForestClassifier, ek.ExtraTreesClassifier])
def test_a_table_sorted_by_class_gives_a_good_model(client, kind):
    table, y = make_classification(5000, 8, n_informative=5, n_classes=3, class_sep=2, random_state=0)
    order = np.argsort(y[:4000])
    model = kind(n_estimators=20, random_state=0)
    local = clone(model).fit(table[order], y[order]).score(table[4000:], y[4000:])
    distributed.fit(model, da.from_array(table[order], (500, 8)), da.from_array(y[order], 500))
    assert len(model.estimators_) == len(model.history_["weight"]) == len(model.estimators_features_) == 20
    assert model.score(table[4000:], y[4000:]) > local - 0.02


def test_every_row_reaches_one_worker_with_its_label_weight_and_types(client):
    table = X.assign(row=np.arange(len(X)))
    labels = pd.Series(np.repeat(["common", "other", "rare"], [2000, 994, 6]))
    weights = pd.Series(np.linspace(1, 3, len(X)))
    model = ek.BaggingClassifier(Witness(), n_estimators=N_WORKERS, bootstrap=False, random_state=0)
    distributed.fit(model, *lazy(table, labels, weights, edges=[0, 1500, 1500, 2990]))
    witnesses = model.estimators_
    assert {witness.process for witness in witnesses} == set(client.run(os.getpid).values())
    pd.testing.assert_frame_equal(
        pd.concat([witness.X for witness in witnesses]).sort_values("row", ignore_index=True), table
    )
    for witness in witnesses:
        assert witness.y.tolist() == labels[witness.X["row"]].tolist()
        assert (len(witness.y), "rare" in witness.y) == (1000, True)
        np.testing.assert_allclose(witness.weights, weights[witness.X["row"]] / 2)


def test_a_forest_takes_several_targets_and_a_category_of_one_partition(client):
    table = X.assign(shop=[f"shop {row % 50}" for row in range(len(X))])
    table.loc[2700:, "colour"] = "violet"
    y = pd.DataFrame({"score": SCORE, "is_violet": 9.0 * (table["colour"] == "violet")})
    model = ek.RandomForestRegressor(n_estimators=10, random_state=0)
    first = distributed.fit(model, *lazy(table, y)).predict(table)
    np.testing.assert_allclose(first[:, 1], y["is_violet"], atol=1e-9)
    assert model.predict_quantiles(table[:5], [0.1, 0.9]).shape == (5, 2, 2)
    np.testing.assert_array_equal(distributed.fit(clone(model), *lazy(table, y)).predict(table), first)
    with pytest.raises(AttributeError, match="fitted on a cluster"):
        _ = model.estimators_samples_


def test_rows_are_cut_into_as_many_groups_as_memory_demands(client, monkeypatch):
    monkeypatch.setattr("ensemble_kit.distributed.bagging._MEMORY_SHARE", 5000 / 2e9)
    table, y = da.from_array(X[["size"]].to_numpy(), 1000), da.from_array(SCORE.to_numpy(), 1000)
    model = distributed.fit(ek.BaggingRegressor(Witness(), n_estimators=7, bootstrap=False), table, y)
    assert [witness.X.nbytes for witness in model.estimators_] == [4800] * 7
    with pytest.raises(ValueError, match="n_estimators=4 cannot be distributed: the rows fill 5 groups"):
        distributed.fit(ek.BaggingRegressor(n_estimators=4), table, y)
