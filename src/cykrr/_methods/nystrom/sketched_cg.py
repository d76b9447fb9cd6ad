"""Conjugate gradients on the normal equations, preconditioned by their sketch.

A pass costs one kernel value for each row and centre, where forming the equations costs 2m flops.
In float64, each pass measures the true residual at a trial point, so rounding never builds up
unseen. Where the centres' matrix is well enough conditioned, the sketch and most passes are in
float32, and a float64 pass replaces the residual before it drifts too far (van der Vorst and Ye,
"Residual replacement strategies for Krylov subspace iterative methods", 2000). Only a float64
residual can end the iteration.
"""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from cykrr._data.source import Source
from cykrr._data.summary import Summary
from cykrr._methods.nystrom.features import SQUARES, Features
from cykrr._methods.nystrom.residuals import Residuals
from cykrr._methods.nystrom.sketch import sketch
from cykrr._methods.state import alpha_groups
from cykrr._operators.gram import System
from cykrr._runtime.run import Run
from cykrr._solvers import FitReport, Solution, costs
from cykrr._solvers.acceptance import backward_errors
from cykrr._solvers.base import Unsolved
from cykrr._solvers.cg import Preconditioner, dots, ratio
from cykrr._solvers.cholesky import Cholesky
from cykrr._types import Array

NAME = "sketched_cg"

# For the root of the sum of all rows' squared errors, relative to the deviation of y. That bounds
# each training row's error; on real data, the worst new row's was 3 to 100 times smaller.
TOLERANCE = 1e-6
MAX_ROUNDING = 5  # tolerances; from about 20, even two direct solves differ by half of one
STALL = 0.5  # of the error three passes earlier

MAX_DRIFT = 0.02  # of a float32 product; at 0.03, iterations were seen to stall
WEIGHT_RANGE = 1e6  # of the mean weight about 1, within which sums of squares fit float32
ROUNDED_COST = 0.6  # of the sketch and the passes, when all but a few are in float32
FIRST_ERROR = 0.3  # the noise in a row, as a share of the deviation of y

SKETCH_FLOPS = 40  # adding a kernel value to its sums
PRODUCT_FLOPS = 6  # multiplying a kernel value by one target, both ways
PASS_FLOPS = 1e8  # the Python around one pass


class Plan(NamedTuple):
    share: float  # sums in the sketch, for each row
    limit: int  # passes that would cost as much as the direct solve
    drift: float = math.inf  # the likely relative error of a float32 product

    @property
    def is_rounded(self) -> bool:
        return self.drift < MAX_DRIFT


def _drift(features: Features, n: int, alpha: float) -> float:
    """The likely relative error of H P in float32.

    The pivots d stand for the eigenvalues of the centres' matrix. In terms of k(x), those of H are
    then about (n / m) d² + alpha d, and each magnifies an equal share of the rounding. On real and
    generated rows, the measured error was within a factor of three of this.
    """
    pivots = features.lower.diagonal() ** 2
    eigenvalues = pivots * (pivots * n / features.size + alpha)
    rounding = np.finfo(np.float32).eps * features.columns.largest()
    return float(rounding * np.sqrt(np.sum(1 / eigenvalues)))


def plan(source: Source, n: int, features: Features, alphas: Array, run: Run) -> Plan | None:
    """The cheapest sketch, or None if forming the equations is cheaper.

    The sketch's own answer errs by about sqrt(m / sums) of the noise in a row, and each pass
    multiplies the error by that factor again.
    """
    m, basis, targets = features.size, features.columns.basis, len(alphas)
    factors = len(set(alphas.tolist())) * costs.memory("cholesky", m, 0)
    if not run.fits(factors + 8 * m * (m * (SQUARES - 1) + 12 * targets)):
        return None
    visit = n * (m * basis.flops + source.row_flops) + PASS_FLOPS
    direct = visit + 2 * n * m * (m + targets)
    one_pass = visit + n * m * (PRODUCT_FLOPS * min(targets, 4) + 4 * max(targets - 4, 0))
    is_quicker = basis.rounded().flops < basis.flops
    drift = _drift(features, n, alphas.min()) if is_quicker else math.inf

    def cost(sums: float) -> float:
        rate = math.sqrt(m / sums)
        passes = 1 + math.log(TOLERANCE / (FIRST_ERROR * rate * math.sqrt(n))) / math.log(rate)
        work = visit + n * m * SKETCH_FLOPS + 2 * sums * m**2 + passes * one_pass
        return ROUNDED_COST * work if drift < MAX_DRIFT else work

    sums = min((4 * m * 1.5**step for step in range(20)), key=cost)
    return Plan(sums / n, math.ceil(direct / one_pass), drift) if cost(sums) < direct else None


