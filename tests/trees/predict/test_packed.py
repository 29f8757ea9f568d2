"""Both prediction kernels against a predictor that follows each split in turn, on random trees."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ensemble_kit import DecisionTreeRegressor
from ensemble_kit.core.committee import Ballot, Committee
from ensemble_kit.data.encoding import Encoding
from ensemble_kit.jit.parallel import threads
from ensemble_kit.trees.predict import packed
from ensemble_kit.trees.records import SPLIT
from ensemble_kit.trees.tree import Tree
from tests.trees.twins import nodes_of, output_of, stored

EDGES = [-np.inf, -1e300, -1.0, -5e-324, -0.0, 0.0, 5e-324, 1.0, np.nextafter(1, 2), 1e300, np.inf]
N_LEVELS = {3: 31, 4: 4, 5: 100}


def random_rows(random, n_rows):
    """Three numeric features, two sets, and one with enough categories to have two statistics and a pool."""
    numbers = [random.choice(EDGES, n_rows), random.normal(size=n_rows), random.random(n_rows) < 0.1]
    X = np.column_stack(numbers + [random.integers(n, size=n_rows) for n in N_LEVELS.values()])
    return np.where(random.random(X.shape) < 0.1, np.nan, X)


def random_encoding(random):
    statistics = {column: random.integers(64, size=101, dtype=np.uint8) for column in (5, 6)}
    codes = {7: np.append(random.integers(random.choice([20, 64, 100]), size=100), 0).astype(np.uint16)}
    return Encoding(np.array([0, 1, 2, 3, 4, 5, 5, 5]), np.isin(np.arange(8), [3, 4, 7]), statistics, codes)


def random_tree(random, encoding, n_splits, width=1):
    splits, leaves = np.zeros(n_splits, dtype=SPLIT), [0]
    for number in range(n_splits):
        column, missing_right = random.integers(8), random.integers(2)
        if column < 3:
            threshold = (random.choice(EDGES), random.normal(), random.choice([0, 0.5]))[column]
        else:
            threshold = 0 if encoding.is_set[column] else random.integers(63) + 0.5
        split = splits[number]
        split["threshold"], split["column"], split["missing_right"] = threshold, column, missing_right
        split["node"] = leaves.pop(random.integers(len(leaves)))
        leaves += [2 * number + 1, 2 * number + 2]
    sets = random.integers(2**32, size=encoding.n_words[splits["column"]].sum(), dtype=np.uint32)
    return Tree(
        encoding, splits, sets, random.normal(size=(n_splits + 1, width)), None, np.ones(n_splits + 1)
    )


@pytest.fixture(scope="module")
def as_data():
    model = DecisionTreeRegressor(max_depth=1, categorical_features=list(N_LEVELS))
    return model.fit(random_rows(np.random.default_rng(0), 2000), np.arange(2000)).read


def pack(trees, weights):
    return packed.pack(trees, weights, [0] * len(trees))


def sum_of(trees, weights, X):
    return sum(weight * output_of(tree, X) for tree, weight in zip(trees, weights, strict=True))


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("n_rows", [1, 7, 127, 513, 1500])
@pytest.mark.parametrize(
    ("n_splits", "width"), [(0, 1), (1, 2), (30, 1), (30, 3), (127, 1), (128, 1), (600, 2)]
)
def test_a_pack_gives_the_bits_of_its_trees_added_in_order(as_data, storage, n_rows, n_splits, width):
    random = np.random.default_rng([n_rows, n_splits])
    encoding, X, weights = random_encoding(random), random_rows(random, n_rows), random.normal(size=4)
    trees = [random_tree(random, encoding, size, width) for size in (n_splits, 0, n_splits // 2, n_splits)]
    data = as_data(stored(X, storage))
    assert_array_equal(pack(trees, weights).output(data), sum_of(trees, weights, X))
    assert_array_equal(trees[0].output(data), output_of(trees[0], X))
    assert_array_equal(trees[3].apply(data), nodes_of(trees[3], X))


@pytest.mark.parametrize(("n_splits", "route"), [(30, "predict_by_split"), (600, "predict_by_row")])
def test_the_sizes_used_here_reach_both_predictors(as_data, monkeypatch, n_splits, route):
    random, calls = np.random.default_rng(0), []
    monkeypatch.setattr(packed, route, lambda *arguments: calls.append(route))
    tree = random_tree(random, random_encoding(random), n_splits)
    pack([tree] * 4, np.ones(4)).output(as_data(random_rows(random, 1500)))
    assert calls


@pytest.mark.parametrize("n_thresholds", [253, 254, 255, 256, 257, 508, 509, 800])
def test_more_thresholds_than_a_byte_can_rank_are_all_kept(as_data, n_thresholds):
    random = np.random.default_rng(n_thresholds)
    encoding, X = random_encoding(random), random_rows(random, 1500)
    trees = [random_tree(random, encoding, 1) for _ in range(n_thresholds)]
    for tree in trees:
        tree.splits["column"], tree.splits["threshold"] = 1, random.uniform(-1, 1)
    weights = np.ones(n_thresholds)
    assert_array_equal(pack(trees, weights).output(as_data(X)), sum_of(trees, weights, X))


@pytest.mark.parametrize("n_rows", [5, 1500])
def test_trees_can_vote_stand_side_by_side_and_have_their_own_statistics(as_data, n_rows):
    random = np.random.default_rng(n_rows)
    X, weights, shared = random_rows(random, n_rows), random.random(6), random_encoding(random)
    for encodings in ([shared] * 6, [shared, *(random_encoding(random) for _ in range(4)), shared]):
        trees = [random_tree(random, encoding, 20, 3) for encoding in encodings]
        votes = sum(
            w * np.eye(3)[output_of(t, X).argmax(axis=1)] for t, w in zip(trees, weights, strict=True)
        )
        assert_array_equal(Ballot(Committee(trees, weights), as_data(X)).votes(), votes)
        pairs = np.hstack([sum_of(trees[first::2], weights[first::2], X) for first in (0, 1)])
        assert_array_equal(packed.pack(trees, weights, [0, 3] * 3).output(as_data(X)), pairs)


@pytest.mark.parametrize("n_splits", [15, 130])
@pytest.mark.parametrize("layout", ["dense", "sparse", "by column", "float32"])
def test_many_blocks_on_many_threads_give_the_same_bits(as_data, n_splits, layout):
    random = np.random.default_rng(n_splits)
    X, encoding = random_rows(random, 20_001), random_encoding(random)
    if layout == "float32":
        X = X.clip(-1e30, 1e30).astype(np.float32)
    trees = [random_tree(random, encoding, n_splits)] * 12
    expected = sum([output_of(trees[0], X.astype(float))] * 12)
    for n_threads in (1, 3):
        with threads(n_threads):
            data = as_data(np.asfortranarray(X) if layout == "by column" else stored(X, layout))
            assert_array_equal(pack(trees, np.ones(12)).output(data), expected)
