"""Preconditioned conjugate gradients, for one or many targets.

The answer is accepted only on its true residual in float64, so a preconditioner or a float32
product can cost time, never accuracy. The loop is flexible CG (Notay, "Flexible conjugate
gradients", 2000), with residual replacement (van der Vorst and Ye, "Residual replacement strategies
for Krylov subspace iterative methods", 2000) to undo the drift of float32 products.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from cykrr._operators.gram import System
from cykrr._runtime.run import Run
from cykrr._solvers.acceptance import HARMLESS, backward_errors, cancellation
from cykrr._solvers.base import FitReport, Indefinite, Solution, Targets, Unsolved
from cykrr._types import Array, Index, Rows

# Backward errors. Stopping at ACCEPT itself leaves predictions up to 200 times worse than
# Cholesky's, so the recurrence runs on to STOP.
STOP = 1e-17
ACCEPT = 1e-15

FEWEST_ITERATIONS = 3  # with a perfect preconditioner in float32
PATIENCE = 20  # iterations before their rate is judged
MAX_ITERATIONS = 2000
OVERRUN = 2  # times the cost of the next best way: what iterations may spend before they stop

FIRST_DRIFT = 1e-6  # for each unit moved, until a correction has measured it; 1e-7 to 1e-5 is usual
MARGIN = 30  # the residual over its drift, at a correction; it costs about 5% more iterations
HARMLESS_DRIFT = 3  # times the residual at which the iterations stop: float64's own rounding
LEAST_GAIN = 10  # from one correction to the next, or float32 is not worth its corrections

type Preconditioner = Callable[[Array], Array]


class TooSlow(Unsolved):
    """The iterations would run past their limit."""


def iteration_limit(affordable: float) -> int:
    return int(min(affordable + PATIENCE, MAX_ITERATIONS))


def dots(A: Array, B: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->j", A, B))


def _ratio(top: Array, bottom: Array, wanted: NDArray[np.bool_]) -> Array:
    return np.divide(top, bottom, out=np.zeros_like(top), where=wanted)


def _hopeless(history: list[float], limit: int) -> bool:
    """Whether twice the recent rate of progress would still miss the limit."""
    done = len(history) - 1
    if done < max(PATIENCE, limit // 10):
        return False
    rate = math.log(history[done // 2] / history[done]) / (done - done // 2)
    return 2 * rate * (limit - done) < math.log(history[done])


class Iterate(ABC):
    """Coefficients C of some equations A C = Y, and the residual R that the recurrence keeps.

    A float32 product is off by a share of the vector that it multiplies. So R drifts from the true
    residual by `drift` for each unit that C has moved since the two last agreed. With a `drift` of
    0, the products are in float64.
    """

    accepted: float = 1  # the largest true error of an answer
    margin: float = 1  # R is corrected when it falls to this many times its drift

    def __init__(self, C: Array, R: Array, precondition: Preconditioner, drift: float) -> None:
        self.C, self.R, self.precondition, self.drift = C, R, precondition, drift
        self.iterations = 0
        self._anchor, self._verified = C, self.errors(R)  # when R was last true

    @abstractmethod
    def errors(self, R: Array) -> Array:
        """The size of each column of a residual, over that at which the iterations stop."""

    @abstractmethod
    def residual(self) -> Array:
        """Y - A C, in float64."""

    @abstractmethod
    def product(self, P: Array, nearly_done: bool) -> tuple[Array, Array | None]:
        """A P; and `residual`, if that is wanted and can come from the same pass."""

    def moved(self) -> Array:
        """How far C is from where R was last true, in the units of `errors`."""
        return self._verified

    def _corrected_errors(self) -> Array:
        """The errors, after R is made true if float32's drift was about to swamp it."""
        errors = self.errors(self.R)
        if not self.drift or errors.max() <= 1:
            return errors
        moved = self.moved()
        if not np.any(self.drift * moved >= np.maximum(errors / self.margin, HARMLESS_DRIFT)):
            return errors
        drifted, self.R = self.R, self.residual()
        errors, moved = self.errors(self.R), self.moved()
        measured = _ratio(self.errors(self.R - drifted), moved, moved > 0).max()
        gains = np.any(LEAST_GAIN * errors < self._verified)
        self.drift = min(measured, MARGIN * self.drift) if gains else 0
        self._anchor, self._verified = self.C, errors
        return errors

    def _descend(self, limit: int, run: Run) -> None:
        """Take up to `limit` steps, until the recurrence's errors are 1. Then make R true."""
        errors, P = self.errors(self.R), self.precondition(self.R)
        energy, active, history = dots(self.R, P), errors > 1, [float(errors.max())]
        for _ in run.track(range(limit), "conjugate gradients", ends_early=True):
            self.iterations += 1
            AP, true = self.product(P, nearly_done=history[-1] ** 2 < 10 * history[-2:][0])
            curvature = dots(P, AP)
            if not np.all((curvature > 0) & (curvature < np.inf), where=active):
                if not self.drift:
                    raise Indefinite("the matrix is not positive definite")
                self.R = self.residual()
                return
            step = _ratio(energy, curvature, active)
            self.C, self.R = self.C + step * P, self.R - step * AP
            errors = self._corrected_errors()
            continuing, active = active, errors > 1
            if not active.any():
                self.R = self.residual() if true is None else true - step * AP
                return
            history.append(min(float(errors.max()), history[-1]))
            if _hopeless(history, limit):
                break
            # Making the new direction conjugate to the last one explicitly tolerates rounding.
            Z = self.precondition(self.R)
            P = Z - _ratio(dots(Z, AP), curvature, active & continuing) * P
            energy, steepest = dots(self.R, P), dots(self.R, Z)
            if (lost := energy < steepest / 2).any():  # they are equal until rounding takes over
                P[:, lost], energy[lost] = Z[:, lost], steepest[lost]
        raise TooSlow(f"conjugate gradients would not converge in {limit} iterations")

    def converge(self, limit: int, run: Run) -> float:
        """The true error, or `Unsolved`. A later descent, in float64, repairs the first's drift."""
        before = math.inf
        while not (error := float(self.errors(self.R).max())) <= self.accepted:
            if not error < before / 2:
                raise Unsolved(f"conjugate gradients stalled at {error:.2g} times their tolerance")
            before = math.inf if self.drift else error
            self._descend(max(limit - self.iterations, 2), run)
            self.drift = 0
        return error


