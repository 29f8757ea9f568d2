"""`predict` reads a file as the training file was read."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.model_selection import train_test_split

import ensemble_kit as ek

DAYS = pd.date_range("2023-01-01", periods=120)
TRAINING = {
    "decimal": "x\tz\ty\n" + "".join(f"{n}.000\t0,5\t{n}\n" for n in range(1, 121)),
    "dates": "x,y\n" + "".join(f"{day:%d/%m/%Y},{day.day_of_year}\n" for day in DAYS),
    "unit": "x,y\n" + "".join(f"{n} km,{n}\n" for n in range(120)),
    "currency": "x,y\n" + "".join(f"${n},{n}\n" for n in range(120)),
    "plain": "x,y\n" + "".join(f"{n},{n}\n" for n in range(120)),
}


@pytest.fixture
def predict(run):
    def predict(training, new, fit="", flags="", status=0):
        if training is not None:
            Path("old.csv").write_text(training, encoding="utf-8")
            run(f"fit old.csv --task regression --model tree -o model {fit}")
        Path("new.csv").write_text(new, encoding="utf-8")
        printed = run(f"predict model new.csv {flags}", status)
        return printed.err if status else list(map(float, printed.out.split()[1:]))

    return predict


@pytest.mark.parametrize(
    ("kind", "new", "expected"),
    [
        ("decimal", "x,z\n17.000,1.5\n", [17]),
        ("dates", "x,other\n02/03/2023,01/31/2023\n", [61]),
        ("unit", "x\n7 km\n8km\n9\n", [7, 8, 9]),
        ("currency", "x\n$7\n8\n", [7, 8]),
    ],
)
def test_a_cell_means_what_it_meant_in_training(predict, kind, new, expected):
    assert predict(TRAINING[kind], new) == expected


@pytest.mark.parametrize(
    ("kind", "new", "cause"),
    [
        ("decimal", "x,z\n17.000,1\n17.5,1\n", "line 3 has '17.5'"),
        ("dates", "x\n02/03/2023\n03/25/2023\n", "line 3 has '03/25/2023'"),
        ("unit", "x\n7 mi\n8 mi\n", "in 'km', but line 2 has '7 mi'"),
        ("plain", "x\n7 mi\n8 mi\n", "line 2 has '7 mi'"),
        ("currency", "x\n€7\n", "line 2 has '€7'"),
    ],
)
def test_a_file_written_in_another_way_is_refused(predict, kind, new, cause):
    assert cause in predict(TRAINING[kind], new, status=1)


def test_a_flag_overrules_the_stored_reading(predict):
    assert predict(TRAINING["dates"], "x\n02/03/2023\n03/25/2023\n", flags="--dates month-first") == [34, 84]


def test_missing_codes_are_stored(predict):
    training = TRAINING["plain"] + "-9,500\nnever,500\n"
    assert predict(training, "x\n-9.0\nnever\n3\n", fit="--missing=-9 --missing never") == [500, 500, 3]


def test_the_encoding_and_the_separator_are_stored(run):
    Path("old.csv").write_text("town:y\n" + "Łeba:1\nRyn:2\nEłk:3\n" * 5, encoding="cp1250")
    run("fit old.csv --encoding cp1250 --separator : --model tree -o model")
    Path("new.csv").write_text("town:id\nŁeba:7\n", encoding="cp1250")
    assert run("predict model new.csv").out.split() == ["prediction", "1"]


def test_a_model_fitted_in_python_on_part_of_a_file_stores_the_readings(predict):
    Path("old.csv").write_text(TRAINING["dates"])
    X, _, y, _ = train_test_split(*ek.read_table("old.csv"), shuffle=False)
    ek.save(ek.DecisionTreeRegressor().fit(X, y, sample_weight=np.arange(len(y))), "model")
    assert predict(None, "x\n02/03/2023\n") == [61]


def test_with_no_stored_reading_only_the_column_itself_settles_a_doubt(predict):
    ek.save(ek.DecisionTreeRegressor().fit(pd.DataFrame({"x": DAYS}), DAYS.day_of_year), "model")
    assert predict(None, "x\n02/03/2023\n25/03/2023\n") == [61, 84]
    assert "--dates" in predict(None, "x,other\n02/03/2023,01/31/2023\n", status=1)


@pytest.mark.parametrize("zero_based", [False, True])
def test_a_model_without_names_gives_libsvm_its_width(run, zero_based):
    X = np.random.default_rng(0).random((60, 3))
    X[:30, 2] = 0
    model = ek.DecisionTreeRegressor().fit(X, X @ [1, 2, 9])
    ek.save(model, "model")
    dump_svmlight_file(X[:30], np.ones(30), "new", zero_based=zero_based)
    assert list(map(float, run("predict model new").out.split()[1:])) == model.predict(X[:30]).tolist()


def test_durations_in_parquet_mean_the_same_in_any_unit(run):
    for unit in ("s", "ns"):
        waits = pd.to_timedelta(np.arange(40), unit="min").as_unit(unit)
        pd.DataFrame({"wait": waits, "y": np.arange(40) + 0.5}).to_parquet(unit)
    run("fit ns --model tree -o model")
    assert list(map(float, run("predict model s").out.split()[1:])) == list(np.arange(40) + 0.5)
