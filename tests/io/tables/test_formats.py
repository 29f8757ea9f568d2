"""Parquet, spreadsheets, ARFF and archives."""

import datetime
import decimal
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from odf import opendocument, table, text
from scipy.io import arff

from ensemble_kit.io.tables import TableError, TableWarning, read_table, records

pytestmark = pytest.mark.filterwarnings("error::ensemble_kit.io.tables.TableWarning")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def book(*rows, merged=()):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for cells in merged:
        workbook.active.merge_cells(cells)
    workbook.save("book.xlsx")
    return "book.xlsx"


def test_parquet_reads_as_pandas_reads_it(monkeypatch):
    monkeypatch.setattr(records, "BLOCK_SIZE", 48_000)
    n = 2400
    pd.DataFrame(
        {
            "t": np.arange(n) / 7,
            "T": np.arange(n, dtype="f4"),
            "wait": pd.to_timedelta(np.arange(n), unit="s").as_unit("ms"),
            "size": pd.Categorical(
                ["small"] * 1500 + ["big"] * 900, ["small", "middle", "big"], ordered=True
            ),
            "month": pd.period_range("1900-01", periods=n, freq="M"),
            "raw": [b"\xff", b"a"] * 1200,
        }
    ).to_parquet("*.parquet", row_group_size=1000)
    pd.DataFrame({"t": [1]}).to_parquet("other.parquet")
    pd.testing.assert_frame_equal(read_table("*.parquet", None)[0], pd.read_parquet("*.parquet"))


def test_parquet_from_polars_keeps_its_meaning():
    pl.DataFrame(
        {
            "grade": pl.Series(["low", "high"], dtype=pl.Enum(["low", "high"])),
            "day": [datetime.date(2024, 1, 2), None],
            "wait": [datetime.timedelta(minutes=2)] * 2,
            "price": [decimal.Decimal("1.50")] * 2,
        }
    ).write_parquet("t.parquet")
    X, _ = read_table("t.parquet", None)
    assert X.iloc[0].tolist() == ["low", pd.Timestamp("2024-01-02"), pd.Timedelta("2min"), 1.5]
    assert X["grade"].min() == "low"


def test_a_named_parquet_index_is_used_only_when_asked_for():
    pd.DataFrame({"shop": list("aab"), "x": [1, 2, 3], "y": [0, 1, 0]}).set_index("shop").to_parquet("t")
    with pytest.warns(TableWarning, match="Left out the index, 'shop'"):
        X, y = read_table("t")
    assert (list(X), y.name) == (["x"], "y")
    assert read_table("t", "Shop")[1].tolist() == list("aab")


def test_missing_codes_match_typed_columns():
    table = pd.DataFrame({"a": np.float32([-99.9, 1]), "b": [2, -1], "c": ["?!", "x"]})
    table.assign(d=pd.to_datetime(["1900-01-01", "2024-01-01"])).to_parquet("t")
    X, _ = read_table("t", None, missing=["-99.9", -1, "?!", "1900-01-01"])
    assert X.isna().to_numpy().tolist() == [[True, False, True, True], [False, True, False, False]]


def test_merged_cells_fill_their_rows_but_a_title_stays_a_title():
    rows = [["Sales"], ["region", "q1", "q2"], ["N", 1, 2], [None, 3], ["S", 5, 6]]
    with pytest.warns(TableWarning, match="above the table"):
        X, _ = read_table(book(*rows, merged=["A1:C1", "A3:A4", "B4:C4"]), None)
    assert X.to_dict("list") == {"region": ["N", "N", "S"], "q1": [1, 3, 5], "q2": [2, 3, 6]}


def test_formulas_with_no_saved_value_and_error_cells_are_reported():
    with pytest.warns(TableWarning, match="1 formula with no saved value.*'B3'"):
        read_table(book(["a", "b", "y"], [1, 2, 0], [2, "=A3*2", 1]))
    with pytest.warns(TableWarning, match="spreadsheet errors"):
        read_table(book(["a", "y"], [1, 0], ["#DIV/0!", 1]))


def test_times_in_a_sheet_are_durations():
    rows = [[datetime.time(hour, 30), datetime.timedelta(hours=20 + hour), 1] for hour in (1, 9)]
    X, _ = read_table(book(["opens", "took", "y"], *rows))
    assert X.iloc[1].tolist() == [pd.Timedelta("9h30min"), pd.Timedelta("29h")]


