"""Small seeded problems that several test files share."""

import numpy as np


def regression(n_rows=400, seed=0, noise=0.3):
    random = np.random.default_rng(seed)
    X = random.uniform(-1, 1, size=(n_rows, 4))
    return X, 2 * X[:, 0] + np.sin(3 * X[:, 1]) + X[:, 0] * X[:, 2] + noise * random.normal(size=n_rows)


def classification(n_rows=400, seed=0, n_classes=2, noise=0.3):
    X, y = regression(n_rows, seed, noise)
    return X, np.array(list("abcde"))[np.digitize(y, np.linspace(-2, 2, n_classes + 1)[1:-1])]
