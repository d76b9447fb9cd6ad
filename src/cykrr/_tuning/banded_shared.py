"""One set of weights and scales for all targets, by Levenberg-Marquardt on the held-out error."""

from itertools import product
from typing import NamedTuple, Self

import numpy as np

from cykrr._methods.banded import weighted_sum
from cykrr._methods.state import FeatureSpace
from cykrr._solvers.base import Unsolved
from cykrr._tuning.banded_errors import Matrix, Sample
from cykrr._tuning.banded_steps import FIRST_DAMPING, Levels, Quadratic
from cykrr._tuning.candidates import SAMPLE_ROWS, sample_rows
from cykrr._tuning.composites import innermost, is_open
from cykrr._tuning.crossval import CrossValidation
from cykrr._tuning.scores import SMALL_ALPHA_COST
from cykrr._types import Array
from cykrr.kernels import Kernel

MOST_TARGETS = 200  # a random few choose as all would
FIRST_SIGNALS = (0.1, 3, 100, 1e4)  # the variance of the function over that of the noise
FIRST_SCALES = (-3, -1)  # logarithms, from the natural gamma
SCAN = (-2, 2, 4, 6, 8, 10)  # moves of one scale's logarithm, to valleys that descent would miss
REACH = 14  # of a scale's logarithm from the natural one
LONGEST_STEP = 2.5
DIFFERENCE = 1e-4  # in a scale's logarithm, for the derivative of its matrix
LEAST_GAIN = 0.2  # in the loss; fitting noise with one parameter gains 0.5


class Part(NamedTuple):
    """A term of the sum, with its columns resolved."""

    kernel: Kernel
    gammas: Array  # the natural value of each of its open scales

    @classmethod
    def all_of(cls, given: Kernel, space: FeatureSpace, cv: CrossValidation) -> list[Self]:
        """`space` holds the `given` kernel, resolved. The scales that this filled in reopen."""
        rows = space.scaled(cv.rows(sample_rows(cv, SAMPLE_ROWS)))
        were_open = (is_open(each) for each in innermost(given))
        parts = []
        for term in space.kernel._as_sum().parts:
            kernel = term._mapped(lambda k: k._with(gamma=None) if next(were_open) else k)
            pairs = zip(innermost(term), innermost(kernel), strict=True)
            open_ = [resolved for resolved, each in pairs if is_open(each)]
            gammas = [each._natural_gamma(each._encoded(rows), cv.run) for each in open_]
            parts.append(cls(kernel, np.array(gammas)))
        return parts

    def at(self, logs: Array) -> Kernel:
        gammas = iter((self.gammas * np.exp(logs)).tolist())
        return self.kernel._mapped(lambda k: k._with(gamma=next(gammas)) if is_open(k) else k)


class Point(NamedTuple):
    """Weights and scales, in a form that holds for any sample of the rows."""

    signals: Array  # (parts,) the multiple of each `Matrix`, over its rows
    logs: list[Array]  # of each part's open scales, from the natural ones

    def kernels(self, parts: list[Part]) -> tuple[Kernel, ...]:
        return tuple(map(Part.at, parts, self.logs, strict=True))


