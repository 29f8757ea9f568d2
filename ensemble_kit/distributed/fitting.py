"""`fit` for Dask collections."""

from typing import Any, TypeVar

from distributed import Client, get_client
from sklearn.base import is_classifier

from ensemble_kit.core import Ensemble
from ensemble_kit.core.settings import draw_seed
from ensemble_kit.distributed.bagging import fit_bagging
from ensemble_kit.distributed.boosting import fit_boosting
from ensemble_kit.distributed.partitions import partitions_of
from ensemble_kit.distributed.refusals import check_model, check_model_settings, refuse
from ensemble_kit.ensembles.bagging import Bagging
from ensemble_kit.ensembles.gradient_boosting import GradientBoosting

Model = TypeVar("Model", bound=Ensemble)


def fit(
    model: Model, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None,
    sample_weight_val: Any = None, client: Client | None = None,
) -> Model:  # fmt: skip
    """Fit a model in place on rows that stay on the workers of a cluster.

    Parameters
    ----------
    model : gradient boosting, bagging or a forest
        It is left as it was if the fit fails.
    X, y, sample_weight : Dask DataFrame, Series or Array
        Their rows match by position.
    X_val, y_val, sample_weight_val : Dask DataFrame, Series or Array, optional
        Validation rows, for gradient boosting.
    client : distributed.Client, optional
        By default the current one.

    Returns
    -------
    estimator
        The model, which is an ordinary one.
    """
    check_model(model)
    with model.draft() as draft:
        check_model_settings(model)
        if getattr(y, "ndim", 1) == 2 and y.shape[1] != 1:
            if is_classifier(model):
                refuse("Several labels", "fit a model for each")
            if isinstance(model, GradientBoosting):
                refuse("Boosting for several targets", "fit a model for each, or a forest")
        training, validation = partitions_of(X, y, sample_weight), None
        if any(given is not None for given in (X_val, y_val, sample_weight_val)):
            if not isinstance(model, GradientBoosting):
                raise TypeError(f"X_val is for gradient boosting, not for {type(model).__name__}.")
            validation = partitions_of(X_val, y_val, sample_weight_val, "_val")
        client, seed = client or _current_client(), draw_seed(model.random_state)
        if isinstance(draft, GradientBoosting):
            fitted = fit_boosting(client, draft, seed, training, validation)
        else:
            assert isinstance(draft, Bagging)
            fitted = fit_bagging(client, draft, seed, training)
        vars(draft).update(fitted)
    return model


def _current_client() -> Client:
    try:
        return get_client()
    except ValueError:
        raise ValueError(
            "There is no Dask cluster to fit on. Connect with dask.distributed.Client(...), or pass `client`."
        ) from None
