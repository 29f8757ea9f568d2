"""LambdaMART: its derivatives and NDCG against plain twins, and queries that stay whole."""

import itertools

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold

import ensemble_kit as ek
from ensemble_kit import GradientBoostingRanker


def searches(n_rows=600, seed=0, n_queries=40):
    """Column 1 shifts a whole query's relevance, and so says nothing of the order within it."""
    random = np.random.default_rng(seed)
    groups, X = random.integers(n_queries, size=n_rows), random.normal(size=(n_rows, 3))
    X[:, 1] = random.normal(size=n_queries)[groups]
    return X, (2 + X[:, 0] + X[:, 1] + random.normal(0, 0.4, n_rows)).round().clip(0, 5), groups


def state_of(y, groups, weights=None, **settings):
    data, _ = GradientBoostingRanker().read_training(np.zeros((len(y), 1)), y, weights, groups=groups)
    return ek.losses.LambdaRank(**settings).bind(data)


@pytest.mark.parametrize("ndcg_at", [1, 4, None])
@pytest.mark.parametrize("gain", ["linear", "exponential"])
@pytest.mark.parametrize("n_queries", [1, 20])
def test_ndcg_is_scikit_learns_with_and_without_ties(ndcg_at, gain, n_queries):
    X, y, groups = searches(n_queries=n_queries)
    gains, state = y if gain == "linear" else 2**y - 1, state_of(y, groups, ndcg_at=ndcg_at, gain=gain)
    for scores in (X[:, 0], X[:, 2].round(), -X[:, 0], 0 * y):
        each = [ndcg_score([gains[groups == g]], [scores[groups == g]], k=ndcg_at) for g in range(n_queries)]
        assert 1 - state.reset(scores[:, None]) == pytest.approx(np.mean(each))


@pytest.mark.parametrize("ndcg_at", [2, None])
@pytest.mark.parametrize("scores", [[0.3, -1, 2, 0.1, 0.5, 1], [1, 0, 1, 1, 0, 0.5], [0] * 6])
def test_the_derivatives_are_those_of_a_logistic_loss_on_pairs_weighted_by_their_swap(scores, ndcg_at):
    y, scores, weights = np.array([0, 2, 1, 1, 3, 0]), np.array(scores, float), np.arange(1, 7) / 3.5
    gains, discounts = 2.0**y - 1, (np.arange(6) < (ndcg_at or 6)) / np.log2(np.arange(2, 8))
    orders = [order for order in itertools.permutations(range(6)) if all(np.diff(scores[[*order]]) <= 0)]
    by_row = discounts[np.argsort(orders)]
    swaps = np.abs(by_row[:, :, None] - by_row[:, None]).mean(axis=0) / (np.sort(gains)[::-1] @ discounts)
    gaps = scores[:, None] - scores
    pairs = swaps * (gains[:, None] - gains).clip(0) * np.outer(weights, weights)
    pairs /= 0.01 + np.abs(gaps) if gaps.any() else 1
    pull = 2 * (pairs / (1 + np.exp(gaps))).sum()
    pairs *= np.log2(1 + pull) / pull

    def loss(scores):
        return (pairs * np.logaddexp(0, scores - scores[:, None])).sum()

    state = state_of(y, np.zeros(6), weights, ndcg_at=ndcg_at)
    state.reset(scores[:, None])
    up, down = (np.array([loss(scores + nudge) for nudge in size * np.eye(6)]) for size in (1e-3, -1e-3))
    assert_allclose(-state.negative_gradients[:, 0], (up - down) / 2e-3, atol=1e-6)
    assert_allclose(state.hessians[:, 0], (up + down - 2 * loss(scores)) / 1e-6, atol=1e-6)


@pytest.mark.parametrize("n_rows", [7, 8, 9, 17, 200, 201])
def test_queries_of_any_length_get_the_pull_of_all_their_pairs(n_rows):
    random = np.random.default_rng(n_rows)
    y, scores = random.integers(4, size=(3, n_rows)), random.normal(size=(3, n_rows))
    state = state_of(y.ravel(), np.arange(3).repeat(n_rows))
    state.reset(scores.reshape(-1, 1))
    discounts = (np.arange(n_rows) < 10) / np.log2(np.arange(n_rows) + 2)
    for gains, own, found in zip(2.0**y - 1, scores, state.negative_gradients.reshape(3, -1), strict=True):
        by_row, gaps = discounts[np.argsort(np.argsort(-own))], own[:, None] - own
        pairs = np.abs(by_row[:, None] - by_row) * (gains[:, None] - gains).clip(0) / (0.01 + np.abs(gaps))
        pulls = pairs / (1 + np.exp(gaps)) / (np.sort(gains)[::-1] @ discounts)
        scale = np.log2(1 + 2 * pulls.sum()) / (2 * pulls.sum())
        assert_allclose(found, scale * (pulls.sum(axis=1) - pulls.sum(axis=0)), atol=1e-12)


@pytest.mark.parametrize("learner", [None, Ridge(), ek.LinearRegressor()], ids=str)
def test_any_learner_ranks_new_queries(learner):
    (X, y, groups), (new, truth, new_groups) = searches(), searches(seed=1)
    model = GradientBoostingRanker(learner, random_state=0).fit(X, y, groups=groups)
    best = 1 - state_of(truth, new_groups).reset(new[:, :1])
    assert model.score(new, truth, groups=new_groups) > best - 0.02


