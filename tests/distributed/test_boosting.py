import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss, r2_score

from ensemble_kit import (
    DecisionTreeRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    distributed,
)
from ensemble_kit.losses import NewtonState
from tests.distributed.tables import lazy, mixed_table
from tests.real_data import load_table

X, SCORE = mixed_table()
X_NEW, SCORE_NEW = mixed_table(1000, seed=1)
LABELS = pd.cut(SCORE, [-np.inf, -0.5, 0.5, np.inf], labels=["low", "middle", "high"]).astype(str)
FEW = {"n_estimators": 6, "random_state": 0}


def outputs(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


def assert_same_as_local(model, X, y, *weights, edges=None):
    local = clone(model).fit(X, y, *weights)
    assert distributed.fit(model, *lazy(X, y, *weights, edges=edges)) is model
    assert model.schema_ == local.schema_
    assert model.get_params().keys() == local.get_params().keys() and vars(model).keys() == vars(local).keys()
    np.testing.assert_allclose(model.history_["train_loss"], local.history_["train_loss"], rtol=1e-7)
    np.testing.assert_allclose(outputs(model, X), outputs(local, X), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (GradientBoostingRegressor(**FEW), SCORE),
        (GradientBoostingRegressor(**FEW, max_depth=3, max_features=0.5, monotonic_cst={"size": 1}), SCORE),
        (GradientBoostingRegressor(DecisionTreeRegressor(max_depth=2, max_bins=255), **FEW), SCORE),
        (GradientBoostingRegressor(**FEW, loss="gamma", categorical_features=["mostly_zero"]), np.exp(SCORE)),
        (GradientBoostingClassifier(**FEW), SCORE > 0),
        (GradientBoostingClassifier(**FEW, splitter="random"), SCORE > 0),
        (GradientBoostingClassifier(**FEW, loss="exponential"), SCORE > 0),
        (GradientBoostingClassifier(**FEW, class_weight="balanced"), LABELS),
        (GradientBoostingClassifier(**FEW, vector_leaves=True), pd.qcut(SCORE, 5, labels=False)),
        (GradientBoostingClassifier(**FEW, class_weight={"low": 0, "high": 3}), LABELS),
    ],
)
def test_the_cluster_grows_the_trees_that_one_machine_does(client, model, y):
    assert_same_as_local(model, X, y)


def test_weights_have_one_scale_over_all_partitions_and_zero_means_absent(client):
    weights = pd.Series(np.repeat([0, 1e-3, 5, 40], 750) * np.random.default_rng(0).integers(3, size=3000))
    table = X.assign(colour=X["colour"].where(weights > 0, "absent"))
    assert_same_as_local(GradientBoostingRegressor(**FEW, l2_regularization=20.0), table, SCORE, weights)


class Centred:
    """An objective that needs a sum over all rows: errors count from their mean."""

    is_distributable = True

    def bind(self, data):
        return CentredState(self, data)


class CentredState(NewtonState):
    def derivatives(self, scores):
        errors, workers = scores[:, 0] - self.data.y, self.data.workers
        errors -= workers.sum(errors.sum()) / workers.count(errors)
        return errors**2 / 2, errors, np.ones(len(errors))


def test_an_objective_that_adds_up_over_workers_is_distributed(client):
    y = SCORE.sort_values()
    assert_same_as_local(GradientBoostingRegressor(**FEW, loss=Centred(), init="zero"), X.loc[y.index], y)


def test_an_exposure_is_not_binned(client):
    table = X.assign(years=np.random.default_rng(0).uniform(0.1, 9, len(X)))
    claims = pd.Series(np.random.default_rng(1).poisson(table["years"] * np.exp(SCORE)))
    assert_same_as_local(GradientBoostingRegressor(**FEW, loss="poisson", exposure="years"), table, claims)


def test_counts_may_all_be_zero_on_one_worker(client):
    counts = SCORE.round().clip(lower=0).sort_values()
    assert_same_as_local(GradientBoostingRegressor(**FEW, loss="poisson"), X.loc[counts.index], counts)


def test_partitions_may_be_empty_or_alone_in_having_a_class_a_category_or_any_value(client):
    labels = LABELS.sort_values().reset_index(drop=True)
    table = X.loc[LABELS.sort_values().index].reset_index(drop=True)
    table.loc[2990:, "colour"], labels[2990:] = "violet", "rare"
    table["late"] = pd.Series([None] * 2000 + ["a", "b"] * 500, dtype=object)
    model = GradientBoostingClassifier(**FEW, min_samples_leaf=5)
    assert_same_as_local(model, table, labels, edges=[0, 1, 900, 900, 2000, 2990, 3000])
    assert model.classes_.tolist() == ["high", "low", "middle", "rare"]


