"""The coordinates in which the weights of a sum are searched, and the steps of that search.

A part's level is log(1 + λ weight / alpha), for its typical eigenvalue λ. Unlike the logarithm of
a weight, it reaches 0, and has a slope there. The loss is (held-out rows / 2) log(sum of squares),
so that its changes are about those of a log-likelihood.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from cykrr._tuning.banded.errors import Errors, Matrix
from cykrr._types import Array

MOST_TRACE = 1e12  # of K / alpha: beyond it, rounding errors swamp the derivatives
LEAST_LEVEL = 1e-6  # of all parts together, so that alpha is finite for a target of pure noise
LEAST_SQUARES = 1e-30  # keeps the logarithm of a perfect fit's error finite
FIRST_DAMPING = 0.3


class SignalLevels(NamedTuple):
    """Converts between levels and the multiples of each part's `Matrix`."""

    ranks: Array  # (parts,) 1 / λ, for a matrix of unit trace: about the count of its eigenvalues
    highest: Array
    traces: Array

    @classmethod
    def of(cls, matrices: Sequence[Matrix]) -> Self:
        ranks = np.array([1 / (np.linalg.norm(each.values) ** 2 or 1) for each in matrices])
        traces = np.array([each.trace for each in matrices])
        room = MOST_TRACE * (traces / [each.raw_trace for each in matrices])
        return cls(ranks, np.log1p(room / ranks), traces)

    def multiples(self, levels: Array) -> Array:
        return np.asarray(self.ranks * np.expm1(levels))

    def slopes(self, levels: Array) -> Array:
        """Of the multiples."""
        return np.asarray(self.ranks * np.exp(levels))

    def from_multiples(self, multiples: Array) -> Array:
        return np.asarray(np.minimum(np.log1p(multiples / self.ranks), self.highest))

    def weights(self, levels: Array) -> tuple[Array, Array]:
        """Weights that sum to 1 along the last axis, and alpha."""
        is_idle = levels.sum(axis=-1, keepdims=True) < LEAST_LEVEL
        multiples = self.multiples(np.where(is_idle, LEAST_LEVEL, levels))
        ratios = multiples / np.where(self.traces > 0, self.traces, np.inf)
        ratios += ~ratios.any(axis=-1, keepdims=True)  # no part can explain anything
        alpha = 1 / ratios.sum(axis=-1)
        return ratios * alpha[..., None], alpha


class Quadratic(NamedTuple):
    """The Gauss-Newton models of several losses, each about its own point."""

    loss: Array  # (count,)
    gradient: Array  # (count, coordinates)
    curvature: Array  # (count, coordinates, coordinates)

    @classmethod
    def of(cls, errors: Errors, slopes: Array) -> Self:
        """One for each target. `slopes` holds each change, per unit of coordinate."""
        squares, (_, gradient, curvature) = np.vecdot(errors.residuals, errors.residuals), errors
        count = errors.residuals.shape[1]
        squares = squares / count + LEAST_SQUARES
        return cls(
            count / 2 * np.log(squares),
            gradient * slopes / squares[:, None],
            curvature * slopes * slopes[:, None] / squares[:, None, None],
        )

    def gain(self, steps: Array) -> Array:
        """The fall in each loss that the models expect."""
        slope = self.gradient + np.einsum("tij,tj->ti", self.curvature, steps) / 2
        return np.asarray(-np.einsum("ti,ti->t", slope, steps))

    def steps(self, damping: Array, low: Array, high: Array) -> Array:
        """Levenberg-Marquardt steps. A coordinate that meets a bound is held there."""
        identity = np.eye(self.gradient.shape[1])
        H = self.curvature + damping[:, None, None] * identity
        held = np.where(self.gradient > 0, low >= 0, high <= 0)
        steps = np.zeros_like(self.gradient)
        while True:
            system = np.where(held[:, :, None], identity, H)
            right = np.where(held, steps, -self.gradient)
            free = np.linalg.solve(system, right[:, :, None])[:, :, 0]
            steps = free.clip(low, high)
            if not (stopped := (steps != free) & ~held).any():
                return steps
            held |= stopped
