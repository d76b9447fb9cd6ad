"""The block Vecchia preconditioner: a sparse G with A⁻¹ ≈ G Gᵀ, in O(n m²) flops.

Seen as a Gaussian process, each compact block of rows is conditioned on its nearest rows alone, m
rows in all. One small Cholesky factor gives that block's columns of G. See Schäfer, Katzfuss and
Owhadi, "Sparse Cholesky factorization by Kullback-Leibler minimization" (2021).

G Gᵀ is summed over a few random orderings of the rows, whose errors partly cancel.
"""

import numpy as np

from cykrr._operators.basis import row_bytes
from cykrr._operators.gram import System, narrowed
from cykrr._operators.neighbourhoods import Neighbourhoods, end_to_end
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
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
        diagonal = system.gram.diagonal + np.maximum(system.ridge, least)

        count, basis = block_count(system.size, size), system.gram.basis
        self._rows = np.zeros((count, size), np.intp)
        self._columns: Reals = np.zeros((count, size // BLOCK_SHARE, size), dtype)
        sizes = self._find_neighbourhoods(size)
        copies = 3 * size * row_bytes(basis.rows) if basis.gather_flops == 0 else 0
        step = run.batch_size(size**3, copies, shared=True) if basis.is_lazy else 1
        for first in run.track(range(0, count, step), "neighbourhoods"):
            batch = slice(first, first + step)
            rows = end_to_end(self._rows[batch])
            tiles = basis.restricted(rows).panel(slice(0, len(rows)))
            parts = diagonal[rows], system.scale[rows], sizes[batch], self._columns[batch]
            if not core.make_block_columns(tiles, *parts, min(run.threads(), step)):
                raise Indefinite(f"the matrix is not positive definite in {np.dtype(dtype)}")

    def _find_neighbourhoods(self, size: int) -> Index:
        """Fill in each neighbourhood's rows, its block last, and return how many each has."""
        system, own, sizes = self._system, size // BLOCK_SHARE, list[int]()
        search, rng = Neighbourhoods(system.gram.basis, self._run, system.scale), self._run.rng()
        for _ in range(ORDERINGS):
            order = search.sparse_first(rng.permutation(system.size))
            for block, neighbours in search.in_sequence(order, own, size - own):
                rows = np.concatenate([np.sort(neighbours), block])  # in order, for the cache
                self._rows[len(sizes), : len(rows)] = rows
                sizes.append(len(rows))
        return np.array(sizes, np.intp)

    def __call__(self, R: Array) -> Array:
        """S G Gᵀ S R."""
        scale = self._system.scale[:, None]
        V, size = narrowed(scale * R, self._dtype)
        sums = np.zeros((self._run.threads(), *R.T.shape))
        core.multiply_block_columns(self._columns, self._rows, V, sums)
        Z: Array = sums.sum(axis=0).T * scale * size
        return Z
