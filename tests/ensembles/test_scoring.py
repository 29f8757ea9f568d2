"""`scoring` is recorded each round, and decides when boosting stops."""

import numpy as np
import pytest
from sklearn.datasets import make_classification, make_friedman1
from sklearn.metrics import get_scorer, mean_absolute_error, roc_auc_score

import ensemble_kit as ek

X, codes = make_classification(600, 6, flip_y=0.2, random_state=0)
labels = np.array(["no", "yes"])[codes]
X_numbers, numbers = make_friedman1(600, 6, noise=1, random_state=0)
weights = np.random.default_rng(0).uniform(0.2, 3, 600)
CASES = [
    (ek.GradientBoostingClassifier, "roc_auc", X, labels),
    (ek.GradientBoostingClassifier, "neg_log_loss", X, (numbers // 8).astype(int).clip(0, 2)),
    (ek.AdaBoostClassifier, "balanced_accuracy", X, labels),
    (ek.GradientBoostingRegressor, "neg_mean_absolute_error", X_numbers, numbers),
    (ek.AdaBoostRegressor, "r2", X_numbers, numbers),
]


@pytest.mark.parametrize(("kind", "name", "X", "y"), CASES)
def test_the_history_holds_what_the_scorer_gives_for_a_model_of_that_many_rounds(kind, name, X, y):
    model, shorter = (kind(n_estimators=n, scoring=name, random_state=0) for n in (6, 3))
    model.fit(X[:400], y[:400], X_val=X[400:], y_val=y[400:], sample_weight_val=weights[400:])
    shorter.fit(X[:400], y[:400])
    expected = get_scorer(name)(shorter, X[400:], y[400:], sample_weight=weights[400:])
    assert model.history_["validation_score"][2] == pytest.approx(expected)
    assert shorter.history_["train_score"][2] == pytest.approx(get_scorer(name)(shorter, X[:400], y[:400]))


def test_stopping_keeps_the_round_with_the_best_score():
    model = ek.GradientBoostingClassifier(n_estimators=60, scoring="roc_auc", random_state=0)
    rows = {"X": X[:400], "y": labels[:400], "X_val": X[400:], "y_val": labels[400:]}
    history = model.fit(**rows).history_
    assert history["validation_score"].argmax() != history["validation_loss"].argmin()
    model.set_params(n_iter_no_change=60).fit(**rows)
    assert model.n_estimators_ == history["validation_score"].argmax() + 1
    found = roc_auc_score(labels[400:], model.decision_function(X[400:]))
    assert found == pytest.approx(history["validation_score"].max())


def test_pilots_follow_the_scorer():
    def worse_is_better(model, X, y):
        return mean_absolute_error(y, model.predict(X))

    plain, contrary = (
        ek.GradientBoostingRegressor(scoring=scoring, random_state=0).fit(X_numbers, numbers)
        for scoring in (None, worse_is_better)
    )
    assert contrary.n_estimators_ < 15 < 100 < plain.n_estimators_


def test_scoring_asks_no_member_to_predict_again():
    class Counting:
        calls = 0

        def fit(self, X, y):
            self.mean_ = np.mean(y)

        def predict(self, X):
            Counting.calls += 1
            return self.mean_ + X[:, 0]

    def calls(scoring):
        Counting.calls = 0
        model = ek.GradientBoostingRegressor(Counting(), n_estimators=5, scoring=scoring)
        model.fit(X_numbers, numbers, X_val=X_numbers[:50], y_val=numbers[:50])
        return Counting.calls

    assert calls("r2") == calls(None)


def test_a_scorer_may_predict_other_rows():
    def on_first_rows(model, X, y):
        return model.score(X[:100], y[:100])

    model = ek.GradientBoostingRegressor(n_estimators=4, scoring=on_first_rows).fit(X_numbers, numbers)
    assert model.history_["train_score"] == pytest.approx(
        [*model.staged_score(X_numbers[:100], numbers[:100])]
    )


def test_a_subclass_stops_on_a_metric_of_its_own_that_sees_the_groups():
    class OnGroups(ek.GradientBoostingRegressor):
        def validation_metric(self, run, data):
            assert len(data.row_arrays["groups"]) == len(data)
            return lambda scores: -abs(len(run.members) - 7)

    model = OnGroups(n_estimators=50, n_iter_no_change=3).fit(X_numbers, numbers, groups=np.arange(600) // 10)
    assert model.n_estimators_ == 7


@pytest.mark.parametrize(("scoring", "cause"), [("auc", "scoring must be"), (lambda *_: np.nan, "gave NaN")])
def test_a_bad_scorer_is_named(scoring, cause):
    with pytest.raises(ValueError, match=cause):
        ek.GradientBoostingClassifier(scoring=scoring).fit(X, labels)
