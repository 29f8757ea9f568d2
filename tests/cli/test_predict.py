import io

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.svm import SVR

import ensemble_kit as ek
from ensemble_kit.io.tables import records
from tests.cli.houses import FEATURES, TABLE, make_table
from tests.real_data import data_path


def test_predict_streams_one_row_for_each_row_with_ids_and_probabilities(run, monkeypatch):
    run("fit houses.csv --drop id --set n_estimators=10 -o model")
    monkeypatch.setattr(records, "BLOCK_SIZE", 2000)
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
    monkeypatch.setattr(records, "BLOCK_SIZE", 2000)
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


def test_plugged_in_classes_run_only_if_each_is_trusted(run):
    model = ek.VotingRegressor([("a", Ridge()), ("b", SVR())]).fit(TABLE[["size"]], np.arange(90.0))
    ek.save(model, "model")
    names = "sklearn.linear_model._ridge.Ridge", "sklearn.svm._classes.SVR"
    assert f"--trust {names[0]},{names[1]}." in run("predict model houses.csv", 1).err
    assert f"--trust {names[1]}." in run(f"predict model houses.csv --trust {names[0]}", 1).err
    for trust in (",".join(names), " --trust ".join(names)):
        printed = run(f"predict model houses.csv --trust {trust}").out
        assert list(map(float, printed.split()[1:])) == model.predict(TABLE[["size"]]).tolist()
