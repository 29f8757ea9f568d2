"""Margins and row weights against their formulas, and the notebook against what it says."""

import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from sklearn import datasets

import ensemble_kit as ek
from ensemble_kit.analysis.comparison import NotApplicable

X, y = datasets.make_moons(80, noise=0.3, random_state=0)
SIGNS, WORDS = 2 * y - 1, np.array(["lower", "upper"])[y]


def test_adaboosts_margin_is_its_signed_score_over_its_total_vote():
    model = ek.AdaBoostClassifier(n_estimators=27).fit(X, WORDS)
    margins, scores = ek.voting_margins(model, X, WORDS).to_frame(), list(model.staged_decision_function(X))
    assert margins.columns.tolist() == [3, 9, 27]
    for size in margins:
        assert_allclose(margins[size], SIGNS * scores[size - 1] / model.estimator_weights_[:size].sum())


def test_a_forests_margin_is_the_lead_of_the_true_class_over_the_strongest_other():
    X, y = datasets.load_iris(return_X_y=True)
    model = ek.RandomForestClassifier(n_estimators=9, max_depth=1, voting="hard", random_state=0).fit(X, y)
    expected = [
        row[label] - np.delete(row, label).max() for row, label in zip(model.predict_proba(X), y, strict=True)
    ]
    assert_allclose(ek.voting_margins(model, X, y).to_frame()[9], expected, atol=1e-12)


def test_a_rows_weight_is_its_exponential_loss_so_far():
    given = np.arange(80) % 3
    model = ek.AdaBoostClassifier(ek.DecisionTreeClassifier(max_depth=1, max_features=1), n_estimators=8)
    found = ek.boosting_weights(model.fit(X, WORDS, given), X, WORDS, given).to_frame()
    expected = given * np.exp(-SIGNS * np.array([np.zeros(80), *model.staged_decision_function(X)])[:-1])
    assert_allclose(found, (expected.T / expected.sum(axis=1))[found.index])
    assert found.index.tolist() == np.flatnonzero(given).tolist()


def test_other_rows_and_other_models_are_refused():
    with pytest.raises(ValueError, match="not the rows"):
        ek.boosting_weights(ek.AdaBoostClassifier(n_estimators=5).fit(X, y), X[:60], y[:60])
    for function in ek.voting_margins, ek.boosting_weights:
        with pytest.raises(NotApplicable, match="GradientBoostingClassifier"):
            function(ek.GradientBoostingClassifier(n_estimators=2).fit(X, y), X, y)


def test_the_notebook_runs_and_shows_what_it_says():
    pyplot.switch_backend("agg")
    notebook = Path(__file__).parents[2] / "examples/bagging_and_boosting.ipynb"
    names = {}
    for cell in json.loads(notebook.read_text(encoding="utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    pyplot.close("all")
    accuracy, parts = names["result"].to_frame()["accuracy"], names["parts"].to_frame()
    assert accuracy["bagged trees"] > accuracy["deep tree"]
    assert accuracy["boosted stumps"] > accuracy["stump"]
    assert parts.loc["bagged trees", "variance"] < 0.7 * parts.loc["deep tree", "variance"]
    assert parts.loc["boosted stumps", "bias"] < 0.7 * parts.loc["stump", "bias"]
    assert np.mean(names["weights"].to_frame().mean(axis=1).nlargest(20).index % 20 == 0) > 0.5
    margins = names["margins"].to_frame()
    assert margins.min().is_monotonic_increasing
    assert margins.median().is_monotonic_decreasing
