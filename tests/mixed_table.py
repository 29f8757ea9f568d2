"""A generated table with every kind of column that a tree treats in its own way."""

import numpy as np
import pandas as pd


def mixed_table(n_rows=300, seed=0):
    """`X` and a numeric target that depends on all of its columns."""
    random = np.random.default_rng(seed)
    size, count = random.normal(size=n_rows), random.integers(6, size=n_rows)
    colour, town, grade = (random.integers(n, size=n_rows) for n in (7, 40, 3))
    y = size * (1 + colour % 2) + (colour % 3 == 0) + np.sin(town) + 0.4 * count * (grade - 1)
    X = pd.DataFrame(
        {
            "size": np.where(random.random(n_rows) < 0.1, np.nan, size),
            "count": count,
            "colour": pd.Series([f"colour {c}" for c in colour]).mask(random.random(n_rows) < 0.1),
            "town": pd.Series([f"{t:05}" for t in town]).mask(random.random(n_rows) < 0.05),
            "grade": pd.Categorical.from_codes(grade, ["low", "mid", "high"], ordered=True),
        }
    )
    return X, y + 0.2 * random.normal(size=n_rows)


def new_rows(n_rows=60):
    """Other rows, with unseen categories, infinities, and missing values where training had none."""
    X = mixed_table(n_rows, seed=1)[0].astype({"count": float})
    X.loc[0, "colour"], X.loc[1, "town"], X.loc[2, "count"] = "unseen", "unseen", np.nan
    X.loc[3, "size"], X.loc[4, "size"], X.loc[5, "grade"] = np.inf, -np.inf, np.nan
    return X


def as_labels(y, n_classes=3):
    return np.array(["ant", "bee", "cat"])[(y.argsort().argsort() * n_classes) // len(y)]
