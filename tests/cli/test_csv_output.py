import csv

import numpy as np

from ensemble_kit.cli.csv_output import open_csv


def test_text_in_our_csv_is_never_a_formula(tmp_path):
    dangerous = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    harmless = ["-1", "+1", "-", "-1.5e3", "<=50K", 'a,"b"\r=c', "é\n"]
    with open_csv(tmp_path / "out.csv", ["=x", "n", "n"]) as write:
        write([np.array(dangerous + harmless, dtype=object), np.full(13, -0.1), np.arange(13)])
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=x", "n", "n_"]
    assert [row[0] for row in rows] == ["'" + cell for cell in dangerous] + harmless
    assert rows[0][1:] == ["-0.1", "0"]
