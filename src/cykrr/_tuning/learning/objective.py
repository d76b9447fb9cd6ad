"""The loss that sets a kernel's parameters, with its gradient and curvature.

It blends the held-out error, which is what counts, with the Gaussian process's restricted
likelihood, which is less noisy. The curvature is Gauss and Newton's for the first, and the average
information for the second. Neither adds an n³ step. cython/tuning/block_fit.pxi has the algebra.

The methods that compute are generators. Each yields the blocks that have work to do, and goes on
when `together` or `finish` has had it done, so that many searches share one parallel region.
"""

import math
from collections.abc import Generator, Sequence
from itertools import batched
from typing import Any, NamedTuple, Self

import numpy as np

from cykrr._operators.basis import threads_within
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._tuning.learning.blocks import Block
from cykrr._tuning.learning.parameters import Parameters
from cykrr._types import Array, Precision, Reals

SINGLE_LIMIT = 3000  # on the diagonal of P K: up to here, float32 gives the loss within 0.1
PADDING = 64  # rows: the widest strip of the compiled core
LEAST_ERROR = 1e-30  # keeps the logarithm of a perfect fit's error finite

type Work[T] = Generator[list[core.BlockFit], None, T]


def together[T](works: Sequence[Work[T]]) -> Work[list[T]]:
    """Their results, with their steps taken side by side."""
    results: dict[int, T] = {}
    while True:
        fits = []
        for number, work in enumerate(works):
            try:
                fits += [] if number in results else next(work)
            except StopIteration as end:
                results[number] = end.value
        if len(results) == len(works):
            return [results[number] for number in range(len(works))]
        yield fits


def finish[T](work: Work[T], run: Run) -> T:
    while True:
        try:
            fits = next(work)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        flops = max(fit.flops for fit in fits)
        threads = threads_within(run, len(fits) * flops, max(fit.work_bytes for fit in fits))
        for some in batched(fits, max(threads, run.batch_size(flops)), strict=False):
            core.run_fits(list(some), min(threads, len(some)))


class Arrays(NamedTuple):
    """What a `core.BlockFit` reads and writes, all in one precision."""

    y: Reals
    mix: Reals  # one mixture of the targets stands for all in the curvature
    stored: Reals
    pulls: Reals
    c: Reals
    residuals: Reals
    moments: Reals
    curvature: Reals
    P: Reals
    folds: Reals  # the inverse of each fold's block of P
    rows: Reals
    strips: Reals

    @classmethod
    def of(
        cls, y: Array, table: Array, sums: list[Array], block: Block, size: int, dtype: Precision
    ) -> Self:
        def zeros(*shape: int) -> Any:
            return np.zeros(shape, dtype, "F")

        (n, targets), padded = y.shape, len(y) + -len(y) % PADDING
        stored = np.zeros((len(sums), n, padded), dtype)
        for place, values in zip(stored, sums, strict=True):
            place[:, :n] = values
        return cls(
            y.astype(dtype, "F"),
            np.random.default_rng(0).normal(size=(targets, 1)).astype(dtype),
            stored.reshape(-1, padded),
            zeros(n, targets),
            zeros(n, targets),
            zeros(n, targets),
            zeros(size, 3),
            zeros(size, size),
            zeros(padded, n)[:n],
            zeros(int(np.square(np.diff(block.starts)).sum()), 1),
            np.zeros(table.shape, dtype),
            zeros(padded, table.shape[1]),
        )


class Goal(NamedTuple):
    """What all the objectives of a search ask."""

    intercept: bool
    power: float  # of the residuals: from 1 to 2
    likelihood_share: float


class Value(NamedTuple):
    loss: float  # in units of log-likelihood
    residuals: Array  # (rows, targets), held out


