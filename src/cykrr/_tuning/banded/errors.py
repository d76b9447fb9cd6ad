"""Held-out residuals of a sum of kernel matrices, and their derivatives.

Rows are multiplied by the roots of their weights, and kernels are divided by alpha, so A = K + I.
With P = A⁻¹ (less the intercept's term) and c = P y, a fold g has the residuals r = P_gg⁻¹ c_g.
With S = P_gg⁻¹ P_g, a change in A moves them by dr = S dA (Sᵀ c_g - c). For one row a fold, this
is equation 5.13 of Rasmussen and Williams, "Gaussian Processes for Machine Learning" (2006).
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from cykrr._data.scaling import column_moments
from cykrr._data.summary import stack_rows
from cykrr._methods.intercept import Intercept
from cykrr._methods.state import FeatureSpace
from cykrr._operators.basis import finite
from cykrr._operators.matmul import matmul
from cykrr._operators.triangle import empty_triangle, panel_columns
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._solvers.cholesky import Cholesky
from cykrr._tuning.crossval import CrossValidation
from cykrr._tuning.folds import Folds, Validation, leave_one_out
from cykrr._types import Array, Index, Precision, Reals
from cykrr.kernels import Kernel

BUNDLE_ROWS = 128  # small folds are taken together, so that their products run at GEMM's rate
MOST_FITS = 10  # of a splitter whose folds each need their own inverse
CONSTANT = 1e-13  # a matrix that centring shrinks to this share is only rounding error
SINGLE_LIMIT = 3e4  # on the norm of K: up to here, float32 gives a derivative three digits


class Matrix(NamedTuple):
    """A kernel's matrix, centred if there is an intercept, over its trace."""

    values: Array
    trace: float  # 0 for a kernel that can explain nothing
    raw_trace: float  # before centring: it sets the rounding error of a fit


class Errors(NamedTuple):
    """For each target: the residuals r, and the sums Jᵀr and JᵀJ of their Jacobian J."""

    residuals: Array  # (targets, held-out rows)
    gradient: Array  # (targets, changes)
    curvature: Array  # (targets, changes, changes)


class _Fit(NamedTuple):
    """Rows that share an inverse, and the folds among them."""

    rows: Index | slice
    folds: Folds


def _product(A: Reals, B: Reals, run: Run) -> Reals:
    """A B, in their precision."""
    C: Reals = np.empty((len(A), B.shape[1]), A.dtype)
    core.matmul(1, A, B, 0, C, run.threads(A.size * (30 + 2 * B.shape[1])))
    return C


def _inverse(A: Array, shift: float, run: Run) -> Array:
    """(A + shift I)⁻¹, for a symmetric A. Raises `Unsolved` if it is not positive definite."""
    n = len(A)
    panels, columns = empty_triangle(n, np.float64), panel_columns(n)
    for panel, part in zip(panels, columns, strict=True):
        panel[:] = A[part, part.start :].T
        panel[np.diag_indices(panel.shape[1])] += shift
    factor, inverse = Cholesky(panels, run), np.empty((n, n), order="F")
    for part in columns:
        inverse[part.start :, part] = factor.inverse_panel(part, run)
    core.reflect(inverse, False, run.threads(n**3))
    return inverse.T


def _bundles(folds: Folds) -> Iterator[tuple[Index, Any]]:
    """The rows of each run of folds, and whether each pair of them shares a fold."""
    for first, last in pairwise(folds.starts[folds.bundles(BUNDLE_ROWS)]):
        numbers = folds.numbers[first:last]
        yield folds.rows[first:last], numbers[:, None] == numbers


def _fits(folds: Folds, active: Index) -> list[_Fit]:
    """Among the active rows. A splitter that goes over them many times is cut short."""
    if folds.trains is None:
        starts = folds.starts[folds.starts <= len(active)]
        return [_Fit(slice(None), Folds(active.searchsorted(folds.rows[: starts[-1]]), starts))]
    fits = []
    for fold in np.unique(np.linspace(0, len(folds) - 1, MOST_FITS).round().astype(int)):
        train, test = folds.trains[fold], folds.rows[folds.span(fold)]
        rows = active.searchsorted(np.append(train[np.isin(train, active)], test))
        fits.append(_Fit(rows, Folds.of([np.arange(len(rows) - len(test), len(rows))])))
    return fits


def _moves(
    S: Reals, c: Reals, held: Index, together: Any, changes: list[Reals], run: Run
) -> Iterator[Reals]:
    """For each change, the (held, targets) values of dr, by the cheaper order of the products."""
    if c.shape[1] < len(held) and together.all():
        without = _product(S.T, c[held], run) - c
        for dA in changes:
            yield _product(S, _product(dA, without, run), run)
        return
    for dA in changes:
        T = _product(S, dA, run)
        own = _product(T, S.T, run) * together
        yield _product(own, c[held], run) - _product(T, c, run)


