import contextlib
import csv
import datetime
import gzip
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from ensemble_kit.io.tables import TableError, TableWarning, levels, libsvm, read_table, records
from tests.real_data import data_path

pytestmark = pytest.mark.filterwarnings("error::ensemble_kit.io.tables.TableWarning")

CLEAN = pd.DataFrame(
    {
        "size": [1.5 + 101.25 * row for row in range(24)],
        "rooms": [row % 5 - 1 for row in range(24)],
        "town": ["Old Town", "Harbour, north", 'The "Hill"'] * 8,
        "listed": pd.date_range("2024-01-05", periods=24).as_unit("us"),
        "sold": ["yes", "no"] * 12,
    }
)
CSV = CLEAN.to_csv(index=False, lineterminator="\n")
LINES = CSV.splitlines(keepends=True)


@pytest.fixture
def read(tmp_path):
    def read(content, *args, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, *args, **options)

    return read


@pytest.fixture
def column(read):
    """Reads the given cells as the one feature of a file."""

    def column(cells, separator="\t", **options):
        text = pd.DataFrame({"x": cells, "y": "a"}).to_csv(index=False, sep=separator)
        return read(text, **options)[0]["x"]

    return column


def assert_clean(X, y):
    pd.testing.assert_frame_equal(X.assign(sold=y), CLEAN)


