"""Rows as float32 arithmetic can take them: centred, and in the kernel's own units.

Rounding then moves a kernel value by about 6e-8 of its row's reach from the centre.
Only close pairs have a value to speak of, so it is enough to mark one side's rows as too far.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cykrr._operators.basis import sample_of
from cykrr._runtime.simd import core
from cykrr._types import Array, Reals, Rows

MAX_REACH = 64  # so that an entry is off by about 1e-5 at worst
MAX_FAR_SHARE = 0.05  # of the rows: beyond it, remaking them costs more than the form saves
MAX_FEATURES = 128  # wider rows are better served by float64 GEMM, and by storing its results
LARGEST = float(np.sqrt(np.finfo(np.float32).max)) / MAX_FEATURES  # keeps |x - z|² finite
PROFILE_FLOPS = 20  # one float32 kernel value, apart from its terms
BLEND_COST = 1.4  # of a smooth kernel and a Laplacian in one pass, over the smooth one alone


def _unit(formula: core.Formula) -> Array:
    """What each feature is multiplied by, for a formula with a scale of 1 and no weights."""
    unit = np.multiply(formula.scale, 1.0 if formula.weights is None else formula.weights)
    return np.asarray(np.sqrt(unit) if formula.term == core.Term.SQUARED_DIFFERENCE else unit)


class Embedding:
    """For sums of differences, taken as they stand."""

    term_flops = 1.3
    reach: float = MAX_REACH

    def __init__(self, formula: core.Formula, rows: Array) -> None:
        self._sample = sample_of(rows)
        self._centre = np.median(self._sample, axis=0)
        self._unit = _unit(formula)
        self._formula = core.Formula(formula.term, formula.profile, 1, None)
        self.flops = PROFILE_FLOPS + self.term_flops * rows.shape[1]

    def suits_rows(self) -> bool:
        return bool(self.left(self._sample)[1].mean() <= MAX_FAR_SHARE)

    def tiles(self, X: Reals, Z: core.Strips) -> core.Tiles:
        """From the rows that `left` and `right` gave."""
        return core.DirectTiles(self._formula, X, Z)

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
        return moved, squares > self.reach**2

    def right(self, Z: Array) -> Reals:
        """The rows as the formula's second argument."""
        return self._moved(Z)[0]


class Expansion(Embedding):
    """|x - z|² = (x, |x|², 1) · (-2z, 1, |z|²): half the arithmetic, but a squared reach."""

    term_flops = 0.6

    def tiles(self, X: Reals, Z: core.Strips) -> core.Tiles:
        return core.DirectTiles(core.Formula(core.Term.PRODUCT, core.Profile.DECAY, 1, None), X, Z)

    def left(self, X: Array) -> tuple[Reals, NDArray[np.bool_]]:
        moved, squares = self._moved(X, spare=2)
        moved[:, -2] = squares
        return moved, squares > MAX_REACH

    def right(self, Z: Array) -> Reals:
        moved, squares = self._moved(Z, spare=2)
        moved[:, :-2] *= -2
        moved[:, -1] = squares
        return moved


class BlendEmbedding(Embedding):
    """A smooth kernel plus a Laplacian, in the units of the smooth one."""

    def __init__(
        self, smooth: core.Formula, rough: core.Formula, weights: Sequence[float], rows: Array
    ) -> None:
        super().__init__(smooth, rows)
        with np.errstate(all="ignore"):
            ratios = np.nan_to_num(_unit(rough) / self._unit) * np.ones(rows.shape[1])
        self._rough = core.Formula(rough.term, rough.profile, 1, ratios)
        self._weights = weights
        self.reach = MAX_REACH / ratios.max(initial=1)
        self.flops *= BLEND_COST

    def suits_rows(self) -> bool:
        return self.reach >= 1 and super().suits_rows()

    def tiles(self, X: Reals, Z: core.Strips) -> core.Tiles:
        return core.BlendTiles(self._formula, X, Z, self._rough, *self._weights)


def embed(formula: core.Formula, rows: Rows) -> Embedding | None:
    """The quickest float32 form of a formula that suits these rows, if there is one."""
    if not isinstance(rows, np.ndarray) or rows.shape[1] > MAX_FEATURES:
        return None
    forms: list[type[Embedding]] = []
    if formula.term == core.Term.SQUARED_DIFFERENCE and formula.profile == core.Profile.DECAY:
        forms.append(Expansion)  # a square root would magnify its cancellation
    if formula.term in (core.Term.SQUARED_DIFFERENCE, core.Term.ABSOLUTE_DIFFERENCE):
        forms.append(Embedding)
    return next(filter(Embedding.suits_rows, (form(formula, rows) for form in forms)), None)
