"""Repeated rows, wild targets, totals and weights give the right answers on a cluster too."""

import dask
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.metrics import log_loss, recall_score

import ensemble_kit as ek
from ensemble_kit import distributed
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.schema import Schema
from ensemble_kit.distributed.copies import RowHashes, find_first_copies
from tests.distributed.tables import lazy

QUICK = {"learning_rate": 0.3, "random_state": 0}


def normal_table(n_rows, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(random.normal(size=(n_rows, 4)), columns=list("abcd")), random


def twice(*tables):
    """Every row, and again in another partition."""
    return lazy(*(pd.concat([table, table], ignore_index=True) for table in tables))


def first_copies(X, y, n_parts=4):
    data, parts = Data(X, Schema.infer(X)[0], y), np.array_split(np.arange(len(y)), n_parts)
    hashes = [dask.delayed(RowHashes.of)(data.take(rows)) for rows in parts]
    found = find_first_copies(hashes, [*(rows[0] for rows in parts), len(y)])
    return np.concatenate(dask.compute(*found, scheduler="sync"))


@pytest.mark.parametrize("bucket_rows", [700, 10**6])
def test_copies_are_found_across_partitions_and_chance_makes_none(bucket_rows, monkeypatch):
    monkeypatch.setattr("ensemble_kit.distributed.copies._BUCKET_ROWS", bucket_rows)
    X, random = normal_table(1000)
    originals = random.integers(1000, size=3000)
    _, first, group = np.unique(originals, return_index=True, return_inverse=True)
    assert_array_equal(first_copies(X.to_numpy()[originals], originals % 2), first[group])
    for levels in ([2, 3, 4], [10, 10, 5], [400]):
        cells = random.integers(0, levels, (4000, len(levels)))
        assert_array_equal(first_copies(cells, cells.sum(axis=1) % 2), np.arange(4000))


def test_repeated_coin_tosses_are_not_memorised(client):
    X, random = normal_table(3000)
    y = pd.Series(random.integers(2, size=3000))
    model = distributed.fit(ek.GradientBoostingClassifier(**QUICK), *twice(X[:1000], y[:1000]))
    assert log_loss(y[1000:], model.predict_proba(X[1000:])) < np.log(2) + 0.02


def test_a_repeated_rows_target_does_not_reach_it_through_its_category(client):
    X, random = normal_table(1000)
    X["id"], y = [f"id {row}" for row in range(1000)], pd.Series(random.normal(size=1000))
    model = ek.GradientBoostingRegressor(n_estimators=5, max_leaf_nodes=4, **QUICK)
    distributed.fit(model, *twice(X, y))
    assert model.history_["train_loss"][-1] > 0.9 * y.var() / 2


def test_rows_that_are_equal_by_chance_count_as_evidence(client):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.integers(0, [8, 8], (6000, 2)), columns=["a", "b"])
    truth = random.integers(2, size=(8, 8))[X["a"], X["b"]]  # No cell can be told from the others.
    y = pd.Series(truth ^ (random.random(6000) < 0.1))
    model = distributed.fit(ek.GradientBoostingClassifier(**QUICK), *lazy(X, y))
    assert_array_equal(model.predict(X), truth)


@pytest.mark.parametrize("wild_rows", [[5], [1100], [2300], [5, 6], [5, 1100, 2300]])
def test_wild_targets_do_not_decide_the_rounds(client, wild_rows):
    X, random = normal_table(3400)
    truth = 3 * np.sin(X["a"]) + X["b"]
    y = (truth + random.normal(0, 0.3, 3400)).mask(X.index.isin(wild_rows), 3000.0)
    model = distributed.fit(
        ek.GradientBoostingRegressor(max_leaf_nodes=6, **QUICK), *lazy(X[:2400], y[:2400])
    )
    local = ek.GradientBoostingRegressor(max_leaf_nodes=6, **QUICK).fit(X[:2400], y[:2400])
    ours, theirs = (np.median(np.abs(fit.predict(X[2400:]) - truth[2400:])) for fit in (model, local))
    assert model.n_estimators_ >= 10 and ours < 2 * theirs


def test_tweedie_predictions_add_up_to_the_claims(client):
    X, random = normal_table(4000)
    claims = pd.Series(random.gamma(2, 500, 4000) * (random.random(4000) < 0.05 * np.exp(X["a"] / 2)))
    model = distributed.fit(ek.GradientBoostingRegressor(loss="tweedie", **QUICK), *lazy(X, claims))
    assert model.predict(X).sum() == pytest.approx(claims.sum(), rel=1e-6)


@pytest.mark.parametrize("through", ["class_weight", "sample_weight"])
def test_weighting_a_class_up_raises_a_forests_recall(client, through):
    X, random = normal_table(6000)
    y = (X["a"] + random.normal(size=6000) > 2).astype(int)

    def recall(model):
        return recall_score(y[3000:], model.predict(X[3000:]))

    plain = ek.RandomForestClassifier(n_estimators=60, random_state=0)
    weighted = clone(plain).set_params(class_weight={1: 20} if through == "class_weight" else None)
    weights = [1 + 19 * y[:3000]] if through == "sample_weight" else []
    distributed.fit(plain, *lazy(X[:3000], y[:3000]))
    distributed.fit(weighted, *lazy(X[:3000], y[:3000], *weights))
    # Each worker's group of rows is a table of a third of the size.
    local = [
        clone(weighted).fit(X[:3000][i::3], y[:3000][i::3], *(w[i::3] for w in weights)) for i in range(3)
    ]
    assert recall(weighted) > 1.3 * recall(plain)
    assert recall(weighted) == pytest.approx(np.mean([*map(recall, local)]), abs=0.07)
