import numpy as np
import pytest

from ensemble_kit.data.binning import apply_bins, find_bins
from ensemble_kit.distributed.sketch import Sketch


def bins_of(values, n_parts, max_bins=255):
    return Sketch.merge([Sketch.of(part) for part in np.array_split(values, n_parts)]).bins(max_bins)


def codes_of(values, bins):
    codes = np.empty(len(values), dtype=np.uint8)
    apply_bins(*bins, values, codes)
    return codes


@pytest.mark.parametrize("n_distinct", [1, 40, 2000])
def test_few_distinct_values_get_the_bins_of_a_local_fit(n_distinct):
    values = np.random.default_rng(0).integers(n_distinct, size=30_000) ** 2.0
    values[:7000] = np.nan
    bins = bins_of(values, 9)
    np.testing.assert_array_equal(bins, find_bins(np.sort(values), 0, 255))


@pytest.mark.parametrize("arrange", [np.sort, np.asarray])
def test_many_values_fill_the_bins_evenly_however_they_are_arranged(arrange):
    values = arrange(np.random.default_rng(0).lognormal(0, 3, 400_000))
    sizes = np.bincount(codes_of(values, bins_of(values, 7, 50)))[1:]
    np.testing.assert_allclose(sizes, np.full(50, 8000), rtol=0.1)


def test_a_very_common_value_leaves_the_other_bins_to_the_rest():
    values = np.r_[np.zeros(2_000_000), np.arange(1, 5000.0)]
    assert len(np.unique(codes_of(values, bins_of(values, 2)))) > 200


def test_a_column_without_values_has_only_the_missing_code():
    assert not codes_of(np.array([np.nan, 1.0]), bins_of(np.full(5, np.nan), 2)).any()
