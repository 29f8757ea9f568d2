"""`save` and `load`: a fitted model as one checked file, with no pickle. docs/saving.md has the format."""

import os
from collections.abc import Iterable
from typing import Any

from sklearn.utils.validation import check_is_fitted

from ensemble_kit.core.estimator import Estimator
from ensemble_kit.io.atomic import open_atomically
from ensemble_kit.io.saving.container import ModelFileError, read_container, write_container
from ensemble_kit.io.saving.member_checks import is_built_in
from ensemble_kit.io.saving.plugins import Trust
from ensemble_kit.io.saving.reader import rebuild
from ensemble_kit.io.saving.writer import describe

__all__ = ["ModelFileError", "load", "save"]


def save(model: object, path: str | os.PathLike[str]) -> None:
    """Write a fitted model. Everything is kept but `callback`, which belongs to one fit.

    Parameters
    ----------
    model : estimator
        A fitted model, or a pipeline that holds one.
    path : str or path
        If the writing fails at any point, a file that was there stays whole.
    """
    if not hasattr(model, "predict") or isinstance(model, type):
        raise TypeError(f"save(model, path) takes a fitted model first, not a {type(model).__name__}.")
    if hasattr(model, "__sklearn_tags__"):
        check_is_fitted(model)
    description, chunks = describe(model)
    with open_atomically(path) as file:
        write_container(file, description, chunks)


def load(path: str | os.PathLike[str], trusted: Iterable[object] = ()) -> Any:
    """Read a model that `save` wrote. No code in the file is run, and any fault raises `ModelFileError`.

    Parameters
    ----------
    path : str or path
        The file.
    trusted : list of classes or full names
        The learners, losses and other classes in the file that are not built in.

    Returns
    -------
    estimator
        It predicts the same bits as the saved one, and can warm-start.
    """
    trust = Trust(trusted)
    with open(path, "rb") as file:
        try:
            model = rebuild(*read_container(file), trust)
            if not hasattr(model, "predict") or (is_built_in(model) and not _is_fitted(model)):
                raise ValueError("it holds no fitted model")
        except ModelFileError as error:
            raise ModelFileError(f"Cannot load {os.fspath(path)}: {error}") from None
        except Exception as error:  # Whatever a malformed description trips over, the file is the cause.
            fault = error if type(error) is ValueError else f"{type(error).__name__}: {error}"
            raise ModelFileError(
                f"Cannot load {os.fspath(path)}: it is not a valid model ({fault})."
            ) from error
    return model


def _is_fitted(model: object) -> bool:
    return isinstance(model, Estimator) and model.__sklearn_is_fitted__()
