"""The whole search: a race learns parameters, its finalists are scored, and the best is fitted."""

from dataclasses import replace

import numpy as np

from cykrr._data.copies import copy_numbers
from cykrr._data.problem import Problem
from cykrr._data.targets import Treatment, find_outliers
from cykrr._fitted.calibration import calibrate
from cykrr._methods.state import State
from cykrr._runtime.run import Run
from cykrr._solvers import check_size
from cykrr._tuning import large, results
from cykrr._tuning.banded import search as banded
from cykrr._tuning.candidates import Candidate, read_candidates
from cykrr._tuning.crossval import CrossValidation
from cykrr._tuning.folds import leave_one_out, read_groups, read_plan
from cykrr._tuning.learning.plan import learn
from cykrr._tuning.options import SearchOptions
from cykrr._tuning.results import Results, Table
from cykrr._tuning.scoring import grids
from cykrr._tuning.scoring.scores import Scoreboard, Scoring
from cykrr._types import Input

KEPT_RESIDUALS = 4  # trained and held out, of the latest candidate and of the best
WALK_ROWS = 2500  # with as many equations, a walk takes a few seconds on two cores
MOST_STRETCH = 10  # times those rows, however few the features or centres
SURFACE_ROWS = 1200  # of a picture


def _walk_rows(cv: CrossValidation, rank: int) -> int:
    """With few features or centres, rows are cheap."""
    entries = cv.run.budget / 24
    room = max(entries / rank, entries**0.5)
    return int(min(room, WALK_ROWS * np.clip((WALK_ROWS / rank) ** 2, 1, MOST_STRETCH)))


def _narrowed(
    candidates: list[Candidate], board: Scoreboard, cv: CrossValidation, options: SearchOptions
) -> list[Candidate]:
    """Score these on the board or, if its rows are too many, return the best on a sample."""
    rank = max(each.suited(cv).rank(each.space) for each in candidates)
    sample = cv if _is_full_grid(candidates, options) else cv.sample(_walk_rows(cv, rank))
    own = board
    if sample is not cv and sample.held[0].size:
        own = Scoreboard(large.within_reach(sample, candidates), board.scoring)
    for each in candidates:
        grids.score(own, each, options)
    board.failure = own.failure
    return [own.best.as_candidate()] if own.best and own is not board else []


def _score(candidates: list[Candidate], cv: CrossValidation, options: SearchOptions) -> Scoreboard:
    """On all the rows."""
    scoring = Scoring.of(options, cv)
    if options.may_approximate:
        candidates = [rival for each in candidates for rival in large.rivals(each, cv, scoring)]
    board = Scoreboard(large.within_reach(cv, candidates), scoring)
    bands = [each for each in candidates if each.has_bands(options) and cv.data.y.shape[1] > 1]
    settled = [each for each in candidates if not each.unsettled]
    if unsettled := [each for each in candidates if each.unsettled and each not in bands]:
        settled = _narrowed(unsettled, board, cv, options) + settled
    for each in settled:
        assert each.alphas is not None
        curve = board.add(each, len(alphas := np.unique(each.alphas)))
        board.score(alphas)
        if curve.risk == np.inf:  # what suits some rows can be singular on all
            grids.score(board, replace(each, unsettled="alpha"), options)
    board.release()
    for each in bands:
        banded.score(each, cv, options.alphas, board)
    return board


def _is_full_grid(candidates: list[Candidate], options: SearchOptions) -> bool:
    has_scales = options.gammas is not None or not any(any(each.opened) for each in candidates)
    return options.alphas is not None and has_scales


def tune(
    problem: Problem,
    options: SearchOptions,
    run: Run,
    groups: Input = None,
    validation: tuple[Input, Input] | None = None,
) -> tuple[State, Results]:
    """The best model, fitted to all the rows and calibrated, and how it was chosen."""
    copies, listed = (
        copy_numbers(problem.data),
        find_outliers(options.settings.outliers, problem.data.y),
    )
    problem = problem._replace(data=Treatment(None, listed).of(problem.data))
    candidates = large.sized(read_candidates(options, problem, run), problem.data, options)
    numbers = copies if groups is None else read_groups(groups, len(problem.data.y))
    plan = read_plan(options.cv, groups, copies, validation, problem)
    cv = CrossValidation(problem, plan, candidates[0].settings, run, copies)
    if options.cv is None and (cv.is_approximate or not _is_full_grid(candidates, options)):
        cv = replace(cv, flexible=True)
    check_size(
        max(each.suited(cv).rank(each.space) for each in candidates), cv.settings.solver, run
    )
    cv.bytes_held(candidates[0].space)  # likewise refuses rows that are too wide, and early

    with run.holding(KEPT_RESIDUALS * problem.data.y.nbytes, "The search", "fit fewer targets"):
        candidates, wrong = learn(candidates, cv, options)
        board = _score(candidates, cv.without_outliers(wrong), options)

    state = replace(results.refit(board), outliers=listed + wrong)
    found = results.collect(board, state, options)
    calibration = calibrate(state, results.holdout(board, numbers), run, found.optimism)
    calibrated = replace(state, calibration=calibration)
    calibrated.cache.update(state.cache)
    is_random = options.cv is None and groups is None and validation is None
    return calibrated.as_searched(on_random_rows=is_random), found


def error_surface(state: State, found: Results, run: Run) -> tuple[Table, int]:
    """Scores of the winning kernel at several gammas or alphas, and the rows that gave them.

    If the search left none, a grid around the winner is scored now, on a sample.
    """
    table = results.rows_of(found.table, found.candidate)
    data = state.training or state.sample
    has_surface = found.was_searched and not state.space.kernel._is_per_target
    if len(table["alpha"]) > 1 or data is None or not has_surface:
        return table, state.n_rows
    if power := state.transform:
        data = replace(data, y=np.asfortranarray(power.quantile(data.y)))
    settings = found.candidate.settings._replace(n_centers=None, n_neighbors=None)
    winner = replace(found.candidate, settings=settings)
    plan = (state.training and not state.method.n_neighbors and found.folds) or leave_one_out(
        len(data.y)
    )
    cv = CrossValidation(Problem(data, state.layout), plan, settings, run).sample(SURFACE_ROWS)
    board = Scoreboard(cv, Scoring.of(found.options, cv))
    has_one_scale = any(winner.opened) and isinstance(winner.gamma, float)
    around = found.options._replace(alphas=np.median(state.alphas) * np.logspace(-3, 3, 13))
    for factor in np.geomspace(1 / 4, 4, 7) if has_one_scale else [1]:
        grids.score(board, replace(winner.sharpened(factor), unsettled="alpha"), around)
    return results.table(board.curves, found.options), cv.data.n_active
