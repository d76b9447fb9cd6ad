"""Residuals for many alphas from one `Band`: of the kernel matrix, or of the features' products.

Rows are multiplied by the roots of their weights, so that every ridge is alpha I. The algebra is
that of `_posterior`. An alpha at which rounding could matter gets NaN, and is left to the model.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from cykrr._data.scaling import column_means
from cykrr._data.validation import dense
from cykrr._methods import nystrom
from cykrr._methods.dual import active_targets
from cykrr._methods.linear import Design
from cykrr._methods.nystrom.equations import Equations
from cykrr._methods.nystrom.features import Features
from cykrr._methods.state import Space
from cykrr._operators.basis import finite
from cykrr._operators.matmul import matmul
from cykrr._solvers.acceptance import EPS, HARMLESS
from cykrr._tuning.band import Band, hold_out, product
from cykrr._tuning.folds import Folds, Validation
from cykrr._tuning.trial import Residuals, Trial
from cykrr._types import Array, Index, Rows
from cykrr.kernels import Linear

LEAST_SLACK = 1e-7  # a smaller 1 - leverage has lost half of its digits


class Sweep(ABC):
    _encode: Callable[[Rows], Rows]

    def __init__(self, trial: Trial) -> None:
        self._trial, self._run = trial, trial.run
        self._intercept = bool(trial.options.fit_intercept)
        y, weights = trial.trained
        self._roots = np.sqrt(weights)
        self._mean = column_means(y.T, weights)[:, None] if self._intercept else 0.0
        self._y = (y - self._mean) * self._roots

    @abstractmethod
    def residuals(self, alphas: Array) -> Residuals: ...

    @abstractmethod
    def _times(self, X: Rows, columns: Array) -> Array:
        """The values at encoded rows of the functions that have these columns of coefficients."""

    def _predict(self, X: Rows, stack: Array, active: Index | slice = slice(None)) -> Array:
        """`_times` for the caller's X, and each vector of an (alphas, targets, size) stack."""
        columns = stack.reshape(-1, stack.shape[2]).T
        batches = self._trial.batches(X, active, 16 * len(columns))
        values = np.hstack([self._times(self._encode(rows), columns).T for rows in batches])
        return values.reshape(*stack.shape[:2], -1)

    def _unweighted(self, held: Array) -> Array:
        if self._trial.data.weights is not None:
            held /= self._roots[self._trial.positions]
        return held


class KernelSweep(Sweep):
    """From K. With u = A⁻¹ 1 and s = Σu, an intercept takes q = u / √s out of A⁻¹."""

    def __init__(self, space: Space, trial: Trial) -> None:
        super().__init__(trial)
        data, run = trial.compact.data, trial.run
        if isinstance(space.kernel, Linear):
            design = Design(space, data, self._intercept)
            self._basis, self._encode = design.basis(), lambda X: design.lifted(space.encode(X))
        else:
            self._basis, self._encode = space.basis(data), space.encode
        K = self._basis.square(run)
        if data.weights is not None:
            K *= self._roots
            K *= self._roots[:, None]
        self._band = Band(finite(K).T, run)
        right = np.vstack([self._y, self._roots]) if self._intercept else self._y
        self._right = self._band.rotated(right.T, run)
        # Larger coefficients cancel in a prediction by more than is harmless.
        self._largest = HARMLESS / EPS * self._roots.min() * active_targets(data).spread

    def _times(self, X: Rows, columns: Array) -> Array:
        out = np.zeros((X.shape[0], columns.shape[1]))
        self._basis.add_product(X, columns, out, self._run)
        return out

    def residuals(self, alphas: Array) -> Residuals:
        trial, plan, run, band = self._trial, self._trial.scored, self._run, self._band
        factors, solved, sound = band.solve(alphas, self._right, run)
        c, q, offset = product(band.Q, solved, run), np.zeros((len(alphas), len(band.Q))), 0.0
        if self._intercept:
            sums = np.einsum("atn,n->at", c, self._roots)[..., None]
            u, shift = c[:, -1:], sums[:, :-1] / sums[:, -1:]
            c, q, offset = (
                c[:, :-1] - shift * u,
                (u / np.sqrt(sums[:, -1:]))[:, 0],
                self._mean + shift,
            )
        sound &= (band.norm * np.maximum(c.max(axis=2), -c.min(axis=2)) <= self._largest).all(
            axis=1
        )
        if isinstance(plan, Validation):
            held = trial.held[0] - offset - self._predict(plan.X, c * self._roots)
        else:
            held = self._unweighted(hold_out(band.Q, trial.positions, plan, factors, c, q, 0, run))
        held[~sound] = np.nan
        c *= alphas[:, None, None] / self._roots
        return Residuals(c, held)