SPELLINGS = {
    "as it is": CSV,
    "Windows line ends": CSV.replace("\n", "\r\n"),
    "old Mac line ends": CSV.replace("\n", "\r"),
    "mixed line ends": CSV.replace("\n", "\r\n", 5),
    "no last line end": CSV.rstrip(),
    "empty rows": "".join(["\n", *LINES[:3], "\n", "   \n", ",,,,\n", *LINES[3:], ",,,,\n\n"]),
    "trailing separator": CSV.replace("\n", ",\n"),
    "trailing separator below the header": LINES[0] + "".join(LINES[1:]).replace("\n", ",\n"),
    "trailing separator on the header": CSV.replace("\n", ",\n", 1),
    "spaces after separators": CSV.replace(',"', ', "').replace(",yes", ", yes "),
    "all quoted": CLEAN.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "bars": CLEAN.to_csv(index=False, sep="|"),
    "spaces": CLEAN.to_csv(index=False, sep=" ").replace(" 2024", "   \t2024"),
    "decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "exponents": CLEAN.to_csv(index=False, float_format="%.8e"),
    "thousands": CLEAN.to_csv(index=False, float_format="{:,}".format),
    "byte order mark": CSV.encode("utf-8-sig"),
    "UTF-16": CSV.encode("utf-16"),
    "a trailing separator on some rows": CSV.replace("yes\n", "yes,\n"),
    "a NUL after a text": CSV.replace("Old Town", "Old Town\0", 1),
    "no-break spaces": CSV.replace("Old Town", "Old\N{NO-BREAK SPACE}Town", 1),
} | {
    f"dates like {style}": CLEAN.to_csv(index=False, date_format=style)
    for style in (
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%m/%d/%y",
        "%d.%m.%Y",
        "%Y/%m/%d",
        "%d %b %Y",
        "%B %d, %Y",
        "%d-%b-%y",
    )
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_another_spelling_of_a_file_gives_the_same_table(read, spelling):
    assert_clean(*read(SPELLINGS[spelling]))


@pytest.mark.parametrize(
    "above",
    [
        "Houses\n",
        "Houses sold,,,,\n,,,,\n",
        "# From: a, b\n# Rows: 24\n",
        "sep=,\n",
        "# a, b\n" * 300,
        "Rows,24\n",
        "a,a,b,b,c\n",
    ],
)
def test_lines_above_the_header_are_skipped_aloud(read, above):
    with pytest.warns(TableWarning, match="above the table"):
        assert_clean(*read(above + CSV))


def test_a_row_of_totals_is_skipped_aloud(read):
    with pytest.warns(TableWarning, match="line 26, which is labelled 'Total'"):
        assert_clean(*read(CSV + "Total,22,,,7\n"))


def test_a_category_called_total_is_kept(read):
    assert read("brand,price\nTotal,1\nShell,2\nTotal,3\n")[1].tolist() == [1, 2, 3]


def test_compressed_files_and_odd_paths_are_read(read):
    assert_clean(*read(gzip.compress(CSV.encode()), name="täble [1].CSV.gz"))
    with pytest.raises(TableError, match="cut short"):
        read(gzip.compress(CSV.encode())[:-30], name="table.csv.gz")


@pytest.mark.parametrize(
    ("encoding", "towns"),
    [
        ("utf-8", ["Zürich", "東京"]),
        ("utf-8", ["€6", "é|ü"]),
        ("cp1252", ["São Paulo", "Muñoz"]),
        ("cp1252", ["Zürich", "Orléans", "Köln"]),
        ("cp1251", ["Москва", "Новосибирск", "Екатеринбург"]),
        ("shift_jis", ["東京都の中心", "さいたま市", "きょうと"]),
    ],
)
def test_other_encodings_give_the_same_letters(read, encoding, towns):
    text = "size,town\n" + "".join(f"{size},{town}\n" for size, town in enumerate(towns * 10))
    text += "1,London\n" * 500
    said = contextlib.nullcontext() if encoding == "utf-8" else pytest.warns(TableWarning, match="read as cp")
    with said:
        assert read(text.encode(encoding))[1][: len(towns)].tolist() == towns


def test_a_wrong_encoding_is_named(read):
    with pytest.raises(TableError, match=r"not utf-8.*--encoding"):
        read("a,b\n1,é\n".encode("cp1252"), encoding="utf-8")


@pytest.mark.parametrize("target", ["sold", "SOLD", " Sold", 4, -1, "4"])
def test_the_target_is_a_name_in_any_case_or_a_position(read, target):
    assert_clean(*read(CSV, target))


def test_with_no_target_every_column_is_a_feature(read):
    X, y = read(CSV, None)
    assert y is None
    pd.testing.assert_frame_equal(X, CLEAN)


def test_rows_with_no_target_are_counted_aloud(read):
    with pytest.warns(TableWarning, match=r"2 rows with no value for the target 'y': lines 3, 6"):
        X, y = read("x,y\n1,0\n2,\n3,1\n\n4,NA\n")
    assert (X["x"].tolist(), y.tolist(), y.dtype) == ([1, 3], [0, 1], np.int64)


@pytest.mark.parametrize(
    ("text", "names", "n_rows"),
    [
        ("1,2,3\n4,5,6\n7,8,9\n", ["column_0", "column_1", "column_2"], 3),
        ("?,a,x\n4,b,y\n7,a,x\n5,a,y\n", ["column_0", "column_1", "column_2"], 4),
        ("red,big\nblue,big\nred,small\n", ["column_0", "column_1"], 3),
        ("a,,,\nb,1,2,3\na,2,2,5\nb,4,1,1\n", ["column_0", "column_1", "column_2", "column_3"], 4),
        ("1,5;2,5\n3,5;4,5\n", ["column_0", "column_1"], 2),
        ("colour,size\nblue,big\nred,small\n", ["colour", "size"], 2),
        ("0,1,2\n1,0,2\n0,1,1\n", ["column_0", "column_1", "column_2"], 3),
        (",,kind\n" + "1,2,a\n3,4,b\n" * 6, ["column_0", "column_1", "kind"], 12),
        ("phone,kind\n" + "+44 20 7946 0100,a\n" * 30, ["phone", "kind"], 30),
        ("#id,size\n#1,3\n#2,4\n", ["#id", "size"], 2),
        (",size\na,3\nb,4\n", ["column_0", "size"], 2),
        ('"a" "b"\n"x" 5 6\n"y" 7 8\n"z" 7 9\n'.replace(" ", ","), ["column_0", "a", "b"], 3),
        ("name,2019,2020,kind\na,5,3,x\nb,1,9,y\n", ["name", "2019", "2020", "kind"], 2),
        ("full name,home town\nAnn Lee,New York\nBo Li,San Jose\n", ["full name", "home town"], 2),
    ],
)
def test_a_header_is_told_from_data(read, text, names, n_rows):
    X, _ = read(text, None)
    assert (list(X), len(X)) == (names, n_rows)


def test_numbers_are_taken_as_names_only_aloud(read):
    text = (
        pd.DataFrame(np.random.default_rng(0).random((5, 3))).assign(label=list("ababa")).to_csv(index=False)
    )
    with pytest.warns(TableWarning, match="--no-header"):
        assert list(read(text)[0]) == ["0", "1", "2"]
    assert len(read(text, header=False)[0]) == 6


def test_columns_of_one_name_are_both_kept(read):
    with pytest.warns(TableWarning, match="Two columns"):
        X, _ = read("a,a,a_1,y\n1,2,3,4\n")
    assert X.to_dict("records") == [{"a": 1, "a_1_1": 2, "a_1": 3}]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "", "NA", "n/a", "?", "None", "-", " ", "NULL", "nan"], [1] + [np.nan] * 9),
        (["1.234,5", "2.000", "-7"], [1234.5, 2000, -7]),
        (["1,234.5", "2,000", "12,34,567"], [1234.5, 2000, 1234567]),
        (["1\N{NO-BREAK SPACE}234,5", "1'000"], [1234.5, 1000]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["(12)", "3-", "\N{MINUS SIGN}4", "+5", "\N{FULLWIDTH DIGIT SIX}"], [-12, -3, -4, 5, 6]),
        (["$1,200.50", "-$3"], [1200.5, -3]),
        (["12%", "7.5 %"], [0.12, 0.075]),
        (["inf", "-Infinity", "0.1"], [np.inf, -np.inf, 0.1]),
        ([f"{mass}.5 kg" for mass in range(12)], np.arange(12) + 0.5),
        ([f"${price}k" for price in range(12)], range(12)),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["007", *map(str, range(5, 2000, 50))], [7, *range(5, 2000, 50)]),
    ],
)
def test_numbers_are_read_as_people_write_them(column, cells, values):
    np.testing.assert_array_equal(column(cells), values, strict=False)


