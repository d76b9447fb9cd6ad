"""The `cykrr` command: a thin layer that turns files into tables and results into text.

A file flows through `formats` or `workbook` (to text), `records` (lines to cells), `layout`
(separator and header) and `table` (batches of rows). What a cell means is for the encoder to say.
Each command is a module with a `run` function, imported only when it is asked for.
"""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from cykrr._data.columns import StrayWarning
from cykrr.cli.arguments import build_parser
from cykrr.cli.report import note
from cykrr.errors import KRRFitError

EXTRA_OF_MODULE = {"pyarrow": "cli", "openpyxl": "cli", "matplotlib": "plot"}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    args = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a column's name may not suit the terminal
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(action="ignore", category=StrayWarning):  # the report has them
            warnings.showwarning = lambda message, *_, **__: note(str(message), "warning")
            import_module(f"cykrr.cli.{args.command}").run(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `cykrr predict ... | head`; keep the flush at exit quiet too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if extra := EXTRA_OF_MODULE.get(package):
            return _fail(f'this needs {package}; in the checkout, run: pip install ".[{extra}]"')
        return _fail(f"this needs the module {error.name}, which this Python lacks")
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (KRRFitError, ValueError, MemoryError) as error:
        return _fail(
            str(error).replace("n_centers", "--n-centers").replace("n_neighbors", "--neighbors")
        )
    return 0


def _fail(message: str) -> int:
    note(message, "error")
    return 1
