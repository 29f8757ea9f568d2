import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import inspection

import ensemble_kit as ek
from tests.mixed_table import as_labels, mixed_table
from tests.samples import regression

X, Y = mixed_table()
FEW = {"n_estimators": 5, "random_state": 0}


@pytest.mark.parametrize(
    ("name", "size"), [("count", 6), ("colour", 7), ("grade", 3), ("town", 10), ("size", 10)]
)
def test_each_point_is_the_mean_prediction_with_that_value_in_every_row(name, size):
    model, before = ek.GradientBoostingRegressor(**FEW).fit(X, Y), X.copy()
    found = ek.partial_dependence(model, X, name, grid_resolution=10)
    (grid,) = found.grid_values
    assert len(set(grid)) == size
    assert set(grid) <= set(X[name].dropna())
    np.testing.assert_allclose(found.average, [[model.predict(X.assign(**{name: v})).mean() for v in grid]])
    pd.testing.assert_frame_equal(X, before)


def test_grids_keep_the_type_and_the_order_of_their_columns():
    model = ek.RandomForestRegressor(**FEW).fit(X, Y)
    counts, grades = ek.partial_dependence(model, X[X.columns[::-1]], [1, "grade"]).grid_values
    np.testing.assert_array_equal(counts, np.arange(6), strict=True)
    assert grades.tolist() == ["low", "mid", "high"]


@pytest.mark.parametrize("n_classes", [2, 3])
def test_scikit_learn_finds_the_same_on_our_grid(n_classes):
    table, weights = X.astype({"count": float}), np.arange(len(X)) % 3
    model, names = ek.RandomForestClassifier(**FEW).fit(table, as_labels(Y, n_classes)), ["count", "size"]
    ours = ek.partial_dependence(model, table, names, grid_resolution=3, sample_weight=weights)
    grids = dict(zip(names, ours.grid_values, strict=True))
    theirs = inspection.partial_dependence(model, table, names, custom_values=grids, sample_weight=weights)
    np.testing.assert_allclose(ours.average, theirs.average, strict=True)


def test_every_kind_of_table_gives_the_same():
    X, y = regression()
    X = (3 * X).astype(int)
    model = ek.RandomForestRegressor(**FEW).fit(X, y)
    expected = ek.partial_dependence(model, X, [0, 3])
    for table in (pd.DataFrame(X), pl.DataFrame(X), sparse.csr_array(X), X.tolist()):
        np.testing.assert_equal(dict(ek.partial_dependence(model, table, [0, 3])), dict(expected))


def test_an_unknown_or_empty_column_is_named():
    model = ek.DecisionTreeRegressor().fit(X, Y)
    with pytest.raises(ValueError, match="'height'"):
        ek.partial_dependence(model, X, "height")
    with pytest.raises(ValueError, match="'colour' holds no value"):
        ek.partial_dependence(model, X.assign(colour="unseen"), "colour")