@pytest.mark.parametrize(
    "cells",
    [
        ["01234", "90210", "10001"],
        ["12345678901234567890123", "12345678901234567890124"],
        ["yes", "no", "true"],
        ["None", "-", "Na", "Brick"],
        ["0", "1", "2", "3+"] * 5,
        ["1_0", "2_1", "3_5"],
        ["1.2.10", "1.3.11", "2.1.12"],
        [str(ticket) if ticket % 4 else f"PC {ticket}" for ticket in range(40)],
    ],
)
def test_categories_stay_as_they_were_written(column, cells):
    assert column(cells).tolist() == cells


def test_a_stray_word_is_an_error_that_names_the_column_and_the_line(read):
    text = 'note,age,y\n"two\nlines",5,a\n\n' + "".join(f"n,{age},a\n" for age in range(30)) + "n,unknown,b\n"
    with pytest.raises(TableError, match=r"table.csv: Column 'age' holds numbers, but line 35 has 'unknown'"):
        read(text)
    assert read(text, missing="unknown")[0]["age"].isna().sum() == 1
    assert read(text, category="age")[0]["age"].iloc[-2:].tolist() == ["29", "unknown"]
    assert list(read(text, drop="age")[0]) == ["note"]


@pytest.mark.parametrize(
    ("cells", "separator", "cause"),
    [
        (["1,234", "950"], ";", r"line 2 has '1,234'.*--decimal"),
        (["950", "1.234"], ";", r"line 3 has '1.234'.*--decimal"),
        (["01/02/2024", "03/04/2024"], ",", r"line 2 has '01/02/2024'.*--dates"),
        (["13/02/2024", "02/13/2024", "03/04/2024"], ",", r"line 4 has '03/04/2024'"),
        (["2024-01-01", "2024-02-30", "2024-03-01"], ",", r"holds dates, but line 3 has '2024-02-30'"),
        (["$5", "€6"], ",", "mixes the currencies"),
        ([*map(str, range(30)), *["unknown"] * 40], ",", "line 32 has 'unknown', and 39 more"),
        (["0", "1"] * 20 + ["x"], ",", "line 42 has 'x'"),
    ],
)
def test_what_could_mean_two_things_is_refused(column, cells, separator, cause):
    with pytest.raises(TableError, match=cause):
        column(cells, separator)


