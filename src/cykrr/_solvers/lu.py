"""LU with partial pivoting: 2n³/3 flops and 8n² bytes, for any kernel, indefinite ones too."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from cykrr._operators.gram import System
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._solvers.base import Factor, elimination_steps
from cykrr._types import Array, Reals


def factor_in_place(A: Array, run: Run, *, flush_subnormals: bool = False) -> NDArray[np.int32]:
    """Overwrite a Fortran-ordered A with its factors, and return the row swaps."""
    n, threads = len(A), run.threads(len(A) ** 3)
    # One thread factors each panel, and the others must not finish their updates before it.
    width = 16 * min(max(n // (64 * max(threads, 6)), 3), 16)
    pivots = np.empty(n, np.int32)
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