class SharedSearch:
    """Its coordinates are the level of each part, and then the logarithms of the open scales."""

    def __init__(self, parts: list[Part], sample: Sample, start: Point | None) -> None:
        self._parts = parts
        self.sample = sample
        self._targets = sample.run.rng().permutation(sample.n_targets)[:MOST_TARGETS]
        self._ends = np.cumsum([len(parts), *(len(part.gammas) for part in parts)])
        self._stack = np.empty((len(parts), sample.size, sample.size))
        self._latest: dict[int, tuple[bytes, Matrix]] = {}  # by part, after its scales
        logs = np.zeros(self._ends[-1] - len(parts)) if start is None else np.hstack(start.logs)
        self._x = np.append(np.zeros(len(parts)), logs)
        self._levels = Levels.of(self._matrices(self._x))
        self._low = np.append(np.zeros(len(parts)), np.full(len(logs), -REACH))
        self._high = np.append(self._levels.highest, np.full(len(logs), REACH))
        self._loss = self._loss_at(self._x)
        if start is None:
            self._look_around()
        else:
            self._try(np.append(self._levels_of(start.signals), logs))

    @property
    def point(self) -> Point:
        levels, *logs = self._split(self._x)
        return Point(self._levels.multiples(levels) / self.sample.size, logs)

    def weights(self) -> tuple[Array, Array]:
        """Those of the parts, which sum to 1, and alpha."""
        traces = np.array([each.trace for each in self._matrices(self._x)])
        return self._levels._replace(traces=traces).weights(self._split(self._x)[0])

    def _split(self, x: Array) -> list[Array]:
        return np.split(x, self._ends[:-1])

    def _levels_of(self, signals: Array | float) -> Array:
        return self._levels.from_multiples(np.asarray(signals) * self.sample.size)

    def _matrices(self, x: Array) -> list[Matrix]:
        """Their values lie in `_stack`. Only those whose scales have moved are made again."""
        for index, logs in enumerate(self._split(x)[1:]):
            if index not in self._latest or self._latest[index][0] != logs.tobytes():
                matrix = self.sample.matrix(self._parts[index].at(logs))
                self._stack[index] = matrix.values
                self._latest[index] = logs.tobytes(), matrix._replace(values=self._stack[index])
        return [matrix for _, matrix in self._latest.values()]

    def _model(self, x: Array, *, with_slopes: bool) -> Quadratic:
        levels, *all_logs = self._split(x)
        matrices = [each.values for each in self._matrices(x)]
        multiples = self._levels.multiples(levels)
        K = weighted_sum(self._stack, multiples, self.sample.run)
        changes, slopes = [], []
        if with_slopes:
            changes, slopes = matrices, list(self._levels.slopes(levels))
            for index, logs in enumerate(all_logs):
                for moved in logs + DIFFERENCE * np.eye(len(logs)):
                    nearby = self.sample.matrix(self._parts[index].at(moved))
                    changes.append(nearby.values - self._stack[index])
                    slopes.append(multiples[index] / DIFFERENCE)
        errors = self.sample.errors(K, self._targets, changes)
        model = Quadratic.of(errors, np.array(slopes), pooled=True)
        model.loss[:] += SMALL_ALPHA_COST * levels.sum()
        model.gradient[:, : len(levels)] += SMALL_ALPHA_COST
        return model

    def _loss_at(self, x: Array) -> float:
        try:
            return float(self._model(x, with_slopes=False).loss[0])
        except Unsolved, ValueError:  # an indefinite sum, or an overflow
            return np.inf

    def _try(self, x: Array) -> float:
        """Move to x if it is better, and return the gain."""
        loss = self._loss_at(x)
        gain = self._loss - loss
        if gain > 0:
            self._x, self._loss = x, loss
        return gain

    def _look_around(self) -> None:
        count, scales = len(self._parts), len(self._x) - len(self._parts)
        for log, signal in product(FIRST_SCALES if scales else [0], FIRST_SIGNALS):
            self._try(np.append(self._levels_of(signal / count), np.full(scales, log)))
        for unit in np.eye(len(self._x))[len(self._parts) :]:
            centre = self._x
            for move in SCAN:
                self._try(np.clip(centre + move * unit, self._low, self._high))

    def descend(self, most_steps: int) -> None:
        damping = FIRST_DAMPING
        for _ in self.sample.run.track(range(most_steps), "weights", ends_early=True):
            model, gain = self._model(self._x, with_slopes=True), 0.0
            low = np.maximum(self._low - self._x, -LONGEST_STEP)
            high = np.minimum(self._high - self._x, LONGEST_STEP)
            while not gain > 0:
                step = model.steps(np.array([damping]), low, high)
                expected = float(model.gain(step)[0])
                if 0 <= expected < LEAST_GAIN:
                    return
                gain = self._try(self._x + step[0]) if expected > 0 else 0
                if gain > 0.6 * expected > 0:
                    damping /= 4
                elif gain < 0.2 * abs(expected):
                    damping = max(4 * damping, abs(expected) / np.square(step).sum())
