"""The loss for values with derivatives: the restricted likelihood of them all.

Its matrix has a row for each of either. That matrix's own derivatives are differences, and the
curvature is the average information.
"""

import math
from dataclasses import replace

import numpy as np
lazy from scipy.linalg import lapack

from cykrr._methods.gradients import Observations
from cykrr._operators.derivatives import DerivativeGram, Metric
from cykrr._operators.matmul import matmul
from cykrr._tuning.candidates import Candidate
from cykrr._tuning.crossval import CrossValidation
from cykrr._tuning.learning.blocks import DistinctRows
from cykrr._tuning.learning.descent import best_start, descend
from cykrr._tuning.learning.learner import FIRST_STEPS
from cykrr._tuning.learning.objective import LEAST_ERROR, Value, Work, finish
from cykrr._tuning.learning.parameters import Parameters
from cykrr._types import Array

MOST_EQUATIONS = 1200  # of the rows on which the parameters are learned
DIFFERENCE = 1e-3  # in a logarithm
MOST_WEIGHT = 1e11  # beyond it, rounding swamps those differences


class GradientObjective:
    """The last parameter is the logarithm of `gradient_alpha` over alpha."""

    def __init__(self, parameters: Parameters, distinct: DistinctRows, cv: CrossValidation) -> None:
        self.parameters, self._run = parameters, cv.run
        per_row = cv.rank(parameters.candidate.space) / cv.data.n_active
        self.rows = distinct.rows[: max(2, int(MOST_EQUATIONS / per_row))]
        data, space = cv.data[self.rows], parameters.model(parameters.starts()[0])[0]
        self._seen = seen = Observations.of(space, data, cv.run)
        self._ridge = distinct.weight / data.row_weights[seen.owners]
        self._constant = seen.gram.constant[:, 0] * cv.settings.fit_intercept
        y = seen.values[:, 0] - self._constant * data.y.mean()
        self._y, self._free = y / (np.abs(y).max() or 1), len(y) - cv.settings.fit_intercept

    def _matrix(self, theta: Array) -> Array:
        gram, kernel = self._seen.gram, self.parameters.model(theta)[0].kernel
        metric, functionals = Metric.of(kernel._formula()), gram.functionals.copy()
        functionals[..., :-1] *= metric.unit / np.where(gram.metric.unit, gram.metric.unit, 1)
        A = DerivativeGram(metric, gram.points, functionals, gram.kept).basis.square(self._run)
        ridge = self._ridge * np.where(gram.constant[:, 0], 1, A.diagonal() * math.exp(theta[-1]))
        A *= math.exp(theta[self.parameters.weights.start])
        A[np.diag_indices(len(A))] += ridge
        return A

    def value(self, theta: Array) -> Work[Value]:
        yield from ()
        self._theta, self._A = theta, self._matrix(theta)
        self._factor, failed = lapack.dpotrf(self._A.T, lower=True)
        if failed:
            return Value(math.inf, np.empty(0))
        solved = lapack.dpotrs(self._factor, np.c_[self._y, self._constant], lower=True)[0]
        total = self._constant @ solved[:, 1] or 1
        self._q = solved[:, 1] / math.sqrt(total)
        self._c = solved[:, 0] - self._q * (self._q @ self._y)
        self._misfit = max(self._y @ self._c, LEAST_ERROR)
        logs = 2 * np.log(self._factor.diagonal()).sum() + math.log(total)
        return Value((logs + self._free * math.log(self._misfit)) / 2, np.empty(0))

    def slopes(self) -> Work[tuple[Array, Array]]:
        yield from ()
        lower = np.tril(lapack.dpotri(self._factor, lower=True)[0])
        P, c = lower + np.tril(lower, -1).T - np.outer(self._q, self._q), self._c
        traces, V = np.empty(len(self._theta)), np.empty((len(c), len(self._theta)))
        for index, step in enumerate(DIFFERENCE * np.eye(len(traces))):
            D = self._matrix(self._theta + step)
            D -= self._A
            traces[index], V[:, index] = np.vdot(P, D) / DIFFERENCE, D @ c / DIFFERENCE
        by_fit, along = self._free / self._misfit, c @ V
        information = V.T @ matmul(P, V, self._run) - np.outer(along, along / self._misfit)
        return (traces - by_fit * along) / 2, by_fit * information / 2


def learn(candidates: list[Candidate], cv: CrossValidation) -> list[Candidate]:
    """Each with its scales, its alpha and its `gradient_alpha`, unless that is given."""
    distinct, found, features = DistinctRows(cv), [], np.zeros(0)
    for candidate in cv.run.track(candidates, "scales"):
        parameters = Parameters(candidate, distinct, warps=False, extra=1)
        parameters.high[parameters.weights] = math.log(MOST_WEIGHT)
        objective = GradientObjective(parameters, distinct, cv)
        starts = parameters.starts(features if np.size(features) == parameters.n_features else 0)
        with np.errstate(all="ignore"):  # a step too far has no finite loss, and is not taken
            theta = finish(best_start(objective, starts), cv.run)
            theta = finish(descend(objective, theta, FIRST_STEPS), cv.run).theta
        features, (space, alpha) = theta[: parameters.n_features], parameters.model(theta)
        settings = candidate.settings
        if settings.gradient_alpha is None:
            settings = settings._replace(gradient_alpha=alpha * math.exp(theta[-1]))
        found.append(replace(candidate, space=space, settings=settings, alphas=np.array([alpha])))
    return found
