"""Figures and aligned tables, as the commands print them."""

import sys
from collections.abc import Sequence

from cykrr import metrics
from cykrr._data.frames import count
from cykrr._types import Array

SCORE_HEADINGS = ["", "RMSE", "accuracy within 10%"]
MAX_LINES = 100  # of one table
NAME_CHARS, CELL_CHARS, MESSAGE_CHARS = 60, 300, 2000


def shown(text: str, limit: int = NAME_CHARS) -> str:
    """A user's text, cut short, and with nothing in it that a terminal would act on."""
    text = text if len(text) <= limit else f"{text[: limit - 3]}..."
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def quote(text: str) -> str:
    return f"'{shown(text)}'"


def note(message: str, kind: str = "note") -> None:
    print(f"cykrr: {kind}: {shown(message, MESSAGE_CHARS)}", file=sys.stderr)


def figure(value: float) -> str:
    """Four decimals, or an exponent where those would show too few digits or too many."""
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e9 else f"{value:.3e}"


def scores(label: str, actual: Array, predicted: Array) -> list[str]:
    """A row to stand under `SCORE_HEADINGS`."""
    accuracy = metrics.accuracy(actual, predicted)
    return [label, figure(metrics.rmse(actual, predicted)), f"{accuracy:.4f}"]


def print_table(rows: Sequence[Sequence[str]], align: str, noun: str = "row") -> None:
    """Print indented columns; `align` has a "<" or ">" for each. A row tells of one `noun`."""
    n_more = len(rows) - MAX_LINES
    rows = [[shown(cell, CELL_CHARS) for cell in row] for row in rows[:MAX_LINES]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, align, widths, strict=True)
        print("".join(f"  {cell:{side}{width}}" for cell, side, width in cells).rstrip())
    if n_more > 0:
        print(f"  and {count(n_more, f'more {noun}')}")
