"""Writes a small model of each estimator, for every later version to open.

Run `python -m tests.io.saved_models.make` once for each new format version. Never rewrite the folder of
a version that has been released.
"""

import json
from pathlib import Path

import pandas as pd

import ensemble_kit as ek
from ensemble_kit.io.saving.container import FORMAT_VERSION
from tests.estimators import CLASSIFIERS, ESTIMATORS, answers, fit
from tests.mixed_table import as_labels, mixed_table, new_rows


def main():
    folder = Path(__file__).parent / f"format_{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    X, y = mixed_table(80)
    rows = new_rows(10).astype(object).where(pd.notna, None).to_dict("list")
    expected = {}
    for cls in ESTIMATORS:
        model = fit(cls, X, as_labels(y) if cls in CLASSIFIERS else y, n_estimators=3)
        ek.save(model, folder / f"{cls.__name__}.model")
        expected[cls.__name__] = answers(model, pd.DataFrame(rows)).tolist()
    (folder / "expected.json").write_text(json.dumps({"rows": rows, "answers": expected}) + "\n")


if __name__ == "__main__":
    main()
