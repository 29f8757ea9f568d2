"""A fast learner of your own: boosted splines, which add up to one smooth curve for each feature."""

import attrs
import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.model_selection import train_test_split

from ensemble_kit import GradientBoostingRegressor, LinearRegressor, toolkit


def basis(n_bins, n_codes=64):
    """[code, function]: eight hat functions across the bins, and one function for missing values."""
    places = np.arange(-1, n_codes - 1) * 7 / max(n_bins - 1, 1)
    hats = np.maximum(1 - np.abs(places[:, None] - np.arange(8)), 0) * (places >= 0)[:, None]
    return np.column_stack([hats, places < 0])


class Spline:
    """A ridge spline in the one column where it gains most."""

    def prepare(self, data):
        return SplineTrainer(toolkit.Bins(data, max_bins=63))


class SplineTrainer:
    def __init__(self, bins):
        self.bins, self.bases = bins, np.array([basis(n_bins) for n_bins in bins.n_bins])

    def fit_member(self, task, out=None):
        return toolkit.each_output(self.fit_curve, task, out)

    def fit_curve(self, task, out):
        columns = self.bins.columns(task)
        with toolkit.Leaves(self.bins, task) as leaves:
            if not len(columns):
                return leaves.tree(leaves.values(), out)
            (weights,), (sums,) = leaves.histograms(columns)  # The only pass over the table.
        bases = self.bases[columns, : sums.shape[1]]
        right = bases.swapaxes(1, 2) @ sums[..., None]
        solved = np.linalg.solve(bases.swapaxes(1, 2) * weights[:, None] @ bases + np.eye(9), right)
        best = (solved * right).sum(axis=(1, 2)).argmax()
        values = (bases[best] @ solved[best]).clip(-task.max_step, task.max_step)
        if out is not None:
            out[:] = values.take(leaves.bins.codes(columns[best]), axis=0)
        return Curve(leaves.bins.edges(columns[best]), values)


@attrs.frozen(eq=False)
class Curve:
    edges: toolkit.Edges
    values: np.ndarray

    def output(self, data):
        return self.values.take(self.edges.apply(data), axis=0)


if __name__ == "__main__":
    X, X_test, y, y_test = train_test_split(*make_friedman1(4000, noise=1, random_state=0), random_state=0)
    splines = GradientBoostingRegressor(Spline(), n_estimators=100, learning_rate=0.3, random_state=0)
    for name, model in {"Straight lines": LinearRegressor(), "Boosted splines": splines}.items():
        print(f"{name}: {model.fit(X, y).score(X_test, y_test):.3f}")
