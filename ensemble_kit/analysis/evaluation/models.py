"""The models to compare: the user's own, the default five, or one learner in every kind of ensemble."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from sklearn.dummy import DummyClassifier, DummyRegressor

from ensemble_kit import ensembles, learners
from ensemble_kit.analysis.evaluation.problem import CLASSIFICATION, REGRESSION, task_of
from ensemble_kit.core.learner_settings import fresh_copy, seed_names, settings_of, with_settings
from ensemble_kit.protocols import FastLearner, Learner, WeakLearner

Models = Mapping[str, WeakLearner] | Sequence[WeakLearner | tuple[str, WeakLearner]]

DEFAULT_NAMES = ("tree", "bagging", "random_forest", "adaboost", "gradient_boosting")


def default_models(task: str, n_estimators: int | None = None, n_jobs: int | None = None) -> dict[str, Any]:
    """One tree and the four ensembles of trees, unfitted and unseeded, under `DEFAULT_NAMES`."""
    classifies = task == CLASSIFICATION
    tree = learners.DecisionTreeClassifier if classifies else learners.DecisionTreeRegressor
    bagging, adaboost, boosting = _ensembles_of_any_learner(task)
    settings = _settings(n_estimators, n_jobs)
    # By default a regression forest tries every feature, and so is bagging again. Breiman advised a third.
    forest = (
        ensembles.RandomForestClassifier(**settings)
        if classifies
        else ensembles.RandomForestRegressor(max_features=0.33, **settings)
    )
    # Bagged trees try every feature at every node. A hundred would take as long as all the rest together.
    bagged = bagging(**{"n_estimators": 50} | settings)
    models = [tree(), bagged, forest, adaboost(**settings), boosting(**settings)]
    return dict(zip(DEFAULT_NAMES, models, strict=True))


def models_around(
    learner: Learner, task: str, n_estimators: int | None, n_jobs: int | None
) -> dict[str, WeakLearner]:
    """One learner alone, bagged, and under each booster that can take it."""
    bagging, adaboost, boosting = _ensembles_of_any_learner(task)
    settings = _settings(n_estimators, n_jobs)
    learner_task = task_of(learner) or task
    if (learner_task, task) == (CLASSIFICATION, REGRESSION):
        raise ValueError(f"{type(learner).__name__} is a classifier, but the task is regression.")
    models: dict[str, Any] = {}
    if learner_task == task:
        # A learner that has only `prepare` needs an ensemble to fit it, even alone.
        is_plain = isinstance(learner, WeakLearner)
        models["alone"] = learner if is_plain else bagging(learner, n_estimators=1, bootstrap=False)
        models["bagging"] = bagging(learner, **settings)
        models["adaboost"] = adaboost(learner, **settings)
    # Gradient boosting fits its members to numbers, whatever the task, and a fast learner takes any targets.
    if learner_task == REGRESSION or (isinstance(learner, FastLearner) and not task_of(learner)):
        models["gradient_boosting"] = boosting(learner, **settings)
    return models


def named_models(models: Models) -> dict[str, WeakLearner]:
    """A dict, (name, model) pairs, or a list of models, which are then named after their classes."""
    if isinstance(models, Mapping):
        models = list(models.items())
    if not isinstance(models, list | tuple) or not models:
        raise ValueError("models must be a dict of names and models, with at least one entry.")
    pairs = [entry if isinstance(entry, tuple) else (type(entry).__name__, entry) for entry in models]
    for name, count in Counter(str(name) for name, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{count} models are called {name!r}. Pass a dict that gives each its own name.")
    return {str(name): check_model(model) for name, model in pairs}


def baseline_model(task: str) -> WeakLearner:
    """Ignores the features: it predicts the commonest class with the class shares, or the mean."""
    return DummyClassifier() if task == CLASSIFICATION else DummyRegressor()


def check_model(model: object) -> WeakLearner:
    if isinstance(model, type):
        raise ValueError(f"Pass an instance, {model.__name__}(), not the class.")
    if not isinstance(model, WeakLearner):
        raise ValueError(f"{model!r} is not a model: it needs fit and predict methods.")
    return model


def check_estimator(learner: Learner) -> Learner:
    """A learner for the ensembles, which may be a fast one."""
    return (
        learner
        if isinstance(learner, FastLearner) and not isinstance(learner, type)
        else check_model(learner)
    )


def seeded_copy(model: WeakLearner, seed: int) -> WeakLearner:
    """An unfitted copy, in which each `random_state` left at None is `seed`, so that a rerun agrees."""
    model = fresh_copy(model)
    seeds, settings = seed_names(model), settings_of(model)
    # An ensemble that has a seed gives its members theirs.
    if "random_state" in seeds and "n_estimators" in settings:
        seeds = ["random_state"]
    unset = [name for name in seeds if settings.get(name) is None]
    return with_settings(model, dict.fromkeys(unset, seed)) if unset else model


def _ensembles_of_any_learner(task: str) -> tuple[type, type, type]:
    if task == CLASSIFICATION:
        return ensembles.BaggingClassifier, ensembles.AdaBoostClassifier, ensembles.GradientBoostingClassifier
    return ensembles.BaggingRegressor, ensembles.AdaBoostRegressor, ensembles.GradientBoostingRegressor


def _settings(n_estimators: int | None, n_jobs: int | None) -> dict[str, Any]:
    given = {"n_estimators": n_estimators, "n_jobs": n_jobs}
    return {name: value for name, value in given.items() if value is not None}
