"""What `n_estimators="auto"` promises, whatever values it chooses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, TimeSeriesSplit

from ensemble_kit import DecisionTreeRegressor, GradientBoostingClassifier, GradientBoostingRegressor
from tests.samples import classification, regression


def test_clear_data_gets_more_rounds_than_noise():
    X, y = regression(1000, noise=0.05)
    clear, noise = (GradientBoostingRegressor(random_state=0).fit(X, target) for target in (y, y[::-1]))
    assert clear.n_estimators_ == len(clear.estimators_) > 3 * noise.n_estimators_
    assert clear.score(*regression(seed=1, noise=0.05)) > 0.97
    assert clear.n_estimators == "auto"


def test_the_final_model_has_learned_from_all_the_rows():
    rounds = []
    model = GradientBoostingRegressor(subsample=1.0, random_state=0, callback=rounds.append).fit(
        *regression()
    )
    assert {estimator.describe().weight for estimator in model.estimators_} == {400}
    assert [one.index for one in rounds] == list(range(model.n_estimators_))


def test_given_settings_are_obeyed_exactly():
    given = {"learning_rate": 0.27, "subsample": 0.5, "max_depth": 2, "min_samples_leaf": 30, "max_bins": 17}
    (X, y), draws = regression(), []

    class Recording(GradientBoostingRegressor):
        def draw_rows(self, *arguments):
            draws.append(super().draw_rows(*arguments))
            return draws[-1]

    model = Recording(**given, random_state=0).fit(X, y)
    assert given.items() <= model.settings_.items()
    assert set(model.history_["weight"]) == {0.27}
    for estimator, counts in zip(model.estimators_, draws[-model.n_estimators_ :], strict=True):
        assert (counts.sum(), estimator.max_bins) == (200, 17)
        assert estimator.get_depth() <= 2
        assert np.bincount(estimator.apply(X), counts)[estimator.member_.leaf_nodes].min() >= 30


def test_the_chosen_settings_give_the_same_model_again():
    X, y = regression()
    chosen = GradientBoostingRegressor(random_state=0).fit(X, y)
    again = GradientBoostingRegressor(n_estimators=chosen.n_estimators_, random_state=0, **chosen.settings_)
    assert "auto" not in chosen.settings_.values()
    assert_array_equal(again.fit(X, y).predict(X), chosen.predict(X))


@pytest.mark.parametrize("n_rows", [2, 4, 10, 30, 60])
def test_a_tiny_table_still_gets_a_sensible_model(n_rows):
    X = np.arange(n_rows)[:, None]
    y = X[:, 0] >= n_rows / 2
    assert GradientBoostingClassifier(random_state=0).fit(X, y).score(X, y) >= 0.95
    assert GradientBoostingRegressor(random_state=0).fit(X, X[:, 0]).score(X, X[:, 0]) > 0.7


@pytest.mark.parametrize("loss", ["poisson", "tweedie", "gamma"])
def test_small_amounts_are_learned_as_well_as_large_ones(loss):
    X, y = regression(noise=0.1)
    model, amounts = GradientBoostingRegressor(loss=loss, learning_rate=0.3, random_state=0), np.exp(y / 2)
    assert model.fit(X, amounts * 1e-6).score(X, amounts * 1e-6) > 0.95


def test_a_class_of_one_row_still_gets_a_sensible_model():
    (X, y), (X_new, y_new) = classification(), classification(seed=1)
    y[0] = "z"
    model = GradientBoostingClassifier(random_state=0).fit(X, y)
    assert list(model.classes_) == ["a", "b", "z"]
    assert log_loss(y_new, model.predict_proba(X_new), labels=model.classes_) < 0.3


def test_category_statistics_do_not_see_the_rows_that_validate_them():
    random, model, scores = np.random.default_rng(0), GradientBoostingRegressor(random_state=0), []
    for _ in range(5):  # Now and then the validation rows favour more rounds by chance.
        X, y = pd.DataFrame({"code": random.integers(700, size=4000).astype(str)}), random.normal(size=4000)
        scores.append(model.fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]))
    assert np.mean(scores) > -0.02


def test_given_validation_rows_decide_the_rounds():
    (X, y), (X_val, y_val) = regression(), regression(seed=1)
    alike, opposite = (
        GradientBoostingRegressor(random_state=0).fit(X, y, X_val=X_val, y_val=sign * y_val)
        for sign in (1, -1)
    )
    assert opposite.n_estimators_ <= 2 < 20 < alike.n_estimators_


@pytest.mark.parametrize(
    ("cv", "is_grouped"), [(None, True), (GroupKFold(4), True), (TimeSeriesSplit(3), False)]
)
def test_groups_or_a_splitter_keep_related_rows_out_of_validation(cv, is_grouped):
    random, groups = np.random.default_rng(0), np.arange(1200) // 6
    X, y = random.normal(size=(200, 4))[groups], random.normal(size=200)[groups]
    X += random.normal(scale=1e-6, size=X.shape)
    fooled = GradientBoostingRegressor(learning_rate=0.3, random_state=0).fit(X, y)
    honest = GradientBoostingRegressor(learning_rate=0.3, cv=cv, random_state=0)
    assert 5 * honest.fit(X, y, groups=groups if is_grouped else None).n_estimators_ < fooled.n_estimators_


def test_the_rounds_are_chosen_for_any_learner():
    model = GradientBoostingRegressor(DecisionTreeRegressor(max_depth=2), random_state=0).fit(*regression())
    assert model.score(*regression(seed=1)) > 0.88
    assert {estimator.get_depth() for estimator in model.estimators_} == {2}


def test_a_rare_strong_effect_is_learned_even_if_one_split_holds_none_of_it_out():
    for seed in range(8):
        random = np.random.default_rng(seed)
        X, y = random.normal(size=(10_000, 4)), random.normal(size=10_000)
        rare = random.choice(10_000, 8, replace=False)
        X[:, 0], y[rare] = np.isin(np.arange(10_000), rare), y[rare] + 30
        assert GradientBoostingRegressor(random_state=0).fit(X, y).predict(X[rare]).mean() > 22


def test_categories_with_very_unequal_means_are_told_apart():
    codes = np.arange(10_000) % 200
    X, y = (
        pd.DataFrame({"code": codes.astype(str)}),
        np.exp(1.5 * np.random.default_rng(1).normal(size=200))[codes],
    )
    assert GradientBoostingRegressor(random_state=0).fit(X, y).score(X, y) > 0.98


@pytest.mark.parametrize(
    ("groups", "cause"), [([0] * 400, "one group"), (["a", None] * 200, "no value in row 1")]
)
def test_groups_that_cannot_be_split_are_named(groups, cause):
    with pytest.raises(ValueError, match=f"groups .*{cause}"):
        GradientBoostingRegressor().fit(*regression(), groups=groups)


@pytest.mark.parametrize("exposure", [None, 3])
@pytest.mark.parametrize("seed", range(4))
def test_a_single_event_is_enough_for_a_poisson_loss(seed, exposure):
    X, y = regression(200)[0] + 2, np.arange(200) == 7
    model = GradientBoostingRegressor(loss="poisson", exposure=exposure, random_state=seed).fit(X, y)
    assert model.predict(X).sum() == pytest.approx(1)


def test_a_warm_start_neither_validates_on_learned_rows_nor_loses_members():
    (X, y), (X_val, y_val) = regression(), regression(seed=1)
    model = GradientBoostingRegressor(n_estimators=30, warm_start=True, random_state=0).fit(X, y)
    model.set_params(n_estimators=60, n_iter_no_change=3)
    with pytest.raises(ValueError, match="X_val"):
        model.fit(X, y)
    assert model.fit(X, y, X_val=X_val, y_val=-y_val).n_estimators_ >= 30


def has_linear_leaves(model):
    return [member.linear is not None for member in model.committee_.members]


def test_linear_leaves_in_the_first_tenth_of_the_rounds_fit_a_plane_better():
    X = np.random.default_rng(0).normal(size=(4000, 4))
    y = X @ [1, 2, 3, 4]
    chosen, constant = (
        GradientBoostingRegressor(linear_rounds=rounds, random_state=0).fit(X[:1000], y[:1000])
        for rounds in ("auto", 0)
    )
    n_linear = chosen.settings_["linear_rounds"]
    assert n_linear == chosen.n_estimators_ // 10
    assert has_linear_leaves(chosen) == [True] * n_linear + [False] * (chosen.n_estimators_ - n_linear)
    assert 1 - chosen.score(X[1000:], y[1000:]) < 0.7 * (1 - constant.score(X[1000:], y[1000:]))
    *_, last = chosen.staged_predict(X)
    assert_array_equal(last, chosen.predict(X))
    assert_array_equal(last[:3], chosen.predict(X[:3]))
    assert chosen.shap_values(X[:20]).sum(axis=1) + chosen.expected_value_ == pytest.approx(last[:20])


def test_given_rounds_are_constant_leaves_at_the_best_cuts():
    X, y = classification()
    model = GradientBoostingClassifier(n_estimators=30).fit(X, y)
    assert not any(has_linear_leaves(model)) and model.estimator_.splitter == "best"


def test_linear_leaves_keep_a_monotonic_constraint():
    X = np.random.default_rng(0).normal(size=(1000, 2))
    model = GradientBoostingRegressor(monotonic_cst=[1, 0], random_state=0)
    assert any(has_linear_leaves(model.fit(X, np.sin(3 * X[:, 0]) + 5 * X[:, 1] + X[:, 0] * X[:, 1])))
    grid = np.stack(np.meshgrid(*[np.linspace(-3, 3, 60)] * 2, indexing="ij"), axis=2)
    assert np.diff(model.predict(grid.reshape(-1, 2)).reshape(60, 60), axis=0).min() >= -1e-12


def test_linear_rounds_work_for_many_classes_but_not_with_vector_leaves():
    X, y = classification(n_classes=4)
    model = GradientBoostingClassifier(linear_rounds=2, random_state=0).fit(X, y)
    assert all(tree.linear for tree in model.committee_.members[1].parts)
    with pytest.raises(ValueError, match="linear_rounds needs a tree for each output"):
        model.set_params(vector_leaves=True).fit(X, y)


def test_separable_classes_get_random_cuts_only_where_they_help():
    random = np.random.default_rng(0)
    y = random.integers(2, size=6000)
    clouds = random.normal(size=(6000, 10)) + 1.4 * y[:, None]
    chosen, best = (
        GradientBoostingClassifier(splitter=splitter, random_state=0).fit(clouds[:400], y[:400])
        for splitter in ("auto", "best")
    )
    assert (chosen.settings_["splitter"], best.settings_["splitter"]) == ("random", "best")
    probabilities = chosen.predict_proba(clouds[400:])
    assert log_loss(y[400:], probabilities) < 0.9 * log_loss(y[400:], best.predict_proba(clouds[400:]))
    again = GradientBoostingClassifier(n_estimators=chosen.n_estimators_, random_state=0, **chosen.settings_)
    assert_array_equal(again.fit(clouds[:400], y[:400]).predict_proba(clouds[400:]), probabilities)

    amounts = random.lognormal(sigma=4, size=(3000, 3)).round(1)  # A uniform cut nearly always misses.
    model = GradientBoostingClassifier(random_state=0).fit(amounts, (amounts > 1).sum(axis=1) > 1)
    assert model.settings_["splitter"] == "best"


def test_a_target_that_is_mostly_noise_gets_smaller_trees():
    random = np.random.default_rng(0)
    X, noise = random.normal(size=(6400, 3)), random.normal(size=6400)
    model = GradientBoostingRegressor(random_state=0)
    assert model.fit(X, 0.2 * X[:, 0] + noise).settings_["max_leaf_nodes"] == 12
    assert model.fit(X, X.prod(axis=1) + 0.1 * noise).settings_["max_leaf_nodes"] == 24
