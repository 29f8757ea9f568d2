"""What cannot be distributed, found before any row is read."""

from typing import Any, NoReturn

from ensemble_kit import ensembles
from ensemble_kit.core.settings import is_auto
from ensemble_kit.learners import DecisionTreeRegressor

BOOSTERS = (ensembles.GradientBoostingClassifier, ensembles.GradientBoostingRegressor)
BAGGERS = (
    ensembles.BaggingClassifier,
    ensembles.BaggingRegressor,
    ensembles.RandomForestClassifier,
    ensembles.RandomForestRegressor,
    ensembles.ExtraTreesClassifier,
    ensembles.ExtraTreesRegressor,
)
MAX_BINS = 255  # With the code for missing values, a row then takes one byte a column.


def refuse(what: str, reason: str) -> NoReturn:
    raise ValueError(f"{what} cannot be distributed: {reason}.")


def check_model(model: Any) -> None:
    # Nor can a subclass: its hooks would take one worker's rows for all the rows.
    if type(model) not in BOOSTERS + BAGGERS:
        refuse(
            type(model).__name__,
            "only ensemble_kit's own gradient boosting, bagging and forests learn from rows on several "
            'machines. If the rows fit on one, joblib.parallel_config(backend="dask") spreads members',
        )


def check_model_settings(model: Any) -> None:
    if model.callback is not None:
        refuse("callback", "it would run on the workers, and see only their rows. Read history_ afterwards")
    if model.warm_start and model.__sklearn_is_fitted__():
        refuse("warm_start", "the workers do not keep the rows of an earlier fit")
    if isinstance(model, BOOSTERS):
        _check_boosting(model)
        _check_tree(model if model.estimator is None else model.estimator)
    elif model.oob_score:
        refuse("oob_score", "it would bring a prediction for every row to the client")


def _check_boosting(model: Any) -> None:
    if hasattr(model, "predict_distribution"):
        refuse(f"loss={model.loss!r}", "a distribution's spread is found from all rows in one place")
    if not _takes_newton_steps(model.loss):
        refuse(
            f"loss={model.loss!r}",
            "each leaf would need its rows in one place. Use a loss with Newton steps, like squared_error",
        )
    if model.estimator is not None and type(model.estimator) is not DecisionTreeRegressor:
        refuse(f"estimator={type(model.estimator).__name__}", "only the built-in tree learns from histograms")
    if hasattr(model.init, "predict"):
        refuse(f"init={type(model.init).__name__}", "put its scores in a column, and name that as `offset`")
    if model.scoring is not None:
        refuse("scoring", "a scorer needs all validation rows in one place. Without it, the loss decides")
    if model.cv is not None:
        refuse("cv", "a splitter needs all rows in one place. Use validation_fraction, or X_val and y_val")


def _takes_newton_steps(loss: Any) -> bool:
    if isinstance(loss, str):
        return loss not in ("absolute_error", "huber", "quantile")
    return hasattr(loss, "hessian") and not (hasattr(loss, "leaf_value") or hasattr(loss, "adapt"))


def _check_tree(tree: Any) -> None:
    if not is_auto(tree.max_bins) and (tree.max_bins is None or tree.max_bins > MAX_BINS):
        refuse(
            f"max_bins={tree.max_bins}", f"workers hold a byte for each value. Set it to {MAX_BINS} or less"
        )
    if tree.max_leaf_nodes is None and (tree.max_depth is None or is_auto(tree.max_depth)):
        refuse("max_leaf_nodes=None", "each split costs an exchange. Set max_leaf_nodes or max_depth")
    if getattr(tree, "splitter", "best") != "best":
        refuse(f"splitter={tree.splitter!r}", "random cuts are not made from histograms")
