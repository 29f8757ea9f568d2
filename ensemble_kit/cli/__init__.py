"""The `ensemble-kit` command: its parser, its errors and its exit codes.

Each command is a module with a `SUMMARY`, `add_flags(parser)` and `run(arguments)`. It imports plotting and
model files inside `run`, so that `--help` and the other commands do not wait for them.

compare.py, fit.py, predict.py, compile.py   the commands
flags.py      the flags that commands share
training.py   reads the training file, and describes it
output.py     prints, and checks where results may be written
csv_output.py writes predictions as CSV
"""

import argparse
import io
import os
import shlex
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from ensemble_kit.cli import compare, compile, fit, predict

PROGRAM = "ensemble-kit"
COMMANDS = {"compare": compare, "fit": fit, "predict": predict, "compile": compile}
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
            warnings.showwarning = lambda message, *_, **__: _report("warning", message)
            arguments.run(arguments)
            sys.stdout.flush()
    except KeyboardInterrupt:
        _report("error", "Interrupted.")
        return 130
    except BrokenPipeError:  # As in `| head`. Python would complain again when it closes standard output.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if arguments.traceback:
            raise
        _report("error", _explain(error))
        return 1
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _report("error", f"{message}. See {self.prog} --help.")
        sys.exit(2)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog=PROGRAM,
        description="Compare, fit and use bagging, forests and boosting on a table.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {version('ensemble_kit')}")
    commands = parser.add_subparsers(title="commands", metavar=f"{{{','.join(COMMANDS)}}}", required=True)
    for name, command in COMMANDS.items():
        summary = command.SUMMARY
        subparser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        subparser.set_defaults(run=command.run)
        command.add_flags(subparser)
        subparser.add_argument(
            "--traceback", action="store_true", help="on an error, show where in the code it arose"
        )
    return parser


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, MemoryError):
        return "Out of memory."
    if isinstance(error, ValueError | TypeError):
        return str(error)
    return f"{type(error).__name__}: {error}"


def _report(kind: str, message: object) -> None:
    line = " ".join(part.strip() for part in str(message).splitlines())
    shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)
    print(f"{PROGRAM}: {kind}: {shown}", file=sys.stderr)
