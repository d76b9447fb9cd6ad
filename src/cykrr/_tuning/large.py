"""Past the size of an exact fit: the choice among neighbours, centres and both."""

import math
from dataclasses import replace

import numpy as np

from cykrr._data.validation import Data
from cykrr._fitted.holdout import scouted
from cykrr._tuning.candidates import Candidate
from cykrr._tuning.crossval import CrossValidation
from cykrr._tuning.folds import SMALL_FOLD, Folds, Validation
from cykrr._tuning.options import SearchOptions
from cykrr._tuning.scoring.scores import Scoreboard, Scoring

EXACT_ROWS = 50_000
NEIGHBOURS = 1024  # whose float32 factor takes a few milliseconds
PLENTY_ROWS = 250_000  # fewer get more neighbours, for the same time in all
CENTRES = 512  # where neighbours can do the rest. Alone, four times as many
TRIAL_ROWS, TRIAL_HELD_ROWS = 30_000, 3000  # on which the three are compared
CENTRES_HANDICAP = 1.01  # they cost a pass over all the rows


def _with_counts(candidate: Candidate, centres: int | None, neighbours: int | None) -> Candidate:
    settings = candidate.settings._replace(n_centers=centres, n_neighbors=neighbours)
    return replace(candidate, settings=settings)


def sized(candidates: list[Candidate], data: Data, options: SearchOptions) -> list[Candidate]:
    """Each with the approximation that its kernel allows, if an exact fit would take too long."""
    if not options.may_approximate or data.n_active <= EXACT_ROWS:
        return candidates
    neighbours = round(NEIGHBOURS * math.sqrt(max(PLENTY_ROWS / data.n_active, 1)))

    def counts(candidate: Candidate) -> tuple[int | None, int | None]:
        kernel = candidate.space.kernel
        if kernel._is_linear or candidate.has_bands(options):
            return None, None
        if isinstance(data.X, np.ndarray) and not kernel._refusal("n_neighbors"):
            return None, neighbours
        return None if kernel._refusal("n_centers") else 4 * CENTRES, None

    return [_with_counts(each, *counts(each)) for each in candidates]


def _trial(cv: CrossValidation) -> CrossValidation:
    """A copy of a sample of the rows, with some more to validate on."""
    cv = cv.sample(TRIAL_ROWS)
    if isinstance(folds := cv.scored, Folds):
        folds = folds if folds.trains else folds.merged(TRIAL_HELD_ROWS, cv.run.rng())
        cv = cv.without(folds, len(folds) - 1)
    assert isinstance(cv.plan, Validation)
    step = 1 + len(cv.plan.y) // TRIAL_ROWS
    plan = Validation(cv.plan.X[::step], cv.plan.y[::step])
    return replace(cv, problem=cv.problem._replace(data=cv.active_data()), plan=plan)


def rivals(candidate: Candidate, cv: CrossValidation, scoring: Scoring) -> list[Candidate]:
    """What to score on all the rows, in place of a candidate that was `sized`."""
    if candidate.unsettled or candidate.alphas is None or not candidate.settings.n_neighbors:
        return [candidate]
    board, alphas = Scoreboard(_trial(cv), scoring), np.unique(candidate.alphas)
    for counts in (None, NEIGHBOURS), (CENTRES, None), (CENTRES, NEIGHBOURS):
        handicap = CENTRES_HANDICAP ** all(counts)
        board.add(replace(_with_counts(candidate, *counts), handicap=handicap), len(alphas))
        board.score(alphas)
    centres, neighbours = board.best.candidate.settings.counts if board.best else (None, NEIGHBOURS)
    if neighbours:
        return [_with_counts(candidate, centres, candidate.settings.n_neighbors)]
    return [candidate, _with_counts(candidate, centres, None)]  # more rows may favour neighbours


def within_reach(cv: CrossValidation, candidates: list[Candidate]) -> CrossValidation:
    """With fewer rows held out, where that may be and all would take too long."""
    methods = [each.suited(cv).method(each.space) for each in candidates]
    local = [each for each, method in zip(candidates, methods, strict=True) if method.n_neighbors]
    if not (local and cv.flexible and isinstance(folds := cv.scored, Folds)):
        return cv.within_reach(max(method.rank(cv.data) for method in methods))
    if folds.largest > SMALL_FOLD:
        return replace(cv, plan=folds.merged(cv.data.n_active // 10, cv.run.rng()))
    plain = _with_counts(local[0], None, local[0].settings.n_neighbors)
    state, groups = (
        plain.suited(cv).fit(plain.space, 1),
        cv.fold_numbers() if folds.largest > 1 else None,
    )
    return replace(cv, plan=Folds(*scouted(state, groups, cv.run)))