def _copies(rows: Rows, run: Run) -> tuple[Index, Index]:
    """The rows that repeat an earlier one, and the first row that each repeats."""
    if not isinstance(rows, np.ndarray):
        return np.empty(0, np.intp), np.empty(0, np.intp)
    keys = np.vecdot(rows, run.rng().random(rows.shape[1]))
    _, firsts, kinds = np.unique(keys, return_index=True, return_inverse=True)
    copies = np.flatnonzero(firsts[kinds] != np.arange(len(rows)))
    return copies, firsts[kinds[copies]]


class _Dual(Iterate):
    """A = K + diag(ridge), to a backward error of STOP."""

    accepted, margin = ACCEPT / STOP, MARGIN

    def __init__(
        self, system: System, Y: Array, precondition: Preconditioner, rounded: bool, run: Run
    ) -> None:
        self._system, self._Y, self._run = system, Y, run
        if rounded:
            self._copies, self._originals = _copies(system.gram.basis.rows, run)
        super().__init__(np.zeros_like(Y), Y, precondition, FIRST_DRIFT * rounded)

    def errors(self, R: Array) -> Array:
        return backward_errors(self._system, R, self.C, self._Y) / STOP

    def residual(self) -> Array:
        return self._Y - self._system.product(self.C, self._run)

    def _merged(self, V: Array) -> Array:
        """V, with the entries of repeated rows summed into the first. K V is the same."""
        merged = V.copy("F")
        np.add.at(merged, self._originals, V[self._copies])
        merged[self._copies] = 0
        return merged

    def moved(self) -> Array:
        return self.errors(self._merged(self.C - self._anchor) / self._system.scale[:, None] ** 2)

    def product(self, P: Array, nearly_done: bool) -> tuple[Array, Array | None]:
        system, targets = self._system, P.shape[1]
        if self.drift:  # repeated rows share one sum, since 1 / alpha would magnify any difference
            KP = system.gram.rounded_product(self._merged(P), self._run)
            KP[self._copies] = KP[self._originals]
            return KP + system.ridge[:, None] * P, None
        if not nearly_done or 4 * targets > system.gram.flops:
            return system.product(P, self._run), None
        both = system.product(np.hstack([P, self.C]).copy("F"), self._run)
        return both[:, :targets], self._Y - both[:, targets:]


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
    iterate = _Dual(system, targets.values / unit, precondition, rounded, run)
    error, coef = STOP * iterate.converge(limit, run), iterate.C * unit
    if not cancellation(system, coef, targets.spread, run) <= HARMLESS:
        raise Unsolved("the system is too near singular for an iterative answer")
    return Solution(coef, FitReport(name, iterate.iterations, None, error))
