"""Distance kernels in float32 arithmetic, on rows that are centred and in the kernel's own units.

Rounding then moves a kernel value by about 6e-8 of its row's reach from the centre.
Only close pairs have a value to speak of, so it is enough to mark one side's rows as too far.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cykrr._data.scaling import squared_norms
from cykrr._data.validation import dense
from cykrr._operators.basis import Basis, RoundedBasis, sample_of
from cykrr._runtime.simd import core
from cykrr._types import Array, Reals, Rows

MAX_REACH = 64  # so that an entry is off by about 1e-5 at worst
MAX_FEATURES = 128  # wider rows are better served by float64 GEMM, and by storing its results
LARGEST = float(np.sqrt(np.finfo(np.float32).max)) / MAX_FEATURES  # keeps |x - z|² finite
COPIES = 3  # of the rows, on their way to float32 and in it
SINGLE_COST = 0.4  # of a kernel value in float32, over one in float64

POWERS = {core.Term.SQUARED_DIFFERENCE: 2, core.Term.ABSOLUTE_DIFFERENCE: 1}


def unit_of(formula: core.Formula) -> Array:
    """What each feature is multiplied by, for a distance with a scale of 1 and no weights."""
    weights = np.ones(1) if formula.weights is None else formula.weights
    return np.asarray((formula.scale * weights) ** (1 / POWERS[formula.term]))


def rescaled(formula: core.Formula, unit: Array) -> core.Formula:
    """The formula without weights, for rows times a `unit` that is proportional to its own."""
    scale = (unit_of(formula).max() / (unit.max() or 1)) ** POWERS[formula.term]
    return core.Formula(formula.term, formula.profile, scale, None)


def is_narrow_distance(formula: core.Formula, rows: Rows) -> bool:
    return formula.term in POWERS and isinstance(rows, np.ndarray) and rows.shape[1] <= MAX_FEATURES


class EmbeddedBasis(RoundedBasis):
    """One formula, or a blend of two. Rows that are too far are made in float64."""

    def __init__(
        self, exact: Basis, formulas: Sequence[core.Formula], weights: Sequence[float] = ()
    ) -> None:
        super().__init__(exact)
        self._centre = np.median(sample_of(dense(exact.rows)), axis=0)
        self._unit = max(map(unit_of, formulas), key=np.max)
        self._formulas, self._weights = [rescaled(each, self._unit) for each in formulas], weights
        self._moved, self._far = self._embedded(exact.rows)
        self._strips = core.Strips(self._moved)
        self.temporary_bytes += COPIES * self.share_of_copies(exact.rows)
        self.flops *= SINGLE_COST + float(self._far.mean())

    def _embedded(self, X: Rows) -> tuple[Reals, NDArray[np.bool_]]:
        """The rows in float32, and which of them are too far."""
        with np.errstate(over="ignore"):
            moved = dense(X) - self._centre
            moved *= self._unit
        np.clip(moved, -LARGEST, LARGEST, out=moved)
        return moved.astype(np.float32), squared_norms(moved) > MAX_REACH**2

    def _tiles(self, exact: core.Tiles, X: Reals, far: NDArray[np.bool_]) -> core.Tiles:
        first, last = self._formulas[0], self._formulas[-1]
        if first is last:
            return core.RoundedTiles(exact, core.DirectTiles(first, X, self._strips), far)
        blend = core.BlendTiles(first, X, self._strips, last, self._weights)
        return core.RoundedTiles(exact, blend, far)

    def tiles(self, X: Rows, first: int = 0) -> core.Tiles:
        return self._tiles(self.exact.tiles(X), *self._embedded(X))

    def panel(self, part: slice) -> core.Tiles:
        return self._tiles(self.exact.panel(part), self._moved[part], self._far[part])

    def if_quicker(self) -> Basis:
        return self if self.flops < self.exact.flops else RoundedBasis(self.exact)
