"""LU with partial pivoting: 2n³/3 flops and 8n² bytes, for any kernel, indefinite ones too."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from cykrr._operators.gram import System
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._solvers.acceptance import solve_directly
from cykrr._solvers.base import Factor, Solution, Targets, elimination_steps
from cykrr._types import Array, Reals


def _panel_width(n: int) -> int:
    """Narrower than Cholesky's, because the search for pivots makes a panel slow to factor."""
    return 48 if n <= 700 else 64 if n <= 1500 else 128 if n <= 3500 else 192 if n <= 7000 else 256


def factor_in_place(A: Array, run: Run, *, flush_subnormals: bool = False) -> NDArray[np.int32]:
    """Overwrite a Fortran-ordered A with its factors, and return the row swaps."""
    n = len(A)
    pivots, width, threads = np.empty(n, np.int32), _panel_width(n), run.threads(n**3)
    core.lu_factor_first(A, pivots, width)
    for step in run.track(elimination_steps(n, width, run), "LU"):
        core.lu_eliminate(A, pivots, width, *step, flush_subnormals, threads)
    core.lu_finish(A, pivots, width, threads)
    return pivots


class LU(Factor):
    """P A = L U."""

    name = "lu"

    def __init__(self, factors: Array, pivots: NDArray[np.int32]) -> None:
        self.size, self._factors, self._pivots = len(factors), factors, pivots

    @classmethod
    def of(cls, system: System, run: Run) -> Self:
        A = np.empty((system.size, system.size), order="F")
        system.write([A[part.start :, part] for part in system.gram.columns], run)
        core.reflect(A, False, run.threads(30 * A.size))
        return cls(A, factor_in_place(A, run, flush_subnormals=True))

    def solve_in_place(self, B: Reals, run: Run) -> None:
        core.lu_substitute(self._factors, self._pivots, B, run.threads(30 * self.size * B.size))


def solve(system: System, targets: Targets, run: Run) -> Solution:
    return solve_directly(LU.of(system, run), system, targets, run)
