"""Preconditioned conjugate gradients, for one or many targets.

The answer is accepted only on its true residual in float64, so a preconditioner or a float32
product can cost time, never accuracy. The loop is flexible CG (Notay, "Flexible conjugate
gradients", 2000), with residual replacement (van der Vorst and Ye, "Residual replacement strategies
for Krylov subspace iterative methods", 2000) to undo the drift of float32 products.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from cykrr._operators.gram import System
from cykrr._runtime.run import Run
from cykrr._solvers.acceptance import HARMLESS, backward_errors, cancellation
from cykrr._solvers.base import FitReport, Indefinite, Solution, Targets, Unsolved
from cykrr._solvers.rounded import RoundedProducts
from cykrr._types import Array, Precision, Reals

# Backward errors. Stopping at ACCEPT itself leaves predictions up to 200 times worse than
# Cholesky's, so the recurrence runs on to STOP.
STOP = 1e-17
ACCEPT = 1e-15
ROUNDS = 3  # of iterating and verifying; a later one repairs the drift of the recurrence
SHARED_TARGETS = 4  # up to here, as many again add less to a product than its kernel values cost
PATIENCE = 20  # iterations before their rate is judged
MAX_ITERATIONS = 2000

Preconditioner = Callable[[Array], Array]


class TooSlow(Unsolved):
    """The iterations would run past their limit."""


def iteration_limit(affordable: float) -> int:
    return int(min(affordable + PATIENCE, MAX_ITERATIONS))


def narrowed(R: Array, dtype: Precision) -> tuple[Reals, Array]:
    """R / size in `dtype`, and the `size` of each column that keeps it within range."""
    size = np.abs(R).max(axis=0) + np.finfo(np.float64).tiny
    return (R / size).astype(dtype), size


def dots(A: Array, B: Array) -> Array:
    values: Array = np.einsum("ij,ij->j", A, B)
    return values


def ratio(top: Array, bottom: Array, wanted: NDArray[np.bool_]) -> Array:
    return np.divide(top, bottom, out=np.zeros_like(top), where=wanted)


def _hopeless(history: list[float], limit: int) -> bool:
    """Whether twice the recent rate of progress would still miss the limit."""
    done = len(history) - 1
    if done < max(PATIENCE, limit // 10):
        return False
    rate = math.log(history[done // 2] / history[done]) / (done - done // 2)
    return 2 * rate * (limit - done) < math.log(history[done] / STOP)


class _Iterate:
    """Coefficients C, and the residual R = Y - A C that the recurrence keeps."""

    def __init__(self, system: System, Y: Array, rounded: bool, run: Run) -> None:
        self._system = system
        self._Y = Y
        self._run = run
        self._rounded = RoundedProducts(system, Y, run) if rounded else None
        self.C = np.zeros_like(Y)
        self.R = Y.copy("F")
        self.iterations = 0

    def errors(self) -> Array:
        return backward_errors(self._system, self.R, self.C, self._Y)

    def _true_residual(self) -> Array:
        return self._Y - self._system.product(self.C, self._run)

    def _products(self, P: Array, with_coef: bool) -> tuple[Array, Array | None]:
        """A P, and A C if that is wanted and can come from the same pass over K."""
        if self._rounded:
            return self._rounded.product(P), None
        if not with_coef or P.shape[1] > SHARED_TARGETS:
            return self._system.product(P, self._run), None
        both = self._system.product(np.hstack([P, self.C]).copy("F"), self._run)
        return both[:, : P.shape[1]], both[:, P.shape[1] :]

    def _corrected_errors(self) -> Array:
        """The errors, after R is made true if float32's drift was about to swamp it."""
        errors = self.errors()
        if not (self._rounded and self._rounded.has_drifted(self.C, self.R, errors / STOP)):
            return errors
        drifted, self.R = self.R, self._true_residual()
        if not self._rounded.still_gains(self.C, drifted, self.R):
            self._rounded = None
        return self.errors()

    def converge(self, precondition: Preconditioner, limit: int) -> None:
        """Take up to `limit` steps, until the recurrence scores STOP. Then make R true."""
        P = Z = precondition(self.R)
        energy = dots(self.R, Z)
        active = np.count_nonzero(self.R, axis=0) > 0
        history = [1.0]
        for _ in self._run.track(range(limit), "conjugate gradients", ends_early=True):
            self.iterations += 1
            nearly_done = history[-1] ** 2 < 10 * STOP * history[-2:][0]
            AP, AC = self._products(P, with_coef=nearly_done)
            curvature = dots(P, AP)
            if not np.all((curvature > 0) & (curvature < np.inf), where=active):
                if not self._rounded:
                    raise Indefinite("the matrix is not positive definite")
                self.R, self._rounded = self._true_residual(), None
                return
            step = ratio(energy, curvature, active)
            self.C += step * P
            self.R -= step * AP
            errors = self._corrected_errors()
            continuing, active = active, errors > STOP
            if not active.any():
                self.R = self._true_residual() if AC is None else self._Y - AC - step * AP
                self._rounded = None
                return
            history.append(min(float(errors.max()), history[-1]))
            if _hopeless(history, limit):
                break
            # Making the new direction conjugate to the last one explicitly tolerates rounding.
            Z = precondition(self.R)
            P = Z - ratio(dots(Z, AP), curvature, active & continuing) * P
            energy, steepest = dots(self.R, P), dots(self.R, Z)
            if (lost := energy < steepest / 2).any():  # they are equal until rounding takes over
                P[:, lost], energy[lost] = Z[:, lost], steepest[lost]
        raise TooSlow(f"conjugate gradients would not converge in {limit} iterations")


def solve(
    name: str,
    system: System,
    targets: Targets,
    precondition: Preconditioner,
    limit: int,
    run: Run,
    rounded: bool = False,
) -> Solution:
    """Solve within `limit` iterations, or raise `Unsolved`. `rounded` allows float32 products."""
    unit = np.exp2(np.round(np.log2(targets.spread)))  # keeps the dot products in range, exactly
    iterate = _Iterate(system, targets.values / unit, rounded, run)
    for _ in range(ROUNDS):
        iterate.converge(precondition, max(limit - iterate.iterations, 2))
        error = float(iterate.errors().max())
        if error <= ACCEPT:
            coef = iterate.C * unit
            if not cancellation(system, coef, targets.spread, run) <= HARMLESS:
                raise Unsolved("the system is too near singular for an iterative answer")
            return Solution(coef, FitReport(name, iterate.iterations, None, error))
    raise Unsolved(f"conjugate gradients stalled at a backward error of {error:.1e}")
