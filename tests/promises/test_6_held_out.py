"""Promise 6: nothing is scored on rows that it learned from."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score
from sklearn.model_selection import TimeSeriesSplit

import ensemble_kit as ek
from tests.estimators import CLASSIFIERS, answers, make
from tests.promises.problems import (
    assert_close,
    assert_same,
    every_supervised,
    having,
    hosting,
    numbers,
    table,
    target,
)


def noise(cls, n_rows=900):
    """A target that nothing predicts, beside categories from which a leak would."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {"x": random.random(n_rows), "group": random.integers(n_rows // 3, size=n_rows).astype(str)}
    )
    return X, target(cls, random.normal(size=n_rows), n_classes=2)


def out_of_bag(model):
    return model.oob_decision_function_ if hasattr(model, "classes_") else model.oob_prediction_


@having("oob_score")
def test_out_of_bag_answers_come_from_the_members_that_did_not_draw_the_row(cls):
    X, y = table(cls)
    model = make(cls, n_estimators=3, oob_score=True, bootstrap=True).fit(X, y + 100)
    outputs = np.array([answers(member, X) for member in model.estimators_])
    for output, drawn in zip(outputs, model.estimators_samples_, strict=True):
        output[drawn] = np.nan
    is_judged = ~np.isnan(outputs.reshape(3, len(y), -1)).all(axis=(0, 2))
    expected = np.nanmean(outputs[:, is_judged], axis=0)
    assert np.isnan(out_of_bag(model)[~is_judged]).all() and not is_judged.all()
    assert_close(out_of_bag(model)[is_judged], expected)
    if cls in CLASSIFIERS:
        assert model.oob_score_ == pytest.approx(np.mean(expected.argmax(axis=1) == y[is_judged]))
    else:
        assert model.oob_score_ == pytest.approx(r2_score(y[is_judged] + 100, expected))


@having("oob_score")
def test_a_rows_own_target_has_no_say_in_its_out_of_bag_answer(cls):
    X, y = noise(cls, 300)
    before = out_of_bag(make(cls, n_estimators=20, oob_score=True, bootstrap=True).fit(X, y))
    y[7] = 1 - y[7]
    after = out_of_bag(make(cls, n_estimators=20, oob_score=True, bootstrap=True).fit(X, y))
    assert_close(after[7], before[7])
    assert not np.allclose(after, before)


@having("oob_score")
def test_out_of_bag_scores_are_refused_after_a_warm_start_on_other_rows(cls):
    X, y = numbers(cls)
    model = make(cls, oob_score=True, bootstrap=True, warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match="same rows"):
        model.set_params(n_estimators=12).fit(X[::-1], y[::-1])


@every_supervised
def test_a_category_of_one_row_does_not_show_a_member_that_rows_target(cls):
    X, y = numbers(cls, 400)
    X = pd.DataFrame({"signal": X[:, 0], "id": np.arange(400).astype(str)})
    model = make(cls).fit(X, y)
    assert model.score(X, y) == pytest.approx(model.score(X.assign(id="new"), y), abs=0.02)


@having("n_iter_no_change")
def test_validation_sees_no_progress_on_noise(cls):
    X, y = noise(cls)

    def validation_losses(table):
        losses = []
        make(
            cls,
            n_estimators=40,
            n_iter_no_change=40,
            callback=lambda r: losses.append(r.metrics["validation_loss"]),
        ).fit(table, y)
        return losses

    losses = validation_losses(X)
    # AdaBoost.R2 starts with one whole tree of noise, which its median improves on without any leak.
    reference = min(validation_losses(X[["x"]])) if cls is ek.AdaBoostRegressor else losses[0]
    assert min(losses) > 0.95 * reference
    assert losses[-1] > losses[0] or cls.learner_kind is None  # Votes and medians need not get worse.


@having("n_iter_no_change")
def test_early_stopping_keeps_the_best_round(cls):
    (X, y), (X_val, y_val) = numbers(cls), numbers(cls, seed=1)
    y[::3], losses = y[::-3], []
    model = make(
        cls,
        n_estimators=500,
        n_iter_no_change=50,
        callback=lambda r: losses.append(r.metrics["validation_loss"]),
    ).fit(X, y, X_val=X_val, y_val=y_val)
    best = int(np.argmin(losses)) + 1
    assert (model.n_estimators_, len(model.estimators_)) == (best, best)
    assert len(losses) == min(best + 50, len(make(cls, n_estimators=best + 50).fit(X, y).estimators_))
    assert_same(answers(model, X), answers(make(cls, n_estimators=best).fit(X, y), X))


class Spy:
    """Answers 1 for a row that it learned from, or whose group or future it knew, and otherwise 0."""

    def __init__(self, knows):
        self.knows = knows

    def fit(self, X, y):
        self.seen_ = X[:, 0].copy()

    def predict(self, X):
        return self.knows(X[:, 0], self.seen_).astype(int)


class Final:
    def fit(self, X, y):
        self.shown_ = X

    def predict(self, X):
        return np.zeros(len(X), dtype=int)


@having("final_estimator")
@pytest.mark.parametrize(
    ("knows", "cv", "groups"),
    [
        (np.isin, 5, None),
        (lambda rows, seen: np.isin(rows % 7, seen % 7), 5, np.arange(100) % 7),
        (lambda rows, seen: rows <= seen.max(), TimeSeriesSplit(), None),
    ],
    ids=["rows", "groups", "time"],
)
def test_the_final_learner_sees_only_held_out_predictions(cls, knows, cv, groups):
    X, y = np.arange(100)[:, None], np.arange(100) % 2
    model = hosting(cls, Spy(knows), final_estimator=Final(), cv=cv).fit(X, y, groups=groups)
    assert len(model.final_estimator_.shown_) >= 80 and not model.final_estimator_.shown_.any()


def test_a_fold_that_tests_its_own_training_rows_is_refused():
    X, y = numbers(ek.StackingRegressor)
    with pytest.raises(ValueError, match="also trains on"):
        make(ek.StackingRegressor, cv=[(np.arange(100), np.arange(90, 150))]).fit(X, y)
