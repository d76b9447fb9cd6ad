"""The features that get a scale each, free of their units, and the warps that they may take."""

from typing import NamedTuple, Self

import numpy as np

from cykrr._data.warp import Warp
from cykrr._types import Array, Index

USUAL_GAP = 0.75  # the quantile of the gaps between two values that is a feature's spread
QUANTILES = np.linspace(0.005, 0.995, 65)  # on which a warp is made to resemble the rank
WARP_WIDTHS = np.array([0.03, 0.1, 0.3, 1])  # times the spread
LEAST_BEND = 0.04  # the gain in correlation with the rank that earns a warp


def spreads_of(X: Array) -> Array:
    """For each column of shuffled rows, a usual gap between two values that differ, or else 0.

    Unlike a deviation, it ignores outliers, and is 1 for an indicator however rare.
    """
    gaps = np.sort(np.abs(np.vstack([X - np.roll(X, lag, axis=0) for lag in (1, 2, 3)])), axis=0)
    equal = (gaps == 0).sum(axis=0)
    ranks = equal + (USUAL_GAP * (len(gaps) - 1 - equal)).astype(np.intp)
    return np.asarray(gaps[ranks.clip(0, len(gaps) - 1), np.arange(X.shape[1])])


def _correlations(curves: Array) -> Array:
    """With the rank, of values at the `QUANTILES` along the first axis."""
    centred, ranks = curves - curves.mean(axis=0), QUANTILES - QUANTILES.mean()
    sizes = np.linalg.norm(centred, axis=0) * np.linalg.norm(ranks)
    return np.asarray(np.einsum("q,q...->...", ranks, centred) / sizes)


def _full_warp(X: Array, columns: Index, spreads: Array) -> Warp | None:
    """For each of these columns that is far from even, the warp that is most like its rank."""
    values = np.sort(X, axis=0)[(QUANTILES * (len(X) - 1)).round().astype(np.intp)] / spreads
    has_many = np.flatnonzero(np.count_nonzero(np.diff(values, axis=0), axis=0) > 1)
    values = values[:, has_many]
    centres = values[:: len(values) // 8].repeat(len(WARP_WIDTHS), axis=0)
    widths = np.resize(WARP_WIDTHS, len(centres))
    likeness = _correlations(np.asinh((values[:, None] - centres) / widths[:, None]))
    bent = np.flatnonzero(likeness.max(axis=0) > _correlations(values) + LEAST_BEND)
    if not len(bent):
        return None
    best, chosen = likeness.argmax(axis=0)[bent], has_many[bent]
    centre, width = centres[best, bent] * spreads[chosen], widths[best] * spreads[chosen]
    heights = spreads[chosen] / spreads_of(np.asinh((X[:, chosen] - centre) / width))
    return Warp(columns[chosen], centre, width, heights, np.ones(len(bent)))


class Features(NamedTuple):
    """Some columns of the scaled rows, those with a warp first."""

    columns: Index
    origins: Array
    units: Array
    warp: Warp | None  # with shares of 1

    @classmethod
    def of(cls, X: Array, columns: Index, *, warps: bool) -> Self:
        """From some shuffled rows, in which each of these columns may or may not vary."""
        spreads = spreads_of(X[:, columns])
        spreads[spreads == 0] = spreads.max(initial=0) or 1
        warp = _full_warp(X[:, columns], columns, spreads) if warps else None
        order = np.argsort(~np.isin(columns, warp.columns if warp else ()), kind="stable")
        return cls(columns[order], np.median(X[:, columns[order]], axis=0), spreads[order], warp)

    @property
    def n_warps(self) -> int:
        return np.size(self.warp.columns) if self.warp else 0

    def table(self, X: Array) -> Array:
        """Their values in these scaled rows, and then how far each full warp moves them."""
        values = (X[:, self.columns] - self.origins) / self.units
        if self.warp is None:
            return np.ascontiguousarray(values)
        warped = self.warp(X)[:, self.columns[: self.n_warps]] / self.units[: self.n_warps]
        bends = warped - np.median(warped, axis=0) - values[:, : self.n_warps]
        return np.ascontiguousarray(np.hstack([values, bends]))
