"""The one optimiser: damped Newton steps, as Levenberg and Marquardt's, on loss plus prior."""

import math
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from cykrr._tuning.learning.objective import Value, Work
from cykrr._tuning.learning.parameters import Parameters
from cykrr._types import Array, Index

LONGEST_STEP = 3  # in any logarithm
FIRST_DAMPING = 0.3
LEAST_GAIN = 0.01  # in log-likelihood: a step that promises less is not taken
LEAST_SHARE = 6e-4  # nor is one that promises a smaller share of the error


class Objective(Protocol):
    parameters: Parameters
    rows: Index

    def value(self, theta: Array) -> Work[Value]: ...

    def slopes(self) -> Work[tuple[Array, Array]]:
        """The gradient and the curvature, where `value` was last taken."""


class Optimum(NamedTuple):
    theta: Array
    value: Value
    cost: float  # the loss plus the prior's
    determined: Array  # for each parameter, how far the rows and not the prior set it: 0 to 1


def best_start(objective: Objective, starts: list[Array]) -> Work[Array]:
    if len(starts) == 1:
        return starts[0]
    losses = []
    for theta in starts:
        losses.append((yield from objective.value(theta)).loss)
    return starts[int(np.argmin(losses))]


def _step(gradient: Array, curvature: Array, damping: float, low: Array, high: Array) -> Array:
    """A parameter that presses against a bound is held there."""
    free = np.flatnonzero(np.where(gradient > 0, low < 0, high > 0))
    system = curvature[free[:, None], free] + damping * np.eye(len(free))
    step = np.zeros(len(gradient))
    step[free] = np.linalg.solve(system, -gradient[free])
    return np.asarray((step / max(1, np.abs(step).max() / LONGEST_STEP)).clip(low, high))


def descend(objective: Objective, theta: Array, most_steps: int) -> Work[Optimum]:
    parameters, damping = objective.parameters, FIRST_DAMPING
    prior = partial(parameters.prior, n_rows=len(objective.rows))
    least_gain = max(LEAST_GAIN, LEAST_SHARE * len(objective.rows))
    value = yield from objective.value(theta)
    least = -math.log(len(objective.rows))  # then the ridge outweighs any negative eigenvalue
    while value.loss == math.inf and theta[parameters.weights].max() > least:
        theta = theta.copy()
        theta[parameters.weights] -= LONGEST_STEP
        value = yield from objective.value(theta)
    cost, has_moved = value.loss + prior(theta)[0], True
    if cost == math.inf:
        return Optimum(theta, value, cost, np.zeros(len(theta)))
    for _ in range(most_steps):
        if has_moved:
            gradient, information = yield from objective.slopes()
            _, pull, stiffness = prior(theta)
            gradient, curvature = gradient + pull, information + np.diag(stiffness)
        step = _step(gradient, curvature, damping, parameters.low - theta, parameters.high - theta)
        promised = -step @ (gradient + curvature @ step / 2)
        if not abs(promised) > least_gain:
            break
        moved = yield from objective.value(theta + step)
        gain = cost - moved.loss - prior(theta + step)[0]
        if gain > 0.6 * promised:
            damping /= 4
        elif gain < 0.2 * promised:
            damping = max(4 * damping, 2 * abs(promised) / (step @ step))
        if has_moved := gain > 0:
            theta, value, cost = theta + step, moved, cost - gain
    shares = np.linalg.solve(curvature + FIRST_DAMPING * np.eye(len(theta)), information)
    return Optimum(theta, value, cost, shares.diagonal().clip(0, 1))
