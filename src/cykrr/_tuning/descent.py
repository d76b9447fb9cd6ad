"""Lowers the objective by the damped Newton steps of Levenberg and Marquardt.

A normal prior draws the features' log weights towards their mean, so that a scale strays from the
others only on evidence. The prior's width is itself estimated, by the rule of MacKay, "Bayesian
interpolation" (1992).
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cykrr._runtime.run import Run
from cykrr._solvers.base import Unsolved
from cykrr._tuning.blocks import Block
from cykrr._tuning.candidates import Candidate
from cykrr._tuning.objective import Objective, Quadratic, distance_range
from cykrr._tuning.scores import SMALL_ALPHA_COST
from cykrr._types import Array
from cykrr.kernels import Kernel

LEAST_ALPHA = 1e-11  # below it, rounding swamps the gradient
FIRST_ALPHA = 0.03
SCAN_RATIO = 2.5  # between the length scales that a scan tries
MOST_SCANS = 10

USUAL_WIDTH = 1.5  # of the prior, as found on real tables
WIDTH_EVIDENCE = 3  # the features that this usual width is worth

LONGEST_STEP = 3.0  # in any logarithm
FIRST_DAMPING = 0.1
LEAST_GAIN = 0.3  # in log-likelihood: a step that promises less is not taken
LARGE_RESIDUAL = 1.5  # of the usual: the Jacobian of a larger one is mostly error
LEAST_SHARE = 5e-4  # nor is one that promises a smaller share of the error
INFLUENCE = 2  # a row moves the scales through its own residual, and as much through others'


@dataclass(frozen=True, eq=False)
class Scales:
    """A candidate's weights and alpha, for the rows of a pool."""

    candidate: Candidate
    log_weights: Array
    log_alpha: float
    tied: bool  # whether the weights move together
    width: float = USUAL_WIDTH
    single: bool = True  # whether float32 may do
    error: float = math.inf  # held out
    optimism: float = 1.0  # the error on new rows, over the held-out error
    risk: float = math.inf  # by which candidates on the same blocks are ranked

    @property
    def kernel(self) -> Kernel:
        return self.candidate.space.kernel._with(gamma=1.0, columns=None)

    @property
    def power(self) -> int:
        """A weight multiplies a difference to this power."""
        kernel = self.candidate.space.kernel
        return kernel._length_power * kernel._gamma_power

    @property
    def relevance(self) -> Array:
        """What each feature is multiplied by, for a kernel whose gamma is 1."""
        return np.exp(self.log_weights / self.power)

    @property
    def alpha(self) -> float:
        return LEAST_ALPHA + math.exp(self.log_alpha)

    def moved(self, step: Array) -> Self:
        log_alpha = self.log_alpha + step[-1]
        return replace(self, log_weights=self.log_weights + step[:-1], log_alpha=log_alpha)

    @property
    def deviations(self) -> Array:
        """Of the free log weights from their mean."""
        return np.zeros(1) if self.tied else self.log_weights - self.log_weights.mean()

    @property
    def alpha_cost(self) -> float:
        return SMALL_ALPHA_COST * float(np.logaddexp(0, -self.log_alpha))

    @property
    def penalty(self) -> float:
        return float(self.deviations @ self.deviations) / self.width**2 / 2 + self.alpha_cost


