import io
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import ensemble_kit as ek
from ensemble_kit.cli import main
from ensemble_kit.io.tables import layout
from tests.real_data import data_path

LINE_UP = ["tree", "bagging", "random_forest", "adaboost", "gradient_boosting"]


def make_table(n_rows=90, seed=0):
    random = np.random.default_rng(seed)
    zips, size = random.choice(["01234", "90210", "10001"], n_rows), random.normal(size=n_rows).round(3)
    return pd.DataFrame(
        {
            "id": [f"{row:04}" for row in range(n_rows)],
            "zip": zips,
            "size": size,
            "Sold": np.where(size + 2 * (zips == "01234") + random.normal(size=n_rows) > 0.7, "yes", "no"),
        }
    )


TABLE = make_table()
FEATURES = TABLE[["zip", "size"]]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds houses.csv, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("houses.csv", index=False)

    def run(command, status=0):
        try:
            returned = main(command.split())
        except SystemExit as exit:
            returned = exit.code
        printed = capsys.readouterr()
        assert returned == status, printed.err
        return printed

    return run


def means(comparison):
    return {
        name: {metric: pytest.approx(values.mean()) for metric, values in scores.items()}
        for name, scores in comparison.scores.items()
    }


def test_compare_says_what_it_read_and_that_it_chose_the_target(run):
    out = run("compare houses.csv --drop ID --folds 2").out
    for fact in [
        "90 rows",
        "TARGET: Sold",
        "classification",
        "Numbers (1): size",
        "Categories (1): zip",
        *LINE_UP,
    ]:
        assert fact in out


def test_compare_needs_no_file(run):
    result = json.loads(run("compare --json --folds 2").out)
    assert (result["rows"], list(result["models"])) == (569, LINE_UP)
    assert result["models"]["random_forest"]["accuracy"] > 0.93


def test_json_and_predictions_are_those_of_compare_in_python(run):
    table = TABLE.assign(w=np.arange(90) % 3 + 1.0, street=[f"s{row % 9}" for row in range(90)])
    pd.concat([table[:1].assign(Sold=""), table]).to_csv("more.csv", index=False)
    printed = run(
        "compare more.csv --json --drop id --weight W --group street --seed 3 --folds 2 "
        "--metric roc_auc,accuracy --predictions out.csv"
    )
    settings = {"cv": 2, "scoring": ["roc_auc", "accuracy"], "random_state": 3}
    expected = ek.compare(
        FEATURES, table["Sold"], groups=table["street"], sample_weight=table["w"], **settings
    )
    result = json.loads(printed.out)
    assert (result["task"], result["rows"], result["target"]) == ("classification", 90, "Sold")
    assert result["features"] == {"zip": "category", "size": "number"}
    assert result["models"] == means(expected)
    assert "Left out 1 row" in printed.err
    written = pd.read_csv("out.csv")
    assert written["line"].tolist() == list(range(3, 93))
    assert written[LINE_UP].to_dict("list") == {name: list(p) for name, p in expected.predictions.items()}


def test_a_test_file_is_read_with_the_types_of_training(run):
    test = make_table(seed=1).query("zip != '01234'")
    test.iloc[:, ::-1].to_csv("test.csv", index=False, sep=";", decimal=",")
    result = json.loads(run("compare houses.csv --drop id --test test.csv --json").out)
    assert result["models"] == means(
        ek.compare(FEATURES, TABLE["Sold"], test=(test[["zip", "size"]], test["Sold"]))
    )


def test_task_overrules_the_guess(run):
    TABLE.assign(Sold=np.arange(90) % 3).to_csv("counts.csv", index=False)
    result = json.loads(run("compare counts.csv --task regression --folds 2 --json").out)
    assert (result["task"], next(iter(result["models"]["tree"]))) == ("regression", "rmse")


def test_names_and_labels_stay_text_in_the_terminal_the_report_and_the_csv(run, tmp_path):
    table = TABLE.drop(columns="id").rename(columns={"size": "[red]<script>x</script>\x1b[2J", "Sold": "=A1"})
    table.replace({"yes": "@yes"}).to_csv("odd.csv", index=False)
    out = run("compare odd.csv --folds 2 --report report.html --predictions out.csv").out
    assert r"[red]<script>x</script>\x1b[2J" in out
    assert "\x1b" not in out
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script>x" not in page
    assert "ensemble-kit compare odd.csv --folds 2" in page
    assert set(pd.read_csv("out.csv")["'=A1"]) == {"'@yes", "no"}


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
        ("compare houses.csv --task regression", 1, "needs numbers"),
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


@pytest.mark.parametrize("name", [*LINE_UP, "extra_trees"])
@pytest.mark.parametrize("target", ["Sold", "size"])
def test_every_model_can_be_fitted_and_predicts_what_it_does_in_python(run, name, target):
    few = "" if name == "tree" else "--set n_estimators=5"
    run(f"fit houses.csv --target {target} --drop id --model {name} {few} -o model")
    written = pd.read_csv(io.StringIO(run("predict model houses.csv").out), dtype=str)
    assert written["prediction"].tolist() == list(map(str, ek.load("model").predict(TABLE).tolist()))


