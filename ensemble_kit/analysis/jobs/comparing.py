"""`ensemble-kit compare`."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ensemble_kit.analysis.comparison import Comparison, compare
from ensemble_kit.analysis.display.text import count
from ensemble_kit.analysis.jobs.inputs import Training
from ensemble_kit.analysis.jobs.outputs import check_outputs, note_lines, say
from ensemble_kit.io.tables.matching import read_test_table
from ensemble_kit.io.tables.records import ReadingOptions
from ensemble_kit.io.tables.training import Roles, Table
from ensemble_kit.io.tables.writing import open_csv


def compare_file(
    file: Path | None,
    roles: Roles,
    options: ReadingOptions,
    *,
    task: str | None,
    metrics: Sequence[str],
    folds: int,
    seed: int,
    test: Path | None,
    predictions: Path | None,
    report: Path | None,
    as_json: bool,
    command: str,
) -> None:
    check_outputs([predictions, report], inputs=[file, test])
    training = _example(roles, options, task) if file is None else Training.read(file, roles, options, task)
    table = training.table
    test_table = None if test is None else read_test_table(test, table, options)

    notes = note_lines(table.notes, only_warnings=as_json)
    if test_table is not None:
        notes += [] if as_json else [f"Read {count(len(test_table.lines), 'test row')} from {test}."]
        notes += note_lines(test_table.notes, only_warnings=as_json, about=" on the test file")
    say(*(notes if as_json else [*training.description(), *notes, ""]), aside=as_json)

    comparison = compare(
        table.X,
        training.y,
        cv=folds,
        scoring=list(metrics) or None,
        groups=table.groups,
        sample_weight=table.weights,
        task=training.task,
        random_state=seed,
        test=None if test_table is None else (test_table.X, test_table.y, test_table.weights),
    )
    if not as_json:
        print(comparison, flush=True)
    if predictions is not None:
        _write_predictions(predictions, comparison, test_table or table)
    if report is not None:
        comparison.to_html(report, command=command)
    if as_json:
        read = {"target": training.y.name, "features": training.features, "notes": list(table.notes.messages)}
        print(json.dumps(comparison.to_dict() | read, indent=2, allow_nan=False))
    else:
        say(*(f"Wrote {path}." for path in (predictions, report) if path is not None))


def _example(roles: Roles, options: ReadingOptions, task: str | None) -> Training:
    """By way of a file, so that every flag does what it would do with the user's own."""
    from sklearn.datasets import load_breast_cancer

    data = load_breast_cancer(as_frame=True)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "breast_cancer.csv"
        data.data.assign(diagnosis=data.target_names[data.target]).to_csv(file, index=False)
        return Training.read(
            file, roles, options, task, "scikit-learn's breast cancer data, as no FILE was given"
        )


def _write_predictions(path: Path, comparison: Comparison, scored: Table) -> None:
    """Rows with no target have no prediction, so each row says where in the file it comes from."""
    assert scored.y is not None
    predictions = comparison.predictions
    with open_csv(path, [scored.unit, str(scored.y.name), *predictions]) as write:
        write([scored.lines, scored.y.to_numpy(), *predictions.values()])
