"""The first two passes: check, count and measure the rows; then fetch a random few."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
lazy from scipy.sparse import csr_array, vstack

from cykrr._data.scaling import Scaling, column_moments
from cykrr._data.source import Batch, Chunk, Source
from cykrr._data.validation import NO_WEIGHT, Data, dense
from cykrr._runtime.run import Run
from cykrr._types import Array, Index, Rows


@dataclass(frozen=True)
class Moments:
    """The weighted means and standard deviations of some columns."""

    weight: float = 0
    mean: Any = 0
    deviation: Any = 0

    @classmethod
    def of(cls, X: Rows, weights: Array) -> Moments:
        return cls(weights.sum(), *column_moments(X, weights))

    def __add__(self, other: Moments) -> Moments:
        heavy, light = (self, other) if self.weight >= other.weight else (other, self)
        if not light.weight:
            return heavy
        weight, step = heavy.weight + light.weight, light.mean - heavy.mean
        share = light.weight / weight
        from_heavy = (1 - share) ** 0.5 * np.hypot(heavy.deviation, share**0.5 * step)
        deviation = np.hypot(from_heavy, share**0.5 * light.deviation)
        return Moments(weight, heavy.mean + share * step, deviation)


@dataclass(frozen=True)
class Summary:
    """What is known of the rows of positive weight."""

    counts: dict[int, int]  # of each chunk, by its first row
    lightest: float = np.inf  # the least weight
    y: Moments = Moments()
    X: Moments = Moments()  # only if asked for
    sparse: bool = False

    @classmethod
    def of(cls, source: Source, measure_X: bool, run: Run) -> Summary:
        summary = source.sum(partial(_summarise, measure_X), run)
        if not summary.size:
            raise ValueError(NO_WEIGHT)
        return summary

    def __add__(self, other: Self) -> Summary:
        added = {first: self.counts.get(first, 0) + n for first, n in other.counts.items()}
        return Summary(
            self.counts | added,
            min(self.lightest, other.lightest),
            self.y + other.y,
            self.X + other.X,
            self.sparse or other.sparse,
        )

    @property
    def size(self) -> int:
        return sum(self.counts.values())

    def scaling(self) -> Scaling:
        return Scaling.from_moments(self.X.mean, self.X.deviation, self.size if self.sparse else 0)


def _summarise(measure_X: bool, chunk: Chunk, run: Run) -> Summary:
    summary = Summary({chunk.first_row: 0})
    for X, y, weights in chunk.blocks(0, 0, "checking", run):
        summary += Summary(
            {chunk.first_row: len(y)},
            weights.min(),
            Moments.of(y, weights),
            Moments.of(X, weights) if measure_X else Moments(),
            not isinstance(X, np.ndarray),
        )
    return summary


def _fetch(positions: Index, offsets: dict[int, int], chunk: Chunk, run: Run) -> list[Batch]:
    """The chunk's share of the rows that have these positions among those of positive weight."""
    found, seen = [], offsets[chunk.first_row]
    for X, y, weights in chunk.blocks(0, 0, "centres", run):
        index = positions[(seen <= positions) & (positions < seen + len(y))] - seen
        found.append(Batch(X[index], y[index], weights[index]))
        seen += len(y)
    return found


def draw_rows(
    source: Source, summary: Summary, count: int, rng: np.random.Generator, run: Run
) -> Data:
    """`count` rows of positive weight, or all of them. The draw knows nothing of the chunks."""
    positions = np.sort(rng.choice(summary.size, min(count, summary.size), replace=False))
    offsets = dict(zip(summary.counts, np.cumsum([0, *summary.counts.values()]), strict=False))
    X, y, weights = zip(*source.sum(partial(_fetch, positions, offsets), run), strict=True)
    return Data(stack_rows(X), np.asfortranarray(np.vstack(y)), np.concatenate(weights))


def stack_rows(blocks: Sequence[Any]) -> Rows:
    """Dense if the first block is, and sparse if not."""
    if isinstance(blocks[0], np.ndarray):
        return np.vstack([dense(block) for block in blocks])
    return vstack([csr_array(block) for block in blocks], "csr")
