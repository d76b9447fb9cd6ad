"""When an answer counts as exact, and when rounding has spoilt it.

A small backward error does not tell a singular system from a sound one with alpha = 1e-12. The
cancellation in a prediction does: F = eps · max(|K| |c|) / spread(y). Up to `HARMLESS` an answer
stands, and past `HOPELESS` it is refused. Between the two, one step of refinement decides. That
step is as large as the answer's own error, so its effect on held-out predictions is theirs.
"""

import numpy as np

from cykrr._operators.gram import System
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._solvers.base import Factor, FitReport, Solution, Targets, singular
from cykrr._types import Array

EPS = float(np.finfo(np.float64).eps)

HARMLESS = 1e-5
HOPELESS = 1e-2
# Root mean square, relative to the standard deviation of y. The estimate is itself rounding noise,
# so LU is allowed more, and accepts what Cholesky does.
MAX_PREDICTION_ERROR = {"cholesky": 5e-4, "lu": 1.5e-3}
MAX_COEFFICIENT_ERROR = 1 / 16  # a step this large beside c means that A is singular in float64
PROBE_ROWS = 128
LEAST_DEVIATION = 0.1  # of the spread of y: a lone spike in y has next to no standard deviation
CHECKED_TARGETS = 16  # a direct solve is backward stable, and checking all would double its cost
ORDINARY_SHARE = 0.9  # of the rows; any that are longer in feature space count as outliers


def backward_errors(system: System, residual: Array, coef: Array, values: Array) -> Array:
    """|S r| / (|S A S| |c / S| + |S y|) in the infinity norm, for each target."""
    errors = np.empty(values.shape[1])
    core.backward_error(residual, coef, values, system.scale, max(system.norm, 1), errors)
    return errors


def _discounts(system: System) -> Array:
    """For each row, what shrinks an outlier's prediction and its error to an ordinary row's."""
    lengths = np.sqrt(np.abs(system.gram.diagonal))[:, None]
    ordinary = np.quantile(lengths, ORDINARY_SHARE, method="lower") or lengths.max()
    discounts: Array = np.ones_like(lengths)
    np.divide(ordinary, lengths, out=discounts, where=lengths > ordinary)
    return discounts


def cancellation(system: System, coef: Array, spread: Array, run: Run) -> float:
    """The worst F over the targets, or a bound on it if that bound is harmless."""
    gram = system.gram
    bound = core.cancellation_bound(coef, spread, system.scale, system.norm)
    if bound <= HARMLESS:
        return bound
    magnitude = np.abs(coef)
    sums = gram.off_diagonal_product(magnitude, 0, run) + np.abs(gram.diagonal)[:, None] * magnitude
    return float(EPS * np.max(_discounts(system) * sums / spread))


def _check_refinement(
    factor: Factor, system: System, coef: Array, targets: Targets, run: Run
) -> None:
    step = factor.solve(targets.values - system.product(coef, run), run)
    if np.any(np.abs(step).max(axis=0) > MAX_COEFFICIENT_ERROR * np.abs(coef).max(axis=0)):
        raise singular("the system is singular to working precision")
    # Row i's leave-one-out prediction is y_i - c_i / (A⁻¹)_ii.
    probes = np.linspace(0, factor.size - 1, min(factor.size, PROBE_ROWS)).astype(np.intp)
    moves = step[probes] / factor.inverse_block(probes, run).diagonal()[:, None] / targets.spread
    moves *= _discounts(system)[probes]
    deviation = np.maximum((targets.values / targets.spread).std(axis=0), LEAST_DEVIATION)
    error = np.max(np.sqrt(np.mean(moves**2, axis=0)) / deviation)
    if not error <= MAX_PREDICTION_ERROR[factor.name]:
        raise singular(
            f"the system is so near singular that rounding moves predictions by {error:.2%} of "
            "the spread of y"
        )


def _direct_error(system: System, coef: Array, values: Array, run: Run) -> float:
    """The worst backward error, among evenly spaced targets if there are many."""
    if coef.shape[1] > CHECKED_TARGETS:
        some = np.linspace(0, coef.shape[1] - 1, CHECKED_TARGETS).astype(np.intp)
        coef, values = np.asfortranarray(coef[:, some]), np.asfortranarray(values[:, some])
    residual = values - system.product(coef, run)
    return float(backward_errors(system, residual, coef, values).max())


def solve_directly(factor: Factor, system: System, targets: Targets, run: Run) -> Solution:
    """Solve with a float64 factor of the system, and refuse an answer that rounding has spoilt."""
    coef = factor.solve(targets.values, run)
    if not core.all_finite(coef.ravel("F")):
        system.product(np.zeros_like(coef[:, :1]), run)  # raises if the kernel is to blame
        raise singular("the system is singular")
    error = _direct_error(system, coef, targets.values, run)
    lost = cancellation(system, coef, targets.spread, run)
    if not lost <= HOPELESS:
        raise singular("the system is singular to working precision")
    if lost > HARMLESS:
        _check_refinement(factor, system, coef, targets, run)
    return Solution(coef, FitReport(factor.name, 0, None, error))
