"""Finds the real tables and files, which are not part of the project."""

import os
from pathlib import Path

import pandas as pd
import pytest

VARIABLE = "ENSEMBLE_KIT_DATA"


def data_path(relative):
    """The path of `files/...` or `tables/...`. Skips the calling test if the variable is not set."""
    if not os.environ.get(VARIABLE):
        pytest.skip(f"set {VARIABLE} to the folder that holds tables/ and files/")
    return Path(os.environ[VARIABLE]) / relative


def load_table(name, rows=None):
    """`X, y` of a Parquet table, shuffled because several are sorted by class or time."""
    table = pd.read_parquet(data_path(f"tables/{name}.parquet")).sample(frac=1, random_state=0)
    table = table.iloc[:rows].reset_index(drop=True)
    return table.drop(columns="target"), table["target"]
