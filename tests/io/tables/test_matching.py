"""Reading a second file with the types of training, and writing CSV."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from ensemble_kit.data.schema import Schema
from ensemble_kit.io.tables import ReadingOptions, TableError, read_table, records
from ensemble_kit.io.tables.matching import stream_table
from ensemble_kit.io.tables.records import Notes

TRAINING = pd.DataFrame({"zip": ["01234", "90210"], "size": [1.5, 2.5]})


@pytest.fixture
def stream(tmp_path):
    def stream(text, training=TRAINING, keep=(), **options):
        path, notes = tmp_path / "new", Notes()
        if isinstance(text, str):
            path.write_text(text, encoding="utf-8")
        else:
            with path.open("wb") as file:
                text(file)
        schema, _ = Schema.infer(training)
        with stream_table(path, schema, keep, ReadingOptions(**options), notes) as (_, batches):
            batches = list(batches)
        X = pd.concat([pd.DataFrame(batch.X) for batch in batches], ignore_index=True)
        return X, [cells.tolist() for cells in batches[0].kept], " ".join(notes.messages)

    return stream


def test_a_category_stays_one_where_a_fresh_guess_would_see_numbers(stream):
    X, kept, notes = stream("ID,SIZE,zip,other\n007,3,90210,x\n1.50,,90210,y\n", keep=["id"])
    assert X.fillna(-1).to_dict("list") == {"zip": ["90210", "90210"], "size": [3, -1]}
    assert (kept, notes) == ([["007", "1.50"]], "")


def test_categories_of_any_type_are_found_from_their_text(stream):
    training = pd.DataFrame(
        {
            "code": pd.Categorical([1, 20]),
            "flag": [True, False],
            "answer": pd.Categorical([True, False]),
            "region": ["NA", " EU"],
            "day": pd.to_datetime(["2024-01-01", "2024-01-02"]).as_unit("us"),
            "wait": pd.to_timedelta([1, 2], unit="h"),
        }
    )
    X, _, notes = stream(
        training.to_csv(index=False).replace("20,", "20.0,").replace("True", "TRUE"), training
    )
    assert (X.to_dict("list"), notes) == (training.to_dict("list"), "")


def test_unseen_categories_are_counted_over_all_blocks(stream, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_SIZE", 2000)
    X, _, notes = stream("zip,size\n" + "01234,1\n1234,1\n,1\n" * 1100)
    assert X["zip"].isna().sum() == 2200
    assert "unseen categories in 1,100 rows (such as '1234')" in notes


def test_later_blocks_spell_dates_as_the_first_did(stream, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_SIZE", 2000)
    training = pd.DataFrame({"day": pd.to_datetime(["2024-01-01"])})
    X, _, _ = stream("day\n13/02/2024\n" + "01/02/2024\n" * 2500, training)
    assert set(X["day"].dt.month) == {2}


def test_a_row_with_no_values_keeps_its_place(stream):
    table = pd.DataFrame({"zip": ["01234", None, "90210"], "size": [1, None, 3]})
    for write in (table.to_csv, table.to_excel, table.to_parquet):
        X = stream(lambda file, write=write: write(file, index=False))[0]
        assert X.fillna(-1).to_dict("list") == {"zip": ["01234", -1, "90210"], "size": [1, -1, 3]}


def test_a_file_with_no_header_is_matched_by_position_aloud(stream):
    X, _, notes = stream("a,01234,3\nb,90210,4\n", keep=["0"])
    assert X.to_dict("list") == {"zip": ["01234", "90210"], "size": [3, 4]}
    assert "in order, 'zip', 'size'" in notes


def test_a_model_without_names_takes_columns_in_order(stream):
    assert stream("id,a,b\nx,1,2\n", np.zeros((1, 2)), keep=["id"])[0].to_numpy().tolist() == [[1, 2]]
    with pytest.raises(TableError, match="2 columns without names, and the file has 3"):
        stream("id,a,b\nx,1,2\n", np.zeros((1, 2)))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("zip,area\n01234,1\n", "lacks 1 column that training had: 'size'"),
        ("zip,size\n01234,big\n90210,small\n", "'size' holds numbers, but line 2 has 'big'"),
        ("01234,1,2\n90210,1,2\n", "It has 3, and no header"),
    ],
)
def test_a_file_that_does_not_fit_the_model_is_refused(stream, text, cause):
    with pytest.raises(TableError, match=cause):
        stream(text)


def test_libsvm_files_agree_whichever_indices_they_use(stream, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_SIZE", 1)
    (tmp_path / "train").write_text("1 0:1 2:1\n0 1:1\n")
    X, _, notes = stream("0 1:5\n0\n1 2:6 9:1\n", read_table(tmp_path / "train")[0])
    assert X.to_numpy().tolist() == [[0, 5, 0], [0, 0, 0], [0, 0, 6]]
    assert "not trained on" in notes


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_SIZE", 2000)
    schema, _ = Schema.infer(TRAINING)

    def peak(n_rows):
        path = tmp_path / "long.csv"
        path.write_text("zip,size\n" + "".join(f"z{row},{row}.5\n" for row in range(n_rows)))
        tracemalloc.start()
        try:
            with stream_table(path, schema, ["zip"], ReadingOptions(encoding="utf-8"), Notes()) as (
                _,
                batches,
            ):
                assert sum(len(batch.X) for batch in batches) == n_rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(30_000) < 1.5 * peak(3_000)


def test_a_postcode_that_a_sheet_stores_as_a_number_is_found(stream):
    X, _, notes = stream(lambda file: TRAINING.astype({"zip": int}).to_excel(file, index=False))
    assert (X["zip"].tolist(), notes) == (["01234", "90210"], "")


def test_truth_values_match_in_the_letter_case_that_a_spreadsheet_gives_them(stream):
    X, _, notes = stream("ok,n\nTRUE,1\nFALSE,2\n", pd.DataFrame({"ok": ["true", "false"]}))
    assert (X["ok"].tolist(), notes) == (["true", "false"], "")
