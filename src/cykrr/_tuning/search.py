"""Proposes candidates: the caller's grids, or a descent on a logarithmic lattice.

For each gamma the alphas cost little, so the search is along gamma, with the best alpha at each.
With many rows it runs on growing samples, and only its result is scored on all of them.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cykrr._methods.state import FeatureSpace
from cykrr._solvers import check_size
from cykrr._tuning.families import Family, natural_alpha
from cykrr._tuning.scores import Board, Profile, Scoring
from cykrr._tuning.trial import Trial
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
FIRST_GAMMAS, FIRST_GAMMA_STEPS = (0, -16, -32, -48, 16, 32), (16, 8)  # 1/64 to 16 times the unit
LATER_GAMMA_STEPS = (6,)  # from the best gamma of a smaller sample
FIRST_ALPHAS, ALPHA_STEPS = range(8, -49, -8), (8, 4, 2)  # 10 down to 1e-6 times the unit
USUAL_ALPHAS = 14  # that a descent tries
PROGRESS = 2e-4  # a step that gains a smaller share of the error ends the walk

FIRST_ROWS = 1500  # the most rows on which the search ranges widely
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


def _gamma(profile: Profile) -> float:
    return float(np.asarray(profile.space.kernel._gamma))


@dataclass(frozen=True)
class Search:
    gammas: Array | None
    alphas: Array | None
    rough: bool = False  # whether to take only the longest steps

    def is_automatic(self, families: list[Family]) -> bool:
        return self.alphas is None or (self.gammas is None and any(f.is_open for f in families))

    def along_alpha(
        self, board: Board, family: Family, space: FeatureSpace, near: Profile | None
    ) -> Profile:
        """Score one kernel. `near` is a similar one, whose best alphas are worth trying."""
        profile = board.add(
            family, space, USUAL_ALPHAS if self.alphas is None else len(self.alphas)
        )
        if self.alphas is not None:
            board.score(self.alphas)
            return profile
        unit = natural_alpha(space, board.trial)

        def best_points(of: Profile | None) -> set[int]:
            alphas = of.best_alphas.tolist() if of and of.error < math.inf else ()
            return {ALPHAS.point(unit, alpha) for alpha in set(alphas)}

        def visit(points: list[int]) -> tuple[float, set[int]]:
            board.score(np.array([ALPHAS.value(unit, point) for point in points]))
            return profile.error, best_points(profile)

        hints = sorted(8 * round(point / 8) for point in best_points(near))
        _descend(visit, [*FIRST_ALPHAS, *hints], () if self.rough else ALPHA_STEPS, ALPHAS)
        return profile

    def along_gamma(self, board: Board, family: Family, before: Profile | None) -> Profile:
        """The family's best kernel. `before` is its best on a smaller sample."""
        run = board.trial.run
        if not family.is_open:
            return self.along_alpha(board, family, family.space, before)
        if self.gammas is not None:
            spaces = run.track([family.at(gamma) for gamma in self.gammas.tolist()], "gammas")
            tried = [self.along_alpha(board, family, space, before) for space in spaces]
            return min(tried, key=lambda profile: profile.error)

        unit = _gamma(before) if before else family.natural_gamma(board.trial)
        found: dict[int, Profile] = {}

        def visit(points: list[int]) -> tuple[float, list[int]]:
            for point in run.track(points, "gammas"):
                near = found[min(found, key=lambda other: abs(other - point))] if found else before
                space = family.at(GAMMAS.value(unit, point))
                found[point] = self.along_alpha(board, family, space, near)
            best = min(found, key=lambda point: found[point].error)
            return found[best].error, [best]

        first: Sequence[int]
        steps: Sequence[int]
        first, steps = ((0,), LATER_GAMMA_STEPS) if before else (FIRST_GAMMAS, FIRST_GAMMA_STEPS)
        if self.rough:
            first, steps = (0,), () if before else steps[:1]
        _descend(visit, first, steps, GAMMAS)
        vertex = _vertex({point: each.error for point, each in found.items()})
        if vertex is not None and not self.rough:
            visit([vertex])
        return min(found.values(), key=lambda profile: profile.error)

    def run(
        self, trial: Trial, scoring: Scoring, families: list[Family], start: Profile | None = None
    ) -> list[Board]:
        """A board for each sample, and last the one for all rows. `start` is a good guess."""
        boards: list[Board] = []
        best = {} if start is None else {start.family: start}
        rank = max(trial.rank(family.space) for family in families)
        check_size(rank, trial.options.solver, trial.run)  # before the samples, not after them
        for size in _sizes(trial, rank) if self.is_automatic(families) else [trial.data.n_active]:
            part = trial.sample(size).within_reach(rank)
            if part.held[0].size:
                boards.append(board := Board(part, scoring))
                found = {f: self.along_gamma(board, f, best.get(f)) for f in families}
                board.release()
                best = {f: profile for f, profile in found.items() if profile.error < math.inf}
        if boards and boards[-1].trial.data is trial.data:
            return boards
        final = Board(trial.within_reach(rank), scoring)
        if boards and (leader := boards[-1].best):
            alphas = np.unique(leader.best_alphas)
            final.add(leader.family, leader.space, len(alphas))
            final.score(alphas)
        if final.best is None:  # what suits a sample can be singular on all rows
            for family in families:
                self.along_gamma(final, family, best.get(family))
        final.release()
        return [*boards, final]


def _sizes(trial: Trial, rank: int) -> list[int]:
    """The numbers of rows to search on, in turn. With few features or centres, rows are cheap."""
    n = trial.data.n_active

    def as_cheap_as(rows: int) -> int:
        return int(rows * min(max(rows / rank, 1) ** 2, MOST_STRETCH))

    sizes, first = [n], as_cheap_as(FIRST_ROWS)
    if n > first:
        rows = min(max(SEARCH_ROWS, int(SEARCH_SHARE * n)), 2 * SEARCH_ROWS)
        entries = trial.run.budget / 24
        room = int(max(first, entries / rank, entries**0.5))
        sizes = [min(n, room, rows if rank == n else as_cheap_as(SEARCH_ROWS))]
    while sizes[0] > first:
        sizes.insert(0, max(2 * first // 3, int(sizes[0] / GROWTH)))
    return sizes
