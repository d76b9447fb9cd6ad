"""The block Vecchia preconditioner: a sparse G with A⁻¹ ≈ G Gᵀ, in O(n m²) flops.

Seen as a Gaussian process, each compact block of rows is conditioned on its nearest rows alone, m
rows in all. One small Cholesky factor gives that block's columns of G. See Schäfer, Katzfuss and
Owhadi, "Sparse Cholesky factorization by Kullback-Leibler minimization" (2021).

G Gᵀ is summed over a few random orderings of the rows, whose errors partly cancel.
"""

import numpy as np

from cykrr._operators.gram import System
from cykrr._operators.neighbourhoods import Neighbourhoods
from cykrr._operators.triangle import ALIGNMENT
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._solvers import cg
from cykrr._solvers.base import Indefinite
from cykrr._types import Array, Index, Precision, Reals

ORDERINGS = 2  # at equal set-up cost, two took up to 40% fewer iterations than one; four, no fewer
BLOCK_SHARE = 4  # a neighbourhood's rows for each of its block's; from 3 to 5 cost about the same
LEAST_RIDGE = 40  # ulps of the diagonal: with less, rounding broke neighbourhoods' factorisations


def block_count(n: int, size: int) -> int:
    return ORDERINGS * -(-n // (size // BLOCK_SHARE))


class Vecchia:
    """G for the scaled system S A S, from neighbourhoods of `size` rows."""

    def __init__(self, system: System, size: int, dtype: Precision, run: Run) -> None:
        self._system = system
        self._dtype = dtype
        self._run = run
        least = LEAST_RIDGE * np.finfo(dtype).eps / system.scale**2
        self._diagonal = system.gram.diagonal + np.maximum(system.ridge, least)

        count, threads = block_count(system.size, size), run.threads()
        self._rows = np.zeros((count, size), np.intp)
        self._columns: Reals = np.zeros((count, size // BLOCK_SHARE, size), dtype)
        sizes = self._find_neighbourhoods(size)
        # An odd number of cache lines per column spreads a row over all the cache's sets.
        step = (-(-size // ALIGNMENT) | 1) * ALIGNMENT
        matrices = np.empty((threads, size, step), dtype).transpose(0, 2, 1)
        for first in run.track(range(0, count, threads), "neighbourhoods"):
            batch = slice(first, first + threads)
            for matrix, rows, used in zip(matrices, self._rows[batch], sizes[batch], strict=False):
                self._write(rows[:used], matrix[:used, :used])
            if not core.make_block_columns(matrices, sizes[batch], self._columns[batch], threads):
                raise Indefinite(f"the matrix is not positive definite in {matrices.dtype}")

    def _find_neighbourhoods(self, size: int) -> Index:
        """Fill in each neighbourhood's rows, its block last, and return how many each has."""
        system, own, sizes = self._system, size // BLOCK_SHARE, list[int]()
        search, rng = Neighbourhoods(system.gram.basis, self._run, system.scale), self._run.rng()
        for _ in range(ORDERINGS):
            order = search.sparse_first(rng.permutation(system.size))
            for block, neighbours in search.in_sequence(order, own, size - own):
                rows = np.concatenate([neighbours, block])
                self._rows[len(sizes), : len(rows)] = rows
                sizes.append(len(rows))
        return np.array(sizes, np.intp)

    def _write(self, rows: Index, matrix: Reals) -> None:
        basis, scale = self._system.gram.basis.restricted(rows), self._system.scale[rows]
        tiles = basis.panel(slice(0, len(rows)))
        core.write_panel(tiles, matrix, self._diagonal[rows], scale, self._run.threads())

    def __call__(self, R: Array) -> Array:
        """S G Gᵀ S R."""
        scale = self._system.scale[:, None]
        V, size = cg.narrowed(scale * R, self._dtype)
        sums = np.zeros((self._run.threads(), *R.T.shape))
        core.multiply_block_columns(self._columns, self._rows, V, sums)
        Z: Array = sums.sum(axis=0).T * scale * size
        return Z
