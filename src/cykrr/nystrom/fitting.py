"""From a source of rows to a fitted state."""

from dataclasses import replace

import numpy as np

from .._linear import solve_ridge
from .._refusals import KEPT_NUMBERS
from .._run import Run
from .._state import Coefficients, Space, State, Training
from .._types import Array
from .._validation import Data
from ..kernels import Linear
from .equations import Equations
from .features import Features
from .source import Source
from .survey import Survey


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
    features = Features.of(space, centres.X, intercept, run)
    offset = survey.y.mean * intercept
    equations = Equations.of(source, features, offset, run)
    theta, report = solve_ridge(
        equations.gram(run), features.ridge, equations.right, alphas, solver, run
    )

    solved = features.coefficients(theta)
    dual, used = np.zeros_like(centres.y), np.zeros(len(centres.y))
    dual[features.pivots], used[features.pivots] = solved[intercept:], 1
    found = Coefficients(
        dual,
        offset + solved[0] * intercept,
        space.encode(centres.X).T @ dual if isinstance(space.kernel, Linear) else None,
        replace(report, rank=len(features.pivots)),
    )
    training = Training(survey.size, source.copy(KEPT_NUMBERS))
    data = Data(centres.X, centres.y, used)
    return State(space, data, alphas, intercept, found, source.flat, source.labels, training)
