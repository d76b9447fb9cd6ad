"""Many alphas for one kernel and one set of centres, for little more than the price of one."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import eigh

from .._matmul import matmul
from .._posterior import LEAST_SLACK
from .._run import Run
from .._scaling import column_means
from .._state import Space
from .._types import Array, Rows
from .._validation import Data
from .equations import Equations
from .features import Features
from .source import read_source
from .survey import Survey, choose_centres


class AlphaPath:
    """The Nyström fits to `data` for each of `alphas`, every one applied to all the targets.

        path = AlphaPath(space, data, alphas, n_centers, fit_intercept, run)
        path.predict(X, run)        # (alphas, rows of X, targets); X checked, in the caller's units
        path.leave_one_out(run)     # held-out and fitted values, each (alphas, rows, targets)

    The centres are those that `KRRModel` draws from the same rows and seed. For a fold, pass its
    training rows as `data`, or give its test rows a weight of 0. An alpha that cannot be solved
    gives NaN.

    With G = Φᵀ W Φ, the penalty P and a middling alpha a, one basis V makes Vᵀ (G + a P) V = I and
    Vᵀ P V = D diagonal. Then (G + alpha P)⁻¹ = V (I + (alpha - a) D)⁻¹ Vᵀ.
    """

    def __init__(
        self, space: Space, data: Data, alphas: Array, n_centers: int, intercept: bool, run: Run
    ) -> None:
        source = read_source(data.X, data.y, data.weights)
        centres = choose_centres(source, Survey.of(source, False, run), n_centers, run)
        run.require(64 * len(centres.y) ** 2, f"Tuning with {n_centers:,} centres", "use fewer")
        self._space, self._data = space, data
        self._features = features = Features.of(space, centres.X, intercept, run)
        self._offset = column_means(data.y, data.weights) * intercept
        equations = Equations.of(source, features, self._offset, run)

        G, P = equations.left, np.diag(features.ridge(1))
        floor = 1e-10 * G.diagonal()[intercept:].max() or 1  # G + a P must have a factor
        middle = np.sqrt(max(alphas.min(), floor) * max(alphas.max(), floor))
        D, self._V = eigh(P, G + middle * P, overwrite_a=True, overwrite_b=True)
        shrunk = 1 + np.outer(D, alphas - middle)
        solvable = shrunk.min(axis=0) > 100 * np.finfo(float).eps
        self._inverse = 1 / np.where(solvable, shrunk, np.nan)  # (features, alphas)
        right = matmul(self._V.T, equations.right, run)
        scaled = self._inverse[:, :, None] * right[:, None]
        self._theta = matmul(self._V, scaled.reshape(features.size, -1), run)

    def _batches(self, X: Rows, flops: float, run: Run) -> Iterator[tuple[slice, Array]]:
        """k(x) for batches of rows, on each entry of which these flops will be spent."""
        columns, size = self._features.columns, self._features.size
        temporary = 2 * self._features.row_cost()[1] + 24 * (self._theta.shape[1] + X.shape[1])
        for part in run.batches(
            X.shape[0], size * (columns.basis.flops + flops), temporary, "rows"
        ):
            yield part, columns.of(self._space.encode(X[part]), run)

    def _by_alpha(self, values: Array) -> Array:
        return values.reshape(len(values), -1, len(self._offset)).transpose(1, 0, 2) + self._offset

    def _empty(self, X: Rows) -> Array:
        return np.empty((self._inverse.shape[1], X.shape[0], len(self._offset)))

    def predict(self, X: Rows, run: Run) -> Array:
        out, coefficients = self._empty(X), self._features.coefficients(self._theta)
        for part, K in self._batches(X, 2 * coefficients.shape[1], run):
            out[:, part] = self._by_alpha(matmul(K, coefficients, run))
        return out

    def leave_one_out(self, run: Run) -> tuple[Array, Array]:
        """Each row's prediction from the others, with the centres held fixed; and from all."""
        X, y, weights = self._data.X, self._data.y, self._data.weights
        held_out, fitted = self._empty(X), self._empty(X)
        for part, K in self._batches(X, 3 * self._features.size + 2 * self._theta.shape[1], run):
            block = self._features.whiten(K, run)
            fitted[:, part] = self._by_alpha(matmul(block, self._theta, run))
            block = matmul(block, self._V, run)
            variance = matmul(np.square(block, out=block), self._inverse, run).T
            slack = 1 - variance * (1 if weights is None else weights[part])
            slack[slack < LEAST_SLACK] = np.nan
            held_out[:, part] = y[part] - (y[part] - fitted[:, part]) / slack[..., None]
        return held_out, fitted
