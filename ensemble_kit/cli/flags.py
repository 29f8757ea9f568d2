"""The flags that several commands share."""

import argparse

from ensemble_kit.io.tables import ReadingOptions

FILE_HELP = "a CSV (or other delimited text), Parquet, spreadsheet, ARFF or libsvm file"


def add_training_flags(parser: argparse.ArgumentParser, scoring_title: str) -> None:
    about = "COL is a name, in any letter case, or a position counted from 0."
    flag = parser.add_argument_group("columns", about).add_argument
    flag("--target", metavar="COL", help="what to predict (default: the last column)")
    flag("--task", choices=("classification", "regression"), help="(default: judged from the target)")
    flag("--drop", action="append", default=[], metavar="COL", help="leave out these columns: A,B")
    flag("--category", action="append", default=[], metavar="COL", help="read these as categories: A,B")
    flag("--weight", metavar="COL", help="row weights, for fitting and for scoring")
    flag("--group", metavar="COL", help="keep rows with the same value in one fold")
    flag("--time", metavar="COL", help="dates or numbers: test each fold on later rows than it trains on")

    flag = parser.add_argument_group(scoring_title).add_argument
    metrics = "accuracy, roc_auc, log_loss, rmse, mae, r2 or any scikit-learn scorer: A,B. The first ranks"
    flag("--metric", dest="metrics", type=_names, action="extend", default=[], metavar="NAME", help=metrics)
    flag("--folds", type=int, default=5, metavar="N", help="folds of cross-validation (default: 5)")
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="seeds folds and models (default: 0)"
    )


def add_reading_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument_group("reading", "Needed only where the file leaves it open.").add_argument
    flag("--separator", metavar="CHAR", help="the character between fields, or 'tab'")
    flag("--encoding", metavar="NAME", help="such as utf-8 or cp1252")
    flag("--header", action=argparse.BooleanOptionalAction, help="whether the first row names the columns")
    flag("--sheet", metavar="NAME", help="the sheet of a workbook")
    flag("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: '.' or ','")
    flag("--dates", choices=("day-first", "month-first"), help="how to read 01/02/2024")
    flag(
        "--missing", action="append", default=[], metavar="WORD", help="also means no value; may be repeated"
    )


def reading_options(arguments: argparse.Namespace) -> ReadingOptions:
    return ReadingOptions(
        separator=arguments.separator,
        encoding=arguments.encoding,
        header=arguments.header,
        sheet=arguments.sheet,
        decimal=arguments.decimal,
        dates=arguments.dates,
        missing=arguments.missing,
        category=getattr(arguments, "category", ()),  # In `predict` the model knows its categories.
    )


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]
