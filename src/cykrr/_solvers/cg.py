"""Preconditioned conjugate gradients in float64, for one or many targets.

The answer is accepted only on its true residual, so a preconditioner can cost time, never accuracy.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from cykrr._operators.gram import System
from cykrr._runtime.run import Run
from cykrr._solvers.acceptance import HARMLESS, backward_errors, cancellation
from cykrr._solvers.base import FitReport, GuessedTargets, Solution, Targets, Unsolved
from cykrr._types import Array, Precision, Reals

# Backward errors. Stopping at ACCEPT itself leaves predictions up to 200 times worse than
# Cholesky's, so the recurrence runs on to STOP.
STOP = 1e-17
ACCEPT = 1e-15
ROUNDS = 3  # of iterating and verifying; a later one repairs the drift of the recurrence
SHARED_TARGETS = 4  # up to here, as many again add less to a product than its kernel values cost
PATIENCE = 20  # iterations before their rate is judged

Preconditioner = Callable[[Array], Array]


class TooSlow(Unsolved):
    """The iterations would run past their limit."""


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


def _iterate(
    system: System, precondition: Preconditioner, Y: Array, C: Array, R: Array, limit: int, run: Run
) -> tuple[int, Array]:
    """Improve C, whose residual is R, in place. Returns the iterations, and the true residual."""
    P = Z = precondition(R)
    energy, count = dots(R, Z), Y.shape[1]
    open_, history = np.count_nonzero(R, axis=0) > 0, [1.0]
    for done in run.track(range(1, limit + 1), "conjugate gradients", ends_early=True):
        # Near the end, A C comes from the same pass over K, which saves a pass to verify.
        closing = count <= SHARED_TARGETS and history[-1] ** 2 < 10 * STOP * history[-2:][0]
        products = system.product(np.hstack([P, C]).copy("F") if closing else P, run)
        AP, AC = products[:, :count], products[:, count:]
        curvature = dots(P, AP)
        if not np.all(curvature[open_] > 0):
            raise Unsolved("the matrix is not positive definite")
        step = ratio(energy, curvature, open_)
        C += step * P
        R -= step * AP
        errors = backward_errors(system, R, C, Y)
        open_ &= errors > STOP
        if not open_.any():
            return done, Y - AC - step * AP if closing else Y - system.product(C, run)
        history.append(min(float(errors.max()), history[-1]))
        if _hopeless(history, limit):
            break
        # Making the new direction conjugate to the last one explicitly (flexible CG) tolerates
        # a preconditioner that rounds to float32.
        Z = precondition(R)
        P = Z - ratio(dots(Z, AP), curvature, open_) * P
        energy, plain = dots(R, P), dots(R, Z)
        if (lost := energy < plain / 2).any():  # the two are equal until rounding takes over
            P[:, lost], energy[lost] = Z[:, lost], plain[lost]
    raise TooSlow(f"conjugate gradients would not converge in {limit} iterations")


def solve(
    name: str,
    system: System,
    targets: Targets,
    precondition: Preconditioner,
    limit: int,
    run: Run,
    rank: int | None = None,
) -> Solution:
    """Solve within `limit` iterations, or raise `Unsolved`."""
    unit = np.exp2(np.round(np.log2(targets.spread)))  # keeps the dot products in range, exactly
    Y = targets.values / unit
    C, R, iterations = np.zeros_like(Y), Y.copy("F"), 0
    if isinstance(targets, GuessedTargets):
        C = np.asfortranarray(targets.start / unit)
        R -= system.product(C, run)
        useless = ~(dots(C, Y + R) > 0)  # further from the answer than zero is, in A's norm
        C[:, useless], R[:, useless] = 0, Y[:, useless]
    for _ in range(ROUNDS):
        done, R = _iterate(system, precondition, Y, C, R, max(limit - iterations, 2), run)
        iterations += done
        error = float(backward_errors(system, R, C, Y).max())
        if error <= ACCEPT:
            C *= unit
            if not cancellation(system, C, targets.spread, run) <= HARMLESS:
                raise Unsolved("the system is too near singular for an iterative answer")
            return Solution(C, FitReport(name, iterations, rank, error))
    raise Unsolved(f"conjugate gradients stalled at a backward error of {error:.1e}")
