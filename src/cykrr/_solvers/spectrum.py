"""Cheap guesses at the ends of the spectrum of S A S. They steer the planner, never an answer."""

import math
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from cykrr._operators.basis import finite
from cykrr._operators.gram import System
from cykrr._runtime.run import Run
from cykrr._types import Array

SAMPLE_ROWS = 8  # enough to put the largest eigenvalue within a factor of about 1.5
PATCH_ROWS = 96
PATCH_TOLERANCE = 1e-10  # a smaller pivot is 0 as far as any shortcut is concerned


class Spectrum:
    def __init__(self, system: System, run: Run) -> None:
        self._system, self._run = system, run
        index = np.arange(0, system.size, 1 + system.size // SAMPLE_ROWS)
        basis, scale = system.gram.basis, system.scale
        rows = np.abs(finite(basis.block(basis.rows[index], run))) * scale
        sums = rows.sum(axis=1) * scale[index]
        self.largest = 1 + float(np.sqrt(np.mean(sums**2)))
        self._densest_row = rows[sums.argmax()]
        self._least_ridge = float(np.min(system.ridge * scale**2))

    @cached_property
    def _patch(self) -> Array:
        """S K S among the neighbours of one row, nearest first. Small eigenvalues are local."""
        index = np.argsort(-self._densest_row)[:PATCH_ROWS]
        scale = self._system.scale[index]
        patch: Array = self._system.gram.basis.among(index, self._run) * scale * scale[:, None]
        return patch

    def _pivots(self, rows: int) -> Array:
        L, _, rank, _ = lapack.dpstrf(self._patch[:rows, :rows].T, PATCH_TOLERANCE, lower=True)
        pivots: Array = np.square(L.diagonal()[:rank])
        return pivots

    @cached_property
    def _patch_pivots(self) -> Array:
        return self._pivots(PATCH_ROWS)

    def suits_low_rank(self) -> bool:
        """Whether K is nearly diagonal, or even a patch of it is of low rank."""
        return self.largest < 3 or len(self._patch_pivots) < 0.6 * len(self._patch)

    def condition(self) -> float:
        """The condition number, if K itself is singular."""
        return self.largest / self._least_ridge if self._least_ridge else math.inf

    def likely_condition(self) -> float:
        """The condition number, if K's pivots keep falling as they do within the patch."""
        rows = len(self._patch)
        if len(self._patch_pivots) < rows:
            return self.condition()
        late, fewer = self._patch_pivots, self._pivots(rows // 4)
        fall = late[len(late) * 3 // 4] / fewer[len(fewer) * 3 // 4]
        smallest = late[-1] * min(fall, 1) ** math.log(self._system.size / rows, 4)
        return float(self.largest / (self._least_ridge + smallest / 4))