@pytest.mark.parametrize("name", ["book.xlsx", "book.ods"])
def test_the_sheet_with_the_target_is_found_and_errors_name_the_sheets(name):
    with pd.ExcelWriter(name) as writer:
        pd.DataFrame({"a": range(9), "b": 1}).to_excel(writer, sheet_name="Stock", index=False)
        pd.DataFrame({"c": [0.5, 2], "Sold": [3, 4]}).to_excel(writer, sheet_name="Sales", index=False)
    X, y = read_table(name, "sold")
    assert (X["c"].tolist(), y.tolist()) == ([0.5, 2], [3, 4])
    with pytest.raises(TableError, match=r"sheet 'Stock' of 'Stock', 'Sales'.*no column 'price'"):
        read_table(name, "price")


def test_an_archive_is_read_if_it_holds_one_table():
    with zipfile.ZipFile("t.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data/t.csv", "a;y\n1,5;0\n")
        archive.writestr("__MACOSX/data/._t.csv", "\0")
    assert read_table("t.zip")[0]["a"].tolist() == [1.5]
    with zipfile.ZipFile("t.zip", "a") as archive:
        archive.writestr("u.csv", "a\n")
    with pytest.raises(TableError, match=r"holds 'data/t.csv', 'u.csv'"):
        read_table("t.zip")


ARFF = """% Made up.
@RELATION plants

@ATTRIBUTE 'leaf width' REAL
@attribute soil {clay, 'dry, sandy', NA}
@attribute kind {1,2}

@DATA
1.5,clay,2
% A comment.
?,'dry, sandy',1
2.125,NA,1
"""


def test_arff_reads_as_scipy_reads_it(tmp_path):
    (tmp_path / "t").write_text(
        ARFF.replace(", 'dry", ",'dry").replace(", NA", ",NA").replace("dry, ", "dry")
    )
    X, y = read_table("t")
    (tmp_path / "t").write_text((tmp_path / "t").read_text().replace("'drysandy'", "drysandy"))
    expected, _ = arff.loadarff("t")
    np.testing.assert_array_equal(X["leaf width"], expected["leaf width"])
    assert [X["soil"].tolist(), y.tolist()] == [
        expected[name].astype(str).tolist() for name in ("soil", "kind")
    ]


def test_arff_may_have_quotes_and_sparse_rows_and_errors_name_the_line(tmp_path):
    (tmp_path / "t").write_text(ARFF + "{2 2}\n3, ?, 1 % why\n4,'it\\'s 5%',1\n")
    X, y = read_table("t")
    assert X["soil"].astype(object).fillna("").tolist() == ["clay", "dry, sandy", "NA", "clay", "", "it's 5%"]
    assert (X["leaf width"][3], y.tolist()) == (0, list("211211"))
    (tmp_path / "t").write_text(ARFF + "1,clay\n")
    with pytest.raises(TableError, match="Line 13 has 2 fields"):
        read_table("t")


@pytest.mark.parametrize("others", [[90210, 10001], ["90210", "10001"], [8000, 90210, 750]])
def test_a_postcode_that_a_sheet_holds_as_text_keeps_its_zeros(others):
    codes = [*others * 20, "01234"]
    X, _ = read_table(book(["zip", "y"], *([code, 1] for code in codes)))
    assert X["zip"].tolist() == list(map(str, codes))


def test_merged_cells_fill_their_rows_in_ods():
    def cell(value, **spans):
        element = table.TableCell(valuetype="string", stringvalue=value, **spans)
        element.addElement(text.P(text=value))
        return element

    document, sheet = opendocument.OpenDocumentSpreadsheet(), table.Table(name="Sales")
    sheet.addElement(blank := table.TableRow(numberrowsrepeated=3))
    blank.addElement(table.TableCell())
    for cells in (
        [cell("region"), cell("q1"), cell("q2")],
        [cell("N", numberrowsspanned=2), cell("1"), cell("2")],
        [table.CoveredTableCell(), cell("3", numbercolumnsspanned=2), table.CoveredTableCell()],
        [cell("S"), table.TableCell(), cell("6")],
    ):
        sheet.addElement(row := table.TableRow())
        for element in [table.TableCell(numbercolumnsrepeated=2), *cells]:
            row.addElement(element)
    document.spreadsheet.addElement(sheet)
    document.save("book.ods")
    X = read_table("book.ods", None)[0].fillna(-1)
    assert X.to_dict("list") == {"region": ["N", "N", "S"], "q1": [1, 3, -1], "q2": [2, 3, 6]}


def test_serial_dates_are_dates_if_the_sheet_shows_them_so_and_else_pointed_out():
    workbook = openpyxl.load_workbook(
        book(["shown", "Order date", "y"], [45322, 45322, 0], [45323, 45323, 1])
    )
    for cell in workbook.active["A"][1:]:
        cell.number_format = "dd/mm/yyyy"
    workbook.save("book.xlsx")
    with pytest.warns(TableWarning, match="'Order date' may hold serial dates"):
        X, _ = read_table("book.xlsx")
    assert X.iloc[0].tolist() == [pd.Timestamp("2024-01-31"), 45322]
