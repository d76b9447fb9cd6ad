"""From a source of rows to a fitted state."""

import logging
from dataclasses import replace

import numpy as np

from cykrr._data.source import Source
from cykrr._data.summary import Survey
from cykrr._data.validation import Data
from cykrr._methods.linear import solve_ridge
from cykrr._methods.nystrom import sketched_cg
from cykrr._methods.nystrom.equations import Equations
from cykrr._methods.nystrom.features import PIVOT_TOLERANCE, Features
from cykrr._methods.refusals import KEPT_NUMBERS
from cykrr._methods.state import Coefficients, Space, State, Training
from cykrr._runtime.run import Run
from cykrr._solvers.base import Solution, Unsolved, singular
from cykrr._types import Array
from cykrr.kernels import Linear

logger = logging.getLogger("cykrr")


def _solve(
    source: Source, survey: Survey, features: Features, alphas: Array, solver: str, run: Run
) -> Solution:
    """θ, by iterating if that promises to be faster; else from the equations themselves."""
    abandoned: tuple[str, ...] = ()
    if solver == "auto" and (plan := sketched_cg.plan(source, survey.size, features, alphas, run)):
        try:
            return sketched_cg.solve(source, survey, features, alphas, plan, run)
        except Unsolved as error:
            abandoned = (f"{sketched_cg.NAME}: {error}",)
            logger.info("gave up %s", *abandoned)
    equations = Equations.of(source, features, survey.y.mean * features.columns.intercept, run)
    gram = equations.gram(run)
    theta, report = solve_ridge(gram, features.ridge, equations.right, alphas, solver, run)
    return Solution(theta, replace(report, abandoned=abandoned + report.abandoned))


def _check_resolution(features: Features, count: int, alphas: Array) -> None:
    """Refuse a kernel so large that the dropped centres could hold terms that alpha would allow."""
    largest = features.columns.largest()
    if len(features.pivots) < count and PIVOT_TOLERANCE * largest > max(alphas.min(), 1):
        raise singular(f"the kernel's values reach {largest:.1e}, and rounding hides its low terms")


def fit(
    space: Space,
    source: Source,
    survey: Survey,
    centres: Data,
    alphas: Array,
    intercept: bool,
    solver: str,
    run: Run,
) -> State:
    if space.scaling is not None:  # its last bit can decide which centres the others span
        space = replace(space, scaling=space.scaling.rounded())
    features = Features.of(space, centres.X, intercept, run)
    _check_resolution(features, len(centres.y), alphas)
    theta, report = _solve(source, survey, features, alphas, solver, run)
    solved, shift = features.split(theta)
    dual, used = np.zeros_like(centres.y), np.zeros(len(centres.y))
    dual[features.pivots], used[features.pivots] = features.at_pivots(solved), 1
    is_linear = isinstance(space.kernel, Linear)
    found = Coefficients(
        dual,
        survey.y.mean * intercept + shift,
        np.asarray(features.columns.centres.T @ solved) if is_linear else None,
        replace(report, rank=len(features.pivots)),
    )
    training = Training(survey.size, source.copy(KEPT_NUMBERS))
    data = Data(centres.X, centres.y, used)
    return State(space, data, alphas, intercept, found, source.flat, source.labels, training)
