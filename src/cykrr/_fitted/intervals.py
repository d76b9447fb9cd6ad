"""Quantiles of new observations, and the intervals between two of them."""

import math
import reprlib
from dataclasses import replace
from functools import partial
from numbers import Real

import numpy as np

from cykrr._data.power import Power
from cykrr._data.validation import as_floats, is_dask
from cykrr._fitted.calibration import calibration_of
from cykrr._fitted.prediction import for_each_batch
from cykrr._fitted.support import Support, warn_if_outside
from cykrr._fitted.variance import FunctionVariance, Leverage
from cykrr._methods.state import State
from cykrr._runtime.run import Run
from cykrr._types import Array, Input, Output, Rows
lazy from cykrr._fitted.lazy import predict_lazily


def _check_count(state: State, count: int, levels: Array) -> None:
    """A conformal quantile is finite only if enough rows were held out."""
    coverage = np.abs(2 * levels - 1).max()
    needed = math.ceil(round(coverage / (1 - coverage), 6))
    if count < needed:
        kind = "training" if count == state.n_rows else "held-out"
        raise ValueError(
            f"coverage={coverage:.9g} needs at least {needed} {kind} rows, but the model has "
            f"{count}. Add rows, or ask for less coverage or for quantiles nearer 0.5."
        )


def _untransformed(power: Power, quantiles: Array, centre: Array, levels: Array) -> Array:
    """Past its `most`, a power is straightened. The upper quantiles allow that it bends on."""
    excess = np.maximum(power.quantile(centre) - power.most, 0) * np.less(power.exponent, 1)
    found = power.quantile(quantiles.mT) + excess[:, None] * np.maximum(2 * levels - 1, 0)[:, None]
    return np.asarray(np.minimum(found, power.ceiling)).mT


def _quantiles(state: State, X: Input, run: Run, first_row: int = 0, *, levels: Array) -> Output:
    calibration, cache = calibration_of(state, run), state.cache
    if "variance" not in cache:
        leverage = Leverage(calibration.mean, calibration.whitening)
        cache["variance"] = FunctionVariance(state, leverage, float(calibration.weight), run)
    if "support" not in cache:
        cache["support"] = Support(state)
    scores = calibration.quantiles(np.append(0.5, levels))
    median, steps = scores[:, :1], np.abs(scores[:, 1:] - scores[:, :1])
    outside = []

    def compute(rows: Rows) -> Array:
        centre = state.latent(rows, run)
        variance = cache["variance"](state.space.encode(rows), run)
        scales = calibration.scales(rows, centre, variance)[..., None]
        least, counts = cache["support"].spreads(state, rows, levels, run)
        outside.append(counts)
        spreads = np.sign(levels - 0.5) * np.maximum(scales * steps, least)
        found: Array = centre[..., None] + scales * median + spreads
        return _untransformed(state.transform, found, centre, levels) if state.transform else found

    table, single = state.layout.queries(X, lazy=True)
    flops, size = state.function.row_cost()
    found = for_each_batch(state, table, compute, flops, size + 48 * steps.size, run, first_row)
    if len(found):
        independent = state.n_rows / calibration.dependence.max()
        warn_if_outside(state, np.sum(outside, axis=0), len(found), independent)
    return found[0] if single else found


def predict_quantiles(state: State, X: Input, quantiles: Input, run: Run) -> Output:
    state.space.kernel._require("predict_interval")
    levels = as_floats(np.asarray(quantiles), "quantiles")
    if levels.ndim != 1 or not levels.size or not np.all(np.abs(2 * levels - 1) < 1):
        raise ValueError(
            "quantiles must be a list of numbers between 0 and 1, such as [0.05, 0.5, 0.95], "
            f"not {reprlib.repr(quantiles)}"
        )
    if not is_dask(X):
        state.layout.queries(X, lazy=True)  # refuses a wrong X before any calibrating
    calibration = calibration_of(state, run)
    _check_count(state, len(calibration.scores), levels)
    compute = partial(_quantiles, levels=levels)
    if is_dask(X):
        return predict_lazily(compute, replace(state, calibration=calibration), X, run)
    return compute(state, X, run)


def levels_for(coverage: float) -> Array:
    """The quantiles that bound an interval."""
    if not (isinstance(coverage, float | Real) and 0 < coverage < 1):
        raise ValueError(f"coverage must be between 0 and 1, such as 0.9, not {coverage!r}")
    return (1 + np.array([-1, 1]) * float(coverage)) / 2
