"""Intervals for new observations."""

import math
from dataclasses import replace
from functools import partial
from numbers import Real

import numpy as np

from cykrr._data.validation import is_dask
from cykrr._fitted.calibration import calibration_of, thinness_of
from cykrr._fitted.prediction import for_each_batch
from cykrr._methods.state import State
from cykrr._runtime.run import Run
from cykrr._types import Array, Input, Output, Rows
lazy from cykrr._fitted.lazy import predict_lazily


def _check_count(state: State, count: int, coverage: float) -> None:
    """A conformal quantile is finite only if enough rows were held out."""
    needed = math.ceil(round(coverage / (1 - coverage), 6))
    if count < needed:
        kind = "training" if count == state.n_rows else "held-out"
        raise ValueError(
            f"coverage={coverage} needs at least {needed} {kind} rows, but the model has {count}. "
            "Add rows, or ask for less coverage."
        )


def _bounds(state: State, X: Input, run: Run, first_row: int = 0, *, coverage: float) -> Output:
    """Low and high, along a last axis."""
    calibration = calibration_of(state, run)
    quantile = calibration.quantile(coverage)
    thinness = thinness_of(state, calibration, run)

    def compute(rows: Rows) -> Array:
        centre = state.predict(rows, run)
        variance = thinness(state.space.encode(rows), run)
        half = quantile * calibration.scales(rows, centre, variance)
        return np.stack([centre - half, centre + half], axis=-1)

    flops, size = state.function.row_cost()
    return for_each_batch(state, X, compute, flops, size + 64 * len(quantile), run, first_row)


def predict_interval(state: State, X: Input, coverage: float, run: Run) -> tuple[Output, Output]:
    state.space.kernel._require("predict_interval")
    if not (isinstance(coverage, float | Real) and 0 < coverage < 1):
        raise ValueError(f"coverage must be between 0 and 1, such as 0.9, not {coverage!r}")
    if not is_dask(X):
        state.layout.queries(X, lazy=True)  # refuses a wrong X before any calibrating
    calibration = calibration_of(state, run)
    _check_count(state, len(calibration.scores), coverage)
    bounds = partial(_bounds, coverage=coverage)
    if is_dask(X):
        lazy = predict_lazily(bounds, replace(state, calibration=calibration), X, run)
        return lazy[..., 0], lazy[..., 1]
    both = bounds(state, X, run)
    return both.take(0, axis=-1), both.take(1, axis=-1)
