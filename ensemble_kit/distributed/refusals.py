"""What cannot be distributed, found before any row is read."""

import copy
from typing import NoReturn

import numpy as np

from ensemble_kit.core import Ensemble
from ensemble_kit.core.settings import is_auto
from ensemble_kit.ensembles.bagging import Bagging
from ensemble_kit.ensembles.gradient_boosting import GradientBoosting
from ensemble_kit.learners.tree import TreeSettings

MAX_BINS = 255  # With the code for missing values, a row then takes one byte a column.


def refuse(what: str, reason: str) -> NoReturn:
    raise ValueError(f"{what} cannot be distributed: {reason}.")


def check_model(model: object) -> None:
    # A subclass does not inherit this: its hooks might take one worker's rows for all the rows.
    if not (isinstance(model, GradientBoosting | Bagging) and vars(type(model)).get("is_distributable")):
        refuse(
            type(model).__name__,
            "only ensemble_kit's own gradient boosting, bagging and forests, as classifiers or regressors, "
            "learn from rows on several machines. If the rows fit on one, "
            'joblib.parallel_config(backend="dask") spreads members',
        )


def check_model_settings(model: Ensemble) -> None:
    if model.callback is not None:
        refuse("callback", "it would run on the workers, and see only their rows. Read history_ afterwards")
    if model.warm_start and model.__sklearn_is_fitted__():
        refuse("warm_start", "the workers do not keep the rows of an earlier fit")
    if isinstance(model, GradientBoosting):
        _check_boosting(model)
    elif getattr(model, "oob_score", False):
        refuse("oob_score", "it would bring a prediction for every row to the client")


def _check_boosting(model: GradientBoosting) -> None:
    loss = model.get_params(deep=False)["loss"]
    if not _is_distributable(_named_loss(model) if isinstance(loss, str) else loss):
        refuse(
            f"loss={loss!r}",
            "it needs all rows in one place. Use a loss with Newton steps, like squared_error",
        )
    if model.estimator is not None and not getattr(model.estimator, "is_distributable", False):
        refuse(f"estimator={type(model.estimator).__name__}", "it does not add up its sums over workers")
    if isinstance(tree := model if model.estimator is None else model.estimator, TreeSettings):
        _check_tree(tree)
    if not is_auto(model.linear_rounds) and model.linear_rounds:
        refuse("linear_rounds", "linear leaves need each value, and workers hold only its bin")
    if hasattr(model.init, "predict"):
        refuse(f"init={type(model.init).__name__}", "put its scores in a column, and name that as `offset`")
    if model.scoring is not None:
        refuse("scoring", "a scorer needs all validation rows in one place. Without it, the loss decides")
    if model.cv is not None:
        refuse("cv", "a splitter needs all rows in one place. Use validation_fraction, or X_val and y_val")


def _named_loss(model: GradientBoosting) -> object:
    model = copy.copy(model)
    model.classes_ = np.arange(2)  # The classes are not known yet.
    return model.make_loss()


def _is_distributable(loss: object) -> bool:
    """What a loss declares. A plain one that says nothing qualifies if it only takes Newton steps."""
    for cls in type(loss).__mro__:  # A declaration does not cover what a subclass adds.
        if "is_distributable" in vars(cls):
            return bool(loss.is_distributable)  # type: ignore[attr-defined]
        if vars(cls).keys() & {"bind", "leaf_value", "adapt"}:
            return False
    return hasattr(loss, "hessian")


def _check_tree(tree: TreeSettings) -> None:
    if not is_auto(tree.max_bins) and (tree.max_bins is None or tree.max_bins > MAX_BINS):
        refuse(
            f"max_bins={tree.max_bins}", f"workers hold a byte for each value. Set it to {MAX_BINS} or less"
        )
    if tree.max_leaf_nodes is None and (tree.max_depth is None or is_auto(tree.max_depth)):
        refuse("max_leaf_nodes=None", "each split costs an exchange. Set max_leaf_nodes or max_depth")
