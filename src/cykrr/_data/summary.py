"""The first two passes: check, count and measure the rows; then fetch the centres."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from cykrr._data.scaling import Scaling, column_moments
from cykrr._data.source import Block, Chunk, Source
from cykrr._data.validation import NO_WEIGHT, Data
from cykrr._methods import refusals
from cykrr._runtime.run import Run
from cykrr._types import Array, Index, Rows
from cykrr.kernels import Kernel


@dataclass(frozen=True)
class Moments:
    """The weighted means and standard deviations of some columns."""

    weight: float = 0
    mean: Any = 0
    deviation: Any = 0

    @classmethod
    def of(cls, X: Rows, weights: Array) -> "Moments":
        return cls(weights.sum(), *column_moments(X, weights))

    def __add__(self, other: "Moments") -> "Moments":
        heavy, light = (self, other) if self.weight >= other.weight else (other, self)
        if not light.weight:
            return heavy
        weight, step = heavy.weight + light.weight, light.mean - heavy.mean
        share = light.weight / weight
        from_heavy = (1 - share) ** 0.5 * np.hypot(heavy.deviation, share**0.5 * step)
        deviation = np.hypot(from_heavy, share**0.5 * light.deviation)
        return Moments(weight, heavy.mean + share * step, deviation)


@dataclass(frozen=True)
class Survey:
    """What is known of the rows of positive weight."""

    counts: dict[int, int]  # of each chunk, by its first row
    lightest: float = np.inf  # the least weight
    y: Moments = Moments()
    X: Moments = Moments()  # only if asked for
    sparse: bool = False

    @classmethod
    def of(cls, source: Source, measure_X: bool, run: Run) -> "Survey":
        survey = source.sum(partial(_survey, measure_X), run)
        if not survey.size:
            raise ValueError(NO_WEIGHT)
        return survey

    def __add__(self, other: Self) -> "Survey":
        added = {first: self.counts.get(first, 0) + n for first, n in other.counts.items()}
        return Survey(
            self.counts | added,
            min(self.lightest, other.lightest),
            self.y + other.y,
            self.X + other.X,
            self.sparse or other.sparse,
        )

    @property
    def size(self) -> int:
        return sum(self.counts.values())

    def scaling(self, kernel: Kernel) -> Scaling:
        refusals.check("standardize", kernel, sparse=self.sparse)
        return Scaling.from_moments(self.X.mean, self.X.deviation, self.size if self.sparse else 0)


def _survey(measure_X: bool, chunk: Chunk, run: Run) -> Survey:
    survey = Survey({chunk.first_row: 0})
    for X, y, weights in chunk.blocks(0, 0, "checking", run):
        survey += Survey(
            {chunk.first_row: len(y)},
            weights.min(),
            Moments.of(y, weights),
            Moments.of(X, weights) if measure_X else Moments(),
            not isinstance(X, np.ndarray),
        )
    return survey


def _fetch(positions: Index, offsets: dict[int, int], chunk: Chunk, run: Run) -> list[Block]:
    """The chunk's share of the rows that have these positions among those of positive weight."""
    found, seen = [], offsets[chunk.first_row]
    for X, y, weights in chunk.blocks(0, 0, "centres", run):
        index = positions[(seen <= positions) & (positions < seen + len(y))] - seen
        found.append(Block(X[index], y[index], weights[index]))
        seen += len(y)
    return found


def choose_centres(source: Source, survey: Survey, count: int, run: Run) -> Data:
    """`count` rows of positive weight, or all of them. The draw knows nothing of the chunks."""
    positions = np.sort(run.rng().choice(survey.size, min(count, survey.size), replace=False))
    offsets = dict(zip(survey.counts, np.cumsum([0, *survey.counts.values()]), strict=False))
    X, y, weights = zip(*source.sum(partial(_fetch, positions, offsets), run), strict=True)
    return Data(_stack(X), np.asfortranarray(np.vstack(y)), np.concatenate(weights))


def _stack(blocks: tuple[Any, ...]) -> Rows:
    if isinstance(blocks[0], np.ndarray):
        return np.vstack(blocks)
    from scipy.sparse import vstack

    return vstack(blocks, "csr")
