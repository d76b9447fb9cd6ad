"""The model as a Gaussian process, for one alpha: its variances and its held-out residuals.

Variances are relative. Their roots, multiplied by `amplitude`, are in the units of y. The formulas
are those of Rasmussen and Williams, "Gaussian Processes for Machine Learning" (2006),
sections 2.2 and 5.4.2.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import pairwise, starmap

import numpy as np

from cykrr._runtime.run import Run
from cykrr._solvers import Factor, singular
from cykrr._types import Array, Index, Rows

LOW_SLACK = 1e-5  # a smaller 1 - leverage has lost too many digits to divide by
BUNDLE_ROWS = 192  # small folds share a block of P, which is then made at GEMM's rate


class Posterior(ABC):
    noise: float  # the variance of a typical observation about the function
    amplitude: Array  # one for each target
    factor: Factor
    _held_out: Array | None = None

    @abstractmethod
    def variance(self, X: Rows, run: Run) -> Array:
        """Of the function, at encoded rows."""

    @abstractmethod
    def covariance_with(self, Z: Rows, run: Run) -> Callable[[Rows], Array]:
        """From encoded rows X to the function's covariance between them and the encoded rows Z."""

    @abstractmethod
    def _hold_out(self, run: Run) -> Array: ...

    def _equations(self, rows: Index, run: Run) -> tuple[Array, Array]:
        """P and c. Any set g of these active rows, left out together, has residuals P_gg⁻¹ c_g."""
        raise NotImplementedError

    def row_cost(self) -> tuple[float, float]:
        """Flops and temporary bytes, for one row's variance."""
        return self.factor.size**2, 8 * self.factor.size

    def _solve_fold(self, P: Array, c: Array, rows: Index, run: Run) -> Array:
        return np.asarray(np.linalg.solve(P, c), float)

    def held_out(self, run: Run) -> Array:
        """(rows, targets) residuals of the active rows, each predicted from all the others."""
        if self._held_out is None:
            with np.errstate(divide="ignore", invalid="ignore"):
                found = self._hold_out(run)
            if not np.isfinite(found).all():
                raise singular("leaving out a row makes the system singular")
            self._held_out = found
        return self._held_out

    def fold_residuals(self, rows: Index, starts: Index, run: Run) -> Array:
        """(rows, targets) residuals of active rows, with rows[starts[i]:starts[i + 1]] left out.

        The folds may have any sizes, and may overlap.
        """
        sizes = np.diff(starts)
        residuals = np.empty((len(rows), len(self.amplitude)))
        if len(alone := starts[:-1][sizes == 1]):
            residuals[alone] = self.held_out(run)[rows[alone]]
        shared = np.flatnonzero(np.repeat(sizes > 1, sizes))
        bounds = np.append(0, sizes[sizes > 1].cumsum())
        firsts = np.unique(bounds[:-1] // BUNDLE_ROWS, return_index=True)[1]
        for first, last in run.track(list(pairwise([*firsts, len(bounds) - 1])), "folds"):
            bundle = shared[bounds[first] : bounds[last]]
            P, c = self._equations(rows[bundle], run)
            for g in starmap(slice, pairwise(bounds[first : last + 1] - bounds[first])):
                residuals[bundle[g]] = self._solve_fold(P[g, g], c[g], rows[bundle[g]], run)
        return residuals
