"""Conjugate gradients on the normal equations, preconditioned by their sketch.

A pass costs one kernel value for each row and centre, where forming the equations costs 2m flops.
Where the centres' matrix is well enough conditioned, the sketch and most passes are in float32.
"""

import math
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from cykrr._data.source import Source
from cykrr._data.summary import Summary
from cykrr._methods.nystrom.features import SQUARES, Features
from cykrr._methods.nystrom.residuals import Descent, Normal
from cykrr._methods.nystrom.sketch import sketch
from cykrr._methods.state import alpha_groups
from cykrr._operators.gram import System
from cykrr._runtime.run import Run
from cykrr._solvers import FitReport, Solution, costs
from cykrr._solvers.acceptance import backward_errors
from cykrr._solvers.base import Unsolved
from cykrr._solvers.cholesky import Cholesky
from cykrr._solvers.spectrum import suits_float32
from cykrr._types import Array

NAME = "sketched_cg"

# For the root of the sum of all rows' squared errors, relative to the deviation of y. That bounds
# each training row's error; on real data, the worst new row's was 3 to 100 times smaller.
TOLERANCE = 1e-6

MAX_DRIFT = 0.02  # of a float32 product; at 0.03, iterations were seen to stall
ROUNDED_COST = 0.6  # of the sketch and the passes, when all but a few are in float32
SKETCH_FLOPS = 40  # adding a kernel value to its sums


class Plan(NamedTuple):
    share: float  # sums in the sketch, for each row
    limit: int  # passes that would cost as much as the direct solve
    drift: float = 0  # the likely relative error of a product in float32; 0 for float64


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
    visit = n * (m * basis.flops + source.row_flops) + costs.Prices().step
    direct = visit + 2 * n * m * (m + targets)
    one_pass = visit + 4 * n * m * (targets + 1)
    drift = _drift(features, n, alphas.min())
    drift *= drift < MAX_DRIFT and basis.rounded().flops < basis.flops

    def cost(sums: float) -> float:
        rate = math.sqrt(m / sums)
        passes = math.log(TOLERANCE / math.sqrt(n)) / math.log(rate)
        work = visit + n * m * SKETCH_FLOPS + 2 * sums * m**2 + passes * one_pass
        return ROUNDED_COST * work if drift else work

    sums = min((4 * m * 1.5**step for step in range(20)), key=cost)
    return Plan(sums / n, math.ceil(direct / one_pass), drift) if cost(sums) < direct else None


def _tolerance(summary: Summary, features: Features, alphas: Array) -> Array:
    """For θ's error in the H-norm. A row's error is less, by the root of w or of alpha / k."""
    largest, y = features.columns.largest(), summary.y
    weight = np.clip(alphas / largest, summary.lightest, y.weight / summary.size)
    tolerance = TOLERANCE * np.sqrt(weight) * np.where(y.deviation > 0, y.deviation, abs(y.mean))
    return np.asarray(np.where(tolerance > 0, tolerance, 1))


def _solve(normal: Normal, plan: Plan, run: Run) -> Solution:
    source, features, alphas, scaling = normal
    equations = source.sum(partial(sketch, features, scaling, plan.share, plan.drift > 0), run)
    gram, right = equations.gram(run), equations.right
    systems = [(System(gram, features.ridge(alpha)), some) for alpha, some in alpha_groups(alphas)]
    factors = [(Cholesky.of(system, run), targets) for system, targets in systems]

    def precondition(R: Array) -> Array:
        Z = np.empty_like(R)
        for factor, targets in factors:
            Z[:, targets] = factor.solve(R[:, targets], run)
        return Z

    descent = Descent(normal, precondition(right), precondition, plan.drift, run)
    descent.converge(plan.limit, run)
    error = 0.0
    for system, targets in systems:
        some = [np.asfortranarray(each[:, targets]) for each in (descent.R, descent.C, right)]
        system.product(some[1], run)  # measures the system's norm
        error = max(error, float(backward_errors(system, *some).max()))
    return Solution(descent.C * scaling[1], FitReport(NAME, 1 + descent.iterations, None, error))


def solve(
    source: Source, summary: Summary, features: Features, alphas: Array, plan: Plan, run: Run
) -> Solution:
    """θ, for y less its mean if there is an intercept; or `Unsolved`."""
    offset = summary.y.mean * features.columns.intercept
    normal = Normal(source, features, alphas, (offset, _tolerance(summary, features, alphas)))
    if plan.drift and suits_float32(summary.y.weight / summary.size):
        with suppress(Unsolved):
            return _solve(normal, plan, run)
    return _solve(normal, plan._replace(drift=0), run)
