"""A Gram matrix that keeps its values as rows are added, for kernels that are costly to compute."""

from dataclasses import dataclass

import numpy as np

from cykrr._operators.basis import Basis, finite
from cykrr._runtime.run import Run
from cykrr._types import Array

HEADROOM = 1.25  # so that the matrix is copied only now and then


@dataclass
class _Buffer:
    values: Array
    filled: int = 0  # rows; several models may share the first few


@dataclass(frozen=True)
class GrowingMatrix:
    size: int = 0
    buffer: _Buffer | None = None

    @staticmethod
    def bytes_for(size: int) -> float:
        return 8 * size**2 * (1 + HEADROOM**2)

    @property
    def values(self) -> Array:
        return self.buffer.values[: self.size, : self.size] if self.buffer else np.empty((0, 0))

    def grown(self, basis: Basis, run: Run) -> GrowingMatrix:
        """The matrix of a basis whose first rows are this one's, which stays as it is."""
        old, new, buffer = self.size, basis.size, self.buffer
        if new == old:
            return self
        if buffer is None or buffer.filled != old or len(buffer.values) < new:
            buffer = _Buffer(np.empty((int(HEADROOM * new),) * 2))
            buffer.values[:old, :old] = self.values
        buffer.filled = new
        for part in run.batches(new - old, new * basis.flops, 8 * new, "kernel"):
            rows = slice(old + part.start, old + part.stop)
            block = finite(basis.block(basis.rows[rows], run))
            buffer.values[rows, :new] = block
            buffer.values[:old, rows] = block[:, :old].T
        added = np.arange(old, new)
        buffer.values[added, added] = basis.diagonal(basis.rows[old:])
        return GrowingMatrix(new, buffer)
