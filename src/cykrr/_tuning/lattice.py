"""Scores the caller's grids, or walks downhill on a logarithmic lattice, for any kernel.

For each gamma the alphas cost little, so the search is along gamma, with the best alpha at each.
With many rows it runs on growing samples, and the losers drop out after each.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cykrr._methods.state import FeatureSpace
from cykrr._tuning.candidates import Candidate, sample_rows
from cykrr._tuning.crossval import CrossValidation
from cykrr._tuning.objective import distance_range
from cykrr._tuning.scores import ErrorCurve, Scoreboard, Scoring, leaders
from cykrr._types import Array


class Lattice(NamedTuple):
    """The values unit · base^(p / 8), for whole p within the limits."""

    base: float
    low: int
    high: int

    def value(self, unit: float, point: int) -> float:
        return float(unit * self.base ** (point / 8))

    def point(self, unit: float, value: float) -> int:
        return round(8 * math.log(value / unit, self.base))


GAMMAS = Lattice(2, -8 * 40, 8 * 40)
ALPHAS = Lattice(10, -8 * 13, 8 * 8)  # a smaller ridge is lost in rounding, and spoils intervals
FIRST_GAMMAS = (0, -16, -32, -48, 16, 32)  # 1/64 to 16 times the unit
FIRST_GAMMA_STEPS = (16, 8)
LATER_GAMMA_STEPS = (6,)  # from the best gamma of a smaller sample
FIRST_ALPHAS = range(8, -49, -8)  # 10 down to 1e-6 times the unit
ALPHA_STEPS = (8, 4, 2)
USUAL_ALPHAS = 14  # that a descent tries
PROGRESS = 2e-4  # a step that gains a smaller share of the error ends the walk

FIRST_ROWS = 600  # the most rows on which the search ranges widely
FINALISTS = 2  # that go on to the next sample
SEARCH_ROWS = 3000  # up to here all rows are searched, in a few seconds on two cores
SEARCH_SHARE = 0.15  # of more rows: a search on these costs about a third of a Cholesky fit to all
GROWTH = 2.7
MOST_STRETCH = 10  # times these numbers of rows, however few the features


def _descend(
    visit: Callable[[list[int]], tuple[float, Iterable[int]]],
    first: Iterable[int],
    steps: Sequence[int],
    lattice: Lattice,
) -> None:
    """Walk downhill with ever shorter steps. `visit` returns the least error so far, and where."""
    seen = dict.fromkeys(first)
    error, best = visit(list(seen))
    for step in steps:
        before = math.inf
        while error < before * (1 - PROGRESS):
            near = {point + move for point in best for move in (-step, step)} - seen.keys()
            points = sorted(point for point in near if lattice.low <= point <= lattice.high)
            if not points:
                break
            seen |= dict.fromkeys(points)
            before, (error, best) = error, visit(points)


def _vertex(errors: dict[int, float]) -> int | None:
    """The lowest point of the parabola through the best point and its neighbours, if it is new."""
    points = sorted(errors)
    at = points.index(min(errors, key=errors.__getitem__))
    if not 0 < at < len(points) - 1:
        return None
    a, b, c = points[at - 1 : at + 2]
    left, right = (errors[a] - errors[b]) * (c - b), (errors[c] - errors[b]) * (b - a)
    if not 0 < left + right < math.inf:
        return None
    point = round(b + (left * (c - b) - right * (b - a)) / (2 * (left + right)))
    return None if point in errors else point


def _first_gammas(candidate: Candidate, cv: CrossValidation) -> list[int]:
    """For a distance kernel, they reach the scale of the gaps between neighbouring rows."""
    kernel = candidate.space.kernel
    if kernel._refusal("per_feature"):
        return list(FIRST_GAMMAS)
    count = min(FIRST_ROWS, cv.run.batch_size(0, 8 * FIRST_ROWS))
    rows = candidate.space.encode(cv.rows(sample_rows(cv, count)))
    usual, nearest = distance_range(kernel, rows, cv.run)
    finest = GAMMAS.point(1, (usual / nearest) ** (1 / kernel._gamma_power))
    step = FIRST_GAMMA_STEPS[0]
    return [*FIRST_GAMMAS, *range(max(FIRST_GAMMAS) + step, min(finest, GAMMAS.high) + 1, step)]


@dataclass(frozen=True)
class LatticeSearch:
    gammas: Array | None
    alphas: Array | None

    def is_automatic(self, candidates: list[Candidate]) -> bool:
        is_open = any(candidate.is_open for candidate in candidates)
        return self.alphas is None or (self.gammas is None and is_open)

    def along_alpha(
        self, board: Scoreboard, candidate: Candidate, space: FeatureSpace, guesses: Array | None
    ) -> ErrorCurve:
        """Score one kernel. `guesses` are the best alphas of a similar one."""
        if self.alphas is not None:
            curve = board.add(candidate, space, len(self.alphas))
            board.score(self.alphas)
            return curve
        curve = board.add(candidate, space, USUAL_ALPHAS)

        def points_of(alphas: Array | None) -> set[int]:
            known = () if alphas is None else set(alphas[np.isfinite(alphas)].tolist())
            return {ALPHAS.point(curve.unit, alpha) for alpha in known}

        def visit(points: list[int]) -> tuple[float, set[int]]:
            board.score(np.array([ALPHAS.value(curve.unit, point) for point in points]))
            return curve.risk, points_of(curve.best_alphas)

        hints = sorted(8 * round(point / 8) for point in points_of(guesses))
        _descend(visit, [*FIRST_ALPHAS, *hints], ALPHA_STEPS, ALPHAS)
        return curve

    def along_gamma(self, board: Scoreboard, candidate: Candidate) -> ErrorCurve:
        """The candidate's best kernel. Scales for each feature are multiplied by one factor."""
        run, guesses = board.cv.run, candidate.alphas
        if not candidate.is_open:
            return self.along_alpha(board, candidate, candidate.space, guesses)
        if self.gammas is not None:
            spaces = run.track([candidate.at(gamma) for gamma in self.gammas.tolist()], "gammas")
            tried = [self.along_alpha(board, candidate, space, guesses) for space in spaces]
            return min(tried, key=lambda curve: curve.risk)

        steps: Sequence[int]
        if guesses is None:
            unit = np.array(candidate.natural_gamma(board.cv))
            first, steps = _first_gammas(candidate, board.cv), FIRST_GAMMA_STEPS
        else:
            unit = np.array(candidate.space.kernel._gamma)
            first, steps = [0], LATER_GAMMA_STEPS
        found: dict[int, ErrorCurve] = {}

        def visit(points: list[int]) -> tuple[float, list[int]]:
            for point in run.track(points, "gammas"):
                nearest = min(found, key=lambda other: abs(other - point), default=None)
                near = guesses if nearest is None else found[nearest].best_alphas
                space = candidate.at((unit * GAMMAS.value(1, point)).tolist())
                found[point] = self.along_alpha(board, candidate, space, near)
            best = min(found, key=lambda point: found[point].risk)
            return found[best].risk, [best]

        _descend(visit, first, steps, GAMMAS)
        vertex = _vertex({point: curve.risk for point, curve in found.items()})
        if vertex is not None:
            visit([vertex])
        return min(found.values(), key=lambda curve: curve.risk)

    def run(self, candidates: list[Candidate], cv: CrossValidation, scoring: Scoring) -> Scoreboard:
        """The scores on all the rows or, if they are many, on the largest sample."""
        rank = max(cv.rank(candidate.space) for candidate in candidates)
        for size in _sizes(cv, rank) if self.is_automatic(candidates) else [cv.data.n_active]:
            board = Scoreboard(cv.sample(size).within_reach(rank), scoring)
            if not board.cv.held[0].size:
                continue
            curves = [self.along_gamma(board, candidate) for candidate in candidates]
            board.release()
            best = leaders([curve.risk for curve in curves], board.cv.held[0].shape[1])
            candidates = [curves[index].as_candidate() for index in best[:FINALISTS]] or candidates
        return board


def _sizes(cv: CrossValidation, rank: int) -> list[int]:
    """The numbers of rows to search on, in turn. With few features or centres, rows are cheap."""
    n = cv.data.n_active

    def as_cheap_as(rows: int) -> int:
        return int(rows * min(max(rows / rank, 1) ** 2, MOST_STRETCH))

    sizes, first = [n], as_cheap_as(FIRST_ROWS)
    if n > first:
        rows = min(max(SEARCH_ROWS, int(SEARCH_SHARE * n)), 2 * SEARCH_ROWS)
        entries = cv.run.budget / 24
        room = int(max(first, entries / rank, entries**0.5))
        sizes = [min(n, room, rows if rank == n else as_cheap_as(SEARCH_ROWS))]
    while sizes[0] > first:
        sizes.insert(0, max(2 * first // 3, int(sizes[0] / GROWTH)))
    return sizes
