"""`--set NAME=VALUE`, which changes the models of `compare` and `fit`."""

import argparse
import ast
import difflib
from typing import Any

from ensemble_kit import learners
from ensemble_kit.analysis.evaluation.problem import CLASSIFICATION

_CONSTANTS = {"true": True, "false": False, "none": None, "inf": float("inf")}

Model = Any  #: one of our estimators; `fit` and `predict` have no common base class among them


def add_set_flag(parser: argparse.ArgumentParser) -> None:
    about = "a setting of each model that has it, such as n_estimators=300; may be repeated"
    parser.add_argument("--set", type=_setting, action="append", default=[], metavar="NAME=VALUE", help=about)


def configured(models: dict[str, Model], arguments: argparse.Namespace, task: str) -> dict[str, Model]:
    """Gives each setting to every model that has it."""
    values = {"random_state": arguments.seed} | {name: _as_value(text) for name, text in arguments.set}
    known: set[str] = set()
    for name, model in models.items():
        if "estimator" in model.get_params() and any(key.startswith("estimator__") for key in values):
            classifies = task == CLASSIFICATION and name != "gradient_boosting"
            tree = learners.DecisionTreeClassifier() if classifies else learners.DecisionTreeRegressor()
            model.set_params(estimator=tree)
        own = model.get_params().keys() - {"estimator", "callback"}  # Those two take Python objects.
        model.set_params(**{key: value for key, value in values.items() if key in own})
        known |= own
    for key in sorted(values.keys() - known):
        close = difflib.get_close_matches(key, known, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"The settings are {', '.join(sorted(known))}."
        raise ValueError(f"There is no setting {key!r} for {' or '.join(models)}. {hint}")
    return models


def _as_value(text: str) -> object:
    """A number, list or dict as Python writes it. Anything else is a word."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return _CONSTANTS.get(text.lower(), text)


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name.strip(), value.strip()
