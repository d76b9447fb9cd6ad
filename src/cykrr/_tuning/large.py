"""Past the size of an exact fit: the choice among neighbours, centres and both."""

import math
from dataclasses import replace

import numpy as np

from cykrr._fitted.holdout import scouted
from cykrr._tuning.candidates import Candidate
from cykrr._tuning.crossval import CrossValidation
from cykrr._tuning.folds import SMALL_FOLD, Folds, Validation
from cykrr._tuning.scores import Scoreboard, Scoring

EXACT_ROWS = 50_000
NEIGHBOURS = 1024  # whose float32 factor takes a few milliseconds
PLENTY_ROWS = 250_000  # fewer get more neighbours, for the same time in all
CENTRES = 512  # where neighbours can do the rest. Alone, four times as many
TRIAL_ROWS, TRIAL_HELD_ROWS = 30_000, 3000  # on which the three are compared
CENTRES_HANDICAP = 1.01  # they cost a pass over all the rows


def _with_counts(candidate: Candidate, centres: int | None, neighbours: int | None) -> Candidate:
    settings = candidate.settings._replace(n_centers=centres, n_neighbors=neighbours)
    return replace(candidate, settings=settings)


def sized(candidate: Candidate, n_rows: int, is_dense: bool) -> Candidate:
    """With the approximation that its kernel allows, if an exact fit would take too long."""
    kernel = candidate.space.kernel
    if n_rows <= EXACT_ROWS or kernel._is_linear:
        return candidate
    if is_dense and not kernel._refusal("n_neighbors"):
        count = NEIGHBOURS * math.sqrt(max(PLENTY_ROWS / n_rows, 1))
        return _with_counts(candidate, None, round(count))
    return candidate if kernel._refusal("n_centers") else _with_counts(candidate, 4 * CENTRES, None)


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


def with_rivals(candidate: Candidate, cv: CrossValidation, scoring: Scoring) -> list[Candidate]:
    """What to score on all the rows, for a settled candidate with neighbours."""
    assert candidate.alphas is not None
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
    tenth = cv.data.n_active // 10
    if folds.largest > SMALL_FOLD:
        return replace(cv, plan=folds.merged(tenth, cv.run.rng()))
    state = (
        _with_counts(local[0], None, local[0].settings.n_neighbors)
        .suited(cv)
        .fit(local[0].space, 1)
    )
    plan = Folds(*scouted(state, cv.fold_numbers() if folds.largest > 1 else None, cv.run))
    is_closed = not any(method.by_features and method.n_centers for method in methods)
    return replace(cv, plan=plan if is_closed else plan.merged(tenth, cv.run.rng()))
