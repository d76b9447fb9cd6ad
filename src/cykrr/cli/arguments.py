"""The commands and their options."""

import math
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

KERNELS = [
    "rbf",
    "laplacian",
    "matern",
    "polynomial",
    "poly",
    "linear",
    "sigmoid",
    "cosine",
    "chi2",
    "tanimoto",
]
COLUMNS: dict[str, Any] = {"action": "extend", "nargs": "+", "default": [], "metavar": "COLUMN"}
NAMED_SEPARATORS = {"tab": "\t", r"\t": "\t", "space": " "}


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="cykrr", description="Fast, exact kernel ridge regression.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    _add_fit(command("fit", "tune and fit a model to a table"))
    _add_predict(command("predict", "write a model's predictions for a table, as CSV"))
    demo = command("demo", "fit and score the embedded example")
    demo.add_argument("--grid", action="store_true", help="score 7 gammas by 7 alphas")
    command("info", "show the version, instruction set, threads and BLAS")
    return parser


def _add_fit(parser: ArgumentParser) -> None:
    add: Callable[..., object] = parser.add_argument
    add("table", type=Path, metavar="TABLE", help="the training rows; - is standard input")
    add("-o", "--output", type=Path, required=True, metavar="MODEL", help="where to save the model")
    add("--test", type=Path, metavar="TABLE", help="also score the model on this table")
    add("--plot", type=_picture, metavar="FILE", help="draw the results: .png, .svg or .pdf")

    columns = parser.add_argument_group("columns, by name or zero-based position")
    add = columns.add_argument
    summary = "the column to predict; repeat it for several. Text makes a classifier"
    add("--target", action="append", required=True, metavar="COLUMN", help=summary)
    add("--features", **COLUMNS, help="use only these")
    add("--drop", **COLUMNS, help="use all but these")
    add("--text", **COLUMNS, help="read these as categories, whatever they look like")
    add = columns.add_mutually_exclusive_group().add_argument
    add("--group", metavar="COLUMN", help="hold out together the rows that share a value here")
    add("--time", metavar="COLUMN", help="tune by predicting later rows from earlier ones")

    add = parser.add_argument_group("model (what is not given is tuned)").add_argument
    add("--kernel", type=str.lower, choices=KERNELS, help="the kind of kernel")
    add("--gamma", type=_from_zero, help="the kernel's scale, on the standardised features")
    add("--alpha", type=_from_zero, help="the ridge penalty")
    add("--per-feature", action=BooleanOptionalAction, help="a scale for each feature")
    add("--n-centers", type=int, metavar="M", help="approximate with M centres, for large tables")
    add("--neighbors", type=int, metavar="K", help="predict each row from about K rows near it")
    add("--standardize", action=BooleanOptionalAction, help="centre and scale the features")
    add("--outliers", action=BooleanOptionalAction, help="leave out rows whose targets are wrong")
    add("--intercept", action=BooleanOptionalAction, help="fit a constant term (default: yes)")

    add = _add_reading(parser)
    add("--no-totals", dest="totals", action="store_false", help="no row sums the others")


def _add_predict(parser: ArgumentParser) -> None:
    add: Callable[..., object] = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a model saved by `cykrr fit` or from Python")
    add("table", type=Path, metavar="TABLE", help="the rows to predict; - is standard input")
    add("-o", "--output", type=Path, metavar="OUT.csv", help="default: standard output")
    add("--keep", **COLUMNS, help="copy these columns to the output")
    summary = "add the columns `lower` and `upper` (default coverage: 0.9)"
    add("--interval", type=_share, nargs="?", const=0.9, metavar="COVERAGE", help=summary)
    summary = "add a column for each of these quantiles of a new observation"
    add("--quantiles", type=_share, nargs="+", metavar="LEVEL", help=summary)
    _add_reading(parser)


def _add_reading(parser: ArgumentParser) -> Callable[..., object]:
    """Returns the function that adds an option to this group."""
    add = parser.add_argument_group("reading tables").add_argument
    add("--sep", type=_separator, help="one character, `tab` or `space` (default: detected)")
    add("--decimal", choices=[".", ","], metavar="MARK", help=". or , (default: detected)")
    add("--header", action=BooleanOptionalAction, help="the first row is names (default: detected)")
    add("--encoding", type=_encoding, default="utf-8", help="such as cp1252 (default: utf-8)")
    summary = "read this as a blank, like NA and null; a number matches by value"
    add("--missing", action="append", default=[], metavar="TEXT", help=summary)
    add("--no-comments", dest="comments", action="store_false", help="read # lines as rows")
    add("--day-first", action="store_const", const=True, help="01/02/2024 is in February")
    add("--month-first", dest="day_first", action="store_const", const=False, help="or in January")
    add("--sheet", metavar="NAME", help="of a workbook (default: the first that is visible)")
    return add


def _separator(text: str) -> str:
    sep = NAMED_SEPARATORS.get(text, text)
    if len(sep) != 1 or not sep.isascii() or sep in '"\r\n':
        raise ArgumentTypeError(f"{text!r} is no separator; give one such as ';', tab or space")
    return sep


def _encoding(name: str) -> str:
    try:
        "text".encode(name)
    except LookupError:
        raise ArgumentTypeError(f"{name!r} is unknown; try utf-8, utf-16 or cp1252") from None
    return name


def _picture(text: str) -> Path:
    if Path(text).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ArgumentTypeError(f"{text!r} must end in .png, .svg or .pdf")
    return Path(text)


def _from_zero(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise ArgumentTypeError(f"{text!r} is not a number of at least 0, such as 0.1 or 1e-3")


def _share(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a share between 0 and 1, such as 0.9")
    return float(text)
