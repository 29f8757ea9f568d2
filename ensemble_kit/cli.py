"""The `ensemble-kit` command: its flags and its exit codes. The work is done in `analysis.jobs`.

A job is imported only when it runs, so that no command waits for another's libraries.
"""

import argparse
import io
import os
import shlex
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

PROGRAM = "ensemble-kit"
MODELS = ("gradient_boosting", "random_forest", "extra_trees", "adaboost", "bagging", "tree", "best")
FILE_HELP = "a CSV (or other delimited text), Parquet, xlsx or libsvm file"
EXAMPLES = """\
examples:
  ensemble-kit compare
  ensemble-kit compare passengers.csv --target Survived --drop Name,Ticket --report report.html
  ensemble-kit fit passengers.csv --target Survived --model best -o passengers.model
  ensemble-kit predict passengers.model new.csv --keep PassengerId --proba -o predictions.csv
"""


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0, or 1 after an error, which it prints as one line. Bad flags exit with 2."""
    argv = list(sys.argv[1:] if argv is None else argv)
    arguments = _parser().parse_args(argv, argparse.Namespace(command_line=shlex.join([PROGRAM, *argv])))
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A label that the locale cannot spell must not end the job; piped CSV is UTF-8, as files are.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
            arguments.job(arguments)
            sys.stdout.flush()
    except KeyboardInterrupt:
        _complain("error", "Interrupted.")
        return 130
    except BrokenPipeError:  # As in `| head`. Python would complain again when it closes standard output.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if arguments.traceback:
            raise
        _complain("error", _explain(error))
        return 1
    return 0


def _compare(arguments: argparse.Namespace) -> None:
    from ensemble_kit.analysis.jobs.comparing import compare_file

    compare_file(
        **_training(arguments),
        test=arguments.test,
        predictions=arguments.predictions,
        report=arguments.report,
        as_json=arguments.json,
        command=arguments.command_line,
    )


def _fit(arguments: argparse.Namespace) -> None:
    from ensemble_kit.analysis.jobs.fitting import fit_file

    fit_file(**_training(arguments), name=arguments.model, settings=arguments.set, output=arguments.output)


def _predict(arguments: argparse.Namespace) -> None:
    from ensemble_kit.analysis.jobs.predicting import predict_file

    predict_file(
        arguments.model,
        arguments.file,
        _reading(arguments),
        keep=arguments.keep,
        with_probabilities=arguments.proba,
        output=arguments.output,
    )


def _compile(arguments: argparse.Namespace) -> None:
    from ensemble_kit.analysis.jobs.compiling import compile_kernels

    compile_kernels()


def _training(arguments: argparse.Namespace) -> dict[str, Any]:
    from ensemble_kit.io.tables.training import Roles

    return {
        "file": arguments.file,
        "roles": Roles(**_pick(arguments, "target", "drop", "weight", "group")),
        "options": _reading(arguments, category=arguments.category),
        **_pick(arguments, "task", "metrics", "folds", "seed"),
    }


def _reading(arguments: argparse.Namespace, **more: Any) -> Any:
    from ensemble_kit.io.tables import ReadingOptions

    names = "separator", "encoding", "header", "sheet", "decimal", "dates", "missing"
    return ReadingOptions(**_pick(arguments, *names), **more)


def _pick(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _complain("error", f"{message}. See {self.prog} --help.")
        sys.exit(2)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog=PROGRAM,
        description="Compare, fit and use bagging, forests and boosting on a table.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {version('ensemble_kit')}")
    commands = parser.add_subparsers(title="commands", metavar="{compare,fit,predict,compile}", required=True)

    def command(name: str, job: Any, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        added.set_defaults(job=job)
        return added

    compare = command(
        "compare", _compare, "score one tree, bagging, a forest and two boosters on the same folds"
    )
    flag = compare.add_argument
    flag("file", type=Path, nargs="?", metavar="FILE", help=f"{FILE_HELP} (default: an example data set)")
    flag("--test", type=Path, metavar="FILE", help="score on this file, not by cross-validation")
    flag("--report", type=Path, metavar="OUT.html", help="write a page that explains the result")
    flag("--predictions", type=Path, metavar="OUT.csv", help="write each model's out-of-fold predictions")
    flag("--json", action="store_true", help="print only JSON")
    _add_training_flags(compare, "scoring")

    fit = command("fit", _fit, "train a model on every row of a file, and save it")
    flag = fit.add_argument
    flag("file", type=Path, metavar="FILE", help=FILE_HELP)
    flag("-o", "--output", type=Path, required=True, metavar="MODEL", help="where to save the model")
    names = f"{MODELS[0]} (default), {', '.join(MODELS[1:-1])}, or best: the winner of a comparison"
    flag("--model", type=_model_name, choices=MODELS, default=MODELS[0], metavar="NAME", help=names)
    setting = "a setting of the model, such as n_estimators=300; may be repeated"
    flag("--set", type=_setting, action="append", default=[], metavar="NAME=VALUE", help=setting)
    _add_training_flags(fit, "scoring, for --model best")

    predict = command("predict", _predict, "write a saved model's prediction for each row of a file, as CSV")
    flag = predict.add_argument
    flag("model", type=Path, metavar="MODEL", help="a file written by fit, or by save in Python")
    flag("file", type=Path, metavar="FILE", help=f"{FILE_HELP}, of any length")
    flag("-o", "--output", type=Path, metavar="OUT.csv", help="where to write (default: standard output)")
    flag("--keep", action="append", default=[], metavar="COL", help="copy these columns, such as an ID: A,B")
    flag("--proba", action="store_true", help="add a column of probabilities for each class")

    compiling = command("compile", _compile, "compile for this machine now, as in a container build")

    for each in (compare, fit, predict):
        _add_reading_flags(each)
    for each in (compare, fit, predict, compiling):
        each.add_argument(
            "--traceback", action="store_true", help="on an error, show where in the code it arose"
        )
    return parser


def _add_training_flags(parser: argparse.ArgumentParser, scoring_title: str) -> None:
    about = "COL is a name, in any letter case, or a position counted from 0."
    flag = parser.add_argument_group("columns", about).add_argument
    flag("--target", metavar="COL", help="what to predict (default: the last column)")
    flag("--task", choices=("classification", "regression"), help="(default: judged from the target)")
    flag("--drop", action="append", default=[], metavar="COL", help="leave out these columns: A,B")
    flag("--category", action="append", default=[], metavar="COL", help="read these as categories: A,B")
    flag("--weight", metavar="COL", help="row weights, for fitting and for scoring")
    flag("--group", metavar="COL", help="keep rows with the same value in one fold")

    flag = parser.add_argument_group(scoring_title).add_argument
    metrics = "accuracy, roc_auc, log_loss, rmse, mae, r2 or any scikit-learn scorer: A,B. The first ranks"
    flag("--metric", dest="metrics", type=_names, action="extend", default=[], metavar="NAME", help=metrics)
    flag("--folds", type=int, default=5, metavar="N", help="folds of cross-validation (default: 5)")
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="seeds folds and models (default: 0)"
    )


def _add_reading_flags(parser: argparse.ArgumentParser) -> None:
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


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _model_name(text: str) -> str:
    name = text.lower().replace("-", "_").replace(" ", "_")
    return {"forest": "random_forest", "boosting": "gradient_boosting"}.get(name, name)


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name.strip(), value.strip()


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, MemoryError):
        return "Out of memory."
    if isinstance(error, ValueError | TypeError):
        return str(error)
    return f"{type(error).__name__}: {error}"


def _complain(kind: str, message: object) -> None:
    line = " ".join(part.strip() for part in str(message).splitlines())
    shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)
    print(f"{PROGRAM}: {kind}: {shown}", file=sys.stderr)
