"""Leave-one-out predictions, and the Gaussian process's deviations and covariances."""

import numpy as np

from cykrr._data.validation import as_matrix
from cykrr._fitted.prediction import for_each_batch, predict
from cykrr._methods.posterior import Posterior
from cykrr._methods.state import State
from cykrr._operators.basis import finite, row_bytes
from cykrr._runtime.run import Run
from cykrr._solvers.lu import LU
from cykrr._types import Array, Index, Input, Rows


def loo_predict(state: State, run: Run) -> Array:
    data = state.require_training()
    if state.fit_intercept and state.n_rows < 2:
        raise ValueError("leave-one-out with an intercept needs at least 2 rows of positive weight")
    out, rows = np.array(data.y, order="C"), np.arange(len(data.y))[data.active, None]
    for alpha, targets in state.groups():
        columns = np.arange(out.shape[1])[targets]
        out[rows, columns] -= state.posterior(alpha, targets, run).held_out(run)
    if data.weights is not None and len(left_out := np.flatnonzero(data.weights == 0)):
        for part in run.batches(len(left_out), 0, row_bytes(data.X), "leave-one-out"):
            some = left_out[part]
            out[some] = predict(state, data.X[some], run).reshape(len(some), -1)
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


def predict_std(state: State, X: Input, noise: bool, run: Run) -> Array:
    state.space.kernel._require("predict_std")
    table, single = state.layout.queries(X, lazy=True)  # refuses a wrong X before any factorising
    out = np.empty((table.shape[0], len(state.alphas)))

    def deviations(found: Posterior) -> Array:
        def compute(rows: Rows) -> Array:
            variance = found.variance(state.space.encode(rows), run) + bool(noise) * found.noise
            return np.sqrt(variance)[:, None]

        size = found.factor.size
        roots = for_each_batch(state, table, compute, size**2, 8 * size, run)
        return np.outer(roots, found.amplitude)

    for alpha, targets in state.groups():
        out[:, targets] = deviations(definite_posterior(state, alpha, targets, run))
    return out[0 if single else slice(None), 0 if state.layout.y_is_1d else slice(None)]


def predict_covariance(state: State, X: Input, run: Run) -> Array:
    """Of the function: (rows, rows) or (rows, rows, targets)."""
    state.space.kernel._require("predict_std")
    table, _ = state.layout.queries(X)
    count, n_targets = table.shape[0], len(state.alphas)
    size = (
        8
        * count
        * (4 * count + 3 * state.method.rank(state.require_training()) + 4 * table.shape[1])
    )
    run.require(size, f"The covariance of {count:,} rows", "pass fewer rows")
    out = np.empty((count, count, n_targets))
    rows = state.space.encode(as_matrix(table, "X"))
    for alpha, targets in state.groups():
        found = definite_posterior(state, alpha, targets, run)
        covariance = finite(found.covariance_with(rows, run)(rows))
        covariance = (covariance + covariance.T) / 2
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0))
        for target, amplitude in zip(np.arange(n_targets)[targets], found.amplitude, strict=True):
            np.multiply(covariance, amplitude**2, out=out[:, :, target])
    return out[:, :, 0] if state.layout.y_is_1d else out