class FeatureSweep(Sweep):
    """From Φᵀ Φ, for ridge regression on features Φ that an intercept has centred."""

    def _reduce(self, gram: Array, right: Array) -> None:
        trial = self._trial
        self._band = band = Band(gram, trial.run)
        self._right = band.rotated(right, trial.run)
        if isinstance(trial.scored, Folds):
            self._U = np.empty((len(self._roots), len(gram)), order="F")  # Φ Q
            rows = np.arange(len(trial.data.y))[trial.data.active]
            size = 48 * len(gram) + 24 * trial.data.X.shape[1]
            for part in trial.run.batches(len(rows), 4 * gram.size, size, "features"):
                block = self._features(self._encode(trial.rows(rows[part])))
                self._U[part] = matmul(block, band.Q, trial.run) * self._roots[part, None]

    @abstractmethod
    def _features(self, X: Rows) -> Array: ...

    def _coefficients(self, slopes: Array) -> Array:
        """What `_times` takes, for an (alphas, targets, features) stack."""
        return slopes

    def residuals(self, alphas: Array) -> Residuals:
        trial, plan, run = self._trial, self._trial.scored, self._run
        factors, solved, sound = self._band.solve(alphas, self._right, run)
        if isinstance(plan, Validation):
            stack = self._coefficients(product(self._band.Q, solved, run))
            held = trial.held[0] - self._mean - self._predict(plan.X, stack)
            fitted = self._predict(trial.data.X, stack, trial.data.active)
            trained = trial.trained[0] - self._mean - fitted
        else:
            trained = self._y - product(self._U, solved, run)
            q = np.tile(
                self._roots * self._intercept / np.hypot.reduce(self._roots), (len(sound), 1)
            )
            held = hold_out(self._U, trial.positions, plan, factors, trained, q, LEAST_SLACK, run)
            held, trained = self._unweighted(held), trained / self._roots
        held[~sound] = np.nan
        return Residuals(trained, held)


class LinearSweep(FeatureSweep):
    def __init__(self, space: Space, trial: Trial) -> None:
        super().__init__(trial)
        self._design = design = Design(space, trial.compact.data, self._intercept)
        self._encode = space.encode
        right = design.transposed_times((self._y * self._roots).T, trial.run)
        self._reduce(dense(design.gram(trial.run).basis.rows).T, right)

    def _features(self, X: Rows) -> Array:
        return dense(self._design.centre(X))

    def _times(self, X: Rows, columns: Array) -> Array:
        return matmul(self._features(X), columns, self._run)


class NystromSweep(FeatureSweep):
    """The centres are those that `KRRModel` draws from the same rows."""

    def __init__(self, space: Space, trial: Trial) -> None:
        super().__init__(trial)
        data, run, first = trial.data, trial.run, int(self._intercept)
        source = nystrom.read_source(data.X, data.y, data.weights)
        survey = nystrom.Survey.of(source, False, run)
        centres = nystrom.choose_centres(source, survey, trial.rank(space), run)
        self._whitened, self._encode = (
            Features.of(space, centres.X, self._intercept, run),
            space.encode,
        )
        equations = Equations.of(source, self._whitened, survey.y.mean * first, run)
        G = dense(equations.gram(run).basis.rows)
        # With an intercept, the first feature is 1, so the first row of G holds the others' sums.
        self._centre = G[0, 1:] / G[0, 0] if first else np.zeros(len(G))
        centred = G[first:, first:] - np.outer(self._centre, G[0, first:])
        self._reduce(centred.T, equations.right[first:])

    def _features(self, X: Rows) -> Array:
        return self._whitened(X, self._run)[:, int(self._intercept) :] - self._centre

    def _coefficients(self, slopes: Array) -> Array:
        if self._intercept:
            slopes = np.concatenate([-(slopes @ self._centre)[..., None], slopes], axis=2)
        dual = self._whitened.coefficients(slopes.reshape(-1, slopes.shape[2]).T)
        return dual.T.reshape(slopes.shape)

    def _times(self, X: Rows, columns: Array) -> Array:
        return matmul(self._whitened.columns.of(X, self._run), columns, self._run)
