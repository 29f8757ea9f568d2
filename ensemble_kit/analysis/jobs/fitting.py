"""`ensemble-kit fit`."""

import ast
import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ensemble_kit import ensembles, learners
from ensemble_kit.analysis.comparison import compare, default_models
from ensemble_kit.analysis.contest.problem import CLASSIFICATION
from ensemble_kit.analysis.jobs.inputs import Training
from ensemble_kit.analysis.jobs.outputs import check_outputs, note_lines, say
from ensemble_kit.io.model_file import save
from ensemble_kit.io.tables.records import ReadingOptions
from ensemble_kit.io.tables.training import Roles

_CONSTANTS = {"true": True, "false": False, "none": None, "inf": float("inf")}


def fit_file(
    file: Path,
    roles: Roles,
    options: ReadingOptions,
    *,
    task: str | None,
    metrics: Sequence[str],
    folds: int,
    seed: int,
    name: str,
    settings: Sequence[tuple[str, str]],
    output: Path,
) -> None:
    check_outputs([output], inputs=[file])
    training = Training.read(file, roles, options, task)
    table = training.table
    values = {"random_state": seed} | {setting: _as_value(text) for setting, text in settings}
    models = _configured(_models(name, training.task), values, training.task)
    say(*training.description(), *note_lines(table.notes), "")

    if name == "best":
        comparison = compare(
            table.X,
            training.y,
            models,
            cv=folds,
            scoring=list(metrics) or None,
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


def _models(name: str, task: str) -> dict[str, Any]:
    if name == "extra_trees":
        classifies = task == CLASSIFICATION
        return {name: ensembles.ExtraTreesClassifier() if classifies else ensembles.ExtraTreesRegressor()}
    models = default_models(task)
    return models if name == "best" else {name: models[name]}


def _configured(models: dict[str, Any], values: dict[str, Any], task: str) -> dict[str, Any]:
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


def _as_value(text: str) -> Any:
    """A number, list or dict as Python writes it. Anything else is a word."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return _CONSTANTS.get(text.lower(), text)
