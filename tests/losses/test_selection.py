"""Quickselect gives what sorting gives."""

import numpy as np
import pytest

from ensemble_kit.losses.selection import leaf_centres, weighted_quantile


def samples():
    random = np.random.default_rng(0)
    for size in [1, 2, 3, 4, 10, 20, 21, 40, 100, 1000] * 8:
        values = random.standard_cauchy(size).round(random.choice([0, 9]))
        values[: random.integers(12)] = random.choice([-1e6, 1e6])
        yield (
            np.sort(values) if random.random() < 0.3 else values,
            random.integers(1, random.choice([2, 5]), size),
        )


def by_sorting(values, counts, quantile):
    return np.quantile(np.repeat(values, counts), quantile, method="averaged_inverted_cdf")


@pytest.mark.parametrize("quantile", [1 / 64, 0.25, 0.5, 0.875])
def test_a_weighted_quantile_is_that_of_the_repeated_values(quantile):
    for values, counts in samples():
        assert weighted_quantile(values, counts / 3, quantile) == pytest.approx(
            by_sorting(values, counts, quantile)
        )


@pytest.mark.parametrize("quantile", [1 / 64, 0.5, 0.875])
def test_each_leaf_gets_its_quantile_without_wild_errors(quantile):
    def centre(errors, counts):
        value = by_sorting(errors, counts, quantile)
        if len(errors) >= 20 and len(errors) * min(quantile, 1 - quantile) <= 20:
            outward = errors if value > 0 else -errors
            others = np.sort(outward)[:-10]
            fence = others[-1] + 20 * (others[-1] - others[len(others) // 2])
            if abs(value) > fence:
                value = by_sorting(errors[outward <= fence], counts[outward <= fence], quantile)
        return value + np.average((errors - value).clip(-0.5, 0.5), weights=counts)

    errors, counts = zip(*samples(), strict=True)
    edges = np.cumsum([0, *map(len, errors)])
    found = leaf_centres(np.concatenate(errors), np.concatenate(counts) / 3, edges, quantile, reach=0.5)
    assert found == pytest.approx([*map(centre, errors, counts)])
