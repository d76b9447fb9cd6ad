"""Cholesky on triangle-only storage: n³/3 flops and 4n² bytes, for positive definite systems."""

from typing import Self

import numpy as np

from cykrr._operators.gram import System
from cykrr._operators.triangle import empty_triangle, panel_columns
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._solvers.acceptance import HARMLESS, solve_directly
from cykrr._solvers.base import Factor, FitReport, Solution, Targets, Unsolved, elimination_steps
from cykrr._types import Array, Precision, Reals

MEMORY_FLOPS = 30  # reading an entry of the factor from memory


class Cholesky(Factor):
    """A = L Lᵀ, in the precision of the panels, which are overwritten with L."""

    def __init__(self, panels: list[Reals], run: Run) -> None:
        self.size, width = panels[0].shape
        self._panels, self._arrays = core.Panels(panels), panels
        threads = run.threads(2 * self.size**3)  # small factorisations run far below GEMM's rate
        steps = run.track(elimination_steps(self.size, width, run), "Cholesky")
        if not self._panels.factor_first(threads) or not all(
            self._panels.eliminate(*step, threads) for step in steps
        ):
            raise Unsolved(f"the matrix is not positive definite in {panels[0].dtype}")

    @classmethod
    def of(cls, system: System, run: Run, dtype: Precision = np.float64) -> Self:
        """The factor of A, or in float32, whose range is narrow, of S A S."""
        panels = empty_triangle(system.size, dtype)
        system.write(panels, run, scaled=dtype is np.float32)
        return cls(panels, run)

    def _threads(self, B: Reals, run: Run) -> int:
        return run.threads(len(B) ** 2 * (MEMORY_FLOPS + B.shape[1]))

    def solve_in_place(self, B: Reals, run: Run) -> None:
        threads = self._threads(B, run)
        self._panels.forward(B, threads)
        self._panels.backward(B, threads)

    def quadratic(self, B: Array, run: Run) -> Array:
        """|L⁻¹ b|². A B that starts at a later panel is taken as zero above."""
        self._panels.forward(B, self._threads(B, run))
        values: Array = np.einsum("ij,ij->j", B, B)
        return values

    def inverse_panel(self, columns: slice, run: Run) -> Array:
        """One panel of A⁻¹, from its diagonal block down."""
        panel = np.eye(self.size - columns.start, columns.stop - columns.start, order="F")
        self.solve_in_place(panel, run)
        return panel

    def log_determinant(self) -> float:
        return 2 * float(np.log(np.concatenate([each.diagonal() for each in self._arrays])).sum())

    def inverse_diagonal(self, run: Run) -> Array:
        """n³/3 flops, because L⁻¹ of a unit vector is zero above its 1."""
        return np.concatenate(
            [
                self.quadratic(
                    np.eye(self.size - part.start, part.stop - part.start, order="F"), run
                )
                for part in run.track(panel_columns(self.size), "leave-one-out")
            ]
        )


def solve_small(system: System, targets: Targets, run: Run) -> Solution | None:
    """The answer in one compiled call, for a tiny system that is plainly sound."""
    basis, (n, count) = system.gram.basis, targets.values.shape
    if run.threads(n * n * (4 * n + 4 * count + basis.flops)) > 1 and count + basis.flops > 300:
        return None  # worth sharing between threads
    coef = np.empty((n, count), order="F")
    found = core.solve_small(basis.tiles(basis.rows), system.diagonal, *targets, coef)
    if found is None or not (found[0] < np.inf and found[1] <= HARMLESS):
        return None
    return Solution(coef, FitReport("cholesky", 0, None, found[0]))


def solve(system: System, targets: Targets, run: Run) -> Solution:
    return solve_directly("cholesky", Cholesky.of(system, run), system, targets, run)