def test_options_and_other_columns_settle_doubts(column, read):
    assert column(["1,234", "950"], ";", decimal=",").tolist() == [1.234, 950]
    assert column(["1,234", "950"], ";", decimal=".").tolist() == [1234, 950]
    assert column(["01/02/2024"], dates="day-first")[0] == pd.Timestamp("2024-02-01")
    assert column(["01/02/2024 3:30 PM"], dates="month-first")[0] == pd.Timestamp("2024-01-02 15:30")
    X, _ = read("a;b;c;d\n1.234;0,5;01/02/2024;13/02/2024\n", None)
    assert (X["a"][0], X["c"][0]) == (1234, pd.Timestamp("2024-02-01"))
    assert read("x,region\n1,NA\n2,EU\n", category="region")[1].tolist() == ["NA", "EU"]


def test_times_with_offsets_are_read_in_utc(column):
    assert column(["2024-06-01T12:00:00+02:00", "2024-06-01 10:00:00Z"]).nunique() == 1


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["1", "#DIV/0!"], "spreadsheet errors"),
        (["male"] * 5 + ["Male"], "line 7 has 'Male'"),
        ([""], "No values"),
    ],
)
def test_likely_slips_are_pointed_out(column, cells, cause):
    with pytest.warns(TableWarning, match=cause):
        column(cells, ",")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a\n1\n2\n", "No column is left"),
        (CSV + "1,2\n", "Line 26 has 2 fields where the table has 5"),
        ("".join([LINES[0], "1,2\n", *LINES[1:]]), "Line 2 has 2 fields"),
        ("".join([*LINES[:3], "1,2,a,2024-01-01,no,more\n", *LINES[3:]]), "Line 4 has 6 fields"),
        ("1,2\n" + "1,2,3\n" * 5, "Line 1 has 2 fields"),
        ('a,b\n1,x\n2,"y\n3,z\n', "line 3 has a quote that is not closed"),
        ("a,b\n1,2\n3,inf\n", "Line 3 has an infinite target"),
        (b"PAR1 and no more", "Parquet file cannot be read"),
        (b"PK\x03\x04 and no more", "damaged or cut short"),
        (np.random.default_rng(0).bytes(5000), "not text"),
        ("1 1:2\n0 2:1\n1 3:x\n0 1:1\n", "Line 3 is not in libsvm format"),
        ("1 1:2 2000000000:1\n", "the limit is"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_a_broken_file_gets_an_error_that_names_the_cause(read, content, cause):
    with pytest.raises(TableError, match=cause):
        read(content)


def test_an_unknown_target_gets_a_suggestion(read):
    with pytest.raises(TableError, match="Did you mean 'sold'"):
        read(CSV, "solt")
    with pytest.raises(TableError, match="from 0 to 4"):
        read(CSV, 5)


@pytest.mark.parametrize("seed", range(12))
def test_whatever_pandas_writes_comes_back_exactly(read, seed, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_SIZE", 2000)
    random = np.random.default_rng(seed)
    n_rows = int(random.choice([30, 2500]))
    words = ["a b", "x,y", "p;q", 'say "hi"', "two\nlines", "tab\there", "#1", "é|ü", None]
    table = pd.DataFrame(
        {
            "real": random.normal(size=n_rows) * 10.0 ** random.integers(-9, 9, n_rows),
            "gaps": np.where(random.random(n_rows) < 0.3, np.nan, random.random(n_rows)),
            "whole": random.integers(-(10**12), 10**12, n_rows),
            "text": [words[index] for index in random.integers(len(words), size=n_rows)],
        }
    ).sample(frac=1, axis=1, random_state=seed)
    text = table.to_csv(index=False, sep=",;\t|"[seed % 4], decimal=".,"[seed % 3 == 0])
    pd.testing.assert_frame_equal(read(text, None)[0], table, check_exact=True)


def test_parquet_keeps_its_own_types(tmp_path):
    folder = tmp_path / "year=2024"
    folder.mkdir()
    table = CLEAN.assign(code="12", gaps=pd.array([1, None] * 12), flag=[True, False] * 12)
    table.set_axis(range(100, 76, -1)).sample(frac=1, random_state=0).sort_values("size").to_parquet(
        folder / "[a].parquet"
    )
    CLEAN.to_parquet(folder / "a.parquet")
    X, _ = read_table(folder / "[a].parquet", None)
    pd.testing.assert_frame_equal(X, table.astype({"gaps": float}))


def test_a_workbook_is_read_from_the_sheet_that_holds_the_table(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as writer:
        pd.DataFrame({"About": ["Houses"], "By": ["us"]}).to_excel(writer, sheet_name="Notes", index=False)
        CLEAN.to_excel(writer, sheet_name="Data", index=False, startrow=2, startcol=1)
    assert_clean(*read_table(tmp_path / "book.xlsx"))
    assert list(read_table(tmp_path / "book.xlsx", sheet="notes")[0]) == ["About"]


def test_cells_of_a_workbook_may_be_stored_or_typed(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["zip", "stored", "typed", "when", "sparse"])
    workbook.active.append([1234, 1.234, "0,5", datetime.datetime(2024, 1, 2, 3, 4), 1])
    workbook.active.append([90210, 5.678, "1.234", datetime.date(2024, 1, 3)])
    workbook.save(tmp_path / "book.xlsx")
    X, _ = read_table(tmp_path / "book.xlsx", None)
    assert X.iloc[0].tolist() == [1234, 1.234, 0.5, pd.Timestamp("2024-01-02 03:04"), 1]
    assert X.iloc[1].tolist()[:4] == [90210, 5.678, 1234, pd.Timestamp("2024-01-03")]


@pytest.mark.parametrize("zero_based", [False, True])
@pytest.mark.parametrize("sparse", [False, True])
def test_libsvm_is_read_and_stays_sparse_when_large(tmp_path, monkeypatch, zero_based, sparse):
    monkeypatch.setattr(libsvm, "MOST_DENSE_CELLS", 0 if sparse else 10**6)
    values = np.eye(8, 6, k=-1) * 2.5
    dump_svmlight_file(values, [1, -1] * 4, str(tmp_path / "data"), zero_based=zero_based, comment="a note")
    X, y = read_table(tmp_path / "data")
    np.testing.assert_array_equal(X.to_numpy(), values)
    assert (y.tolist(), X.columns[0]) == ([1, -1] * 4, f"feature_{int(not zero_based)}")
    assert isinstance(X.dtypes.iloc[0], pd.SparseDtype) == sparse


MISSING = {"keep_default_na": False, "na_values": ["", " ", "NA", "?"]}
REAL_FILES = {
    "Telco-Customer-Churn.csv": {},
    "adult.data": {"header": None, "skipinitialspace": True},
    "bank-additional.csv": {"sep": ";"},
    "horse-colic.data": {"header": None, "sep": r"\s+", "dtype": dict.fromkeys([24, 25, 26], str)},
    "horseColicTest2.txt": {"header": None, "sep": "\t"},
    "horseColicTraining2.txt": {"header": None, "sep": "\t"},
    "house-prices-train.csv": {},
    "penguins-raw.csv": {"parse_dates": ["Date Egg"]},
    "penguins.csv": {},
    "titanic.csv": {},
    "winequality-red.csv": {"sep": ";"},
}


@pytest.mark.parametrize("name", REAL_FILES)
def test_a_real_file_reads_as_pandas_reads_it_when_told_how(name):
    path = data_path(f"files/{name}")
    expected = pd.read_csv(path, **MISSING, **REAL_FILES[name])
    expected = expected.map(lambda cell: cell.strip() if isinstance(cell, str) else cell)
    expected.columns = [f"column_{name}" if isinstance(name, int) else name for name in expected]
    pd.testing.assert_frame_equal(read_table(path, None)[0], expected, check_dtype=False, check_exact=True)


def test_a_real_workbook_reads_as_pandas_reads_it():
    path = data_path("files/Folds5x2_pp.xlsx")
    with warnings.catch_warnings(action="ignore"):
        expected = pd.read_excel(path)
    pd.testing.assert_frame_equal(read_table(path, None)[0], expected, check_exact=True)


@pytest.mark.parametrize("name", ["agaricus.txt.train", "agaricus.txt.test"])
def test_a_real_libsvm_file_reads_as_scikit_learn_reads_it(name):
    X, y = read_table(data_path(f"files/{name}"))
    matrix, labels = load_svmlight_file(data_path(f"files/{name}"))
    np.testing.assert_array_equal(X, matrix.toarray())
    np.testing.assert_array_equal(y, labels)


def test_tabs_with_a_few_empty_cells_are_tabs(read):
    rows = [
        f"{row}\t{'' if row % 31 == 30 else 'rent'}\t{'' if row % 17 == 9 else 6}\tno\n" for row in range(90)
    ]
    X, _ = read("age\thome\tterm\tlate\n" + "".join(rows))
    assert X.isna().sum().to_dict() == {"age": 0, "home": 2, "term": 5}


@pytest.mark.parametrize("separator", [":", "§", "^"])
def test_any_character_can_be_the_separator(read, separator):
    assert_clean(*read(CLEAN.to_csv(index=False, sep=separator), separator=separator))


def test_a_missing_code_matches_by_value_and_one_that_matches_nothing_is_reported(read):
    text = "a;b;c;y\n-1,0;-1.00;-1;0\n2,5;0.5;3;1\n"
    assert read(text, missing=-1)[0].isna().to_numpy().tolist() == [[True] * 3, [False] * 3]
    assert read("a,y\nx,1\n-1.0,2\nz,3\nw,4\n", missing=-1)[0]["a"].isna().tolist() == [0, 1, 0, 0]
    assert read("a,y\n012,1\n" + "none,2\n" * 15, missing="none")[0]["a"][0] == "012"
    with pytest.warns(TableWarning, match="No cell matches --missing '-2'"):
        read(text, missing=["-1", "-2"])


def test_two_digit_years_turn_at_thirty(column):
    assert column(["12/31/29", "1/1/30"]).dt.year.tolist() == [2029, 1930]
    assert column(["07JUN41", "01jan2003:10:30:00"]).tolist() == [
        pd.Timestamp("1941-06-07"),
        pd.Timestamp("2003-01-01 10:30"),
    ]


@pytest.mark.parametrize("odd", [["kW"], ["7 PS"], [f"{n} PS" for n in range(25)], ["900"]])
def test_a_bare_or_second_unit_is_an_error(column, odd):
    with pytest.raises(TableError, match=f"holds numbers in 'kW', but line 32 has '{odd[0]}'"):
        column([f"{n}.5 kW" for n in range(30)] + odd)


@pytest.mark.parametrize(
    "second", ["m2,-,-,-,-", "-,-,-,-,-", "(m2),,,,", "-,-,,,", "Größe,Zimmer,Ort,Datum,Verkauft"]
)
def test_a_second_header_row_is_skipped_aloud(read, second):
    with pytest.warns(TableWarning, match="Skipped line 2, a row of units"):
        assert_clean(*read("".join([LINES[0], second + "\n", *LINES[1:]])))


def test_a_first_row_with_no_numbers_is_still_a_row(read):
    assert len(read("".join([LINES[0], "NA,-,Old Town,,no\n", *LINES[1:]]))[0]) == 25


def test_the_header_of_a_second_file_is_skipped_aloud(read):
    with pytest.warns(TableWarning, match="line 10, which repeats the header"):
        assert_clean(*read("".join([*LINES[:9], LINES[0], *LINES[9:]])))


@pytest.mark.parametrize("row", [0, 400])
def test_a_cell_may_be_very_long(read, monkeypatch, row):
    monkeypatch.setattr(records, "BLOCK_SIZE", 2000)
    table = pd.DataFrame({"note": "x", "y": range(401)})
    table.loc[row, "note"] = 'a "b", c\n' * 17_000 + "d"
    pd.testing.assert_frame_equal(read(table.to_csv(index=False), None)[0], table)


def test_a_quote_left_open_never_swallows_rows(read):
    with pytest.raises(TableError, match="line 502 has a quote"):
        read("a,b\n" + "1,x\n" * 500 + '2,"open\n3,y\n4,"z"\n')


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "index", "rownames"])
@pytest.mark.parametrize("index", [range(24), range(70, 22, -2), [*range(12)] * 2])
def test_saved_row_numbers_are_left_out_aloud(read, name, index):
    with pytest.warns(TableWarning, match="saved row numbers"):
        assert_clean(*read(CLEAN.set_axis(index).to_csv(index_label=name)))


def test_row_numbers_from_r_are_left_out_and_named_ids_stay(read):
    text = CLEAN.set_axis(range(1, 25)).to_csv(index_label="X")
    for written in (text, text.removeprefix("X,")):
        with pytest.warns(TableWarning, match="saved row numbers"):
            assert_clean(*read(written))
    assert "week" in read("week" + text[1:])[0]
    assert "index" in read(CLEAN.set_axis([3, 1] * 12).to_csv(index_label="index"))[0]


def test_the_frame_can_be_changed_in_place(read):
    X, y = read(CSV)
    X.loc[0, ["size", "rooms"]] = 7
    y[0] = "no"
    assert X.loc[0, ["size", "rooms"]].tolist() == [7, 7]


def test_comments_do_not_hide_that_spaces_separate(read):
    with pytest.warns(TableWarning, match="above the table"):
        assert_clean(*read("#houses\n" + SPELLINGS["spaces"]))


@pytest.mark.parametrize("many_rows", [10, 10**6])
def test_a_column_of_distinct_cells_reads_the_same_however_long(column, monkeypatch, many_rows):
    monkeypatch.setattr(levels, "_MANY_ROWS", many_rows)
    ids = [f"A{row}" for row in range(50)]
    assert column([*ids, " B", "NA"]).fillna("").tolist() == [*ids, "B", ""]
    assert column([f"${row}" for row in range(50)]).tolist() == list(range(50))
    with pytest.raises(TableError, match="line 52 has 'x'"):
        column([*range(50), "x"])


@pytest.mark.parametrize("mark", "|;")
def test_a_list_inside_each_cell_does_not_decide_the_separator(read, mark):
    rows = [f"{mark.join('abcd'[row % 2 :] + 'ef'[: row % 2])},{row % 3}" for row in range(40)]
    X, y = read("\n".join(["tags,y", *rows]))
    assert (list(X), y.name, X["tags"][0]) == (["tags"], "y", mark.join("abcd"))


def test_a_space_after_each_tab_does_not_hide_the_tabs(read):
    X, _ = read("".join(f"{20 + row}\t Self-emp\t {row}\t <=50K\n" for row in range(30)), None)
    assert X.iloc[1].tolist() == [21, "Self-emp", 1, "<=50K"]


def test_spaces_may_follow_a_closing_quote(read):
    assert_clean(*read(CSV.replace('north",', 'north"  ,')))


@pytest.mark.parametrize("block_size", [1, 40, 333, 10**6])
def test_lines_are_counted_alike_wherever_blocks_end(read, monkeypatch, block_size):
    monkeypatch.setattr(records, "BLOCK_SIZE", block_size)
    random = np.random.default_rng(0)
    rows = random.choice(
        ["a,1\n", '"b,c",2\n', '"d,3\n\ne",4\n', "\n", 'f 5",6\n'], 200, p=[0.8] + [0.05] * 4
    )
    text = "x,y\n" + "".join(rows)
    assert read(text)[0]["x"].tolist() == [row[0] for row in csv.reader(rows) if row]
    with pytest.raises(TableError, match=f"line {len(text.splitlines()) + 1} has 'many'"):
        read(text + "g,many\n")


def test_a_long_table_is_read_on_threads_with_its_warnings_in_order(read):
    text = "a,b,c,y\n" + "Red,1,x,0\n" * 12_000 + "red,#REF!,X,1\n"
    with pytest.warns(TableWarning) as caught:
        X, _ = read(text)
    assert [str(warning.message).split("'")[1] for warning in caught] == ["a", "b", "c"]
    assert X["b"].sum() == 12_000
