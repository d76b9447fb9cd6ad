"""Leave-one-out predictions, standard deviations and intervals."""

import math
from collections.abc import Callable
from numbers import Real

import numpy as np

from cykrr._data.validation import as_queries
from cykrr._fitted.prediction import for_each_batch, predict, predict_rows
from cykrr._methods import refusals
from cykrr._methods.dual import alpha_groups
from cykrr._methods.posterior import HeldOut, Posterior, posterior
from cykrr._methods.state import State
from cykrr._runtime.run import Run
from cykrr._solvers.lu import LU
from cykrr._types import Array, Index, Input, Output, Rows
from cykrr.kernels import Function


def _held_out(state: State, found: Posterior, run: Run) -> HeldOut:
    if state.fit_intercept and refusals.training_rows(state).n_active < 2:
        raise ValueError("leave-one-out with an intercept needs at least 2 rows of positive weight")
    return found.held_out(run)


def loo_predict(state: State, run: Run) -> Output:
    data = refusals.training_rows(state)
    out, rows = np.array(data.y, order="C"), np.arange(len(data.y))[data.active, None]
    for alpha, targets in alpha_groups(state.alphas):
        columns = np.arange(out.shape[1])[targets]
        out[rows, columns] -= _held_out(state, posterior(state, alpha, targets, run), run).residuals
    if data.weights is not None and len(left_out := np.flatnonzero(data.weights == 0)):
        out[left_out] = predict_rows(state, data.X[left_out], run)
    return out[:, 0] if state.flat else out


def _widths(
    state: State, X: Input, noise: bool, multiplier: Callable[[Posterior], Array], run: Run
) -> Output:
    """multiplier · sqrt(variance + noise), for each row and target."""
    as_queries(X, state.data.X.shape[1], state.labels)  # refuse a wrong X before any factorising
    total: Output = 0

    def add_group(found: Posterior, targets: Index | slice) -> Output:
        # Cholesky failed. A built-in kernel that gets here is definite, and only rounding hid it.
        if isinstance(found.factor, LU) and isinstance(state.space.kernel, Function):
            raise ValueError(
                "a standard deviation or an interval needs a positive definite kernel, and this "
                "one's matrix is not. Use another kernel, or raise alpha if it is nearly 0."
            )
        factors = np.zeros(len(state.alphas))
        factors[targets] = multiplier(found)

        def compute(rows: Rows) -> Array:
            variance = found.variance(state.space.encode(rows), run) + noise * found.noise
            return np.outer(np.sqrt(variance), factors)

        size = found.factor.size
        return total + for_each_batch(state, X, compute, size**2, 8 * size, run)

    for alpha, targets in alpha_groups(state.alphas):
        total = add_group(posterior(state, alpha, targets, run), targets)
    return total


def predict_std(state: State, X: Input, noise: bool, run: Run) -> Output:
    refusals.check("predict_std", state.space.kernel)
    return _widths(state, X, bool(noise), lambda found: found.amplitude, run)


def predict_interval(state: State, X: Input, coverage: float, run: Run) -> tuple[Output, Output]:
    """Conformal, on leave-one-out residuals divided by their own standard deviations."""
    refusals.check("predict_interval", state.space.kernel)
    if not (isinstance(coverage, float | Real) and 0 < coverage < 1):
        raise ValueError(f"coverage must be between 0 and 1, such as 0.9, not {coverage!r}")
    n = refusals.training_rows(state).n_active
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
