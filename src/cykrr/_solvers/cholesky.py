"""Cholesky on triangle-only storage: n³/3 flops and 4n² bytes, for positive definite systems."""

from copy import copy
from typing import Self

import numpy as np
from scipy.linalg import lapack

from cykrr._operators.basis import STORED_FLOPS, finite
from cykrr._operators.gram import System
from cykrr._operators.triangle import empty_triangle, panel_width
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._solvers.acceptance import HARMLESS
from cykrr._solvers.base import Factor, FitReport, Indefinite, Solution, Targets, elimination_steps
from cykrr._types import Array, Precision, Reals


class Cholesky(Factor):
    """A = L Lᵀ, in the precision of the panels, which are overwritten with L.

    Rows that `extended` appends to L lie in "borders", each a few whole rows up to the diagonal.
    """

    name = "cholesky"

    def __init__(self, panels: list[Reals], run: Run) -> None:
        self.size, width = panels[0].shape
        self._panels, self._arrays = core.Panels(panels), panels
        self._borders: list[Array] = []
        threads = run.threads(2 * self.size**3)  # small factorisations run far below GEMM's rate
        steps = run.track(elimination_steps(self.size, width, run), "Cholesky")
        if not all(self._panels.eliminate(*step, threads) for step in steps):
            raise Indefinite(f"the matrix is not positive definite in {panels[0].dtype}")

    @classmethod
    def of(cls, system: System, run: Run, dtype: Precision = np.float64) -> Self:
        """The factor of A, or in float32, whose range is narrow, of S A S."""
        panels = empty_triangle(system.size, dtype)
        system.write(panels, run, scaled=dtype is np.float32)
        return cls(panels, run)

    def extended(self, system: System, run: Run) -> Self | None:
        """The factor of a system that appends k rows to this one's, in n²k flops, by bordering.

        The two share their memory, and this one stays valid. None if A is not positive definite.
        """
        factor, basis, width = copy(self), system.gram.basis, panel_width(system.size)
        for first in run.track(range(self.size, system.size, width), "Cholesky"):
            last = min(first + width, system.size)
            border = finite(basis.block(basis.rows[first:last], run))[:, :last]
            left, corner = border[:, :first], border[:, first:]
            np.fill_diagonal(corner, system.diagonal[first:last])
            factor._forward(left.T, run)
            core.matmul(-1, left, left.T, 1, corner, run.threads(left.size * len(left)))
            corner[:], failed = lapack.dpotrf(corner, lower=True)
            if failed:
                return None
            factor._borders = _merged([*factor._borders, border], width)
            factor.size = last
        return factor

    def _threads(self, B: Reals, run: Run) -> int:
        return run.threads(len(B) ** 2 * (STORED_FLOPS / 2 + B.shape[1]))

    def _steps(self, B: Reals) -> list[tuple[Array, Array, Reals, Reals]]:
        """Each border's left part and corner, and the rows of B that they multiply."""
        skipped, steps = self.size - len(B), []
        for border in self._borders:
            first, last = border.shape[1] - len(border), border.shape[1]
            above, own = B[: first - skipped], B[first - skipped : last - skipped]
            steps.append((border[:, skipped:first], border[:, first:], above, own))
        return steps

    def _in_panels(self, B: Reals) -> Reals:
        return B[: len(B) - self.size + len(self._arrays[0])]

    def _forward(self, B: Reals, run: Run) -> None:
        threads = self._threads(B, run)
        self._panels.solve(self._in_panels(B), False, threads)
        for left, corner, above, own in self._steps(B):
            core.matmul(-1, left, above, 1, own, threads)
            core.solve_triangle(corner, own, threads)

    def solve_in_place(self, B: Reals, run: Run) -> None:
        self._forward(B, run)
        threads = self._threads(B, run)
        for left, corner, above, own in reversed(self._steps(B)):
            core.solve_triangle(corner.T, own, threads, upper=True)
            core.matmul(-1, left.T, own, 1, above, threads)
        self._panels.solve(self._in_panels(B), True, threads)

    def quadratic(self, B: Array, run: Run) -> Array:
        """|L⁻¹ b|². A B that starts at a later panel is taken as zero above."""
        self._forward(B, run)
        values: Array = np.einsum("ij,ij->j", B, B)
        return values

    def inverse_panel(self, columns: slice, run: Run) -> Array:
        """One panel of A⁻¹, from its diagonal block down."""
        panel = np.eye(self.size - columns.start, columns.stop - columns.start, order="F")
        self.solve_in_place(panel, run)
        return panel

    def inverse_diagonal(self, run: Run) -> Array:
        """n³/3 flops, because L⁻¹ of a unit vector is zero above its 1."""
        width, values = self._arrays[0].shape[1], []
        last_panel = (len(self._arrays) - 1) * width
        for first in run.track(range(0, self.size, width), "leave-one-out"):
            top = min(first, last_panel)
            units = np.eye(self.size - top, min(width, self.size - first), top - first, order="F")
            values.append(self.quadratic(units, run))
        return np.concatenate(values)


def _merged(borders: list[Array], most: int) -> list[Array]:
    """Join the last borders while they are of like height, so that a solve takes few steps."""
    while len(borders) > 1 and len(borders[-2]) <= min(2 * len(borders[-1]), most // 2):
        lower, upper = borders.pop(), borders.pop()
        borders.append(np.vstack([np.pad(upper, ((0, 0), (0, len(lower)))), lower]))
    return borders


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
