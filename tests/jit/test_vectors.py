"""Vectors, and the kernels that are little more than vector instructions, against NumPy."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ensemble_kit.data.binning import count_below
from ensemble_kit.jit.compiling import kernel
from ensemble_kit.jit.elementary import log, nearest_integer
from ensemble_kit.jit.vectors import convert, load, rearrange, store
from ensemble_kit.trees.partition import partition
from ensemble_kit.trees.records import SPLIT_INFO


@kernel
def conversions(integers, floats, as_floats, as_integers, logs):
    for i in range(0, len(integers), 4):
        store(as_floats, i, convert(load(integers, i, 4), np.float64))
    for i in range(len(floats)):
        as_integers[i], logs[i] = nearest_integer(floats[i]), log(1 + abs(floats[i]))


def test_conversions_round_as_plain_ones_do():
    random = np.random.default_rng(0)
    integers = random.integers(-(2**63), 2**63 - 1, 4000) >> random.integers(64, size=4000)
    floats = np.append(integers[4:] / 2.0001, [0.5, 1.5, -0.5, -2.5])
    as_floats, as_integers, logs = np.empty(4000), np.empty(4000, dtype=np.int64), np.empty(4000)
    conversions(integers, floats, as_floats, as_integers, logs)
    assert_array_equal(as_floats, integers.astype(float))
    assert_array_equal(as_integers, np.rint(floats).astype(np.int64))
    assert_allclose(logs, np.log(1 + abs(floats)), rtol=1e-15)


@kernel
def rearranged(values, lanes, out):
    store(out, 0, rearrange(load(values, 0, 8), load(lanes, 0, 8)))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])  # Only the first has an instruction of its own.
def test_lanes_can_be_taken_in_any_order(dtype):
    values, out = np.arange(10, 18, dtype=dtype), np.empty(8, dtype=dtype)
    for lanes in np.random.default_rng(1).integers(8, size=(20, 8), dtype=dtype):
        rearranged(values, lanes, out)
        assert_array_equal(out, values[lanes])


@kernel
def counted(edges, values, rungs, out):
    count_below(edges, values, rungs, out)


@pytest.mark.parametrize("n_edges", [0, 1, 6, 7, 15, 16, 17, 255, 256, 4095, 4096, 65_534])
def test_counting_edges_agrees_with_searchsorted(n_edges):
    random = np.random.default_rng(n_edges)
    edges = np.sort(random.normal(size=n_edges))
    values = np.concatenate([edges, random.normal(size=500), [-np.inf, np.inf]])
    out = np.empty(len(values), dtype=np.uint16)
    counted(edges, values, np.empty(n_edges + 16), out)
    assert_array_equal(out, np.searchsorted(edges, values))


@kernel
def partitioned(codes, is_set, choices, order, spare):
    return partition(codes, 0, is_set, choices[0], order, spare)


@pytest.mark.parametrize("is_set", [0, 1])
@pytest.mark.parametrize("missing_right", [0, 1])
def test_a_partition_is_stable_and_keeps_to_its_own_rows(is_set, missing_right):
    random = np.random.default_rng(2)
    codes, choices = random.integers(32, size=100, dtype=np.uint8), np.zeros(1, SPLIT_INFO)
    for n_rows in range(60):
        cut = choices["cut"] = int(random.integers(1, 2**32 if is_set else 32))
        choices["missing_right"], order = missing_right, random.permutation(100).astype(np.uint32)
        own = codes[order[:n_rows]].astype(int)
        is_right = cut >> own & 1 if is_set else np.where(own, own > cut, missing_right)
        expected = np.append(order[np.argsort(is_right, kind="stable")], order[n_rows:])
        assert (
            partitioned(codes, is_set, choices, order[:n_rows], np.empty_like(order[:n_rows]))
            == (1 - is_right).sum()
        )
        assert_array_equal(order, expected)


def test_the_same_holds_on_a_processor_with_no_optional_instructions():
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "conversions or any_order"]
    subprocess.run(command, env=os.environ | {"NUMBA_CPU_NAME": "generic"}, check=True, capture_output=True)
