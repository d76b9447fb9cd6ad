"""Leave-one-out predictions, standard deviations and intervals."""

import math
from collections.abc import Callable
from numbers import Real

import numpy as np

from cykrr._data.validation import as_matrix
from cykrr._fitted.prediction import for_each_batch, predict
from cykrr._methods.posterior import HeldOut, Posterior
from cykrr._methods.state import State, alpha_groups
from cykrr._operators.basis import finite
from cykrr._runtime.run import Run
from cykrr._solvers.lu import LU
from cykrr._types import Array, Index, Input, Output, Rows


def _held_out(state: State, found: Posterior, run: Run) -> HeldOut:
    if state.fit_intercept and state.n_rows < 2:
        raise ValueError("leave-one-out with an intercept needs at least 2 rows of positive weight")
    return found.held_out(run)


def loo_predict(state: State, run: Run) -> Array:
    data = state.require_training()
    out, rows = np.array(data.y, order="C"), np.arange(len(data.y))[data.active, None]
    for alpha, targets in alpha_groups(state.alphas):
        columns = np.arange(out.shape[1])[targets]
        out[rows, columns] -= _held_out(state, state.posterior(alpha, targets, run), run).residuals
    if data.weights is not None and len(left_out := np.flatnonzero(data.weights == 0)):
        out[left_out] = predict(state, data.X[left_out], run).reshape(len(left_out), -1)
    return out[:, 0] if state.layout.y_is_1d else out


def definite_posterior(state: State, alpha: float, targets: Index | slice, run: Run) -> Posterior:
    found = state.posterior(alpha, targets, run)
    # Cholesky failed. A built-in kernel that gets here is definite, and only rounding hid it.
    if isinstance(found.factor, LU) and not state.space.kernel._is_built_in:
        raise ValueError(
            "a variance needs a positive definite kernel, and this one's matrix is not. Use "
            "another kernel, or raise alpha if it is nearly 0."
        )
    return found


def _widths(
    state: State, X: Input, noise: bool, multiplier: Callable[[Posterior], Array], run: Run
) -> Array:
    """multiplier · sqrt(variance + noise), for each row and target."""
    table, single = state.layout.queries(X)  # refuses a wrong X before any factorising
    out = np.empty((table.shape[0], len(state.alphas)))

    def widths(found: Posterior) -> Array:
        def compute(rows: Rows) -> Array:
            variance = found.variance(state.space.encode(rows), run) + noise * found.noise
            return np.sqrt(variance)[:, None]

        size = found.factor.size
        return np.outer(
            for_each_batch(state, table, compute, size**2, 8 * size, run), multiplier(found)
        )

    for alpha, targets in alpha_groups(state.alphas):
        out[:, targets] = widths(definite_posterior(state, alpha, targets, run))
    return out[0 if single else slice(None), 0 if state.layout.y_is_1d else slice(None)]


def predict_std(state: State, X: Input, noise: bool, run: Run) -> Array:
    state.space.kernel._require("predict_std")
    return _widths(state, X, bool(noise), lambda found: found.amplitude, run)


def predict_covariance(state: State, X: Input, run: Run) -> Array:
    """Of the function: (rows, rows) or (rows, rows, targets)."""
    state.space.kernel._require("predict_std")
    table, _ = state.layout.queries(X)
    count, n_targets = table.shape[0], len(state.alphas)
    size = 8 * count * (4 * count + 2 * state.method.rank(state.require_training()))
    run.require(size, f"The covariance of {count:,} rows", "pass fewer rows")
    out = np.empty((count, count, n_targets))
    rows = state.space.encode(as_matrix(table, "X"))
    for alpha, targets in alpha_groups(state.alphas):
        found = definite_posterior(state, alpha, targets, run)
        covariance = finite(found.covariance_with(rows, run)(rows))
        covariance = (covariance + covariance.T) / 2
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0))
        out[:, :, targets] = covariance[:, :, None] * found.amplitude**2
    return out[:, :, 0] if state.layout.y_is_1d else out


def predict_interval(state: State, X: Input, coverage: float, run: Run) -> tuple[Output, Output]:
    """Conformal, on leave-one-out residuals divided by their own standard deviations."""
    state.space.kernel._require("predict_interval")
    if not (isinstance(coverage, float | Real) and 0 < coverage < 1):
        raise ValueError(f"coverage must be between 0 and 1, such as 0.9, not {coverage!r}")
    n = state.n_rows
    rank = max(1, math.ceil(round(coverage * (n + 1), 9)))
    if rank > n:
        raise ValueError(
            f"coverage={coverage} needs at least {math.ceil(round(coverage / (1 - coverage), 6))} "
            f"training rows, but the model has {n}. Add rows, or ask for less coverage."
        )

    def quantile(found: Posterior) -> Array:
        residuals, variance = _held_out(state, found, run)
        scores = np.abs(residuals) / np.sqrt(variance + found.noise)[:, None]
        return np.array(np.partition(scores, rank - 1, axis=0)[rank - 1])

    centre, half = predict(state, X, run), _widths(state, X, True, quantile, run)
    return centre - half, centre + half
