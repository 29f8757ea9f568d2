"""What the analyses say, on problems whose answers are known."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import TimeSeriesSplit

import ensemble_kit as ek

random = np.random.default_rng(0)
X = pd.DataFrame(random.uniform(-1, 1, (600, 3)), columns=["a", "b", "c"])
NOISE = random.normal(size=600)
DATES = pd.date_range("2001-01-01", periods=600)


def warnings_of(table, y, **settings):
    return " ".join(ek.compare(table, y, n_estimators=2, **settings).to_dict()["warnings"])


@pytest.mark.parametrize(
    ("name", "times"), [("sold", DATES), ("sold", DATES[::-1]), ("Year", np.arange(600) // 50)]
)
def test_rows_in_time_order_are_named_unless_the_folds_follow_it(name, times):
    table = X.assign(**{name: times})
    assert f'in time order by "{name}"' in warnings_of(table, NOISE)
    assert not warnings_of(table, NOISE, time=times)
    assert not warnings_of(table, NOISE, cv=TimeSeriesSplit())
    assert not warnings_of(table.sample(frac=1, random_state=0), NOISE)


def test_a_drifting_target_is_named_and_a_sorted_one_is_not():
    for y in NOISE.cumsum(), np.arange(600) // 10 % 2:
        assert "Neighbouring rows" in warnings_of(X, y)
        assert not warnings_of(X, np.sort(y))


def test_ids_and_leaks_are_printed_even_in_a_wide_table_of_repeated_rows():
    table = pd.DataFrame(random.normal(size=(150, 90))).add_prefix("x")
    table = table.assign(name=[f"person {row}" for row in range(150)], paid=NOISE[:150] > 0)
    table = pd.concat([table, table])
    printed = " ".join(str(ek.compare(table, table["paid"], [DummyClassifier()])).split())
    assert 'read almost exactly from "paid"' in printed
    assert '"name" looks like an identifier' in printed


def test_the_effects_of_a_line_are_its_slopes():
    study = ek.compare(X, 3 * X["a"] - 2 * X["b"], [LinearRegression()]).effects()
    curves = study.to_frame()["mean_prediction"]
    slopes = [np.polyfit(curves[name].index.astype(float), curves[name], 1)[0] for name in "ab"]
    assert slopes == pytest.approx([3, -2])
    first, second = study.finding.split(". The")
    assert ("rises" in first and '"a"' in first) and ("falls" in second and '"b"' in second)


def test_a_peak_a_category_and_a_date_each_get_their_own_words():
    table = X.assign(shop=np.where(X["c"] > 0, "north", "south"), sold=DATES).drop(columns="c")
    y = -6 * X["a"] ** 2 + 3 * (X["c"] > 0) + np.arange(600) / 100
    study = ek.compare(table, y, [ek.RandomForestRegressor(n_estimators=20)]).effects()
    assert abs(study.to_frame()["mean_prediction"]["a"].idxmax()) < 0.3
    assert 'where "a" is' in study.finding
    assert 'where "shop" is north, and lowest' in study.finding
    assert 'as "sold" goes from 2001-' in study.finding
    study.plot(Figure().subplots(3))[0].figure.draw_without_rendering()


def test_wrong_labels_are_not_said_to_hurt_a_model_that_ignores_them():
    result = ek.compare(X, X["a"] > 0, {"constant": DummyClassifier(strategy="constant", constant=True)})
    assert result.label_noise().finding.endswith("no model's accuracy gets worse.")


def test_a_lower_threshold_is_offered_only_if_it_finds_more():
    perfect, rough = (
        ek.compare(X, y, [ek.DecisionStump()]) for y in (X["a"].round(0) > 0, X["a"] + NOISE > 1)
    )
    assert " At 0." not in perfect.thresholds().finding
    assert " At 0." in rough.thresholds().finding


def test_regions_keep_the_order_of_the_columns_under_one_legend_and_confusion_has_counts():
    result = ek.compare(X[["a", "b"]], X["b"] + X["a"] / 9 > 0, n_estimators=2)
    axes = result.decision_regions().plot(Figure().subplots(5))
    assert {(ax.get_xlabel(), ax.get_ylabel()) for ax in axes} == {("a", "b")}
    assert sum(ax.get_legend().get_visible() for ax in axes) == 1
    cells = result.confusion().plot(Figure().add_subplot()).texts
    assert sum(int(cell.get_text().split()[0]) for cell in cells) == 600
