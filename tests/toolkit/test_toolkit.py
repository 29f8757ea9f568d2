"""The toolkit's calls, each against the same sums in plain NumPy."""

import runpy
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import ensemble_kit as ek
from ensemble_kit import toolkit
from ensemble_kit.data.validation import InputValidator
from ensemble_kit.jit.parallel import threads
from ensemble_kit.protocols import Task
from ensemble_kit.testing import check_learner


def training_data(form="frame", n_rows=3000):
    random = np.random.default_rng(0)
    numbers = random.normal(size=(n_rows, 3))
    few, many = random.integers(5, size=n_rows), random.integers(60, size=n_rows)
    y = 50 + numbers[:, 0] * numbers[:, 1] + few % 2 + np.sin(many) + random.normal(size=n_rows)
    numbers[random.random(n_rows) < 0.1, 1] = np.nan
    X = pd.DataFrame(numbers, columns=list("abc")).assign(
        flag=many % 2, same=1.0, few=few.astype(str), many=many.astype(str)
    )
    if form == "sparse":
        X = sparse.csr_array(numbers * (random.random(numbers.shape) < [0.05, 0.5, 0.1]))
    validator = InputValidator(
        owner="test", is_classifier=False, multi_output=True, categorical_features=None
    )
    return validator.read(X, y, random.uniform(0.5, 2, n_rows))[0]


@pytest.mark.parametrize("form", ["frame", "sparse"])
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_histograms_cuts_and_values_are_those_of_plain_sums(form, n_jobs):
    data = training_data(form)
    counts = np.random.default_rng(1).poisson(1, len(data))
    task, out = Task.of(data, counts=counts), np.empty((len(data), 1))
    weights, l2 = data.weights * counts, 2.0
    mean = np.average(data.y, weights=weights)

    def score(groups):
        return np.sum(
            np.bincount(groups, weights * (data.y - mean)) ** 2 / (np.bincount(groups, weights) + l2)
        )

    def leaf_numbers():
        leaves.tree(np.arange(len(leaves)), out)
        return out[:, 0].astype(int)

    with threads(n_jobs), toolkit.Leaves(toolkit.Bins(data, 16), task, max_depth=4) as leaves:
        bins, columns = leaves.bins, leaves.bins.columns()
        for _ in range(4):
            leaf, found = leaf_numbers(), np.array(leaves.histograms(columns))
            expected = np.zeros_like(found)
            for place, column in enumerate(columns):
                np.add.at(expected[0], (leaf, place, bins.codes(column)), weights)
                np.add.at(expected[1], (leaf, place, bins.codes(column)), weights * data.y)
            np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-8)

            ordered = columns[~bins.is_set[columns]]
            best = max(
                score(2 * leaf + np.where(bins.codes(column) == 0, missing_right, bins.codes(column) > code))
                for column in ordered
                for code in range(1, bins.n_bins[column] + 1)
                for missing_right in (False, True)
            )
            assert leaves.best_cut(ordered, l2).gain == pytest.approx(best - score(leaf))
            cut = leaves.best_cut(l2=l2)
            leaves.split(cut)
            assert score(leaf_numbers()) - score(leaf) == pytest.approx(cut.gain)
        leaf = leaf_numbers()
        np.testing.assert_allclose(
            leaves.values(), np.bincount(leaf, weights * data.y) / np.bincount(leaf, weights)
        )
        # Rows that are left out get the codes of new rows, even for category statistics.
        assert np.array_equal(leaves.tree(leaves.values(), out).output(data)[counts == 0], out[counts == 0])


def test_edges_give_new_rows_the_codes_of_training_rows():
    data = training_data()
    left_out = np.arange(len(data)) % 2 == 0
    bins = toolkit.Bins(data, 20).for_task(Task.of(data, counts=1 - left_out))
    assert {data.schema.names[feature] for feature in bins.features[bins.columns()]} == {
        *"abc",
        "flag",
        "few",
        "many",
    }
    for column in bins.columns():
        assert np.array_equal(bins.edges(column).apply(data)[left_out], bins.codes(column)[left_out])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda leaves: leaves.histograms([99]), "must list"),
        (lambda leaves: leaves.histograms([4]), "must list"),
        (lambda leaves: leaves.best_cut([-1]), "must list"),
        (lambda leaves: leaves.split(toolkit.Cut(0, 999)), "no cut"),
        (lambda leaves: leaves.split(toolkit.Cut(-1, 1)), "not one of"),
        (lambda leaves: [leaves.split(toolkit.Cut(0, code)) for code in (5, 9)], "max_depth"),
        (lambda leaves: leaves.tree([1, 2]), "shape"),
        (lambda leaves: leaves.tree([1], np.empty((5, 1))), "shape"),
        (lambda leaves: toolkit.Leaves(leaves.bins, Task(np.ones((5, 1)), np.ones(5))), "one entry"),
        (lambda leaves: toolkit.Leaves(leaves.bins, Task(np.ones((200, 2)), np.ones(200))), "each_output"),
        (
            lambda leaves: toolkit.Leaves(leaves.bins, Task.of(leaves.bins.data, counts=np.zeros(200))),
            "counts",
        ),
        (lambda leaves: toolkit.Bins(leaves.bins.data, 256), "max_bins"),
        (lambda leaves: (leaves.__exit__(None), leaves.values()), "with"),
    ],
)
def test_bad_input_never_reaches_a_kernel(call, message):
    data = training_data(n_rows=200)
    with pytest.raises(ValueError, match=message):
        call(toolkit.Leaves(toolkit.Bins(data), Task.of(data), max_depth=1))


def test_leaf_regression_refuses_the_rows_of_another_tree():
    data = training_data(n_rows=200)
    tree, (rows, edges) = ek.DecisionTreeRegressor(max_depth=2).prepare(data).fit_with_rows(Task.of(data))
    for wrong in ((rows + 1, edges), (rows - 1, edges), (rows, edges[:-2]), (rows[1:], edges)):
        with pytest.raises(ValueError, match="leaf_rows"):
            toolkit.LeafRegression(data).fit(tree, toolkit.LeafRows(*wrong), Task.of(data))


def test_parallel_map_keeps_order_and_the_limit_on_threads():
    assert toolkit.parallel_map(abs, iter(range(0, -50, -1))) == list(range(50))
    with threads(1):
        assert set(toolkit.parallel_map(lambda _: threading.get_ident(), range(50))) == {
            threading.get_ident()
        }


def test_the_example_is_a_sound_learner():
    check_learner(runpy.run_path(str(Path(__file__).parents[2] / "examples" / "fast_learner.py"))["Spline"]())
