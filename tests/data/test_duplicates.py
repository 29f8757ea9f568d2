"""Copies of a row are found, rows that are equal by chance are not, and no split parts copies."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.model_selection import KFold, TimeSeriesSplit

from ensemble_kit.core.splitting import folds_of, hold_out
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.schema import Schema


def data_of(X, y):
    classes = np.unique(y) if y.dtype.kind == "i" else None
    return Data(X, Schema.infer(X)[0], y, classes, np.ones(len(y)))


def repeated(n_rows=300, seed=0):
    """Rows drawn with replacement, and which original each is."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 5)) * (random.random((n_rows, 5)) < [1, 1, 0.3, 0.3, 0.3])
    X[::7, 2] = np.nan
    originals = random.integers(n_rows, size=3 * n_rows)
    return X[originals], random.integers(2, size=n_rows)[originals], originals


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_copies_are_grouped_as_they_were_made(container):
    X, y, originals = repeated()
    copies = data_of(container(X), y).copies
    assert_array_equal(copies[:, None] == copies, originals[:, None] == originals)


def test_an_oversampled_class_of_few_rows_is_found():
    X, rows = np.random.default_rng(0).normal(size=(500, 3)), np.r_[:500, np.repeat(np.arange(5), 100)]
    assert_array_equal(data_of(X[rows], (rows < 5).astype(int)).copies, rows)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("noise", [0.0, 0.3])
@pytest.mark.parametrize("levels", [[2, 3, 4], [10, 10, 5], [400]])
def test_rows_of_a_few_small_columns_are_equal_by_chance(levels, noise, container):
    random = np.random.default_rng(0)
    X = random.integers(0, levels, (4000, len(levels))).astype(float)
    y = (X.sum(axis=1) + (random.random(len(X)) < noise)).astype(int) % 2
    assert data_of(container(X), y).copies is None


def test_columns_that_follow_from_each_other_do_not_make_copies():
    random = np.random.default_rng(0)
    X = random.normal(size=(100, 6))[random.integers(100, size=5000)]
    assert data_of(X, random.integers(2, size=5000)).copies is None


def test_a_continuous_target_shows_copies_among_rows_that_are_equal_by_chance():
    random, rows = np.random.default_rng(0), np.tile(np.arange(2000), 2)
    X, y = random.integers(0, 10, (2000, 2)), random.normal(size=2000)
    assert_array_equal(data_of(X[rows], y[rows]).copies, rows)


@pytest.mark.parametrize("cv", [5, KFold(4, shuffle=True, random_state=0), TimeSeriesSplit(3), "groups"])
def test_no_fold_tests_a_copy_of_a_row_that_it_trains_on(cv):
    X, y, originals = repeated()
    cv, groups = (3, np.arange(len(y)) % 30) if cv == "groups" else (cv, None)
    folds = folds_of(cv, data_of(X, y), groups, np.ones(len(y), dtype=bool))
    for training, testing in folds:
        assert not np.isin(originals[testing], originals[training]).any()
        assert groups is None or not np.isin(groups[testing], groups[training]).any()
    if not isinstance(cv, TimeSeriesSplit):
        assert_array_equal(np.sort(np.concatenate([testing for _, testing in folds])), np.arange(len(y)))


def test_a_fold_in_time_order_never_trains_on_later_rows():
    X, y, _ = repeated()
    for training, testing in folds_of(TimeSeriesSplit(3), data_of(X, y), None, np.ones(len(y), dtype=bool)):
        assert training.max() < testing.min()


def test_repeated_measurements_are_not_copies():
    random = np.random.default_rng(0)
    assert data_of(np.tile(random.normal(size=(50, 3)), (4, 1)), random.normal(size=200)).copies is None


def test_groups_that_all_see_the_same_items_can_be_held_out():
    random = np.random.default_rng(0)
    data = data_of(np.tile(random.normal(size=(50, 3)), (4, 1)), random.integers(2, size=200))
    folds = folds_of(4, data, np.arange(200) // 50, np.ones(200, dtype=bool))
    assert [(len(training), len(testing)) for training, testing in folds] == [(150, 50)] * 4


def test_no_copy_is_held_out_from_its_twin():
    X, y, originals = repeated()
    training, validation = hold_out(data_of(X, y), 0.2, seed=0)
    assert not np.isin(originals[validation], originals[training]).any()
    assert len(validation) == pytest.approx(0.2 * len(y), rel=0.2)
