"""A linear learner. Boosted, it converges to the generalised linear model of the loss."""

import attrs
import numpy as np
from scipy import sparse

from ensemble_kit.core.estimator import estimator_class
from ensemble_kit.core.exporting import OnnxTable, Tensor
from ensemble_kit.core.settings import check_settings, number, setting
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.limits import check_limit
from ensemble_kit.data.numeric import NumericEncoding
from ensemble_kit.jit.compiling import kernel
from ensemble_kit.learners.standalone import StandaloneRegressor
from ensemble_kit.protocols import Task

MAX_COLUMNS = 10_000  # The normal equations take the square of this in memory, and its cube in time.


@estimator_class
class LinearRegressor(StandaloneRegressor):
    """Weighted least squares on the numbers that `Encoded` gives, so it takes missing values and categories.

    l2_regularization : the ridge penalty on the coefficients of the standardised numbers.
    coef_ : the coefficient of each encoded column, with numbers in your own units.
    intercept_ : the constant term.

    >>> LinearRegressor().fit([[0, "a"], [1, "a"], [0, "b"], [1, "b"]], [1, 3, 11, 13]).predict([[2, "b"]])
    array([15.])
    """

    l2_regularization: float = setting(default=0.0, allowed=number("[0, inf)"))

    def prepare(self, data: Data) -> "LinearTrainer":
        check_settings(self)
        return LinearTrainer(data, self.l2_regularization)

    @property
    def coef_(self) -> np.ndarray:
        """The coefficient of each encoded column, with numbers in the user's units."""
        self._check_fitted()
        encoding = self.member_.encoding
        spreads = np.where(np.isnan(encoding.marks), encoding.statistics[encoding.features, 1], 1.0)
        coefficients = self.member_.coefficients.T / spreads
        return coefficients[0] if len(coefficients) == 1 else coefficients

    @property
    def intercept_(self) -> float | np.ndarray:
        self._check_fitted()
        encoding = self.member_.encoding
        means = (
            encoding.statistics[encoding.features, 0] * np.isnan(encoding.marks) * (not encoding.is_sparse)
        )
        return (self.member_.intercepts - self.coef_ @ means).squeeze()[()]


@attrs.frozen(eq=False)
class LinearMember:
    encoding: NumericEncoding
    coefficients: np.ndarray  #: (n_columns, k)
    intercepts: np.ndarray  #: (k,)

    def output(self, data: Data) -> np.ndarray:
        return steady_product(_encoded(data, self.encoding), self.coefficients) + self.intercepts

    def write_onnx(self, table: OnnxTable) -> Tensor:
        return table.encoded(self.encoding).linear(self.coefficients, self.intercepts)

    def importances(self, n_features: int) -> np.ndarray:
        """The squares of the standardised coefficients."""
        return np.bincount(self.encoding.features, (self.coefficients**2).sum(axis=1), n_features)


def _encoded(data: Data, encoding: NumericEncoding) -> np.ndarray | sparse.csr_array:
    """Members of one fit share an encoding, and so this work."""
    return data.cached(NumericEncoding, lambda: encoding.transform(data), encoding)


def steady_product(numbers: np.ndarray | sparse.csr_array, coefficients: np.ndarray) -> np.ndarray:
    """A matrix product that, unlike BLAS, adds a row's terms in the same order in any batch."""
    if sparse.issparse(numbers):
        return numbers @ coefficients
    sums = np.zeros((coefficients.shape[1], len(numbers)))
    _multiply(np.ascontiguousarray(numbers.T), np.ascontiguousarray(coefficients), sums)
    return sums.T


@kernel
def _multiply(columns: np.ndarray, coefficients: np.ndarray, sums: np.ndarray) -> None:
    for output in range(len(sums)):
        total = sums[output]
        for position in range(len(columns)):
            column, coefficient = columns[position], coefficients[position, output]
            for row in range(len(total)):
                total[row] += coefficient * column[row]


class LinearTrainer:
    def __init__(self, data: Data, penalty: float) -> None:
        self.data, self.penalty = data, penalty
        check_limit(len(data.schema), MAX_COLUMNS, "columns for LinearRegressor")
        self.encoding = NumericEncoding.fit(data)
        check_limit(len(self.encoding.features), MAX_COLUMNS, "encoded columns for LinearRegressor")
        self.numbers = _encoded(data, self.encoding)
        #: The columns in use and their factorisation, from the last task that had the rows' own weights.
        self._last: tuple[np.ndarray, tuple[np.ndarray, np.ndarray]] | None = None

    def fit_member(self, task: Task, out: np.ndarray | None = None) -> LinearMember:
        """On a gradient, the rows keep their own weights, so one factorisation serves every round, and a
        line search stands in for the hessian."""
        weights = self.data.weights if task.is_gradient else task.weights
        targets = task.weighted_targets
        if task.counts is not None:
            weights, targets = weights * task.counts, targets * task.counts[:, None]
        features = self.encoding.features
        used = (
            np.ones(len(features), dtype=bool) if task.features is None else np.isin(features, task.features)
        )
        last, has_own_weights = self._last, weights is self.data.weights
        is_known = has_own_weights and last is not None and np.array_equal(last[0], used)
        solved = last[1] if last and is_known else self._factorise(weights, used)
        if has_own_weights:
            self._last = used, solved
        means, inverse = solved
        mean_target = targets.sum(axis=0) / weights.sum()
        coefficients = np.zeros((len(features), targets.shape[1]))
        coefficients[used] = inverse @ (self.numbers.T @ (targets - weights[:, None] * mean_target))[used]
        member = LinearMember(self.encoding, coefficients, mean_target - means @ coefficients)
        if task.line_search:
            step = task.line_search(member.output(self.data)[:, 0])
            member = LinearMember(self.encoding, step * member.coefficients, step * member.intercepts)
        if out is not None:
            out[:] = member.output(self.data)
        return member

    def _factorise(self, weights: np.ndarray, used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The column means, and the pseudo-inverse of the centred, penalised normal equations."""
        means = self.numbers.T @ weights / weights.sum()
        numbers = self.numbers if used.all() else self.numbers[:, used]
        if sparse.issparse(numbers):
            gram = (numbers.T @ sparse.csc_matrix(numbers).multiply(weights[:, None])).toarray()
        else:
            gram = numbers.T @ (numbers * weights[:, None])
        scale = np.trace(gram)
        gram += self.penalty * np.eye(len(gram)) - weights.sum() * np.outer(means[used], means[used])
        # One-hot columns are always collinear. Of the solutions that fit equally well, this takes the least.
        values, vectors = np.linalg.eigh(gram)
        kept = values > 1e-13 * scale
        return means, vectors[:, kept] / values[kept] @ vectors[:, kept].T
