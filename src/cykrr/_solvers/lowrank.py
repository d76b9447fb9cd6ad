"""K ≈ Fᵀ F by blocked, randomly pivoted Cholesky, and the preconditioner that it gives.

See Chen, Epperly, Tropp and Webber, "Randomly pivoted Cholesky" (2022).
"""

import numpy as np
from scipy.linalg import lapack

from cykrr._operators.gram import narrowed
from cykrr._operators.triangle import empty_triangle, panel_columns
from cykrr._runtime.simd import core
from cykrr._solvers.cg import Preconditioner
from cykrr._solvers.cholesky import Cholesky
from cykrr._solvers.costs import Job
from cykrr._types import Array, Index, Reals

OVERSAMPLING = 2  # candidates drawn for each pivot; the most independent are kept
NOISE = 32  # ulps of a diagonal entry: a smaller residual is rounding error
MIN_BLOCK = 32  # rows added at a time
MAX_BLOCK = 256


def _block_size(rank: int) -> int:
    """Small blocks choose better pivots; large ones run at GEMM's full rate."""
    return min(max(MIN_BLOCK, rank), MAX_BLOCK // 2 if rank < 4 * MAX_BLOCK else MAX_BLOCK)


class LowRank:
    """The factor F, grown a block of rows at a time, and what is known of E = K - Fᵀ F."""

    excess: float  # trace(E / ridge), which bounds the preconditioned condition number
    coupling: float  # the mean squared length of a row of D^-½ E D^-½, off the diagonal

    def __init__(self, job: Job, itemsize: int, max_rank: int) -> None:
        self.system, self._run, self._rng = job.system, job.run, job.run.rng()
        self.rank, self.max_rank = 0, max_rank
        self.dtype = np.dtype(f"f{itemsize}").type
        self.residual = np.maximum(self.system.gram.diagonal, 0)  # the diagonal of E
        self._F: Reals = np.empty((0, job.n), self.dtype)
        self._eps = float(np.finfo(self.dtype).eps)
        self._noise = NOISE * self._eps * self.residual
        # The ridge that the preconditioner sees: a smaller one would drown in its rounding.
        least = self._eps * job.spectrum.largest / self.system.scale**2
        self._ridge = np.maximum(self.system.ridge, least)
        self._draw()

    def _draw(self) -> None:
        """Draw the next block's candidates, in proportion to their residuals; sample E there."""
        odds = np.where(self.residual > self._noise, self.residual / self._ridge, 0)
        total, draws = np.cumsum(odds), OVERSAMPLING * _block_size(self.rank)
        self.excess, self.coupling = float(total[-1]), 0.0
        if not self.excess:
            return
        spaced = (np.arange(draws) + self._rng.random(draws)) * (self.excess / draws)
        self._candidates = index = np.unique(np.searchsorted(total[:-1], spaced, "right"))
        self._known = known = self._F.take(index, 1)
        self._sample: Reals = self.system.gram.basis.among(index, self._run).astype(self.dtype)
        core.matmul(-1, known.T, known, 1, self._sample, self._run.threads())

        chance = np.clip(draws * odds[index] / self.excess, 1e-12, 1)
        weight = (chance * (self._ridge + self.residual)[index]) ** -0.5
        weighted = self._sample * weight * weight[:, None]
        np.fill_diagonal(weighted, 0)
        self.coupling = float(np.einsum("ij,ij->", weighted, weighted)) / self.system.size

    def _choose(self) -> tuple[Index, Array]:
        """Which candidates are the most independent, and the Cholesky factor of E among them."""
        scale = self.system.scale[self._candidates]
        sample = np.asarray(self._sample * scale * scale[:, None], float)
        L, pivots, rank, _ = lapack.dpstrf(sample.T, tol=NOISE * self._eps, lower=True)
        count = min(rank, _block_size(self.rank), self.max_rank - self.rank)
        order = pivots[:count].astype(np.intp) - 1
        return order, L[:count, :count] / scale[order, None]

    def grow(self) -> bool:
        """Add a block of rows to F. False if there is no room, or nothing left to explain."""
        if not self.excess or self.rank == self.max_rank:
            return False
        chosen, L = self._choose()
        pivots = self._candidates[chosen]
        if not len(pivots):
            return False
        basis, run, threads = self.system.gram.basis, self._run, self._run.threads()
        self._F.resize((self.rank + len(pivots), self.system.size), refcheck=False)  # it may move
        F, new = self._F[: self.rank], self._F[self.rank :]
        basis.write(basis.rows[pivots], new, run)
        known = self._known.take(chosen, 1).T
        for part in run.batches(self.system.size, 2 * known.size, 0, "low-rank factor"):
            core.matmul(-1, known, F[:, part], 1, new[:, part], threads)
        core.solve_triangle(L.astype(self.dtype), new, threads)
        self.residual = np.maximum(self.residual - np.einsum("ij,ij->j", new, new), 0)
        self.residual[pivots] = 0
        self.rank += len(pivots)
        self._draw()
        return True

    def preconditioner(self) -> Preconditioner:
        """(Fᵀ F + D)⁻¹, where D = ridge + residual. It is valid until F grows.

        By Woodbury's identity, that is D⁻¹ - D⁻¹ Fᵀ (I + F D⁻¹ Fᵀ)⁻¹ F D⁻¹.
        """
        F, run, threads = self._F, self._run, self._run.threads()
        inverse = 1 / (self._ridge + self.residual)[:, None]
        if not self.rank:
            return lambda R: inverse * R

        panels, weights = empty_triangle(self.rank, self.dtype), inverse.T.astype(F.dtype)
        for index in run.track(range(len(panels)), "preconditioner"):
            part, panel = panel_columns(self.rank)[index], panels[index]
            for some in run.batches(F.shape[1], 2 * panel.size, 0, "preconditioner"):
                weighted = (F[part, some] * weights[:, some]).T
                core.matmul(1, F[part.start :, some], weighted, some.start > 0, panel, threads)
            panel[np.diag_indices(panel.shape[1])] += 1
        inner = Cholesky(panels, run)

        def precondition(R: Array) -> Array:
            Z: Array = inverse * R
            V, size = narrowed(Z, self.dtype)
            W = np.empty((len(F), V.shape[1]), F.dtype, "F")
            core.matmul(1, F, V, 0, W, threads)
            inner.solve_in_place(W, run)
            core.matmul(1, F.T, W, 0, V, threads)
            Z -= inverse * V * size
            return Z

        return precondition
