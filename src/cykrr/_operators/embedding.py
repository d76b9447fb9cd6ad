"""Rows as float32 arithmetic can take them: centred, and in the kernel's own units.

Rounding then moves a kernel value by about 6e-8 of its row's reach from the centre.
Only close pairs have a value to speak of, so it is enough to mark one side's rows as too far.
"""

import numpy as np
from numpy.typing import NDArray

from cykrr._runtime.simd import core
from cykrr._types import Array, Reals, Rows

MAX_REACH = 64  # so that an entry is off by about 1e-5 at worst
MAX_FAR_SHARE = 0.05  # of the rows: beyond it, remaking them costs more than the form saves
MAX_FEATURES = 128  # wider rows are better served by float64 GEMM, and by storing its results
LARGEST = 1e15  # coordinate, whose square is finite in float32
SAMPLE = 256  # rows that choose the centre and the form
PROFILE_FLOPS = 20  # one float32 kernel value, apart from its terms


class Embedding:
    """For sums of differences, taken as they stand."""

    term_flops = 1.3

    def __init__(self, formula: core.Formula, sample: Array) -> None:
        self._centre = np.median(sample, axis=0)
        self._unit = formula.scale * (1 if formula.weights is None else formula.weights)
        if formula.term == core.Term.SQUARED_DIFFERENCE:
            self._unit = np.sqrt(self._unit)
        self.formula = core.Formula(self._term(formula.term), formula.profile, 1, None)
        self.flops = PROFILE_FLOPS + self.term_flops * sample.shape[1]

    def _term(self, given: core.Term) -> core.Term:
        return given

    def _moved(self, X: Array, spare: int = 0) -> tuple[Reals, Reals]:
        """The rows in float32, with `spare` more columns that hold 1; and their squared lengths."""
        out = np.ones((len(X), X.shape[1] + spare), np.float32)
        with np.errstate(over="ignore"):
            moved = X - self._centre
            moved *= self._unit
        np.clip(moved, -LARGEST, LARGEST, out=moved)
        out[:, : X.shape[1]] = moved
        return out, np.einsum("ij,ij->i", moved, moved)

    def left(self, X: Array) -> tuple[Reals, NDArray[np.bool_]]:
        """The rows as the formula's first argument, and which of them are too far."""
        moved, squares = self._moved(X)
        return moved, squares > MAX_REACH**2

    def right(self, Z: Array) -> Reals:
        """The rows as the formula's second argument."""
        return self._moved(Z)[0]


class Expansion(Embedding):
    """|x - z|² = (x, |x|², 1) · (-2z, 1, |z|²): half the arithmetic, but a squared reach."""

    term_flops = 0.6

    def _term(self, given: core.Term) -> core.Term:
        return core.Term.PRODUCT

    def left(self, X: Array) -> tuple[Reals, NDArray[np.bool_]]:
        moved, squares = self._moved(X, spare=2)
        moved[:, -2] = squares
        return moved, squares > MAX_REACH

    def right(self, Z: Array) -> Reals:
        moved, squares = self._moved(Z, spare=2)
        moved[:, :-2] *= -2
        moved[:, -1] = squares
        return moved


def embed(formula: core.Formula, rows: Rows) -> Embedding | None:
    """The quickest float32 form of a formula that suits these rows, if there is one."""
    if not isinstance(rows, np.ndarray) or rows.shape[1] > MAX_FEATURES:
        return None
    forms: list[type[Embedding]] = []
    if formula.term == core.Term.SQUARED_DIFFERENCE and formula.profile == core.Profile.DECAY:
        forms.append(Expansion)  # a square root would magnify its cancellation
    if formula.term in (core.Term.SQUARED_DIFFERENCE, core.Term.ABSOLUTE_DIFFERENCE):
        forms.append(Embedding)
    sample = rows[:: 1 + len(rows) // SAMPLE]
    for form in forms:
        embedding = form(formula, sample)
        if embedding.left(sample)[1].mean() <= MAX_FAR_SHARE:
            return embedding
    return None
