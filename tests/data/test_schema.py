"""Frames give the same numbers whichever way their size has them read."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from ensemble_kit.data.dataset import Data
from ensemble_kit.data.schema import Schema


@pytest.mark.parametrize("other", ["int64", "float32", "bool", "Int64", "category"])
@pytest.mark.parametrize("levels", [[1, 2, 3], [0.5, 1.5, 2.5], ["a", "b", "c"], [2**60, 2**60 + 1, 7]])
def test_one_row_of_a_frame_is_read_as_it_is_among_others(levels, other):
    X = pd.DataFrame(
        {
            "code": pd.Categorical.from_codes(np.arange(40) % 4 - 1, levels),
            "other": pd.Series(np.arange(40) % 3).astype(other),
        }
    )
    schema, _ = Schema.infer(X)
    alone = [np.ravel(schema.encode(X[row : row + 1])) for row in range(8)]
    assert_array_equal(alone, np.column_stack(schema.encode(X))[:8])


@pytest.mark.parametrize("n_rows", [1, 32, 33, 4096, 4097])
def test_a_frame_of_numbers_is_read_alike_at_any_size(n_rows):
    values = np.arange(n_rows)
    X = pd.DataFrame({"a": values, "b": values % 2 > 0, "c": (values / 4).astype("float32")})
    data = Data(X, Schema.infer(X)[0])
    assert_array_equal([data.column(j) for j in range(3)], [values, values % 2, values / 4])
    with pytest.raises(ValueError, match="held numbers in training"):
        data.schema.encode(X.assign(c=pd.Timestamp("2020-01-01")))
