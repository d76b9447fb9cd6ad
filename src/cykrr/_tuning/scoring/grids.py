"""Exact scores along alpha and along the scale: on the caller's grids, or by a walk downhill.

For each scale the alphas cost little. The walk along the scale adjusts what the race has learned,
where its blocks cannot stand for the real folds or the real fit.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from cykrr._tuning.candidates import Candidate
from cykrr._tuning.options import SearchOptions
from cykrr._tuning.scoring.scores import ErrorCurve, Scoreboard
from cykrr._types import Array

PROGRESS = 2e-4  # a step that gains a smaller share of the error ends the walk
USUAL_ALPHAS = 14  # that a walk tries


class Ladder(NamedTuple):
    """The values base^p, for p within the limits."""

    base: float
    first: Sequence[float]
    steps: Sequence[float]
    low: float
    high: float

    def walk(
        self, visit: Callable[[list[float]], tuple[float, Iterable[float]]], hints: Iterable[float]
    ) -> None:
        """Downhill, with ever shorter steps. `visit` returns the least error so far, and where."""
        seen = dict.fromkeys([*self.first, *hints])
        error, best = visit(list(seen))
        for step in self.steps:
            before = math.inf
            while error < before * (1 - PROGRESS):
                near = {point + move for point in best for move in (-step, step)} - seen.keys()
                if not (points := sorted(p for p in near if self.low <= p <= self.high)):
                    break
                seen |= dict.fromkeys(points)
                before, (error, best) = error, visit(points)


# Times a typical kernel value. A smaller ridge is lost in rounding, and spoils intervals.
ALPHAS = Ladder(10, range(1, -4, -1), (1, 0.5, 0.25), -13, 8)
SHARPNESS = Ladder(2, [0], (1, 0.5), -20, 20)


def _along_alpha(board: Scoreboard, candidate: Candidate, grid: Array | None) -> ErrorCurve:
    if grid is not None:
        curve = board.add(candidate, len(grid))
        board.score(grid)
        return curve
    curve = board.add(candidate, USUAL_ALPHAS)

    def points_of(alphas: Array | None, step: float) -> set[float]:
        known = np.zeros(0) if alphas is None else alphas[np.isfinite(alphas)]
        return set((np.round(np.log10(known / curve.unit) / step) * step).tolist())

    def visit(points: list[float]) -> tuple[float, set[float]]:
        board.score(curve.unit * np.float_power(ALPHAS.base, points))
        return curve.risk, points_of(curve.best_alphas, ALPHAS.steps[-1])

    ALPHAS.walk(visit, sorted(points_of(candidate.alphas, ALPHAS.steps[0])))
    return curve


def score(board: Scoreboard, candidate: Candidate, options: SearchOptions) -> None:
    """Along alpha and, if its scale is unsettled, along `gammas` or a factor on its lengths."""
    run, rescale = board.cv.run, candidate.unsettled == "scale"
    if rescale and candidate.is_open and options.gammas is not None:
        for gamma in run.track(options.gammas.tolist(), "gammas"):
            kernel = candidate.space.kernel._with(gamma=gamma)
            _along_alpha(board, candidate.with_kernel(kernel), options.alphas)
    elif rescale and any(candidate.opened):
        found: dict[float, ErrorCurve] = {}

        def visit(points: list[float]) -> tuple[float, list[float]]:
            for point in run.track(points, "gammas"):
                sharpened = candidate.sharpened(SHARPNESS.base**point)
                found[point] = _along_alpha(board, sharpened, options.alphas)
            best = min(found, key=lambda point: found[point].risk)
            return found[best].risk, [best]

        SHARPNESS.walk(visit, ())
    else:
        _along_alpha(board, candidate, options.alphas)
    board.release()
