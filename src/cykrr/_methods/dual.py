"""The exact fit, (K + diag(alpha / w)) c = y, with its intercept and per-target alphas."""

from collections.abc import Callable, Iterator

import numpy as np

from cykrr import _solvers as solvers
from cykrr._data.validation import Data
from cykrr._methods.state import Coefficients
from cykrr._operators.gram import Gram, System
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._solvers import FitReport
from cykrr._solvers.base import Targets
from cykrr._types import Array, Index
from cykrr.errors import LinAlgError


def alpha_groups(alphas: Array) -> Iterator[tuple[float, Index | slice]]:
    """Each distinct alpha, and the targets that have it."""
    distinct = dict.fromkeys(alphas.tolist())
    for alpha in distinct:
        yield alpha, slice(None) if len(distinct) == 1 else np.flatnonzero(alphas == alpha)


def solve_each_alpha(
    gram: Gram,
    ridge: Callable[[float], Array],
    targets: Targets,
    alphas: Array,
    solver: str,
    run: Run,
    *,
    fit_intercept: bool = False,
) -> tuple[Array, Array, FitReport]:
    """Coefficients and intercepts for all targets, with one solve for each distinct alpha."""
    groups = list(alpha_groups(alphas))
    if len(groups) == 1:
        system = System(gram, ridge(groups[0][0]))
        if fit_intercept:
            return _with_intercept(system, targets, solver, run)
        coef, report = solvers.solve(system, targets, solver, run)
        return coef, np.zeros(len(alphas)), report
    coef, intercept, reports = np.empty_like(targets.values), np.empty(len(alphas)), []
    for _, columns in run.track(groups, "alphas"):
        some = Targets(np.asfortranarray(targets.values[:, columns]), targets.spread[columns])
        coef[:, columns], intercept[columns], report = solve_each_alpha(
            gram, ridge, some, alphas[columns], solver, run, fit_intercept=fit_intercept
        )
        reports.append(report)
    return coef, intercept, FitReport.worst(reports)


def _with_intercept(
    system: System, targets: Targets, solver: str, run: Run
) -> tuple[Array, Array, FitReport]:
    """u = A⁻¹ 1 and v = A⁻¹ (y - m); then b = Σv / Σu makes c = v - b u sum to zero."""
    mean = np.average(targets.values, axis=0, weights=system.scale**2)
    right = np.ones((system.size, len(mean) + 1), order="F")
    right[:, :-1] = targets.values - mean
    solved, report = solvers.solve(
        system, Targets(right, np.append(targets.spread, 1)), solver, run
    )
    v, u = solved[:, :-1], solved[:, -1:]
    if not abs(u.sum()) > np.finfo(float).eps * np.abs(u).sum():
        raise LinAlgError(
            "the intercept is not determined, because this kernel is indefinite or alpha is too "
            "small. Raise alpha, or pass fit_intercept=False."
        )
    shift = v.sum(axis=0) / u.sum()
    return np.asfortranarray(v - u * shift), mean + shift, report


def all_rows(values: Array, data: Data) -> Array:
    """Values of the active rows, with zeros for the others."""
    if len(values) == len(data.y):
        return values
    full = np.zeros((len(data.y), values.shape[1]), order="F")
    full[data.active] = values
    return full


def active_targets(data: Data) -> Targets:
    values = np.asfortranarray(data.y[data.active])
    spread = np.empty(values.shape[1])
    core.spreads(values, spread)
    return Targets(values, spread)


def fit(
    gram: Gram, data: Data, alphas: Array, fit_intercept: bool, solver: str, run: Run
) -> Coefficients:
    dual, intercept, report = solve_each_alpha(
        gram, data.ridge, active_targets(data), alphas, solver, run, fit_intercept=fit_intercept
    )
    return Coefficients(all_rows(dual, data), intercept, None, report)