class Sample:
    """At most `size` rows to train on, with their folds and standardised targets."""

    def __init__(self, whole: CrossValidation, size: int, space: FeatureSpace) -> None:
        cv = whole.sample(size)
        if not cv.held[0].size:  # the sample fell within one fold
            cv = replace(cv, plan=leave_one_out(len(cv.data.y)))
        data, plan = cv.data, cv.scored
        self.run = cv.run
        self._space = space
        self._intercept = bool(cv.settings.fit_intercept)
        active = np.arange(len(data.y))[data.active]
        self._X = cv.rows(active)
        y, weights = data.y[active], data.active_weights
        if isinstance(plan, Validation):  # its rows join the others, as one fold
            some = np.sort(self.run.rng().permutation(len(plan.y))[:size])
            self._X = stack_rows([self._X, plan.X[some]])
            y = np.vstack([y, plan.y[some]])
            weights = np.append(weights, np.full(len(some), weights.mean()))
            self._fits = [_Fit(slice(None), Folds.of([np.arange(len(active), len(y))]))]
        else:
            self._fits = _fits(plan, active)

        self._roots = np.sqrt(weights)
        self._held_roots = np.hstack([self._roots[rows][folds.rows] for rows, folds in self._fits])
        mean, deviation = column_moments(y, weights)
        self._units = np.select([deviation > 0, mean != 0], [deviation, np.abs(mean)], 1)
        self._units *= self._roots.max()
        self._y = np.asfortranarray((y - self._intercept * mean) / self._units)
        self._y *= self._roots[:, None]
        self.size, self.n_targets = y.shape
        self.n_held = len(self._held_roots)
        self.is_whole = cv is whole and self.n_held == cv.held[0].shape[1]

    def in_callers_units(self, residuals: Array) -> Array:
        return np.asarray(residuals * self._units[:, None] / self._held_roots)

    def matrix(self, kernel: Kernel) -> Matrix:
        K = finite(replace(self._space, kernel=kernel._as_sum()).basis(self._X).square(self.run))
        largest = max(K.max(), -K.min()) or 1.0  # so that no square overflows
        roots = self._roots / self._roots.max()
        K *= roots / largest
        K *= roots[:, None]
        raw_trace = max(K.trace(), np.linalg.norm(K))  # the norm, for an indefinite kernel
        if self._intercept:  # which absorbs e aᵀ + a eᵀ, for any a
            e = roots[:, None] / np.linalg.norm(roots)
            a = matmul(K, e, self.run)
            a -= e * (e * a).sum() / 2
            threads = self.run.threads(30 * K.size)
            core.matmul(-1, np.hstack([e, a]), np.hstack([a, e]).T, 1, K, threads)
        trace = max(K.trace(), np.linalg.norm(K))
        if trace <= CONSTANT * raw_trace:
            return Matrix(np.zeros_like(K), 0.0, 1.0)
        K /= trace
        unit = largest * self._roots.max() ** 2
        return Matrix(K, float(trace * unit), float(raw_trace * unit))

    def errors(self, K: Array, targets: Index, changes: Sequence[Array] = ()) -> Errors:
        """Of these targets, with their derivatives along each of the `changes` in K."""
        residuals = np.empty((len(targets), self.n_held))
        gradient = np.zeros((len(targets), len(changes)))
        curvature = np.zeros((len(targets), len(changes), len(changes)))
        is_mild = changes and np.linalg.norm(K) < SINGLE_LIMIT
        dtype: Precision = np.float32 if is_mild else np.float64
        run, done = self.run, 0
        for rows, folds in self._fits:
            P = self._precision(K[rows][:, rows], self._roots[rows])
            c = _product(P, self._y[:, targets][rows], run)
            rounded_c: Reals = np.asarray(c, dtype)
            rounded: list[Reals] = [np.asarray(each[rows][:, rows], dtype) for each in changes]
            for held, together in _bundles(folds):
                B = _inverse(P[held[:, None], held] * together, 0, run)
                r = residuals[:, done : done + len(held)]
                r[:] = _product(B, c[held], run).T
                done += len(held)
                if changes:
                    S: Reals = np.asarray(_product(B, P[held], run), dtype)
                    moves = _moves(S, rounded_c, held, together, rounded, run)
                    J = np.stack([each.T for each in moves], axis=1, dtype=float)
                    gradient += np.vecdot(J, r[:, None])
                    curvature += J @ J.mT
        return Errors(residuals, gradient, curvature)

    def _precision(self, K: Array, roots: Array) -> Array:
        P = _inverse(K, 1, self.run)
        if self._intercept:
            q = Intercept.of(matmul(P, roots[:, None], self.run).T, roots).correction
            core.matmul(-1, q.T, q, 1, P, self.run.threads(30 * P.size))
        return P
