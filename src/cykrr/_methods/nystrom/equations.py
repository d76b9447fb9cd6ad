"""The normal equations (Φᵀ W Φ + alpha I) θ = Φᵀ W y, summed over blocks of rows."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from cykrr._data.source import Chunk, Source
from cykrr._methods.nystrom.features import Features
from cykrr._methods.primal import as_gram
from cykrr._operators.gram import Gram
from cykrr._operators.matmul import add_outer_products, matmul
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._types import Array


@dataclass
class Equations:
    left: Array  # Φᵀ W Φ; its lower triangle, until `symmetric` is called
    right: Array  # Φᵀ W y

    @classmethod
    def zeros(cls, size: int, targets: int) -> Self:
        return cls(np.zeros((size, size), order="F"), np.zeros((size, targets), order="F"))

    @classmethod
    def of(cls, source: Source, features: Features, offset: Array, run: Run) -> Equations:
        """The equations for y - offset, in one pass of 2 n m² flops."""
        return source.sum(partial(_of_chunk, features, offset), run)

    def include(self, features: Array, y: Array, run: Run) -> None:
        """Add rows that are already multiplied by the roots of their weights."""
        add_outer_products(features, self.left, run)
        self.right += matmul(features.T, y, run)

    def __add__(self, other: Self) -> Equations:
        return Equations(self.left + other.left, self.right + other.right)

    def symmetric(self, run: Run) -> Array:
        self.left = np.require(self.left, requirements=("F", "W"))
        core.reflect(self.left, False, run.threads(30 * self.left.size))
        return self.left

    def gram(self, run: Run) -> Gram:
        return as_gram(self.symmetric(run))


def _of_chunk(features: Features, offset: Array, chunk: Chunk, run: Run) -> Equations:
    total = Equations.zeros(features.size, len(offset))
    for X, y, weights in chunk.blocks(*features.row_cost(), "Nyström", run):
        block, roots = features(features.columns.space.encode(X), run), np.sqrt(weights)[:, None]
        if np.any(roots != 1):
            block *= roots
        total.include(block, roots * (y - offset), run)
        del block  # before the next is made
    return total
