import subprocess
import sys

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import ensemble_kit as ek
from ensemble_kit import distributed
from tests.distributed.tables import lazy, mixed_table

X, SCORE = mixed_table(600)
X.index = SCORE.index = X.index * 2 + 7
LABELS = pd.Series(np.where(SCORE > 0, "yes", "no"), X.index)
STRICT = make_pipeline(make_column_transformer((OneHotEncoder(), ["colour"])), LogisticRegression())


@pytest.mark.parametrize(
    "model",
    [
        ek.AdaBoostClassifier(n_estimators=5),
        ek.DecisionTreeClassifier(),
        ek.VotingClassifier([("strict", STRICT), ("stump", ek.DecisionStump())], voting="soft"),
    ],
)
def test_a_frame_gives_what_the_model_does_under_the_frames_index(client, model):
    model.fit(X, LABELS)
    (table,) = lazy(X, edges=[0, 100, 100])
    pd.testing.assert_series_equal(
        distributed.predict(model, table).compute(),
        pd.Series(model.predict(X), X.index, object, "prediction"),
    )
    pd.testing.assert_frame_equal(
        distributed.predict(model, table, "predict_proba").compute(),
        pd.DataFrame(model.predict_proba(X), X.index, model.classes_),
    )


@pytest.mark.parametrize("y", [SCORE, np.column_stack([SCORE, -SCORE])])
def test_an_array_gives_an_array_of_the_right_shape(client, y):
    table = X[["size", "gappy"]].to_numpy()
    model = ek.RandomForestRegressor(n_estimators=3).fit(table, y)
    predicted = distributed.predict(model, da.from_array(table, ((250, 0, 350), 1)))
    assert predicted.shape == y.shape
    np.testing.assert_array_equal(predicted.compute(), model.predict(table))


def test_nothing_is_read_until_asked_and_a_later_fit_changes_nothing(client):
    model = ek.DecisionTreeRegressor().fit(X, SCORE)
    expected, (table,) = model.predict(X), lazy(X)
    predicted = distributed.predict(model, table)
    unreadable = distributed.predict(model, table.map_partitions(lambda part: 1 / 0, meta=X[:0]))
    model.fit(X, -SCORE)
    np.testing.assert_array_equal(predicted.compute(), expected)
    with pytest.raises(ZeroDivisionError):
        unreadable.compute()


def test_an_unfitted_model_or_a_missing_column_is_refused_at_once():
    with pytest.raises(NotFittedError):
        distributed.predict(ek.DecisionStump(), *lazy(X))
    with pytest.raises(ValueError, match=r"lacks 1 column.*'size'"):
        distributed.predict(ek.DecisionStump().fit(X, LABELS), *lazy(X.drop(columns="size")))


WITHOUT_DASK = """
import sys
sys.modules["dask"] = sys.modules["distributed"] = None
import ensemble_kit, numpy, pandas
X = pandas.read_pickle("X.pickle")
numpy.save("found.npy", [ensemble_kit.load(name).predict_proba(X) for name in ("0.model", "1.model")])
"""


def test_the_models_save_load_and_predict_without_dask(client, tmp_path):
    models = ek.GradientBoostingClassifier(n_estimators=3), ek.RandomForestClassifier(n_estimators=3)
    for number, model in enumerate(models):
        ek.save(distributed.fit(model, *lazy(X, LABELS)), tmp_path / f"{number}.model")
    X.to_pickle(tmp_path / "X.pickle")
    subprocess.run([sys.executable, "-c", WITHOUT_DASK], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(
        np.load(tmp_path / "found.npy"), [model.predict_proba(X) for model in models]
    )
