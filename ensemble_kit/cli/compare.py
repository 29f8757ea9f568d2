"""`ensemble-kit compare`."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ensemble_kit.analysis.display.text import count
from ensemble_kit.analysis.evaluation.models import default_models
from ensemble_kit.cli.csv_output import open_csv
from ensemble_kit.cli.flags import FILE_HELP, add_reading_flags, add_training_flags
from ensemble_kit.cli.output import check_outputs, note_lines, say
from ensemble_kit.cli.settings import Model, add_set_flag, configured
from ensemble_kit.cli.training import TrainingFile
from ensemble_kit.io.tables.training import Table

if TYPE_CHECKING:
    from ensemble_kit.analysis.comparison import Comparison

SUMMARY = "score one tree, bagging, a forest and two boosters on the same folds"


def add_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("file", type=Path, nargs="?", metavar="FILE", help=f"{FILE_HELP} (default: an example data set)")
    flag("--test", type=Path, metavar="FILE", help="score on this file, not by cross-validation")
    flag("--report", type=Path, metavar="OUT.html", help="write a page that explains the result")
    flag("--predictions", type=Path, metavar="OUT.csv", help="write each model's out-of-fold predictions")
    flag("--json", action="store_true", help="print only JSON")
    add_set_flag(parser)
    add_training_flags(parser, "scoring")
    add_reading_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    file, test, as_json = arguments.file, arguments.test, arguments.json
    predictions, report = arguments.predictions, arguments.report
    check_outputs([predictions, report], inputs=[file, test])
    training = _example(arguments) if file is None else TrainingFile.read(file, arguments)
    table = training.table
    models = configured(default_models(training.task), arguments, training.task) if arguments.set else None
    test_table = None if test is None else training.read_test(test)

    notes = note_lines(table.notes, only_warnings=as_json)
    if test_table is not None:
        notes += [] if as_json else [f"Read {count(len(test_table.lines), 'test row')} from {test}."]
        notes += note_lines(test_table.notes, only_warnings=as_json, about=" on the test file")
    say(*(notes if as_json else [*training.description(), *notes, ""]), to_stderr=as_json)

    comparison = compare_models(training, models, arguments, test_table)
    if not as_json:
        print(comparison, flush=True)
    else:
        say(*(f"Warning: {each}" for each in comparison.to_dict()["warnings"]), to_stderr=True)
    if predictions is not None:
        _write_predictions(predictions, comparison, test_table or table)
    if report is not None:
        comparison.to_html(report, command=arguments.command_line)
    if as_json:
        read = {"target": training.y.name, "features": training.features, "notes": list(table.notes.messages)}
        print(json.dumps(comparison.to_dict() | read, indent=2, allow_nan=False))
    else:
        say(*(f"Wrote {path}." for path in (predictions, report) if path is not None))


def compare_models(
    training: TrainingFile,
    models: dict[str, Model] | None,
    arguments: argparse.Namespace,
    test: Table | None = None,
) -> "Comparison":
    from ensemble_kit.analysis.comparison import compare

    return compare(
        training.table.X,
        training.y,
        models,
        cv=arguments.folds,
        scoring=arguments.metrics or None,
        groups=training.table.groups,
        time=training.time,
        sample_weight=training.table.weights,
        task=training.task,
        random_state=arguments.seed,
        test=None if test is None else (test.X, np.asarray(test.y), test.weights),
    )


def _example(arguments: argparse.Namespace) -> TrainingFile:
    """By way of a file, so that every flag does what it would do with the user's own."""
    from sklearn.datasets import load_breast_cancer

    data = load_breast_cancer(as_frame=True)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "breast_cancer.csv"
        data.data.assign(diagnosis=data.target_names[data.target]).to_csv(file, index=False)
        return TrainingFile.read(file, arguments, "scikit-learn's breast cancer data, as no FILE was given")


def _write_predictions(path: Path, comparison: "Comparison", scored: Table) -> None:
    """Rows with no target have no prediction, so each row says where in the file it comes from."""
    assert scored.y is not None
    predictions = comparison.predictions
    with open_csv(path, [scored.unit, str(scored.y.name), *predictions]) as write:
        write([scored.lines, scored.y.to_numpy(), *predictions.values()])