class Descent:
    """Improves scales on one set of blocks."""

    def __init__(self, blocks: list[Block], intercept: bool, run: Run) -> None:
        self._blocks, self._intercept, self._run = blocks, intercept, run
        self.n_rows = sum(len(block.y) for block in blocks)

    def objective(self, scales: Scales) -> Objective | None:
        kernel, relevance = scales.kernel, scales.relevance
        blocks = [block._replace(X=block.X * relevance) for block in self._blocks]
        for single in (True, False) if scales.single else (False,):
            try:
                return Objective(kernel, blocks, scales.alpha, self._intercept, single, self._run)
            except Unsolved, ValueError:  # a singular fold, or an overflow
                continue
        return None

    def scan(self, scales: Scales) -> Scales:
        """The best common factor, from the usual distance between rows down to the nearest's."""
        rows = (block.X * scales.relevance for block in self._blocks)
        ranges = np.array([distance_range(scales.kernel, X, self._run) for X in rows])
        usual, nearest = ranges[:, 0].max(), ranges[:, 1].min()
        shifts = np.arange(MOST_SCANS) * scales.power * math.log(SCAN_RATIO)
        shifts = shifts[(shifts == 0) | (shifts < math.log(usual / nearest))] - math.log(usual)
        starts = [scales.moved(np.array([shift, 0])) for shift in shifts]
        if len(starts) == 1:
            return starts[0]
        losses = [found.loss if found else math.inf for found in map(self.objective, starts)]
        return starts[int(np.argmin(losses))]

    def improve(self, scales: Scales, steps: int) -> Scales:
        """After up to this many steps, with its risk on these blocks."""
        current = self.objective(scales)
        if current is None:
            return replace(scales, risk=math.inf)
        error, loss, damping = current.error, current.loss, FIRST_DAMPING
        quadratic = current.quadratic(scales.tied)
        scales = replace(scales, single=current.suits_single)
        for remaining in reversed(range(steps)):
            del current  # to free its matrices
            scales = _with_likely_width(scales, quadratic)
            step, promised, damping = _damped_step(scales, quadratic, damping)
            if not promised > max(LEAST_GAIN, LEAST_SHARE * self.n_rows):
                break
            moved = scales.moved(step)
            current = self.objective(moved)
            gain = loss + scales.penalty - current.loss - moved.penalty if current else -math.inf
            if gain > 0.6 * promised:
                damping /= 4
            elif gain < 0.2 * promised:
                damping = max(4 * damping, 2 * promised / float(step @ step))
            if current and gain > 0:
                scales = replace(moved, single=current.suits_single)
                error, loss = current.error, current.loss
                if remaining:
                    quadratic = current.quadratic(scales.tied)
        optimism = self._optimism(scales, quadratic)
        risk = error * optimism * math.exp(scales.alpha_cost / self.n_rows)
        risk *= scales.candidate.handicap
        return replace(scales, error=error, optimism=optimism, risk=risk)

    def _optimism(self, scales: Scales, quadratic: Quadratic) -> float:
        """Nested cross-validation, with one Newton step in place of each fold's search.

        The approximation is that of Stone, "An asymptotic equivalence of choice of model by
        cross-validation and Akaike's criterion" (1977).
        """
        J, residuals = quadratic.jacobian, quadratic.residuals.clip(-LARGE_RESIDUAL, LARGE_RESIDUAL)
        sizes = np.concatenate([np.diff(block.starts) for block in self._blocks])
        pulls = np.add.reduceat(J * residuals[:, None], sizes.cumsum() - sizes)
        steps = pulls @ np.linalg.inv(_curvature(scales, quadratic, FIRST_DAMPING))
        return 1 + INFLUENCE * float(np.vdot(pulls, steps)) / self.n_rows


def _prior_curvature(scales: Scales) -> Array:
    count = len(scales.deviations)
    curvature = np.zeros((count + 1, count + 1))
    curvature[:-1, :-1] = (np.eye(count) - 1 / count) / scales.width**2
    return curvature


def _curvature(scales: Scales, quadratic: Quadratic, damping: float) -> Array:
    identity = np.eye(len(quadratic.gradient))
    return quadratic.curvature + _prior_curvature(scales) + damping * identity


def _with_likely_width(scales: Scales, quadratic: Quadratic) -> Scales:
    """The deviations' squares, over the number of them that the rows determine."""
    if scales.tied:
        return scales
    covariance = np.linalg.inv(_curvature(scales, quadratic, FIRST_DAMPING))
    deviations = scales.deviations
    determined = len(deviations) - 1 - np.vdot(covariance, _prior_curvature(scales))
    squares = deviations @ deviations + WIDTH_EVIDENCE * USUAL_WIDTH**2
    return replace(scales, width=math.sqrt(squares / (max(determined, 0) + WIDTH_EVIDENCE)))


def _damped_step(
    scales: Scales, quadratic: Quadratic, damping: float
) -> tuple[Array, float, float]:
    """The step, the gain that it promises, and the damping that kept it short enough."""
    by_alpha = quadratic.gradient[-1] * (1 - LEAST_ALPHA / scales.alpha)
    by_alpha -= SMALL_ALPHA_COST / (1 + scales.alpha)
    gradient = np.append(quadratic.gradient[:-1] + scales.deviations / scales.width**2, by_alpha)
    while True:
        curvature = _curvature(scales, quadratic, damping)
        step = np.asarray(np.linalg.solve(curvature, -gradient), float)
        if not np.abs(step).max() > LONGEST_STEP:
            return step, float(damping * step @ step - gradient @ step) / 2, damping
        damping *= 3
