"""`ensemble-kit fit`."""

import argparse
import ast
import difflib
from pathlib import Path

from ensemble_kit import Ensemble, ensembles, learners
from ensemble_kit.analysis.contest.lineup import default_models
from ensemble_kit.analysis.contest.problem import CLASSIFICATION
from ensemble_kit.cli.flags import FILE_HELP, add_reading_flags, add_training_flags
from ensemble_kit.cli.output import check_outputs, note_lines, say
from ensemble_kit.cli.training import TrainingFile

SUMMARY = "train a model on every row of a file, and save it"
MODELS = ("gradient_boosting", "random_forest", "extra_trees", "adaboost", "bagging", "tree", "best")
_CONSTANTS = {"true": True, "false": False, "none": None, "inf": float("inf")}

Model = Ensemble | learners.DecisionTreeClassifier | learners.DecisionTreeRegressor


def add_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("file", type=Path, metavar="FILE", help=FILE_HELP)
    flag("-o", "--output", type=Path, required=True, metavar="MODEL", help="where to save the model")
    names = f"{MODELS[0]} (default), {', '.join(MODELS[1:-1])}, or best: the winner of a comparison"
    flag("--model", type=_model_name, choices=MODELS, default=MODELS[0], metavar="NAME", help=names)
    setting = "a setting of the model, such as n_estimators=300; may be repeated"
    flag("--set", type=_setting, action="append", default=[], metavar="NAME=VALUE", help=setting)
    add_training_flags(parser, "scoring, for --model best")
    add_reading_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    from ensemble_kit.analysis.comparison import compare
    from ensemble_kit.io.model_file import save

    name, output, seed = arguments.model, arguments.output, arguments.seed
    check_outputs([output], inputs=[arguments.file])
    training = TrainingFile.read(arguments.file, arguments)
    table = training.table
    values = {"random_state": seed} | {setting: _as_value(text) for setting, text in arguments.set}
    models = _configured(_models(name, training.task), values, training.task)
    say(*training.description(), *note_lines(table.notes), "")

    if name == "best":
        comparison = compare(
            table.X,
            training.y,
            models,
            cv=arguments.folds,
            scoring=arguments.metrics or None,
            groups=table.groups,
            sample_weight=table.weights,
            task=training.task,
            random_state=seed,
        )
        print(comparison, end="\n\n", flush=True)
        name = comparison.best
    model = models[name].fit(table.X, training.y, sample_weight=table.weights)
    save(model, output)
    say(f"Fitted {name} on all {len(training.y):,} rows: {' '.join(repr(model).split())}", f"Wrote {output}.")


def _models(name: str, task: str) -> dict[str, Model]:
    if name == "extra_trees":
        classifies = task == CLASSIFICATION
        return {name: ensembles.ExtraTreesClassifier() if classifies else ensembles.ExtraTreesRegressor()}
    models = default_models(task)
    return models if name == "best" else {name: models[name]}


def _configured(models: dict[str, Model], values: dict[str, object], task: str) -> dict[str, Model]:
    """Gives each setting to every model that has it."""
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


def _model_name(text: str) -> str:
    name = text.lower().replace("-", "_").replace(" ", "_")
    return {"forest": "random_forest", "boosting": "gradient_boosting"}.get(name, name)


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name.strip(), value.strip()
