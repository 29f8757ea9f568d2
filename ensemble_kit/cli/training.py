"""What `compare` and `fit` both begin with: reading the training file, and saying what was read."""

import argparse
from pathlib import Path

import attrs
import pandas as pd

from ensemble_kit.analysis.display.text import count, listing
from ensemble_kit.analysis.evaluation.problem import CLASSIFICATION, infer_task
from ensemble_kit.cli.flags import reading_options
from ensemble_kit.io.tables.matching import read_test_table
from ensemble_kit.io.tables.names import find_column
from ensemble_kit.io.tables.records import ReadingOptions
from ensemble_kit.io.tables.training import Roles, Table, read_training_table

MAX_NAMES = 16  # Of each kind of column, so that a wide table does not push the result off the screen.


@attrs.frozen
class TrainingFile:
    source: str
    table: Table
    y: pd.Series
    task: str
    target_was_named: bool
    options: ReadingOptions
    time: pd.Series | None

    @classmethod
    def read(cls, file: Path, arguments: argparse.Namespace, source: str = "") -> "TrainingFile":
        """Reads `file` as the flags say. `source` is what to call it, if not its path."""
        roles = Roles(
            target=arguments.target, drop=arguments.drop, weight=arguments.weight, group=arguments.group
        )
        options = reading_options(arguments)
        table = read_training_table(file, roles, options)
        assert table.y is not None
        task = arguments.task or infer_task(table.y)
        time = None
        if arguments.time is not None:
            time = table.X[
                find_column(arguments.time, list(table.X.columns), "among the features, for the time")
            ]
        return cls(source or str(file), table, table.y, task, roles.target is not None, options, time)

    def read_test(self, file: Path) -> Table:
        """Reads another file with the same columns, as this one was read."""
        return read_test_table(file, self.table, self.options)

    @property
    def features(self) -> dict[str, str]:
        """Dates and booleans are numbers to a model."""
        kinds = self.table.X.dtypes.items()
        return {name: "number" if dtype.kind in "biufmM" else "category" for name, dtype in kinds}

    def description(self) -> list[str]:
        table = self.table
        names: dict[str, list[str]] = {"Numbers": [], "Dates": [], "Categories": []}
        for (name, kind), dtype in zip(self.features.items(), table.X.dtypes, strict=True):
            names["Categories" if kind == "category" else "Dates" if dtype.kind == "M" else "Numbers"].append(
                name
            )
        target = f"Target: {self.y.name}"
        if not self.target_was_named:
            target = f"TARGET: {self.y.name}  <-- the last column, as none was named. Choose with --target."
        roles = {"Weights": table.weights, "Groups": table.groups, "Time": self.time}
        return [
            f"Read {count(len(self.y), 'row')} and {count(table.X.shape[1], 'feature')} from {self.source}.",
            target,
            f"Task: {self.task}, {self._target_values()}",
            *(f"{kind} ({len(some):,}): {listing(some, MAX_NAMES)}" for kind, some in names.items() if some),
            *(f"{role}: {column.name}" for role, column in roles.items() if column is not None),
        ]

    def _target_values(self) -> str:
        if self.task == CLASSIFICATION or self.y.dtype.kind not in "iuf":
            sizes = self.y.value_counts()
            classes = listing(f"{label} ({size:,})" for label, size in sizes.items())
            other = ". If they are amounts, pass --task regression." * (
                self.y.dtype.kind in "iuf" and len(sizes) > 2
            )
            return f"{count(len(sizes), 'class', 'classes')}: {classes}{other}"
        return f"from {self.y.min():,.6g} to {self.y.max():,.6g}"
