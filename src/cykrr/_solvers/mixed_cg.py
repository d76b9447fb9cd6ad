"""Conjugate gradients, preconditioned by a float32 Cholesky factor.

Half the time and half the memory of the float64 factor, for condition numbers up to about 1e7.
"""

import numpy as np

from cykrr._operators.gram import System
from cykrr._runtime.run import Run
from cykrr._solvers import cg
from cykrr._solvers.base import Solution, Targets
from cykrr._solvers.cholesky import Cholesky
from cykrr._types import Array

MAX_ITERATIONS = 100


def solve(system: System, targets: Targets, run: Run, limit: int = MAX_ITERATIONS) -> Solution:
    factor = Cholesky.of(system, run, np.float32)
    scale = system.scale[:, None]

    def precondition(R: Array) -> Array:
        Z, size = cg.narrowed(scale * R, np.float32)
        factor.solve_in_place(Z, run)
        return scale * Z * size

    return cg.solve("mixed_cg", system, targets, precondition, limit, run)
