import io

import numpy as np
import pandas as pd
import pytest

import ensemble_kit as ek
from tests.cli.houses import FEATURES, LINE_UP, TABLE


@pytest.mark.parametrize("name", [*LINE_UP, "extra_trees"])
@pytest.mark.parametrize("target", ["Sold", "size"])
def test_every_model_can_be_fitted_and_predicts_what_it_does_in_python(run, name, target):
    few = "" if name == "tree" else "--set n_estimators=5"
    run(f"fit houses.csv --target {target} --drop id --model {name} {few} -o model")
    written = pd.read_csv(io.StringIO(run("predict model houses.csv").out), dtype=str)
    assert written["prediction"].tolist() == list(map(str, ek.load("model").predict(TABLE).tolist()))


def test_fit_gives_the_model_its_settings_its_seed_and_the_weights(run):
    weights = np.arange(90) % 4
    TABLE.assign(w=weights).to_csv("more.csv", index=False)
    run(
        "fit more.csv --drop id --weight w --model forest --seed 7 -o model "
        "--set n_estimators=9 --set max_features=0.5 --set bootstrap=false --set voting=hard"
    )
    settings = {
        "n_estimators": 9,
        "max_features": 0.5,
        "bootstrap": False,
        "voting": "hard",
        "random_state": 7,
    }
    expected = ek.RandomForestClassifier(**settings).fit(FEATURES, TABLE["Sold"], sample_weight=weights)
    assert ek.load("model").get_params() == expected.get_params()
    np.testing.assert_array_equal(ek.load("model").predict_proba(TABLE), expected.predict_proba(TABLE))


def test_settings_of_the_learner_go_to_a_tree(run):
    run("fit houses.csv --model adaboost --set estimator__max_depth=2 --set n_estimators=3 -o model")
    assert ek.load("model").estimator.max_depth == 2


def test_auto_saves_a_blend_that_predicts(run):
    assert "blend" in run("fit houses.csv --drop id --model auto --set cv=2 -o model").out
    assert type(ek.load("model")) is ek.AutoEnsembleClassifier
    assert len(run("predict model houses.csv").out.splitlines()) == 91


def test_best_is_the_winner_of_the_comparison(run):
    out = run("fit houses.csv --drop id --model best --metric log_loss --folds 2 -o model").out
    comparison = ek.compare(FEATURES, TABLE["Sold"], cv=2, scoring="log_loss")
    assert f"Fitted {comparison.best} on all 90 rows" in out
    assert type(ek.load("model")) is type(comparison.models[comparison.best])
