"""Conjugate gradients, preconditioned by a float32 Cholesky factor.

Half the time and half the memory of the float64 factor, for condition numbers up to about 1e7.
See Higham and Pranesh, "Exploiting lower precision arithmetic in solving symmetric positive
definite linear systems and least squares problems" (2021).
"""

import math

import numpy as np

from cykrr._operators.gram import System
from cykrr._runtime.run import Run
from cykrr._solvers import cg
from cykrr._solvers.base import Solution, Targets
from cykrr._solvers.cholesky import Cholesky
from cykrr._solvers.costs import Costs
from cykrr._solvers.spectrum import Spectrum
from cykrr._types import Array

FEWEST_ITERATIONS = 3
USUAL_ITERATIONS = 4
MAX_ITERATIONS = 100
PATIENCE = 8  # iterations that are always allowed, once the factor is paid for
SAFE_CONDITION = 1e6  # at most six iterations, so a closer look would change nothing
ROUNDING = 1e-8  # the factor's relative error, for each unit of the condition number
USELESS_ERROR = 0.3  # of the factor; at about this, it breaks down
BEST_ERROR = 1e-4
DIGITS = 9.5  # that the iterations must gain


def iterations(spectrum: Spectrum) -> float:
    """A forecast: each iteration gains the digits that the float32 factor has right."""
    condition = spectrum.condition()
    if condition > SAFE_CONDITION:
        condition = spectrum.likely_condition()
    error = max(ROUNDING * condition, BEST_ERROR)
    return round(1 + DIGITS / -math.log10(error)) if error < USELESS_ERROR else math.inf


def solve(system: System, targets: Targets, run: Run, budget: float = math.inf) -> Solution:
    """Solve, but give up at about the cost `budget`."""
    costs = Costs(system.gram, targets.values.shape[1], run)
    limit = MAX_ITERATIONS
    if budget < math.inf:
        affordable = int(budget / (costs.mixed_cg(2) - costs.mixed_cg(1)) / 2)
        limit = min(max(affordable, PATIENCE), MAX_ITERATIONS)
    costs.prepare(costs.mixed_passes(USUAL_ITERATIONS))
    factor = Cholesky.of(system, run, np.float32)
    scale = system.scale[:, None]

    def precondition(R: Array) -> Array:
        Z, size = cg.narrowed(scale * R, np.float32)
        factor.solve_in_place(Z, run)
        return scale * Z * size

    return cg.solve("mixed_cg", system, targets, precondition, limit, run)
