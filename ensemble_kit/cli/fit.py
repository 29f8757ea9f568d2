"""`ensemble-kit fit`."""

import argparse
from pathlib import Path

from ensemble_kit import ensembles
from ensemble_kit.analysis.evaluation.models import default_models
from ensemble_kit.analysis.evaluation.problem import CLASSIFICATION, Problem, read_problem
from ensemble_kit.cli.compare import compare_models
from ensemble_kit.cli.flags import FILE_HELP, add_reading_flags, add_training_flags
from ensemble_kit.cli.output import check_outputs, note_lines, say
from ensemble_kit.cli.settings import Model, add_set_flag, configured
from ensemble_kit.cli.training import TrainingFile

SUMMARY = "train a model on every row of a file, and save it"
MODELS = ("gradient_boosting", "random_forest", "extra_trees", "adaboost", "bagging", "tree", "best", "auto")


def add_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("file", type=Path, metavar="FILE", help=FILE_HELP)
    flag("-o", "--output", type=Path, required=True, metavar="MODEL", help="where to save the model")
    names = f"{MODELS[0]} (default), {', '.join(MODELS[1:-2])}; best (of a comparison); auto (a blend)"
    flag("--model", type=_model_name, choices=MODELS, default=MODELS[0], metavar="NAME", help=names)
    add_set_flag(parser)
    add_training_flags(parser, "scoring, for --model best")
    add_reading_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    from sklearn.utils.validation import has_fit_parameter

    from ensemble_kit.analysis.diagnostics.leakage import find_leakage
    from ensemble_kit.analysis.evaluation.summary import row_number_notes
    from ensemble_kit.io.model_file import save

    name, output, seed = arguments.model, arguments.output, arguments.seed
    check_outputs([output], inputs=[arguments.file])
    training = TrainingFile.read(arguments.file, arguments)
    table = training.table
    models = configured(_models(name, training.task), arguments, training.task)
    say(*training.description(), *note_lines(table.notes), "")

    problem = _problem(training, seed)
    if name == "best":
        comparison = compare_models(training, models, arguments)
        print(comparison, end="\n\n", flush=True)
        name = comparison.best
    elif problem is not None:
        say(*row_number_notes(problem), *(f"Warning: {each}" for each in find_leakage(problem).warnings))
    X = table.X.drop(columns=[] if problem is None else problem.row_number_columns)
    takes_groups = table.groups is not None and has_fit_parameter(models[name], "groups")
    model = models[name].fit(X, training.y, table.weights, **{"groups": table.groups} if takes_groups else {})
    if name == "auto":
        say(*model.leaderboard_.to_string(float_format="{:.4g}".format, na_rep="").splitlines(), "")
    save(model, output)
    say(f"Fitted {name} on all {len(training.y):,} rows: {' '.join(repr(model).split())}", f"Wrote {output}.")


def _problem(training: TrainingFile, seed: int) -> Problem | None:
    table = training.table
    try:
        return read_problem(
            table.X, training.y, training.task, seed, sample_weight=table.weights, cv=2, groups=table.groups
        )
    except ValueError:  # Rows that cannot be cross-validated may still be fitted. If not, the fit says why.
        return None


def _models(name: str, task: str) -> dict[str, Model]:
    families = {"extra_trees": "ExtraTrees", "auto": "AutoEnsemble"}
    if name in families:
        kind = "Classifier" if task == CLASSIFICATION else "Regressor"
        return {name: getattr(ensembles, families[name] + kind)()}
    models = default_models(task)
    return models if name == "best" else {name: models[name]}


def _model_name(text: str) -> str:
    name = text.lower().replace("-", "_").replace(" ", "_")
    return {"forest": "random_forest", "boosting": "gradient_boosting"}.get(name, name)
