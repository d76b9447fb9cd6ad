"""The Gram operator, A = K + diag(ridge). It is all that solvers see of the data."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from cykrr._operators.basis import STORED_FLOPS, Basis, finite, threads_within
from cykrr._operators.triangle import empty_triangle, panel_columns, triangle_entries
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._types import Array, Precision, Reals

MOST_SUMS = 1024  # columns of partial sums, over all threads


def narrowed(V: Array, dtype: Precision) -> tuple[Reals, Array]:
    """V / size in `dtype`, and the `size` of each column that keeps it within range."""
    size = np.abs(V).max(axis=0) + np.finfo(np.float64).tiny
    return (V / size).astype(dtype, "F"), size


class Gram:
    """The kernel matrix K of a basis's own rows. Systems with different ridges share it."""

    is_local = True  # whether a row's nearest rows, by the kernel's values, tell most about it

    def __init__(self, basis: Basis, definite: bool = True, diagonal: Array | None = None) -> None:
        self.basis = basis
        self.definite = definite  # False if K is known to be indefinite in general
        self.size = basis.size
        self.diagonal = finite(basis.diagonal(basis.rows)) if diagonal is None else diagonal
        self.itemsize = np.dtype(basis.dtype).itemsize
        self.pass_flops = basis.flops  # for each entry, in a product that stores nothing
        self._stored: list[core.Tiles] = []

    @property
    def columns(self) -> tuple[slice, ...]:
        return panel_columns(self.size)

    @cached_property
    def constant(self) -> Array:
        """What each row observes of the function 1."""
        return np.ones((self.size, 1))

    @cached_property
    def _fresh(self) -> list[core.Tiles]:
        return [self.basis.panel(part) for part in self.columns]

    @cached_property
    def rounded(self) -> Gram:
        """The same matrix in float32, with costs and storage of its own."""
        return Gram(self.basis.rounded(), self.definite, self.diagonal)

    @property
    def flops(self) -> float:
        """The cost of visiting one entry."""
        return STORED_FLOPS if self._stored else self.basis.flops

    @property
    def stored_bytes(self) -> int:
        return self.itemsize * triangle_entries(self.size)

    @property
    def is_stored(self) -> bool:
        return bool(self._stored)

    def store(self, run: Run) -> None:
        """Compute the triangle once, and read it from memory from now on."""
        if self._stored:
            return
        panels = empty_triangle(self.size, self.basis.dtype)
        self.write(panels, self.diagonal, None, run)
        pairs = zip(panels, self.columns, strict=True)
        self._stored = [core.StoredTiles(panel.T, part.start) for panel, part in pairs]

    def keep(self, stored: list[Gram], run: Run) -> None:
        """Store these, of this matrix and its `rounded` form, and give back the other's memory."""
        for gram in {self, vars(self).get("rounded", self)}.difference(stored):
            gram._stored = []
        for gram in stored:
            gram.store(run)

    def _pieces(self, count: int, label: str, run: Run) -> Iterator[tuple[int, list[core.Tiles]]]:
        """The tiles of up to `count` panels at a time, and their first column.

        A basis that is not lazy gives one panel, or as few of its columns as memory demands.
        """
        if self._stored or self.basis.is_lazy:
            for index in run.track(range(0, len(self.columns), count), label):
                yield self.columns[index].start, (self._stored or self._fresh)[index:][:count]
            return
        step = run.batch_size(0, self.size * self.basis.temporary_bytes)
        for whole in run.track(self.columns, label):
            for first in range(whole.start, whole.stop, step):
                yield first, [self.basis.panel(slice(first, min(first + step, whole.stop)))]

    def write(
        self, panels: Sequence[Reals], diagonal: Array, scale: Array | None, run: Run
    ) -> None:
        """Fill the panels with the lower triangle of S K S, where K is given this diagonal."""
        for first, (tiles,) in self._pieces(1, "kernel", run):
            index, done = divmod(first, self.columns[0].stop)
            piece = panels[index][done:, done : done + tiles.rows]
            core.write_panel(tiles, piece, diagonal, scale, run.threads(self.size**2 * self.flops))

    def off_diagonal_product(self, V: Reals, signed_cols: int, run: Run) -> Array:
        """K V without the diagonal's share. Columns from `signed_cols` on get |K| for K."""
        out = np.zeros(V.shape, order="F")
        signed_cols = signed_cols if self.basis.signed else V.shape[1]
        entry_flops, entries = self.flops + 4 * V.shape[1], self.size * self.columns[0].stop
        threads = run.threads(self.size**2 / 2 * entry_flops)
        step = min(V.shape[1], run.batch_size(4 * entries), max(1, MOST_SUMS // threads))
        threads = threads_within(run, self.size**2 / 2 * entry_flops, 16 * self.size * step)
        for start, sources in self._pieces(run.batch_size(entries * entry_flops), "product", run):
            for first in range(0, V.shape[1], step):
                some, signed = slice(first, first + step), min(max(signed_cols - first, 0), step)
                core.add_symmetric_product(
                    sources, start, V[:, some], signed, out[:, some], threads
                )
        return out

    def rounded_product(self, V: Array, run: Run) -> Array:
        """K V, with the entries off the diagonal and their products in float32."""
        narrow, size = narrowed(V, np.float32)
        product = self.rounded.off_diagonal_product(narrow, V.shape[1], run)
        return product * size + self.diagonal[:, None] * V


class System:
    """A = K + diag(ridge)."""

    def __init__(self, gram: Gram, ridge: Array) -> None:
        self.gram = gram
        self.ridge = ridge
        self.size = gram.size
        self.diagonal = gram.diagonal + ridge
        self.norm = 0.0  # of S A S, in the infinity norm; the first `product` measures it

    @cached_property
    def scale(self) -> Array:
        """S, such that S A S has a unit diagonal if K is positive definite."""
        magnitude = np.abs(self.gram.diagonal) + self.ridge
        if not magnitude.all():
            magnitude[magnitude == 0] = magnitude.max() or 1
        return magnitude**-0.5

    def write(self, panels: Sequence[Reals], run: Run, *, scaled: bool = False) -> None:
        """Fill the panels with the lower triangle of A, or of S A S."""
        self.gram.write(panels, self.diagonal, self.scale if scaled else None, run)

    def product(self, V: Array, run: Run) -> Array:
        """A V, for a Fortran-ordered V. The diagonal is added last, where it loses nothing."""
        targets = V.shape[1]
        if self.norm:
            out = self.gram.off_diagonal_product(V, targets, run)
        else:  # one more column, in the same pass, gives the row sums
            wider = np.empty((self.size, targets + 1), order="F")
            wider[:, :targets], wider[:, targets] = V, self.scale
            out = self.gram.off_diagonal_product(wider, targets, run)
            sums = finite(out[:, targets] * self.scale)
            self.norm, out = 1 + sums[sums.argmax()], out[:, :targets]
        out += self.diagonal[:, None] * V
        return out
