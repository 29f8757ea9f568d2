"""Binning against `searchsorted`, read from the table that a tree's trainer prepares."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import random as random_sparse

from ensemble_kit.data.binning import SPARSE, bin_columns
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.encoding import Encoder
from ensemble_kit.data.schema import Schema
from ensemble_kit.data.sparse_bins import ranges
from tests.trees.twins import read, stored

COLUMNS = {
    "normal": lambda random, n: random.normal(size=n),
    "few values": lambda random, n: random.integers(-3, 4, n) / 7,
    "long tail": lambda random, n: random.zipf(1.5, n).astype(float),
    "mostly zero": lambda random, n: random.normal(size=n) * (random.random(n) < 0.06),
    "zero or less": lambda random, n: -random.random(n) * (random.random(n) < 0.05),
    "spikes": lambda random, n: np.where(
        random.random(n) < 0.6, random.integers(5, size=n), 5 * random.random(n)
    ),
    "extremes": lambda random, n: random.choice([-np.inf, -1e308, -0.0, 0.0, 5e-324, 1e308, np.inf], n),
    "neighbours": lambda random, n: 1 + random.integers(40, size=n) * 2.0**-52,
    "constant": lambda random, n: np.full(n, 2.5),
    "empty": lambda random, n: np.full(n, np.nan),
}


def binned(values, max_bins, storage="dense"):
    """The codes of a column, and the lowest and highest value of each bin."""
    data = read(stored(values[:, None], storage), np.arange(len(values)))
    table = bin_columns(Encoder(data), np.empty((0, len(values))), max_bins)
    (column,) = table.columns
    edges = [array[: table.columns["n_bins"][0]] for array in (table.lowest, table.highest)]
    if column["storage"] != SPARSE:
        return table.codes[0], *edges
    codes = np.full(len(values), column["default_code"])
    codes[table.entry_rows] = table.entry_codes
    return codes, *edges


@pytest.mark.parametrize("kind", COLUMNS)
@pytest.mark.parametrize("max_bins", [2, 3, 16, 255, 256, 1000])
def test_bins_are_ordered_runs_of_values_however_the_column_is_stored(kind, max_bins):
    random = np.random.default_rng(max_bins)
    values = np.where(random.random(3000) < 0.02, np.nan, COLUMNS[kind](random, 3000))
    codes, lowest, highest = binned(values, max_bins)

    assert_array_equal(codes, np.where(np.isnan(values), 0, np.searchsorted(highest, values) + 1))
    assert_array_equal(lowest, [values[codes == code + 1].min() for code in range(len(lowest))])
    assert_array_equal(highest, [values[codes == code + 1].max() for code in range(len(highest))])
    n_distinct = len(np.unique(values[~np.isnan(values)]))
    assert (
        len(highest) == n_distinct
        if n_distinct <= max_bins
        else 0.75 * max_bins - 1 <= len(highest) <= max_bins
    )
    for dense, sparse in zip((codes, lowest, highest), binned(values, max_bins, "sparse"), strict=True):
        assert_array_equal(dense, sparse)


@pytest.mark.parametrize("max_bins", [2, 10, 255])
def test_distinct_values_are_shared_out_evenly(max_bins):
    sizes = np.bincount(binned(np.random.default_rng(0).lognormal(size=5003), max_bins)[0])[1:]
    assert len(sizes) == max_bins
    assert np.ptp(sizes) <= 1


def test_a_common_value_has_a_bin_to_itself_and_the_others_go_to_the_tail():
    values = np.concatenate([np.zeros(9700), np.random.default_rng(0).normal(size=300)])
    codes, lowest, highest = binned(values, 101)
    assert lowest[codes[0] - 1] == highest[codes[0] - 1] == 0
    assert np.bincount(codes[9700:]).max() <= 4


@pytest.mark.parametrize("max_bins", [4, 255])
def test_short_sparse_columns_get_the_bins_that_they_would_one_at_a_time(max_bins):
    random = np.random.default_rng(0)
    X = random_sparse(400, 300, density=0.01, format="csc", rng=random)
    X.data = random.choice([-np.inf, -2, -0.0, 0, 1, 1.5, 3, np.nan], X.nnz)
    encoder = Encoder(Data(X, Schema.infer(X)[0], np.zeros(400), None, np.ones(400)))
    together, in_turn = (
        bin_columns(encoder, encoder.fit()[1], max_bins, convert)
        for convert in (None, lambda _, values: values)
    )
    assert together.columns.tolist() == in_turn.columns.tolist()
    used = ranges(together.columns["first_bin"], together.columns["n_bins"])
    for name, part in {"lowest": used, "highest": used, "entry_rows": ..., "entry_codes": ...}.items():
        np.testing.assert_array_equal(getattr(together, name)[part], getattr(in_turn, name)[part])
