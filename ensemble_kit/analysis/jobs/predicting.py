"""`ensemble-kit predict`."""

from collections.abc import Sequence
from pathlib import Path

from ensemble_kit.analysis.display.text import count
from ensemble_kit.analysis.jobs.outputs import check_outputs, note_lines, say
from ensemble_kit.io.model_file import load
from ensemble_kit.io.tables.matching import stream_table
from ensemble_kit.io.tables.records import Notes, ReadingOptions
from ensemble_kit.io.tables.writing import open_csv


def predict_file(
    model_file: Path,
    file: Path,
    options: ReadingOptions,
    *,
    keep: Sequence[str],
    with_probabilities: bool,
    output: Path | None,
) -> None:
    check_outputs([output], inputs=[model_file, file])
    model = load(model_file)
    if not hasattr(model, "schema_"):
        raise ValueError(
            f"This {type(model).__name__} does not store its columns' types. Use it from Python."
        )
    header = ["prediction"]
    if with_probabilities:
        if not hasattr(model, "predict_proba"):
            raise ValueError(f"--proba needs probabilities, and this {type(model).__name__} gives none.")
        header += [f"probability_{label}" for label in model.classes_]

    notes, n_rows = Notes(), 0
    with (
        stream_table(file, model.schema_, keep, options, notes) as (kept, batches),
        open_csv(output, [*kept, *header]) as write,
    ):
        for batch in batches:
            probabilities = model.predict_proba(batch.X).T if with_probabilities else []
            write([*batch.kept, model.predict(batch.X), *probabilities])
            n_rows += len(batch.X)
    say(*note_lines(notes), aside=True)
    if output is not None:
        say(f"Wrote {count(n_rows, 'prediction')} to {output}.", aside=True)
