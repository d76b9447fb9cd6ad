"""Conjugate gradients, preconditioned by a float32 Cholesky factor.

Half the time and half the memory of the float64 factor, for condition numbers up to about 1e7.
"""

import numpy as np

from .._gram import System
from .._run import Run
from .._types import Array
from . import cg
from .base import Solution, Targets
from .cholesky import Cholesky

MAX_ITERATIONS = 100


def solve(system: System, targets: Targets, run: Run, limit: int = MAX_ITERATIONS) -> Solution:
    factor = Cholesky.of(system, run, np.float32)
    scale = system.scale[:, None]

    def precondition(R: Array) -> Array:
        Z, size = cg.narrowed(scale * R, np.float32)
        factor.solve_in_place(Z, run)
        return scale * Z * size

    return cg.solve("mixed_cg", system, targets, precondition, limit, run)
