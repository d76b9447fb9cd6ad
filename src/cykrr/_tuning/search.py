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
from cykrr._tuning import banded, gradients, grids, large, results
from cykrr._tuning.blocks import Pool
from cykrr._tuning.candidates import Candidate, innermost, read_candidates
from cykrr._tuning.crossval import CrossValidation
from cykrr._tuning.folds import Folds, Validation, leave_one_out, read_groups, read_plan
from cykrr._tuning.options import SearchOptions
from cykrr._tuning.outliers import wrong_rows
from cykrr._tuning.race import Entrant, Race
from cykrr._tuning.results import Results, Table
from cykrr._tuning.scores import Scoreboard, Scoring
from cykrr._types import Input

KEPT_RESIDUALS = 4  # trained and held out, of the latest candidate and of the best
WALK_ROWS = 2500  # with as many equations, a walk takes a few seconds on two cores
MOST_STRETCH = 10  # times those rows, however few the features or centres
SURFACE_ROWS = 1200  # of a picture


def _candidates(options: SearchOptions, problem: Problem, run: Run) -> list[Candidate]:
    n, is_dense = problem.data.n_active, isinstance(problem.data.X, np.ndarray)
    return [
        large.sized(each, n, is_dense)
        if options.may_approximate and not _has_bands(each, options)
        else each
        for each in read_candidates(options, problem, run)
    ]


def _has_bands(candidate: Candidate, options: SearchOptions) -> bool:
    """Whether each target is to get its own weights in a sum."""
    return options.alpha_per_target and candidate.is_sum and not candidate.is_auto


def _is_raced(candidate: Candidate, options: SearchOptions) -> bool:
    """Whether it has more to learn than alpha, and than a gamma from the caller's grid."""
    is_gridded = candidate.is_open and options.gammas is not None and not candidate.per_feature
    is_rival = candidate.is_auto and not candidate.space.kernel._is_linear
    return is_rival or candidate.is_sum or (any(candidate.opened) and not is_gridded)


def _learned(
    race: Race, finalists: list[Entrant], cv: CrossValidation, options: SearchOptions
) -> list[Candidate]:
    """The race scored exact fits, at any alpha, on folds that train on all the other rows."""
    is_ordinary = isinstance(cv.plan, Folds) and cv.plan.trains is None
    if not is_ordinary or cv.is_approximate or options.has_grid:
        found = [race.as_candidate(each) for each in finalists]
        if isinstance(cv.plan, Validation):  # whose rows the race never saw
            found = [replace(each, optimism=1.0) for each in found]
        return [
            replace(each, unsettled="scale" if options.gammas is None else "alpha")
            for each in found
        ]
    winner = race.as_candidate(finalists[0])
    # Compact blocks have the density of all the rows, but only a distance kernel goes by that.
    is_local = not any(part._refusal("per_feature") for part in innermost(winner.space.kernel))
    is_settled = (
        is_local or winner.is_auto or race.is_whole(finalists[0])
    ) and not options.alpha_per_target
    return [replace(winner, unsettled=None if is_settled else "alpha")]


def _race(
    candidates: list[Candidate], cv: CrossValidation, options: SearchOptions
) -> tuple[list[Candidate], tuple[int, ...]]:
    """The candidates that go on to be scored exactly, and the rows whose targets are wrong."""
    raced = [each for each in candidates if _is_raced(each, options)]
    if not (entered := raced or (candidates if options.learns else [])):
        return candidates, ()
    if cv.data.gradients:
        found = [
            replace(each, unsettled="scale" if options.has_grid else None)
            for each in gradients.learn(raced, cv)
        ]
        return [each for each in candidates if each not in raced] + found, ()
    race = Race(Pool(cv), options, Scoring.of(options, cv))
    leads = race.lead(entered)
    if "outliers" in options.learns and (wrong := tuple(wrong_rows(race, leads, cv).tolist())):
        cv, options = (
            cv.without_outliers(wrong),
            options._replace(learns=options.learns - {"outliers"}),
        )
        return _race(_candidates(options, cv.problem, cv.run), cv, options)[0], wrong
    if not (finalists := race.finalists(leads, entered[1:])):
        return candidates, ()
    has_gammas = options.gammas is not None
    rest = [each for each in candidates if each not in raced or (has_gammas and each.is_open)]
    powers = dict.fromkeys([leads[0].power, finalists[0].power])
    rest = [replace(each, power=power) for power in powers for each in rest]
    rest = rest if options.kernels else race.keep_up(rest, leads)
    return rest + (_learned(race, finalists, cv, options) if raced else []), ()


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
        candidates = [
            rival
            for each in candidates
            for rival in (
                large.with_rivals(each, cv, scoring)
                if each.settings.n_neighbors and not each.unsettled
                else [each]
            )
        ]
    board = Scoreboard(large.within_reach(cv, candidates), scoring)
    bands = [each for each in candidates if _has_bands(each, options) and cv.data.y.shape[1] > 1]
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
    candidates = _candidates(options, problem, run)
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
        candidates, wrong = _race(candidates, cv, options)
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
