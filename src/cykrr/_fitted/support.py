"""Rows that lie off the data in one feature: between a grid's levels, or past the last date.

No held-out row was ever so far off, so the scores say nothing of them. Their error is measured when
the first one comes, by holding out whole slabs of that feature.
"""

import warnings
from pathlib import Path

import numpy as np
lazy from scipy.special import stdtrit

from cykrr._data.scaling import binary_units
from cykrr._data.validation import dense
from cykrr._fitted.calibration import MOST_FEATURES
from cykrr._fitted.holdout import fold_residuals, refit
from cykrr._methods.state import State
from cykrr._runtime.run import Run
from cykrr._types import Array, Index, Rows

SAMPLE_ROWS = 512  # of the fit from which slabs are held out
SLABS = 12  # of equal width, over a feature's range
ALIASING = 5  # a few levels that do not predict each other may hide swings this much larger
FALSE_ALARMS = 0.01  # a bound on the chance of a warning, for rows from the training source


def _distances(values: Array, known: Array) -> Array:
    """To the nearest of the sorted `known`."""
    after = known.searchsorted(values)
    return np.asarray(np.abs(known.take([after - 1, after], mode="clip") - values).min(axis=0))


def _slab_errors(sample: State, feature: int, run: Run) -> tuple[Array, Array, int]:
    """What holding out a slab adds to the error, and how far off its rows then are.

    Each is given for the inner slabs, and then for the two outer ones. Last is the count of inner.
    """
    data = sample.require_training()
    values, unit = data.X[data.active, feature], binary_units(data.y[data.active])
    slabs = np.rint((values - values.min()) / (np.ptp(values) or 1) * SLABS)
    if not slabs.any():
        return np.zeros((2, 1)), np.ones(2), 1
    together, alone = (
        fold_residuals(sample, folds, run) / unit for folds in (slabs, np.arange(len(slabs)))
    )
    distances = np.empty_like(values)
    for slab in np.unique(slabs):
        distances[slabs == slab] = _distances(values[slabs == slab], np.sort(values[slabs != slab]))
    outer, freedom = slabs % SLABS == 0, max(len(np.unique(slabs)) - 2, 1)
    kinds = ~outer | outer.all(), outer
    added = np.array([np.mean(together[rows] ** 2 - alone[rows] ** 2, axis=0) for rows in kinds])
    unexplained = added / (np.var(data.y[data.active] / unit, axis=0) + np.finfo(float).eps)
    errors = np.sqrt(added.clip(0)) * (1 + ALIASING * unexplained.clip(0, 1) / freedom)
    return unit * errors, np.array([distances[rows].mean() for rows in kinds]), freedom


class Support:
    """The values that each feature had in training, and the farthest that one lay from another."""

    def __init__(self, state: State) -> None:
        self._known: list[tuple[Array, float]] = []
        self._errors: dict[int, tuple[Array, Array, int]] = {}
        self._sample: State | None = None
        data = state.training
        if data and isinstance(data.X, np.ndarray) and data.X.shape[1] <= MOST_FEATURES:
            for column in data.X.T:
                gaps = np.diff(values := np.sort(column[data.active]))
                reach = np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]]).max()
                self._known.append((np.unique(values), reach))

    def spreads(self, state: State, X: Rows, levels: Array, run: Run) -> tuple[Array, Index]:
        """(rows, targets, levels) least distances from the median, and a count for each feature.

        That is of the rows beyond its range.
        """
        spreads = np.zeros((X.shape[0], len(state.alphas), len(levels)))
        counts = np.zeros(len(self._known), np.intp)
        # Without the rows in its file, a loaded model's widths would differ.
        is_measured = state.slopes is None and not (state.method.n_centers or state.centred)
        for feature, (known, reach) in enumerate(self._known):
            values = dense(X[:, feature : feature + 1])[:, 0]
            distances = np.maximum(_distances(values, known) - reach, 0)
            outside = (values < known[0]) | (values > known[-1])
            counts[feature] = np.count_nonzero(distances[outside])
            # Where single rows lay a whole slab off, slabs show nothing that the scores do not.
            distances *= max(1 - reach * SLABS / (np.ptp(known) or 1), 0)
            if is_measured and distances.any():
                errors, gaps, freedom = self._measured(state, feature, run)
                kinds = outside.astype(int)
                ratios = distances / gaps[kinds]  # past 1, errors grow as a random walk's
                errors = errors[kinds] * np.minimum(ratios, np.sqrt(ratios))[:, None]
                spreads = np.maximum(spreads, errors[..., None] * np.abs(stdtrit(freedom, levels)))
        return spreads, counts

    def _measured(self, state: State, feature: int, run: Run) -> tuple[Array, Array, int]:
        if self._sample is None:
            rows = np.flatnonzero(state.require_training().row_weights)
            self._sample = refit(
                state, np.random.default_rng(0).permutation(rows)[SAMPLE_ROWS:], run
            )
        if feature not in self._errors:
            self._errors[feature] = _slab_errors(self._sample, feature, run)
        return self._errors[feature]


def warn_if_outside(state: State, outside: Index, count: int, independent: float) -> None:
    """Of m rows from the same source, k pass the largest of n with odds under (m / (m + n))ᵏ."""
    if not outside.any():
        return
    feature = int(outside.argmax())
    if 2 * len(outside) * (count / (count + independent)) ** outside[feature] < FALSE_ALARMS:
        labels = state.layout.labels
        name = f"column {labels[feature]!r}" if labels else f"feature {feature}"
        warnings.warn(
            f"{outside[feature]:,} of these {count:,} rows lie outside the training data's range "
            f"of {name}, so their intervals are an extrapolation and may cover less than they "
            "should. Add training rows like them.",
            skip_file_prefixes=(str(Path(__file__).parents[1]),),
        )