def test_fit_gives_the_model_its_settings_its_seed_and_the_weights(run):
    weights = np.arange(90) % 4
    TABLE.assign(w=weights).to_csv("more.csv", index=False)
    run(
        "fit more.csv --drop id --weight w --model forest --seed 7 -o model "
        "--set n_estimators=9 --set max_features=0.5 --set bootstrap=false --set voting=hard"
    )
    settings = {
        "n_estimators": 9,
        "max_features": 0.5,
        "bootstrap": False,
        "voting": "hard",
        "random_state": 7,
    }
    expected = ek.RandomForestClassifier(**settings).fit(FEATURES, TABLE["Sold"], sample_weight=weights)
    assert ek.load("model").get_params() == expected.get_params()
    np.testing.assert_array_equal(ek.load("model").predict_proba(TABLE), expected.predict_proba(TABLE))


def test_settings_of_the_learner_go_to_a_tree(run):
    run("fit houses.csv --model adaboost --set estimator__max_depth=2 --set n_estimators=3 -o model")
    assert ek.load("model").estimator.max_depth == 2


def test_best_is_the_winner_of_the_comparison(run):
    out = run("fit houses.csv --drop id --model best --metric log_loss --folds 2 -o model").out
    comparison = ek.compare(FEATURES, TABLE["Sold"], cv=2, scoring="log_loss")
    assert f"Fitted {comparison.best} on all 90 rows" in out
    assert type(ek.load("model")) is type(comparison.models[comparison.best])


def test_predict_streams_one_row_for_each_row_with_ids_and_probabilities(run, monkeypatch):
    run("fit houses.csv --drop id --set n_estimators=10 -o model")
    monkeypatch.setattr(layout, "CELLS_IN_A_BLOCK", 1)
    new = make_table(2500, seed=1).drop(columns="Sold")
    new.loc[[5, 2400], "zip"] = "1234"
    new.iloc[:, ::-1].to_csv("new.csv", index=False)
    printed = run("predict model new.csv --keep id --proba -o out.csv")
    assert printed.out == ""
    assert "'zip' has unseen categories in 2 rows" in printed.err
    written = pd.read_csv("out.csv", dtype=str)
    assert list(written) == ["id", "prediction", "probability_no", "probability_yes"]
    assert written["id"].tolist() == new["id"].tolist()
    np.testing.assert_array_equal(written.iloc[:, 2:].map(float), ek.load("model").predict_proba(new))


def test_a_bad_row_late_in_the_file_leaves_the_old_predictions_whole(run, tmp_path, monkeypatch):
    run("fit houses.csv --model tree -o model")
    monkeypatch.setattr(layout, "CELLS_IN_A_BLOCK", 1)
    (tmp_path / "new.csv").write_text(make_table(1500).to_csv(index=False) + "1,01234,big,no\n")
    (tmp_path / "out.csv").write_text("old")
    assert "line 1502 has 'big'" in run("predict model new.csv -o out.csv", 1).err
    assert (tmp_path / "out.csv").read_text() == "old"


def test_a_file_with_no_rows_gets_a_header_and_a_regressor_no_probabilities(run, tmp_path):
    run("fit houses.csv --target size --model tree -o model")
    (tmp_path / "new.csv").write_text("id,zip,Sold\n")
    assert run("predict model new.csv --keep id").out == "id,prediction\n"
    assert "--proba" in run("predict model houses.csv --proba", 1).err


def test_a_model_saved_in_python_predicts_from_any_format(run):
    X = FEATURES.assign(
        new=TABLE["size"] > 1, code=np.arange(90) % 3, day=pd.date_range("2024-01-01", periods=90)
    )
    model = ek.RandomForestRegressor(n_estimators=5, categorical_features=["code"], random_state=0)
    ek.save(model.fit(X, np.arange(90.0)), "model")
    X.to_csv("new.csv", index=False)
    X.to_parquet("new.parquet")
    X.to_excel("new.xlsx", index=False)
    for name in ["new.csv", "new.parquet", "new.xlsx"]:
        printed = run(f"predict model {name}")
        assert (list(map(float, printed.out.split()[1:])), printed.err) == (model.predict(X).tolist(), "")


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


def test_a_model_of_the_titanic_file_predicts_its_passengers(run):
    path = data_path("files/titanic.csv")
    run(f"fit {path} --target survived -o model")
    written = pd.read_csv(io.StringIO(run(f"predict model {path} --keep PassengerId,Survived").out))
    assert written["PassengerId"].tolist() == list(range(1, 892))
    assert (written["prediction"] == written["Survived"]).mean() > 0.8


def test_libsvm_training_and_test_files_line_up(run):
    run(f"fit {data_path('files/agaricus.txt.train')} --model tree -o model")
    written = pd.read_csv(
        io.StringIO(run(f"predict model {data_path('files/agaricus.txt.test')} --keep label").out)
    )
    assert (written["prediction"] == written["label"]).mean() > 0.99
