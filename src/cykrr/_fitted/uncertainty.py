"""Leave-one-out predictions, and the Gaussian process's deviations, covariances and draws."""

from collections.abc import Iterator
from numbers import Integral

import numpy as np
from scipy.linalg import eigh

from cykrr._data.validation import as_matrix
from cykrr._fitted.prediction import for_each_batch, latents
from cykrr._methods.posterior import Posterior
from cykrr._methods.state import State
from cykrr._operators.basis import finite, row_bytes
from cykrr._operators.matmul import matmul
from cykrr._runtime.run import Run
from cykrr._solvers.lu import LU
from cykrr._types import Array, Index, Input, Rows, Seed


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
            out[some] = latents(state, data.X[some], run)
    return state.mean(out)[:, 0 if state.layout.y_is_1d else slice(None)]


def definite_posterior(state: State, alpha: float, targets: Index | slice, run: Run) -> Posterior:
    found = state.posterior(alpha, targets, run)
    # Cholesky failed. A built-in kernel that gets here is definite, and only rounding hid it.
    if not state.space.kernel._is_built_in and isinstance(found.factor, LU):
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

        roots = for_each_batch(state, table, compute, *found.row_cost(), run)
        return np.outer(roots, found.amplitude)

    for alpha, targets in state.groups():
        out[:, targets] = deviations(definite_posterior(state, alpha, targets, run))
    if state.transform:
        out *= state.transform.slope(latents(state, table, run))
    return out[0 if single else slice(None), 0 if state.layout.y_is_1d else slice(None)]


def _covariances(state: State, table: Input, run: Run) -> Iterator[tuple[Index, Array, Array]]:
    """Each group's targets, their amplitudes, and the relative covariance of the function."""
    if state.method.n_neighbors:
        raise ValueError(
            "return_cov and sample_y need one fit for all rows, and with n_neighbors each "
            "neighbourhood has its own. Use return_std, or fit with n_neighbors=None."
        )
    count, rank = table.shape[0], state.method.rank(state.require_training())
    size = 8 * count * (4 * count + 3 * rank + 4 * table.shape[1])
    run.require(size, f"The covariance of {count:,} rows", "pass fewer rows")
    rows = state.space.encode(as_matrix(table, "X"))
    for alpha, targets in state.groups():
        found = definite_posterior(state, alpha, targets, run)
        covariance = finite(found.covariance_with(rows, run)(rows))
        covariance = (covariance + covariance.T) / 2
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0))
        yield np.arange(len(state.alphas))[targets], found.amplitude, covariance


def predict_covariance(state: State, X: Input, run: Run) -> Array:
    """Of the function: (rows, rows) or (rows, rows, targets)."""
    state.space.kernel._require("predict_std")
    table, _ = state.layout.queries(X)
    out = np.empty((table.shape[0], table.shape[0], len(state.alphas)))
    for targets, amplitudes, covariance in _covariances(state, table, run):
        for target, amplitude in zip(targets, amplitudes, strict=True):
            np.multiply(covariance, amplitude**2, out=out[:, :, target])
    if state.transform:
        slopes = state.transform.slope(latents(state, table, run))
        out *= slopes[:, None] * slopes
    return out[:, :, 0] if state.layout.y_is_1d else out


def sample_y(state: State, X: Input, n_samples: int, seed: Seed, run: Run) -> Array:
    """By the covariance's symmetric root, which a singular one has too."""
    state.space.kernel._require("predict_std")
    if not (isinstance(n_samples, Integral) and n_samples > 0):
        raise ValueError(f"n_samples must be a positive integer, not {n_samples!r}")
    table, single = state.layout.queries(X)
    draws = np.random.default_rng(seed).normal(size=(len(state.alphas), table.shape[0], n_samples))
    for targets, amplitudes, covariance in _covariances(state, table, run):
        run.threads(len(covariance) ** 3)  # holds LAPACK to one thread
        values, vectors = eigh(covariance, overwrite_a=True, check_finite=False)
        root = matmul(vectors * np.sqrt(np.maximum(values, 0)), vectors.T, run)
        for target, amplitude in zip(targets, amplitudes, strict=True):
            draws[target] = amplitude * matmul(root, draws[target], run)
    draws = draws.T + latents(state, table, run)
    draws = np.moveaxis(state.transform.quantile(draws) if state.transform else draws, 0, -1)
    return draws[0 if single else slice(None), 0 if state.layout.y_is_1d else slice(None)]
