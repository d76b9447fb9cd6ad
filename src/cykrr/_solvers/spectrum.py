"""Cheap guesses at the spectrum of S A S. They steer the planner, never an answer."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from cykrr._operators.basis import finite
from cykrr._operators.gram import System
from cykrr._operators.neighbourhoods import largest
from cykrr._runtime.run import Run
from cykrr._types import Array

SAMPLE_ROWS = 8  # enough to put the largest eigenvalue within a factor of about 1.5
PATCH_ROWS = 96
PATCH_TOLERANCE = 1e-10  # a smaller pivot is 0 as far as any shortcut is concerned
FLOAT32_CONDITION = 3e7  # at about this, a Cholesky factor in float32 breaks down
NEARLY_DIAGONAL = 3  # a largest eigenvalue that needs hardly any preconditioner
LOW_RANK_SHARE = 0.6  # of a patch's rows: a numerical rank that marks a fast decay


def suits_float32(sizes: Array | float) -> bool:
    """Whether the squares of these sizes, and sums of them, keep well within float32's range."""
    return bool(np.all(np.abs(np.log2(sizes)) < np.finfo(np.float32).nmant))


class Screening(NamedTuple):
    """How well its nearest rows hide a typical row from the others, as in a Gaussian process."""

    neighbours: int
    variance: float  # of the row, given those neighbours
    gain: float  # the fall in its logarithm, from a quarter of the neighbours to all of them
    coupling: float  # its squared correlations with all other rows, given the neighbours


class Spectrum:
    def __init__(self, system: System, run: Run) -> None:
        self._system = system
        self._run = run
        index = np.arange(0, system.size, 1 + system.size // SAMPLE_ROWS)
        basis, scale = system.gram.basis, system.scale
        self._rows = np.abs(finite(basis.block(basis.rows[index], run))) * scale
        self._sums = self._rows.sum(axis=1) * scale[index]
        self.largest = 1 + float(np.sqrt(np.mean(self._sums**2)))
        self.fits_float32 = suits_float32(scale)
        self._ridge = system.ridge * scale**2

    @cached_property
    def _patch(self) -> Array:
        """S K S among the neighbours of one row, nearest first. Small eigenvalues are local."""
        index = largest(self._rows[self._sums.argmax()], PATCH_ROWS)
        scale = self._system.scale[index]
        patch: Array = self._system.gram.basis.among(index, self._run) * scale * scale[:, None]
        return patch

    def _pivots(self, rows: int) -> Array:
        L, _, rank, _ = lapack.dpstrf(self._patch[:rows, :rows].T, tol=PATCH_TOLERANCE, lower=True)
        pivots: Array = np.square(L.diagonal()[:rank])
        return pivots

    @cached_property
    def _patch_pivots(self) -> Array:
        return self._pivots(PATCH_ROWS)

    def suits_low_rank(self) -> bool:
        """Whether K is nearly diagonal, or even a patch of it is of low rank."""
        if self.largest < NEARLY_DIAGONAL:
            return True
        return len(self._patch_pivots) < LOW_RANK_SHARE * len(self._patch)

    def condition(self) -> float:
        """The condition number, if K itself is singular."""
        least = float(self._ridge.min())
        return self.largest / least if least else math.inf

    def likely_condition(self) -> float:
        """The condition number, if K's pivots keep falling as they do within the patch."""
        rows = len(self._patch)
        if len(self._patch_pivots) < rows or not self._system.gram.is_local:
            return self.condition()
        late, fewer = self._patch_pivots, self._pivots(rows // 4)
        fall = late[len(late) * 3 // 4] / fewer[len(fewer) * 3 // 4]
        smallest = late[-1] * min(fall, 1) ** math.log(self._system.size / rows, 4)
        return float(self.largest / (self._ridge.min() + smallest / 4))

    def _screen(self, nearness: Array, size: int) -> tuple[float, float, float]:
        """Around one row: the logarithm of the variance, the gain, and the root of the coupling."""
        system, rng = self._system, self._run.rng()
        near = largest(nearness, size + SAMPLE_ROWS)
        probed = np.unique(np.linspace(0, len(near) // 4, SAMPLE_ROWS).astype(np.intp))
        size = len(near) - len(probed)
        far = np.setdiff1d(rng.choice(system.size, size // 4), near)
        index = np.concatenate([np.delete(near, probed), near[probed], far])
        scale = system.scale[index]
        A = system.gram.basis.among(index, self._run) * scale * scale[:, None]
        A[np.diag_indices_from(A)] += self._ridge[index] + PATCH_TOLERANCE
        L, failed = lapack.dpotrf(A.T, lower=True, overwrite_a=True)
        if failed:
            return math.log(PATCH_TOLERANCE), 0, math.sqrt(system.size)
        own, others = L[size : len(near)], L[len(near) :, size:]
        variance = np.square(own[:, size:]).sum(axis=1)
        gain = np.log(np.square(own[:, size // 4 :]).sum(axis=1) / variance).mean()
        covariance = own[:, size:] @ others.T
        squares = covariance**2 / variance[:, None] / np.square(others).sum(axis=1)
        coupling = system.size * squares.sum() / max(squares.size, 1)
        return np.log(variance).mean(), gain, math.sqrt(coupling)

    def screening(self, size: int) -> Screening:
        """Averaged over a few neighbourhoods of `size` rows."""
        variance, gain, coupling = np.mean([self._screen(row, size) for row in self._rows[::2]], 0)
        return Screening(size, math.exp(variance), float(gain), float(coupling) ** 2)
