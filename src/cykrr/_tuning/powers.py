"""The powers of the targets that a search tries, and how their predictions become means."""

from copy import replace

import numpy as np
from numpy.typing import NDArray

from cykrr._data.power import Power
from cykrr._data.scaling import column_means, column_moments
from cykrr._types import Array

# For each exponent, the lead that it needs, in rows' worth of error. Parameters overfit the largest
# of plain skewed targets, so a tie goes to the square root. Very few rows count as this many more.
MARGINS = {1: 45, 0.5: 0, 0: 10}
MARGIN_ROWS = 100
LEAST_SKEW = 0.3  # below it, no power was ever clearly better
SHIFT = 0.05  # of the mean: the least that the logarithm is taken of
PILE = 0.02  # the share of rows at an end of their range that makes it a limit


def _is_pile(y: Array, end: Array) -> NDArray[np.bool_]:
    """Whether rows gather at this end, and not merely because they take few values."""
    counts = (y == end).sum(axis=0)
    distinct = 1 + np.count_nonzero(np.diff(np.sort(y, axis=0), axis=0), axis=0)
    return np.asarray(
        (counts > max(1, PILE * len(y))) & ((end == 0) | (counts > 5 * len(y) / distinct))
    )


def powers(y: Array, weights: Array) -> list[Power | None]:
    """The plainest first. Only targets that are skewed, and never negative, are bent."""
    least, most = y.min(axis=0), y.max(axis=0)
    floor = np.where(_is_pile(y, least) & (least < most), least, -np.inf)
    ceiling = np.where(_is_pile(y, most) & (most != 0) & (least < most), most, np.inf)
    has_limits = (np.isfinite(floor) | np.isfinite(ceiling)).any()
    found = [Power(1, floor=floor, ceiling=ceiling) if has_limits else None]
    mean, deviation = column_moments(y, weights)
    skew = column_means(((y - mean) / np.where(deviation > 0, deviation, 1)) ** 3, weights)
    if (is_bent := (least >= 0) & (skew > LEAST_SKEW)).any():
        shift = is_bent * np.maximum(SHIFT * mean - least, 0)
        floor = np.where(is_bent, np.maximum(floor, 0), floor)
        exponents = (np.where(is_bent, each, 1) for each in MARGINS if each < 1)
        found += [Power(each, shift, least, most, 1, floor, ceiling) for each in exponents]
    return found


def unbiased(power: Power, held: Array, y: Array, weights: Array) -> Power:
    """With the factor that gives these held-out predictions of the power the mean of y."""
    is_bent, shift = np.less(power.exponent, 1), np.asarray(power.shift)
    if not (is_bent.any() and np.isfinite(held).all()):
        return power
    wanted, found = (column_means(each, weights) + shift for each in (y, power.quantile(held)))
    return replace(power, factor=np.divide(wanted, found, out=np.ones_like(found), where=is_bent))
