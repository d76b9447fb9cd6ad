"""Conjugate gradients, preconditioned by a float32 Cholesky factor.

Half the time and half the memory of the float64 factor, for condition numbers up to about 1e7.
See Higham and Pranesh, "Exploiting lower precision arithmetic in solving symmetric positive
definite linear systems and least squares problems" (2021).
"""

import math

import numpy as np

from cykrr._operators.gram import narrowed
from cykrr._solvers import cg
from cykrr._solvers.base import Solution
from cykrr._solvers.cholesky import Cholesky
from cykrr._solvers.costs import Job, Passes
from cykrr._solvers.spectrum import FLOAT32_CONDITION
from cykrr._types import Array

ROUNDING = 1e-8  # the factor's relative error, for each unit of the condition number
DIGITS = 9.5  # that the iterations must gain


def _passes(job: Job, iterations: float) -> Passes:
    """An iteration gains more digits than a float32 product has. One more pass fills the factor."""
    return job.cg_passes(iterations + 1, job.memory("mixed_cg"), may_round=False)


def cost(job: Job, iterations: float = cg.FEWEST_ITERATIONS) -> float:
    steps = job.steps(iterations, 4 * job.n**2)
    return job.factor(job.n, 4) + steps + _passes(job, iterations).cost


def forecast(job: Job) -> float:
    """The likely cost: each iteration gains the digits that the float32 factor has right."""
    if (condition := job.spectrum.likely_condition()) > FLOAT32_CONDITION:
        return math.inf
    return cost(job, max(cg.FEWEST_ITERATIONS, 1 - DIGITS / math.log10(ROUNDING * condition)))


def solve(job: Job, budget: float = math.inf) -> Solution:
    """Solve, but give up at about the cost `budget`."""
    passes, scale = _passes(job, cg.FEWEST_ITERATIONS + 1), job.system.scale[:, None]
    job.system.gram.keep(passes.stored, job.run)
    factor = Cholesky.of(job.system, job.run, np.float32)

    def precondition(R: Array) -> Array:
        Z, size = narrowed(scale * R, np.float32)
        factor.solve_in_place(Z, job.run)
        return scale * Z * size

    affordable = (budget - cost(job, 0)) / (cost(job, 1) - cost(job, 0))
    return job.iterate("mixed_cg", precondition, affordable, passes)
