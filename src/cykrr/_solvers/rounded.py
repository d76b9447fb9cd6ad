"""Products in float32 for conjugate gradients, and when their residual needs correcting.

Each product is off by a share of the vector that it multiplies. So the recurrence drifts from the
true residual in proportion to how far the coefficients have moved since the two last agreed.
"""

import numpy as np

from cykrr._data.copies import fingerprints
from cykrr._operators.gram import System
from cykrr._runtime.run import Run
from cykrr._types import Array, Index, Rows

FIRST_DRIFT = 1e-6  # for each unit moved, until a correction has measured it; 1e-7 to 1e-5 is usual
MARGIN = 30  # the residual over its drift, at a correction; it costs about 5% more iterations
HARMLESS_DRIFT = 3  # times the residual at which the iterations stop: float64's own rounding
LEAST_GAIN = 10  # from one correction to the next, or float32 is not worth its corrections


def _copies(rows: Rows) -> tuple[Index, Index]:
    """The rows that repeat an earlier one, and the first row that each repeats."""
    if not isinstance(rows, np.ndarray):
        return np.empty(0, np.intp), np.empty(0, np.intp)
    _, firsts, kinds = np.unique(fingerprints(rows), return_index=True, return_inverse=True)
    copies = np.flatnonzero(firsts[kinds] != np.arange(len(rows)))
    return copies, firsts[kinds[copies]]


class RoundedProducts:
    def __init__(self, system: System, Y: Array, run: Run) -> None:
        self._system = system
        self._kernel = System(system.gram, np.zeros(system.size))
        self._run = run
        self._copies, self._originals = _copies(system.gram.basis.rows)
        self._anchor = np.zeros_like(Y)  # the coefficients at the last correction
        self._drift = FIRST_DRIFT
        self._last_peak = np.full(Y.shape[1], np.inf)

    def _merged(self, V: Array) -> Array:
        """V, with the entries of repeated rows summed into the first. K V is the same."""
        if not len(self._copies):
            return V
        merged = V.copy("F")
        np.add.at(merged, self._originals, V[self._copies])
        merged[self._copies] = 0
        return merged

    def product(self, V: Array) -> Array:
        """A V. Repeated rows share one sum, since 1 / alpha would magnify any difference."""
        out = self._kernel.rounded_product(self._merged(V), self._run)
        out[self._copies] = out[self._originals]
        out += self._system.ridge[:, None] * V
        return out

    def _peak(self, R: Array) -> Array:
        peak: Array = np.abs(self._system.scale[:, None] * R).max(axis=0)
        return peak

    def _moved(self, C: Array) -> Array:
        moved: Array = np.abs(self._merged(C - self._anchor) / self._system.scale[:, None]).max(0)
        return moved

    def has_drifted(self, C: Array, R: Array, excess: Array) -> bool:
        """Whether to correct R, which is `excess` times what it will be when the loop stops."""
        drift, peak = self._drift * self._moved(C), self._peak(R)
        return bool(
            np.any(
                (MARGIN * drift >= peak) & (drift * excess >= HARMLESS_DRIFT * peak) & (drift > 0)
            )
        )

    def still_gains(self, C: Array, drifted: Array, true: Array) -> bool:
        """Learn from a correction of the residual. False if float32 has stopped paying."""
        moved, peak = self._moved(C), self._peak(true)
        measured = self._peak(true - drifted)[moved > 0] / moved[moved > 0]
        self._drift = min(float(measured.max()), MARGIN * self._drift)
        gains = np.any(LEAST_GAIN * peak < self._last_peak)
        self._anchor[:] = C
        self._last_peak = peak
        return bool(gains)
