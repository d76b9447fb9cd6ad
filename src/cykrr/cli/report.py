"""Figures and aligned tables, as the commands print them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cykrr import metrics

SCORE_HEADINGS = ["", "RMSE", "accuracy within 10%"]


def figure(value: float) -> str:
    """Four decimals, or an exponent where those would show too few digits or too many."""
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e9 else f"{value:.3e}"


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def scores(label: str, actual: NDArray[np.float64], predicted: NDArray[np.float64]) -> list[str]:
    """A row to stand under `SCORE_HEADINGS`."""
    accuracy = metrics.accuracy(actual, predicted)
    return [label, figure(metrics.rmse(actual, predicted)), f"{accuracy:.4f}"]


def print_table(rows: Sequence[Sequence[str]], align: str) -> None:
    """Print indented columns; `align` has a "<" or ">" for each."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, align, widths, strict=True)
        print("".join(f"  {cell:{side}{width}}" for cell, side, width in cells).rstrip())
