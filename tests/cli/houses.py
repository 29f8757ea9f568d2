"""A small table of houses, which every command's tests read."""

import numpy as np
import pandas as pd

LINE_UP = ["tree", "bagging", "random_forest", "adaboost", "gradient_boosting"]


def make_table(n_rows=90, seed=0):
    random = np.random.default_rng(seed)
    zips, size = random.choice(["01234", "90210", "10001"], n_rows), random.normal(size=n_rows).round(3)
    return pd.DataFrame(
        {
            "id": [f"{row:04}" for row in range(n_rows)],
            "zip": zips,
            "size": size,
            "Sold": np.where(size + 2 * (zips == "01234") + random.normal(size=n_rows) > 0.7, "yes", "no"),
        }
    )


TABLE = make_table()
FEATURES = TABLE[["zip", "size"]]