class Objective:
    """The loss of one kernel on some blocks."""

    def __init__(
        self, parameters: Parameters, blocks: list[Block], y: Array, weights: Array, goal: Goal
    ) -> None:
        """`y` and `weights` are those of all the distinct rows."""
        self.parameters, self.blocks, self._goal = parameters, blocks, goal
        self.rows = np.concatenate([block.rows for block in blocks])
        self._y, self._weights = y[self.rows], weights[self.rows]
        ends = np.cumsum([len(block.rows) for block in blocks]).tolist()
        self._spans = [slice(*pair) for pair in zip([0, *ends], ends, strict=False)]
        self._free = len(self.rows) - goal.intercept * len(blocks)
        # The likelihood would have the rows of a group predict each other.
        has_groups = any(len(block.starts) <= len(block.rows) for block in blocks)
        self._share = 0 if has_groups else goal.likelihood_share
        self._inputs = [parameters.inputs(block.rows) for block in blocks]
        self._prepare(np.float32)

    def _prepare(self, dtype: Precision) -> None:
        self._is_single = dtype is np.float32
        self._arrays: list[Arrays] = []
        self._fits: list[core.BlockFit] = []
        size, features = self.parameters.size, self.parameters.n_features
        for block, span, (table, sums) in zip(self.blocks, self._spans, self._inputs, strict=True):
            self._arrays.append(own := Arrays.of(self._y[span], table, sums, block, size, dtype))
            weights, intercept = self._weights[span], self._goal.intercept
            self._fits.append(core.BlockFit(table, features, weights, block.starts, intercept, own))

    def value(self, theta: Array) -> Work[Value]:
        """Its loss is infinite where rounding swamps it."""
        trial = self.parameters.trial(theta)
        for fit in self._fits:
            fit.ask_fit(trial)
        yield self._fits
        log_determinant = sum(fit.log_determinant for fit in self._fits)
        precision = np.max([each.P.diagonal().max() for each in self._arrays])
        magnification = precision * np.exp(theta[self.parameters.weights]).sum()
        if self._is_single and not magnification + 0 * log_determinant < SINGLE_LIMIT:
            self._prepare(np.float64)
            return (yield from self.value(theta))
        self._c = np.concatenate([each.c for each in self._arrays], dtype=float)
        self._residuals = np.concatenate([each.residuals for each in self._arrays], dtype=float)
        power, share = self._goal.power, self._share
        self._error = (self._weights @ np.abs(self._residuals) ** power).sum() + LEAST_ERROR
        self._misfit = np.vdot(self._y, self._c) + LEAST_ERROR
        likelihood = (log_determinant + self._free * np.log(self._misfit)) / 2
        loss = share * likelihood + (1 - share) * len(self.rows) * np.log(self._error) / power
        return Value(float(loss) if np.isfinite(loss) else math.inf, self._residuals)

    def slopes(self) -> Work[tuple[Array, Array]]:
        """The gradient and the curvature, where `value` was last taken."""
        share, r, weights = self._share, self._residuals, self._weights
        held_rows = (1 - share) * len(r)
        pulls = np.sign(r) * np.abs(r) ** (self._goal.power - 1)
        pulls *= held_rows / self._error * weights[:, None]
        mix = self._arrays[0].mix[:, 0]
        misfit = (self._y @ mix) @ (self._c @ mix) + LEAST_ERROR
        by_information = share * self._free / misfit / 2
        stiffness = np.sqrt(held_rows * weights / (weights @ (r @ mix) ** 2 + LEAST_ERROR))
        by_fit = share * self._free / self._misfit / 2
        for fit, arrays, span in zip(self._fits, self._arrays, self._spans, strict=True):
            arrays.pulls[:] = pulls[span]
            fit.ask_slopes(share / 2, by_fit, by_information, stiffness[span])
        yield self._fits
        gradient, along_c, along_r = np.sum([each.moments for each in self._arrays], 0, float).T
        curvature = sum(each.curvature.astype(float) for each in self._arrays)
        # The loss is blind to the size of the targets.
        curvature -= np.outer(along_c, along_c * (by_information / misfit))
        curvature -= np.outer(along_r, along_r / (held_rows or 1))
        return gradient, curvature
