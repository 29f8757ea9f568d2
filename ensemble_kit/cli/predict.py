"""`ensemble-kit predict`."""

import argparse
from pathlib import Path

from ensemble_kit.analysis.display.text import count
from ensemble_kit.cli.csv_output import open_csv
from ensemble_kit.cli.flags import FILE_HELP, add_reading_flags, reading_options
from ensemble_kit.cli.output import check_outputs, note_lines, say
from ensemble_kit.io.tables.matching import stream_table
from ensemble_kit.io.tables.records import Notes

SUMMARY = "write a saved model's prediction for each row of a file, as CSV"


def add_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("model", type=Path, metavar="MODEL", help="a file written by fit, or by save in Python")
    flag("file", type=Path, metavar="FILE", help=f"{FILE_HELP}, of any length")
    flag("-o", "--output", type=Path, metavar="OUT.csv", help="where to write (default: standard output)")
    flag("--keep", action="append", default=[], metavar="COL", help="copy these columns, such as an ID: A,B")
    flag("--proba", action="store_true", help="add a column of probabilities for each class")
    trust = "let the model run this plugged-in class, such as sklearn.svm._classes.SVC: A,B"
    flag("--trust", action="append", default=[], metavar="NAME", help=trust)
    add_reading_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    from ensemble_kit.io.model_file import load

    file, output, options = arguments.file, arguments.output, reading_options(arguments)
    check_outputs([output], inputs=[arguments.model, file])
    model = load(arguments.model, [name.strip() for names in arguments.trust for name in names.split(",")])
    if not hasattr(model, "schema_"):
        raise ValueError(
            f"This {type(model).__name__} does not store its columns' types. Use it from Python."
        )
    header = ["prediction"]
    if arguments.proba:
        if not hasattr(model, "predict_proba"):
            raise ValueError(f"--proba needs probabilities, and this {type(model).__name__} gives none.")
        header += [f"probability_{label}" for label in model.classes_]

    notes, n_rows = Notes(), 0
    with (
        stream_table(file, model.schema_, arguments.keep, options, notes) as (kept, batches),
        open_csv(output, [*kept, *header]) as write,
    ):
        for batch in batches:
            predictions = model.predict(batch.X)
            if predictions.ndim > 1:
                raise ValueError("This model predicts several targets or labels. Use it from Python.")
            probabilities = model.predict_proba(batch.X).T if arguments.proba else []
            write([*batch.kept, predictions, *probabilities])
            n_rows += len(batch.X)
    say(*note_lines(notes), to_stderr=True)
    if output is not None:
        say(f"Wrote {count(n_rows, 'prediction')} to {output}.", to_stderr=True)