@pytest.mark.parametrize("n_estimators", ["auto", 10])
def test_the_order_of_the_rows_and_the_kind_of_label_have_no_say(n_estimators):
    X, y, groups = searches()
    order, model = np.argsort(groups), GradientBoostingRanker(n_estimators=n_estimators, random_state=0)
    expected = model.fit(X, y, groups=groups).predict(X)
    as_text = pd.Series([f"query {group:02}" for group in groups[order]])
    assert_allclose(model.fit(X[order], y[order], groups=as_text).predict(X), expected, atol=1e-9)


def test_queries_of_one_row_or_of_equal_labels_teach_nothing():
    X, y, groups = searches()
    state = state_of([*y, 3, 2, 2, 0, 0], [*groups, 50, 51, 51, 52, 52])
    state.reset(np.append(X[:, 0], np.arange(5))[:, None])
    assert not state.negative_gradients[-5:].any() and not state.hessians[-5:].any()
    for labels, queries in ((y, np.arange(len(y))), (0 * y, groups), (groups % 3, groups)):
        model = GradientBoostingRanker().fit(X, labels, groups=queries)
        assert not model.predict(X).any() and model.score(X, labels, groups=queries) == pytest.approx(1)


def test_a_lone_query_and_huge_relevances_are_learned():
    X, _, _ = searches()
    y, groups = 1000 * (X[:, 0] + 5), np.zeros(len(X))
    assert GradientBoostingRanker().fit(X, y, groups=groups).score(X, y, groups=groups) > 0.99


class SeesWholeQueries:
    """Column 0 is the query, of ten rows."""

    def fit(self, X, y, sample_weight):
        sizes = np.bincount(X[sample_weight > 0, 0].astype(int))
        assert set(sizes) == {0, 10}
        self.n_queries_ = np.count_nonzero(sizes)

    def predict(self, X):
        return X[:, 1]


@pytest.mark.parametrize(
    ("settings", "n_queries"),
    [({"subsample": 0.5}, 20), ({"n_iter_no_change": 2}, 34), ({"n_iter_no_change": 2, "cv": KFold()}, None)],
)
def test_draws_and_validation_keep_queries_whole(settings, n_queries):
    random = np.random.default_rng(0)
    groups = np.arange(400) // 10 if "cv" in settings else random.permutation(400) // 10
    X = np.column_stack([np.roll(groups, 3), random.random(400)])
    model = GradientBoostingRanker(SeesWholeQueries(), n_estimators=3, random_state=0, **settings)
    model.fit(X, random.integers(3, size=400), groups=X[:, 0])
    assert model.estimators_[0].n_queries_ == (n_queries or 33)


def as_score(model, X, y, groups):
    return model.score(X, y, groups=groups)


@pytest.mark.parametrize("scoring", [None, "ndcg", as_score])
def test_it_stops_at_the_best_ndcg_of_the_validation_queries(scoring):
    (X, y, groups), (new, truth, new_groups) = searches(), searches(seed=1)
    long = GradientBoostingRanker(n_estimators=40).fit(X, y, groups=groups)
    model = GradientBoostingRanker(n_estimators=40, n_iter_no_change=40, scoring=scoring)
    model.set_params(random_state=long.seed_)
    model.fit(X, y, groups=groups, X_val=new, y_val=truth, groups_val=new_groups)
    stages = np.array([*long.staged_score(new, truth, groups=new_groups)])
    found = model.history_["validation_score"] if scoring else 1 - model.history_["validation_loss"]
    assert_allclose(found, stages[: stages.argmax() + 1])


def test_threads_share_many_queries_and_change_no_bit():
    X, y, groups = searches(45_000, n_queries=2000)
    models = (GradientBoostingRanker(n_estimators=3, random_state=0, n_jobs=n) for n in (1, 3))
    assert_array_equal(*(model.fit(X, y, groups=groups).predict(X) for model in models))


def test_a_search_routes_the_groups_unasked():
    X, y, groups = searches()
    search = GridSearchCV(GradientBoostingRanker(n_estimators=5), {"ndcg_at": [5]}, cv=GroupKFold(2))
    with sklearn.config_context(enable_metadata_routing=True):
        assert search.fit(X, y, groups=groups).best_score_ > 0.85
    old, new = next(search.cv.split(X, y, groups))
    model = GradientBoostingRanker(n_estimators=5, ndcg_at=5).fit(X[old], y[old], groups=groups[old])
    assert search.cv_results_["split0_test_score"][0] == model.score(X[new], y[new], groups=groups[new])
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        search.fit(X, y, groups=groups)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"groups": None}, "needs groups"),
        ({"groups": [[1, 2]] * 4}, "one label for each row"),
        ({"groups": [2, 2]}, "groups has 2 entries, but X has 4 rows"),
        ({"groups": ["a", "a", None, "b"]}, "groups has no value in row 2"),
        ({"y": [1, 0, 0, -1], "sample_weight": [0, 1, 1, 1]}, "at least 0, and y is -1.0 in row 3"),
        ({"X_val": [[0]], "y_val": [1]}, "groups_val must be given"),
        ({"X": np.zeros((10_001, 1)), "y": range(10_001), "groups": [0] * 10_001}, "query; the limit"),
    ],
)
def test_a_bad_target_is_named(changes, message):
    given = {"X": [[0], [1], [2], [3]], "y": [0, 1, 0, 1], "groups": [0, 0, 1, 1]}
    with pytest.raises(ValueError, match=message):
        GradientBoostingRanker().fit(**given | changes)
