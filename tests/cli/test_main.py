import os
import subprocess
import sys

import pytest

from tests.cli.houses import TABLE


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("", 2, "compare,fit,predict"),
        ("compare --colour", 2, "--colour"),
        ("compare absent.csv", 1, "absent.csv: No such file"),
        ("compare .", 1, "folder"),
        ("compare houses.csv --target solt", 1, "Did you mean 'Sold'"),
        ("compare houses.csv --target sold --drop sold", 1, "is the target"),
        ("compare houses.csv --metric acuracy", 1, "accuracy"),
        ("compare houses.csv --weight size", 1, "negative"),
        ("compare houses.csv --task regression", 1, "needs a numeric target"),
        ("compare houses.csv --encoding klingon", 1, "klingon"),
        ("compare houses.csv --predictions houses.csv", 1, "would replace"),
        ("compare houses.csv --report absent/report.html", 1, "no folder"),
        ("fit houses.csv", 2, "--output"),
        ("fit houses.csv -o houses.csv", 1, "would replace"),
        ("fit houses.csv -o m --model oak", 2, "random_forest"),
        ("fit houses.csv -o m --set depth", 2, "NAME=VALUE"),
        ("fit houses.csv -o m --set n_estimator=3", 1, "Did you mean n_estimators"),
        ("fit houses.csv -o m --set learning_rate=fast", 1, "learning_rate"),
        ("predict houses.csv houses.csv", 1, "model"),
    ],
)
def test_an_error_is_one_line_that_names_the_cause(run, tmp_path, command, status, cause):
    (line,) = run(command, status).err.splitlines()
    assert cause in line
    assert [path.name for path in tmp_path.iterdir()] == ["houses.csv"]
    assert (tmp_path / "houses.csv").read_text() == TABLE.to_csv(index=False, lineterminator="\n")


def test_another_process_in_an_ascii_locale_predicts_the_same(run):
    TABLE.replace({"yes": "sí"}).to_csv("houses.csv", index=False)
    run("fit houses.csv --set n_estimators=10 -o model")
    command = [sys.executable, "-m", "ensemble_kit", "predict", "model", "houses.csv", "--proba"]
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    other = subprocess.run(command, capture_output=True, check=True, env=os.environ | locale)
    assert other.stdout.decode() == run("predict model houses.csv --proba").out


@pytest.mark.parametrize("command", ["", "compare", "fit", "predict"])
def test_every_command_has_help(run, command):
    assert run(f"{command} --help").out.startswith(f"usage: ensemble-kit {command}")
