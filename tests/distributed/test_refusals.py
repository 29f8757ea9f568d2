import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.model_selection import KFold

import ensemble_kit as ek
from ensemble_kit import distributed
from tests.distributed.tables import lazy, mixed_table

X, SCORE = mixed_table(400)
Booster = ek.GradientBoostingRegressor


class Derived(Booster):
    pass


class Undeclared:
    def bind(self, data):
        raise AssertionError("It should be refused first.")


class MedianLeaves(ek.losses.SquaredError):
    def leaf_value(self, y, scores, weights):
        return np.median(y - scores)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (ek.AdaBoostRegressor(), "AdaBoostRegressor"),
        (ek.StackingRegressor([("tree", ek.DecisionTreeRegressor())]), "StackingRegressor"),
        (ek.DecisionTreeRegressor(), "DecisionTreeRegressor"),
        (Derived(), "Derived"),
        *(
            (Booster(loss=name), f"loss='{name}'")
            for name in ("absolute_error", "huber", "quantile", "normal", "lognormal", "negative_binomial")
        ),
        (Booster(loss="quantile", quantile=[0.1, 0.9]), "loss=.quantile."),
        (ek.GradientBoostingRanker(), "GradientBoostingRanker"),
        (ek.GradientBoostingSurvival(), "GradientBoostingSurvival"),
        (ek.IsolationForest(), "IsolationForest"),
        (Booster(loss=ek.losses.Quantile(0.9)), r"loss=Quantile\(.*\)"),
        (Booster(loss=Undeclared()), "loss=<.*Undeclared.*>"),
        (Booster(loss=MedianLeaves()), r"loss=MedianLeaves\(\)"),
        (Booster(ek.LinearRegressor()), "estimator=LinearRegressor"),
        (Booster(ek.DecisionTreeRegressor(max_depth=3)), "max_bins=None"),
        (Booster(linear_rounds=5), "linear_rounds"),
        (Booster(max_bins=256), "max_bins=256"),
        (Booster(max_leaf_nodes=None), "max_leaf_nodes=None"),
        (Booster(init=ek.LinearRegressor()), "init=LinearRegressor"),
        (Booster(cv=KFold()), "cv"),
        (Booster(scoring="r2"), "scoring"),
        (Booster(loss="negative_binomial"), "loss='negative_binomial'"),
        (Booster(loss="quantile", quantile=[0.1, 0.9]), "loss='quantile'"),
        (Booster(callback=print), "callback"),
        (ek.RandomForestRegressor(oob_score=True), "oob_score"),
    ],
)
def test_what_cannot_be_distributed_is_refused_by_name_before_a_cluster_is_needed(model, name):
    with pytest.raises(ValueError, match=f"^{name} cannot be distributed"):
        distributed.fit(model, *lazy(X, SCORE))


def test_a_warm_start_is_refused_and_keeps_its_members():
    model = ek.BaggingRegressor(n_estimators=2, warm_start=True).fit(X, SCORE)
    with pytest.raises(ValueError, match=r"^warm_start cannot be distributed"):
        distributed.fit(model, *lazy(X, SCORE))
    assert len(model.estimators_) == 2


def test_arguments_that_do_not_go_together_are_refused():
    table, y = lazy(X, SCORE)
    with pytest.raises(TypeError, match="y must be a Dask DataFrame, Series or Array, not Series"):
        distributed.fit(Booster(), table, SCORE)
    with pytest.raises(ValueError, match="X has 4 partitions, but y has 2"):
        distributed.fit(Booster(), table, *lazy(SCORE, edges=[9]))
    with pytest.raises(ValueError, match="X has 5 rows, but y has 4"):
        distributed.fit(Booster(), da.ones((5, 2)), da.ones(4))
    with pytest.raises(TypeError, match="X_val is for gradient boosting"):
        distributed.fit(ek.BaggingRegressor(), table, y, X_val=table, y_val=y)
    with pytest.raises(ValueError, match="learning_rate"):
        distributed.fit(Booster(learning_rate=-1), table, y)
    with pytest.raises(ValueError, match="no Dask cluster"):
        distributed.fit(Booster(), table, y)


def _ordered(levels):
    return pd.DataFrame({"grade": pd.Categorical(levels, levels, ordered=True)})


def test_bad_rows_get_an_error_that_names_the_cause(client):
    def fails(message, X, y, **settings):
        model = Booster(n_estimators=2, **settings)
        with pytest.raises(ValueError, match=message):
            distributed.fit(model, X, y)
        assert not model.__sklearn_is_fitted__()

    fails("In partition 2: .*NaN.* row 5", *lazy(X, SCORE.where(SCORE.index != 205)))
    fails("In partition .: .*inconsistent", *lazy(X), *lazy(SCORE, edges=[1, 2, 3]))
    fails("Found 0 sample", *lazy(X[:0], SCORE[:0]))
    fails("Column 'odd' is of kind", *lazy(X.assign(odd=pd.Series([1] * 200 + [X["day"][0]] * 200)), SCORE))
    orders = dd.from_map(_ordered, [("a", "b"), ("b", "a")], meta=_ordered(["a"])[:0], enforce_metadata=False)
    fails("'grade' has different categories", orders, da.ones(4, chunks=2))
    fails("csr_array cannot be distributed", da.ones((4, 2)).map_blocks(sparse.csr_array), da.ones(4))
    # Found by one worker, while the others wait for it.
    fails("y must be at least 0", *lazy(X, pd.Series(np.r_[np.ones(399), -1])), loss="poisson")


def test_a_table_that_changes_between_the_passes_is_refused(client, tmp_path):
    def shrinking():
        seen = (tmp_path / "seen").exists()
        (tmp_path / "seen").touch()
        return X.assign(y=SCORE)[: 400 - seen]

    table = dd.from_map(lambda _: shrinking(), [0], meta=X.assign(y=SCORE)[:0])
    with pytest.raises(ValueError, match="had 400 rows, and has 399"):
        distributed.fit(Booster(), table.drop(columns="y"), table["y"])


def test_the_whole_table_decides_whether_numbers_are_labels(client):
    model, products = ek.BaggingClassifier(n_estimators=1), pd.Series(np.arange(400) % 200 * 1000)
    assert len(distributed.fit(model, *lazy(X, products, edges=[200])).classes_) == 200
    with pytest.raises(ValueError, match="y is continuous"):
        distributed.fit(model, *lazy(X, pd.Series(np.arange(400) * 1000)))
