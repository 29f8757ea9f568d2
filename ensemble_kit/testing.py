"""`check_learner`: tells the author of a learner what it gets wrong."""

import random
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from ensemble_kit.core.adapter import as_fast, weight_argument
from ensemble_kit.core.learner_settings import fresh_copy, kind_of, seed_names, settings_of, with_settings
from ensemble_kit.ensembles import BaggingClassifier, BaggingRegressor
from ensemble_kit.protocols import Task

__all__ = ["check_learner"]

_N_ROWS = 120
_N_REPEATS = 8  # A learner that makes one random choice among a few is unlikely to repeat it this often.
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def check_learner(learner: Any) -> None:
    """Raise an `AssertionError` that says in plain words what the learner gets wrong, if anything.

    Parameters
    ----------
    learner : plain or fast learner
        Copies are fitted on a small array of numbers, which shows whether they classify or regress. A fast
        learner's trainer is also given tasks of each kind.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> check_learner(DecisionTreeRegressor())
    """
    name = learner.__name__ if isinstance(learner, type) else type(learner).__name__
    problems: list[str] = []
    try:
        problems.extend(_problems(learner))
    except _Unusable as error:
        raise AssertionError(_report(name, [*problems, str(error)])) from error.__cause__
    if problems:
        raise AssertionError(_report(name, problems))


def _report(name: str, problems: list[str]) -> str:
    return "\n- ".join([f"{name} is not ready for an ensemble:", *problems])


class _Unusable(Exception):
    """A problem that rules out any further check."""


