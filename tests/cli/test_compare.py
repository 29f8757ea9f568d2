import json

import numpy as np
import pandas as pd
import pytest

import ensemble_kit as ek
from tests.cli.houses import FEATURES, LINE_UP, TABLE, make_table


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
    "command", ["compare orders.csv --set n_estimators=2", "fit orders.csv -o m --model tree"]
)
def test_ids_leaks_and_time_order_are_named(run, command):
    late = np.random.default_rng(0).choice(["yes", "no"], 80)
    columns = {"order": [f"A-{row}" for row in range(80)], "sent": pd.date_range("2020-01-01", periods=80)}
    pd.DataFrame(columns | {"refund": 5 * (late == "yes"), "late": late}).to_csv("orders.csv", index=False)
    out = " ".join(run(command).out.split())
    for words in '"order" looks like an identifier', 'exactly from "refund"', 'time order by "sent"':
        assert words in out


def test_set_and_time_give_what_python_gives(run):
    result = json.loads(run("compare houses.csv --json --drop ID --time SIZE --set max_depth=1").out)
    models = {"tree": ek.DecisionTreeClassifier(max_depth=1)}
    expected = ek.compare(FEATURES, TABLE["Sold"], models, time=FEATURES["size"])
    assert result["models"]["tree"] == means(expected)["tree"]


def test_a_wide_table_gets_a_short_summary(run):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 300))).add_prefix("gene_")
    table.to_csv("wide.csv", index=False)
    out = run("compare wide.csv --set n_estimators=2").out
    assert out.count("gene_") < 20
    assert "284 more" in out


@pytest.mark.parametrize("model", ["tree", "best"])
def test_fit_leaves_out_the_row_numbers_that_compare_does(run, model):
    FEATURES.assign(row_number=range(90), Sold=TABLE["Sold"]).to_csv("numbered.csv", index=False)
    assert 'Left out "row_number"' in run(f"fit numbered.csv -o m --model {model}").out
    assert ek.load("m").feature_names_in_.tolist() == list(FEATURES)
    assert len(run("predict m numbered.csv").out.splitlines()) == 91