def _tolerance(summary: Summary, features: Features, alphas: Array) -> Array:
    """For θ's error in the H-norm. A row's error is less, by the root of w or of alpha / k."""
    largest, y = features.columns.largest(), summary.y
    weight = np.clip(alphas / largest, summary.lightest, y.weight / summary.size)
    tolerance = TOLERANCE * np.sqrt(weight) * np.where(y.deviation > 0, y.deviation, abs(y.mean))
    return np.asarray(np.where(tolerance > 0, tolerance, 1))


def _iterate(
    residuals: Residuals, precondition: Preconditioner, theta: Array, plan: Plan, run: Run
) -> tuple[Array, int]:
    """Improve θ in place, to an error of 1. Returns its residual, and the number of passes."""
    R, rounding = residuals.at(theta, run)
    goal = np.maximum(dots(rounding, precondition(rounding)), 1)
    if not goal.max() <= MAX_ROUNDING**2:
        raise Unsolved("rounding would hide whether the tolerance is met")

    def errors(R: Array) -> Array:
        """R·Z is about the squared H-norm of the error."""
        return np.sqrt(np.abs(dots(R, precondition(R))) / goal)

    P, error = precondition(R), errors(R)
    verified = error.max()  # when R last came from a float64 pass
    passes = 1
    history: list[float] = []
    for _ in run.track(range(plan.limit), "conjugate gradients", ends_early=True):
        history.append(error.max())
        if history[-1] <= 1:
            return R, passes
        if len(history) > 3 and not history[-1] < STALL * history[-4]:
            break
        is_rounded = plan.is_rounded
        if is_rounded:
            HP = residuals.rounded_product(P, run)
        else:
            HP = R - residuals.at(theta + P, run)[0]
        passes += 1
        curvature, open_ = dots(P, HP), error > 1
        if not np.all(curvature[open_] > 0):
            break
        step = ratio(dots(R, P), curvature, open_)
        theta += step * P
        R -= step * HP
        error = errors(R)
        if is_rounded and error.max() <= max(1, plan.drift * verified):
            drifted, R = R, residuals.at(theta, run)[0]
            passes += 1
            plan = plan._replace(drift=errors(R - drifted).max() / verified)
            error = errors(R)
            verified = error.max()
        Z = precondition(R)
        P = Z - ratio(dots(Z, HP), curvature, open_) * P
    raise Unsolved(f"after {passes} passes, the error was {error.max():.2g} tolerances")


def _solve(residuals: Residuals, plan: Plan, run: Run) -> Solution:
    equations = sketch(residuals, plan.share, plan.is_rounded, run)
    gram, right = equations.gram(run), equations.right
    systems = [
        (System(gram, residuals.features.ridge(alpha)), targets)
        for alpha, targets in alpha_groups(residuals.alphas)
    ]
    factors = [(Cholesky.of(system, run), targets) for system, targets in systems]

    def precondition(R: Array) -> Array:
        Z = np.empty_like(R)
        for factor, targets in factors:
            Z[:, targets] = factor.solve(R[:, targets], run)
        return Z

    theta = precondition(right)
    R, passes = _iterate(residuals, precondition, theta, plan, run)
    error = 0.0
    for system, targets in systems:
        some = [np.asfortranarray(each[:, targets]) for each in (R, theta, right)]
        system.product(some[1], run)  # measures the system's norm
        error = max(error, float(backward_errors(system, *some).max()))
    return Solution(theta * residuals.unit, FitReport(NAME, passes, None, error))


def solve(
    source: Source, summary: Summary, features: Features, alphas: Array, plan: Plan, run: Run
) -> Solution:
    """θ, for y less its mean if there is an intercept; or `Unsolved`."""
    offset = summary.y.mean * features.columns.intercept
    residuals = Residuals(source, features, alphas, offset, _tolerance(summary, features, alphas))
    mean_weight = summary.y.weight / summary.size
    if plan.is_rounded and 1 / WEIGHT_RANGE < mean_weight < WEIGHT_RANGE:
        with suppress(Unsolved):
            return _solve(residuals, plan, run)
    return _solve(residuals, plan._replace(drift=math.inf), run)
