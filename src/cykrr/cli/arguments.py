"""The commands and their options."""

import math
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from contextlib import suppress
from pathlib import Path

KERNELS = ["rbf", "laplacian", "matern", "polynomial", "linear", "sigmoid", "cosine", "chi2"]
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
    add = parser.add_argument
    add("table", type=Path, metavar="TABLE", help="the training rows, as CSV or similar text")
    add("-o", "--output", type=Path, required=True, metavar="MODEL", help="where to save the model")
    add("--test", type=Path, metavar="TABLE", help="also score the model on this table")
    add(
        "--plot",
        type=_picture,
        metavar="FILE",
        help="draw the results to a .png, .svg or .pdf file",
    )

    add = parser.add_argument_group("columns, by name or zero-based position").add_argument
    add("--target", required=True, metavar="COLUMN", help="the column to predict")
    for option, summary in (("--features", "use only these"), ("--drop", "use all but these")):
        add(option, action="extend", nargs="+", default=[], metavar="COLUMN", help=summary)
    add("--group", metavar="COLUMN", help="hold out together the rows that share a value here")

    add = parser.add_argument_group("model (what is not given is tuned)").add_argument
    add("--kernel", type=str.lower, choices=KERNELS, help="default: the better of rbf, laplacian")
    add("--gamma", type=_from_zero, help="the kernel's scale, on the standardised features")
    add("--alpha", type=_from_zero, help="the ridge penalty")
    add("--per-feature", action="store_true", help="tune one scale for each feature")
    add("--n-centers", type=int, metavar="M", help="approximate with M centres, for large tables")
    add("--no-standardize", dest="standardize", action="store_false", help="keep features' units")
    add("--no-intercept", dest="intercept", action="store_false", help="fit no constant term")
    _add_reading(parser)


def _add_predict(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a model saved by `cykrr fit` or from Python")
    add("table", type=Path, metavar="TABLE", help="the rows to predict")
    add("-o", "--output", type=Path, metavar="OUT.csv", help="default: standard output")
    add(
        "--keep",
        action="extend",
        nargs="+",
        default=[],
        metavar="COLUMN",
        help="copy these columns to the output",
    )
    add(
        "--interval",
        type=_coverage,
        nargs="?",
        const=0.9,
        metavar="COVERAGE",
        help="add the columns `lower` and `upper` (default coverage: 0.9)",
    )
    _add_reading(parser)


def _add_reading(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading tables").add_argument
    add("--sep", type=_separator, help="one character, `tab` or `space` (default: detected)")
    add("--decimal", choices=[".", ","], metavar="MARK", help=". or , (default: detected)")
    add("--header", action=BooleanOptionalAction, help="the first row is names (default: detected)")
    add("--encoding", type=_encoding, default="utf-8", help="such as cp1252 (default: utf-8)")
    add(
        "--missing",
        action="append",
        default=[],
        metavar="TEXT",
        help="read this as a blank among numbers, like NA, NaN and null",
    )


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


def _coverage(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a share between 0 and 1, such as 0.9")
    return float(text)
