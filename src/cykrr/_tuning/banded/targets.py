"""Weights for each target: banded ridge regression.

An inverse costs n³ flops, and serves any number of targets at n² each. So in each round every
target takes its own Gauss-Newton step, and k-means gathers the ends of the steps into a few
candidates. A target moves to its candidate if its held-out error falls there.
"""

from collections.abc import Callable

import numpy as np

from cykrr._methods.banded import weighted_sum
from cykrr._solvers.base import Unsolved
from cykrr._tuning.banded.errors import Sample
from cykrr._tuning.banded.steps import FIRST_DAMPING, Quadratic, SignalLevels
from cykrr._types import Array, Index

# On simulated recordings, the second round and twice the last candidates each gain about 0.1%.
CANDIDATES = (6, *[10] * 7)  # in each round that takes derivatives
LAST_CANDIDATES = 24
LAST_SLACK = 2  # in the loss: a last candidate has like targets' evidence too, so it wins near ties
USUAL_TRIES = 16  # after these, another round must promise a large gain

# A round's expected fall in the mean loss, for each held-out row: half that in the squared error.
SMALL_GAIN, LARGE_GAIN = 0.001, 0.03

LONGEST_RISE = 0.9  # of the way to no shrinkage: 2.3 in a level
CLOSE_ENOUGH = 0.5  # in the loss, between a step's end and its candidate, on average
LLOYD_STEPS = 5
WORKING_SHARE = 0.25  # of the memory limit, for the residuals of a batch of targets

PRIOR_POINTS = 200
PRIOR_STEPS = 5  # more would fit noise
TEMPERATURE = 2  # a held-out error is noisier than a likelihood; on varied targets, 1 and 4 lost


def _means(points: Array, labels: Index) -> Array:
    return np.column_stack([np.bincount(labels, each) / np.bincount(labels) for each in points.T])


def _clusters(points: Array, most: int) -> Index:
    """A label for each point, by k-means that halves the widest cluster until all are tight."""
    labels = np.zeros(len(points), np.intp)
    for _ in range(1, most):
        offsets = points - _means(points, labels)[labels]
        spreads = np.bincount(labels, np.square(offsets).sum(axis=1))
        if spreads.sum() <= CLOSE_ENOUGH * len(points):
            break
        members = np.flatnonzero(labels == spreads.argmax())
        axis = np.linalg.eigh(offsets[members].T @ offsets[members])[1][:, -1]
        labels[members[offsets[members] @ axis > 0]] = len(spreads)
        for _ in range(LLOYD_STEPS):
            centres = _means(points, labels)
            nearest = (np.square(centres).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)
            labels = np.unique(nearest, return_inverse=True)[1]
    return labels


class TargetSearch:
    """Each target's best levels so far, with its residuals and the model of its loss there."""

    def __init__(
        self,
        sample: Sample,
        matrices: Array,
        levels: SignalLevels,
        allowed: Callable[[Array], Array],
    ) -> None:
        """`matrices` stacks the parts' values. `allowed` moves levels onto the caller's alphas."""
        self._sample = sample
        self._matrices = matrices
        self._levels = levels
        self._allowed = allowed
        count, parts = sample.n_targets, len(matrices)
        self.best = np.zeros((count, parts))
        self.residuals = np.empty((count, sample.n_held))
        self._model = Quadratic(
            np.full(count, np.inf), np.zeros((count, parts)), np.zeros((count, parts, parts))
        )
        self._damping = np.full(count, FIRST_DAMPING)
        size = 8 * sample.size * (4 + 2 * parts)
        self._batch = max(1, int(min(count, WORKING_SHARE * sample.run.budget / size)))

    @property
    def is_solved(self) -> bool:
        return bool((self._model.loss < np.inf).all())

    def _try(self, candidate: Array, targets: Index, *, with_slopes: bool) -> None:
        candidate = self._allowed(candidate)
        K = weighted_sum(self._matrices, self._levels.multiples(candidate), self._sample.run)
        changes = list(self._matrices) if with_slopes else []
        slopes = self._levels.slopes(candidate)[: len(changes)]
        for some in np.split(targets, range(self._batch, len(targets), self._batch)):
            try:
                errors = self._sample.errors(K, some, changes)
            except Unsolved:
                self._damping[some] *= 4
                continue
            model = Quadratic.of(errors, slopes)
            slack = 0 if with_slopes else LAST_SLACK
            better = model.loss < self._model.loss[some] + slack
            moved = some[better]
            self.best[moved] = candidate
            self.residuals[moved] = errors.residuals[better]
            self._model.loss[moved] = model.loss[better]
            if with_slopes:
                self._model.gradient[moved] = model.gradient[better]
                self._model.curvature[moved] = model.curvature[better]
                self._damping[some[~better]] *= 4

    def _gain(self, levels: Array) -> Array:
        """Predictions are nearly linear in the shrinkage, exp(-level), so the models take that."""
        return self._model.gain(-np.expm1(self.best - levels))

    def _step_ends(self) -> Array:
        low = -np.expm1(self.best)
        high = np.minimum(-np.expm1(self.best - self._levels.highest), LONGEST_RISE)
        steps = self._model.steps(self._damping, low, high)
        return np.asarray(np.maximum(self.best - np.log1p(-steps), 0))

    def _pooled(self, ends: Array) -> Array:
        """Each end, drawn towards those of like targets, by empirical Bayes.

        The prior puts its mass on a sample of the ends, and is fitted by a few steps of EM. Each
        target gets its posterior mean shrinkage. One that is like no other keeps its own end.
        """
        points = self._sample.run.rng().permutation(ends)[:PRIOR_POINTS]
        gains = np.column_stack([self._gain(point) for point in points])
        likelihood = np.exp(np.minimum(gains - self._gain(ends)[:, None], 0) / TEMPERATURE)
        own = 1 / len(ends)
        prior = np.full(len(points), 1 / len(points))
        for _ in range(PRIOR_STEPS):
            prior *= (likelihood / (likelihood @ prior + own)[:, None]).mean(axis=0)
        total = (likelihood * prior) @ np.exp(-points) + own * np.exp(-ends)
        shrinkage = total / (likelihood @ prior + own)[:, None]
        return np.asarray(-np.log(np.minimum(shrinkage, 1)))

    def _round(self, ends: Array, most: int, *, with_slopes: bool) -> int:
        """Returns the number of candidates."""
        # In these units, a squared distance is the divergence between two Gaussian processes.
        labels = _clusters(ends * np.sqrt(self._levels.ranks) / 2, most)
        candidates = _means(ends, labels)
        for label in self._sample.run.track(range(len(candidates)), "weights"):
            self._try(candidates[label], np.flatnonzero(labels == label), with_slopes=with_slopes)
        return len(candidates)

    def run(self, start: Array) -> None:
        everyone, tries = np.arange(len(self.best)), 0
        self._try(start, everyone, with_slopes=True)
        if not self.is_solved:  # an indefinite sum that suited fewer rows
            self._try(np.zeros_like(start), everyone, with_slopes=True)
        for most in CANDIDATES:
            ends = self._step_ends()
            least = SMALL_GAIN if tries + min(most, len(ends)) <= USUAL_TRIES else LARGE_GAIN
            if self._gain(ends).mean() < least * self._sample.n_held:
                break
            tries += self._round(ends, most, with_slopes=True)
        self._round(self._pooled(self._step_ends()), LAST_CANDIDATES, with_slopes=False)