@attrs.frozen(eq=False)
class _Trial:
    """A learner, and a problem that it can be fitted to."""

    learner: Any
    X: np.ndarray
    y: np.ndarray
    new_rows: np.ndarray

    @property
    def has_labels(self) -> bool:
        return self.y.dtype.kind == "i"

    def copy(self) -> Any:
        """As an ensemble makes one for a member."""
        learner = _call("Copying it", fresh_copy, self.learner)
        if not hasattr(learner, "fit"):
            bagging = BaggingClassifier if self.has_labels else BaggingRegressor
            return bagging(learner, n_estimators=1, bootstrap=False, random_state=0)
        seeds = dict.fromkeys(seed_names(learner), 0)
        return _call("Setting its random_state", with_settings, learner, seeds) if seeds else learner

    def fit(self, learner: Any, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> Any:
        keyword, is_required = weight_argument(learner)
        if weights is None and is_required:
            weights = np.ones(len(y))
        keywords = {keyword: weights} if keyword and weights is not None else {}
        result = _call("fit", learner.fit, X, y, **keywords)
        return result if hasattr(result, "predict") else learner

    def fitted(self, learner: Any = None, *, mirrored: bool = False) -> Any:
        """A fitted copy, or `learner` fitted again. The mirrored problem has the opposite answers."""
        y = self.y.min() + self.y.max() - self.y if mirrored else self.y.copy()
        return self.fit(self.copy() if learner is None else learner, self.X.copy(), y)

    def outputs(self, model: Any, rows: slice = slice(None)) -> np.ndarray:
        """Its predictions for some new rows, beside any probabilities."""
        found, n_rows = [], len(self.new_rows[rows])
        shapes: dict[str, list[Any]] = {"predict": [(n_rows,), (n_rows, 1)], "predict_proba": [(n_rows, 2)]}
        for method in filter(lambda method: hasattr(model, method), shapes):
            values = np.asarray(_call(method, getattr(model, method), self.new_rows[rows].copy()))
            if values.shape not in shapes[method]:
                raise _Unusable(
                    f"{method} returns the wrong shape: {values.shape} for {n_rows} row(s), "
                    f"where it should be {shapes[method][0]}."
                )
            values = _call(f"Reading what {method} returns as numbers", values.astype, float)
            if not np.isfinite(values).all():
                raise _Unusable(f"{method} returns NaN or infinity for ordinary numbers.")
            found.append(values)
        return np.column_stack(found)


def _call(what: str, function: Any, *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except Exception as error:
        raise _Unusable(f"{what} raises {type(error).__name__}: {error}") from error


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    return np.allclose(first, second, rtol=1e-6, atol=1e-7)


def _problems(learner: Any) -> Iterator[str]:
    if isinstance(learner, type):
        raise _Unusable(f"It is a class. Pass an instance, such as {learner.__name__}().")
    for method in ("fit", "predict"):
        if not (hasattr(learner, method) or hasattr(learner, "prepare")):
            raise _Unusable(f"It has no {method} method.")
    trial = _choose_trial(learner)
    if as_fast(learner) is learner and (problems := list(_misreads_its_task(trial))):
        yield from problems
        return
    yield from _changes_its_input(trial)
    yield from _has_bad_probabilities(trial)
    yield from _hides_its_seed(trial)
    # The other checks compare fits, which says nothing if equal fits differ.
    if unsteady := next(_is_unsteady(trial), None):
        yield unsteady
        return
    yield from _keeps_state(trial)
    yield from _ignores_weights(trial)
    yield from _depends_on_the_batch(trial)


def _choose_trial(learner: Any) -> _Trial:
    """Labels 0 and 1, or -1 and 1, if the learner predicts those; otherwise a quantity."""
    generator = np.random.default_rng(0)
    X, new_rows = generator.uniform(1, 4, (2, _N_ROWS, 5))
    quantity = X @ [1.0, -0.8, 0.6, 0.3, 0.0] + generator.normal(0, 0.3, _N_ROWS) + 5
    is_high, kind = (quantity > np.quantile(quantity, 0.4)).astype(int), kind_of(learner)
    failures = []
    for y in [] if kind == "regressor" else [is_high, 2 * is_high - 1]:
        trial = _Trial(learner, X, y, new_rows)
        try:
            strangers = np.setdiff1d(trial.outputs(trial.fitted())[:, 0], y)
        except _Unusable as failure:
            failures.append(failure)
            continue
        if not len(strangers):
            return trial
        failures.append(_Unusable(f"predict returns {strangers[0]:g}, which is not one of the labels in y."))
    if kind == "classifier":
        raise failures[0]
    return _Trial(learner, X, quantity, new_rows)


def _misreads_its_task(trial: _Trial) -> Iterator[str]:
    """The parts of the fast protocol that an ensemble relies on, and cannot check while it fits."""
    reader = BaggingClassifier() if trial.has_labels else BaggingRegressor()
    data, _ = reader.read_training(trial.X, trial.y)
    trainer = _call("prepare", fresh_copy(trial.learner).prepare, data)
    targets, is_drawn = data.targets, np.arange(_N_ROWS) % 3 > 0
    opposite = targets.min() + targets.max() - targets

    def learned(targets: np.ndarray, weights: np.ndarray = data.weights, **fields: Any) -> np.ndarray:
        task, out = Task(targets.copy("F"), weights.copy(), **fields), np.full_like(targets, np.nan)
        member = _call("fit_member", trainer.fit_member, task, out)
        output = np.asarray(_call("The member's output", member.output, data))
        if not (np.array_equal(task.weighted_targets, targets) and np.array_equal(task.weights, weights)):
            raise _Unusable("fit_member changes its task's arrays, which the ensemble needs. Work on a copy.")
        if output.shape != out.shape:
            raise _Unusable(f"The member's output has shape {output.shape}, where it should be {out.shape}.")
        if np.isnan(out).any() or not (hasattr(trainer, "replay") or _same(out, output)):
            raise _Unusable("fit_member does not fill `out` with the member's output for every row.")
        return output

    first = learned(targets)
    if not _same(first, learned(targets)):
        raise _Unusable("Equal tasks give different members. Take all randomness from `task.seed`.")
    if _same(first, learned(opposite)):
        yield "It ignores its task's targets, so it cannot be boosted. Learn `task.weighted_targets`."
    counts, mixed = is_drawn.astype(np.int32), np.where(is_drawn[:, None], targets, opposite)
    if not _same(learned(targets, counts=counts), learned(mixed, counts=counts)):
        yield "It learns from rows that were not drawn. Multiply each row by `task.counts`."
    # With only a constant feature allowed, the other features must have no say.
    data, _ = reader.read_training(np.column_stack([trial.X, np.ones(_N_ROWS)]), trial.y)
    trainer = _call("prepare", fresh_copy(trial.learner).prepare, data)
    outputs = (learned(targets, features=np.array([trial.X.shape[1]]), seed=seed) for seed in range(3))
    if not all(_same(output, output[:1]) for output in outputs):
        yield "It uses features that its task does not allow. Keep to `task.features`."


def _changes_its_input(trial: _Trial) -> Iterator[str]:
    given = {"X": trial.X, "y": trial.y, "sample_weight": np.linspace(0.5, 2, _N_ROWS)}
    passed = {name: array.copy() for name, array in given.items()}
    model = trial.fit(trial.copy(), *passed.values())
    changed = [("fit", name) for name in given if not np.array_equal(given[name], passed[name])]
    for method in filter(lambda method: hasattr(model, method), ("predict", "predict_proba")):
        rows = trial.new_rows.copy()
        _call(method, getattr(model, method), rows)
        changed += [(method, "X")] * (not np.array_equal(rows, trial.new_rows))
    for method, name in changed:
        yield f"{method} changes its input {name}, which other members need too. Work on a copy."


def _has_bad_probabilities(trial: _Trial) -> Iterator[str]:
    shares = trial.outputs(trial.fitted())[:, 1:]
    if hasattr(trial.learner, "predict_proba") and (
        shares.min() < 0 or not np.allclose(shares.sum(axis=1), 1)
    ):
        yield "predict_proba does not return probabilities: each row must be non-negative and add up to 1."


def _hides_its_seed(trial: _Trial) -> Iterator[str]:
    if not hasattr(trial.learner, "fit") or seed_names(trial.learner):
        return
    held = getattr(trial.learner, "__dict__", {}) | settings_of(trial.learner)
    for name, value in held.items():
        if isinstance(value, _GENERATORS) or name.split("__")[-1] in ("seed", "random_seed"):
            yield (
                f"It is random in a way that an ensemble cannot seed: every member gets the same `{name}`. "
                "Take a `random_state` setting, and make the generator from it in fit."
            )
            return


def _is_unsteady(trial: _Trial) -> Iterator[str]:
    model = trial.fitted()
    first = trial.outputs(model)
    if _same(first, trial.outputs(model)):
        trial.fitted(mirrored=True)
        if not _same(first, trial.outputs(model)):
            yield (
                "It keeps state that its copies share: fitting one changed what another predicts. "
                "Store what fit learns on self, not on the class or in a global."
            )
    if not all(_same(first, trial.outputs(trial.fitted())) for _ in range(_N_REPEATS)):
        yield (
            "It is random in a way that an ensemble cannot seed: equal fits predict differently. "
            "Take all randomness from a `random_state` setting."
        )


def _keeps_state(trial: _Trial) -> Iterator[str]:
    fitted_twice = trial.fitted(trial.fitted(mirrored=True))
    if not _same(trial.outputs(fitted_twice), trial.outputs(trial.fitted())):
        yield "It keeps state between fits: a second fit differs from a first. Start afresh in fit."


def _ignores_weights(trial: _Trial) -> Iterator[str]:
    if not weight_argument(trial.copy())[0]:
        return
    # Each row comes twice, with opposite answers, so that only the weights can decide between them.
    X, y = np.vstack([trial.X, trial.X]), np.append(trial.y, trial.y.min() + trial.y.max() - trial.y)
    weights = np.repeat([1.99, 0.01], _N_ROWS)
    one, other = (trial.fit(trial.copy(), X.copy(), y.copy(), w.copy()) for w in (weights, weights[::-1]))
    if _same(trial.outputs(one), trial.outputs(other)):
        yield (
            "It ignores weights: fit takes sample_weight, but opposite weights give the same predictions. "
            "Use them, or remove the argument and the ensemble will resample the rows instead."
        )


def _depends_on_the_batch(trial: _Trial) -> Iterator[str]:
    model = trial.fitted()
    alone = np.vstack([trial.outputs(model, slice(row, row + 1)) for row in range(20)])
    if not _same(alone, trial.outputs(model)[:20]):
        yield "A row's prediction depends on the other rows in its batch. Take all statistics in fit."
