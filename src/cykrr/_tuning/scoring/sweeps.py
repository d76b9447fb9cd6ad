"""Residuals for many alphas from one reduction: of the kernel matrix, or of the features' products.

Rows are multiplied by the roots of their weights, so that every ridge is alpha I. The algebra is
that of the posteriors. An alpha at which rounding could matter gets NaN, and is left to the model.
"""

from abc import ABC, abstractmethod

import numpy as np

from cykrr._data.scaling import column_means
from cykrr._methods.dual import Dual, active_targets
from cykrr._methods.functions import KernelSum
from cykrr._methods.intercept import Intercept
from cykrr._methods.posterior import LOW_SLACK
from cykrr._methods.primal import Primal
from cykrr._methods.state import FeatureSpace
from cykrr._operators.basis import finite
from cykrr._operators.matmul import matmul
from cykrr._solvers.acceptance import EPS, HARMLESS
from cykrr._tuning.crossval import CrossValidation, PathResiduals
from cykrr._tuning.folds import Folds, Validation
from cykrr._tuning.scoring.tridiagonal import BlockTridiagonal, hold_out, product
from cykrr._types import Array, Index, Rows


class Sweep(ABC):
    def __init__(self, space: FeatureSpace, cv: CrossValidation) -> None:
        self._space = space
        self._cv, self._run = cv, cv.run
        self._intercept = bool(cv.settings.fit_intercept)
        y, weights = cv.trained
        self._roots = np.sqrt(weights)
        self._mean = column_means(y.T, weights)[:, None] if self._intercept else 0.0
        self._y = (y - self._mean) * self._roots

    @abstractmethod
    def residuals(self, alphas: Array) -> PathResiduals: ...

    @abstractmethod
    def _times(self, X: Rows, columns: Array) -> Array:
        """The values at encoded rows of the functions that have these columns of coefficients."""

    def _predict(self, X: Rows, stack: Array, active: Index | slice = slice(None)) -> Array:
        """`_times` for the caller's X, and each vector of an (alphas, targets, size) stack."""
        columns = stack.reshape(-1, stack.shape[2]).T
        batches = self._cv.batches(X, active, 16 * len(columns))
        values = np.hstack([self._times(self._space.encode(rows), columns).T for rows in batches])
        return values.reshape(*stack.shape[:2], -1)

    def _unweighted(self, held: Array) -> Array:
        if self._cv.data.weights is not None:
            held /= self._roots[self._cv.positions]
        return held


class DualSweep(Sweep):
    """From K. With u = A⁻¹ 1 and s = Σu, an intercept takes q = u / √s out of A⁻¹."""

    def __init__(self, space: FeatureSpace, cv: CrossValidation) -> None:
        super().__init__(space, cv)
        data, run = cv.compact.data, cv.run
        method = cv.method(space)
        assert isinstance(method, Dual)
        self._basis, self._lift = method.basis(space, data, self._intercept)
        K = self._basis.square(run)
        if data.weights is not None:
            K *= self._roots
            K *= self._roots[:, None]
        self._reduced = BlockTridiagonal(finite(K).T, run)
        right = np.vstack([self._y, self._roots]) if self._intercept else self._y
        self._right = self._reduced.rotated(right.T, run)
        # Larger coefficients cancel in a prediction by more than is harmless.
        self._largest = HARMLESS / EPS * self._roots.min() * active_targets(data).spread

    def _times(self, X: Rows, columns: Array) -> Array:
        return KernelSum(self._basis, columns)(self._lift(X), self._run)

    def residuals(self, alphas: Array) -> PathResiduals:
        cv, plan, run, reduced = self._cv, self._cv.scored, self._run, self._reduced
        factors, solved, sound = reduced.solve(alphas, self._right, run)
        c = product(reduced.Q, solved, run)
        q = np.zeros((len(alphas), len(reduced.Q)))
        offset = np.zeros(())
        if self._intercept:
            intercept = Intercept.of(c[:, -1:], self._roots)
            c, shift = intercept.eliminate(c[:, :-1])
            q = intercept.correction[:, 0]
            offset = self._mean + shift
        sound &= (reduced.norm * np.maximum(c.max(axis=2), -c.min(axis=2)) <= self._largest).all(
            axis=1
        )
        if isinstance(plan, Validation):
            held = cv.held[0] - offset - self._predict(plan.X, c * self._roots)
        else:
            held = self._unweighted(hold_out(reduced.Q, cv.positions, plan, factors, c, q, 0, run))
        held[~sound] = np.nan
        c *= alphas[:, None, None] / self._roots
        return PathResiduals(c, held)


class PrimalSweep(Sweep):
    """From Φᵀ Φ, for ridge regression on features Φ that an intercept has centred."""

    def __init__(self, space: FeatureSpace, cv: CrossValidation) -> None:
        super().__init__(space, cv)
        method = cv.method(space)
        assert isinstance(method, Primal)
        data = cv.compact.data
        self._features = method.feature_map(space, data, self._intercept, None, cv.run)
        gram = finite(self._features.products)
        self._reduced = reduced = BlockTridiagonal(gram, cv.run)
        self._right = reduced.rotated(self._features.right, cv.run)
        if isinstance(cv.scored, Folds):
            self._U = np.empty((len(self._roots), len(gram)), order="F")  # Φ Q
            rows = np.arange(len(cv.data.y))[cv.data.active]
            size = 48 * len(gram) + 24 * cv.data.X.shape[1]
            for part in cv.run.batches(len(rows), 4 * gram.size, size, "features"):
                block = self._features(self._space.encode(cv.rows(rows[part])), cv.run)
                self._U[part] = matmul(block, reduced.Q, cv.run) * self._roots[part, None]

    def _times(self, X: Rows, columns: Array) -> Array:
        return self._features.times(X, columns, self._run)

    def residuals(self, alphas: Array) -> PathResiduals:
        cv, plan, run = self._cv, self._cv.scored, self._run
        factors, solved, sound = self._reduced.solve(alphas, self._right, run)
        if isinstance(plan, Validation):
            stack = product(self._reduced.Q, solved, run)
            held = cv.held[0] - self._mean - self._predict(plan.X, stack)
            fitted = self._predict(cv.data.X, stack, cv.data.active)
            trained = cv.trained[0] - self._mean - fitted
        else:
            trained = self._y - product(self._U, solved, run)
            q = np.tile(
                self._roots * self._intercept / np.hypot.reduce(self._roots), (len(sound), 1)
            )
            held = hold_out(self._U, cv.positions, plan, factors, trained, q, LOW_SLACK, run)
            held, trained = self._unweighted(held), trained / self._roots
        held[~sound] = np.nan
        return PathResiduals(trained, held)