def test_a_table_with_fewer_rows_than_workers_is_fitted(client):
    assert_same_as_local(GradientBoostingRegressor(random_state=0), X[:2], SCORE[:2])


def test_arrays_may_be_chunked_in_any_way(client):
    table = X[["size", "gappy", "mostly_zero"]].to_numpy()
    model = GradientBoostingRegressor(**FEW)
    distributed.fit(model, da.from_array(table, (700, 2)), da.from_array(SCORE.to_numpy(), 1100))
    np.testing.assert_allclose(model.predict(table), clone(model).fit(table, SCORE).predict(table), atol=1e-9)


def test_rows_keep_their_targets_through_a_shuffle(client):
    table = dd.from_pandas(X.assign(y=SCORE), npartitions=6).shuffle("size", ignore_index=True)
    model = distributed.fit(GradientBoostingRegressor(**FEW), table.drop(columns="y"), table["y"])
    np.testing.assert_allclose(model.predict(X), clone(model).fit(X, SCORE).predict(X), atol=1e-9)


def test_the_losses_that_workers_find_from_codes_are_those_of_the_original_values(client):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.standard_cauchy((24_000, 2))).rename(columns=str)
    table.iloc[:9, 0], table.iloc[9:18, 0], table.iloc[::7, 1] = np.inf, -np.inf, np.nan
    y = np.tanh(table["0"]) + np.tanh(table["1"]).fillna(2)
    model = GradientBoostingRegressor(**FEW, learning_rate=0.5, max_bins=40)
    X_val, y_val = lazy(table[20_000:], y[20_000:])
    distributed.fit(model, *lazy(table[:20_000], y[:20_000]), X_val=X_val, y_val=y_val)
    losses = (model.predict(table) - y) ** 2 / 2
    assert model.history_["train_loss"][-1] == pytest.approx(losses[:20_000].mean(), rel=1e-9)
    assert model.history_["validation_loss"][-1] == pytest.approx(losses[20_000:].mean(), rel=1e-9)


def test_automatic_rounds_and_many_categories_do_as_well_as_on_one_machine(client):
    shops = np.random.default_rng(0).integers(300, size=4000)
    effects = np.random.default_rng(1).normal(size=300)[shops]
    table = pd.concat([X, X_NEW], ignore_index=True).assign(shop=[f"shop {shop}" for shop in shops])
    y = pd.concat([SCORE, SCORE_NEW], ignore_index=True) + effects
    model = GradientBoostingRegressor(learning_rate=0.3, max_leaf_nodes=6, random_state=0)
    local = clone(model).fit(table[:3000], y[:3000])
    distributed.fit(model, *lazy(table[:3000], y[:3000]))
    assert model.n_estimators == "auto" and model.n_estimators_ == len(model.estimators_)
    assert r2_score(y[3000:], model.predict(table[3000:])) > local.score(table[3000:], y[3000:]) - 0.03


def test_early_stopping_keeps_the_best_round(client):
    model = GradientBoostingRegressor(n_estimators=200, learning_rate=0.8, n_iter_no_change=3, random_state=0)
    distributed.fit(model, *lazy(X, SCORE))
    assert model.history_["validation_loss"].argmin() + 1 == model.n_estimators_ < 50


def test_one_seed_gives_the_same_bits_and_verbose_counts_the_rounds(client, capsys):
    models = [GradientBoostingRegressor(**FEW, subsample=0.5, verbose=verbose) for verbose in (0, 1)]
    first, second = (distributed.fit(model, *lazy(X, SCORE)).predict(X_NEW) for model in models)
    np.testing.assert_array_equal(first, second)
    assert "6/6" in capsys.readouterr().err


def test_held_out_loss_on_flights_is_within_one_percent_of_a_local_fit(client):
    table, late = load_table("flights_late")
    model, cut = GradientBoostingClassifier(n_estimators=60, learning_rate=0.2, random_state=0), 260_000
    local = clone(model).fit(table[:cut], late[:cut])
    distributed.fit(
        model, dd.from_pandas(table[:cut], npartitions=6), dd.from_pandas(late[:cut], npartitions=6)
    )
    ours, theirs = (log_loss(late[cut:], fitted.predict_proba(table[cut:])) for fitted in (model, local))
    assert ours == pytest.approx(theirs, rel=0.01)
