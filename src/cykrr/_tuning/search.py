"""The whole search: a race learns parameters, its finalists are scored, and the best is fitted."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cykrr._data.copies import copy_numbers
from cykrr._data.power import Power
from cykrr._data.problem import Problem
from cykrr._data.targets import Treatment, find_outliers
from cykrr._fitted.calibration import calibrate
from cykrr._methods.state import State
from cykrr._runtime.run import Run
from cykrr._solvers import check_size
from cykrr._tuning import banded, grids, results
from cykrr._tuning.blocks import Pool
from cykrr._tuning.candidates import Candidate, innermost, read_candidates
from cykrr._tuning.crossval import CrossValidation
from cykrr._tuning.folds import Folds, Validation, leave_one_out, read_groups, read_plan
from cykrr._tuning.options import SearchOptions
from cykrr._tuning.outliers import wrong_rows
from cykrr._tuning.race import Race
from cykrr._tuning.results import Results, Table
from cykrr._tuning.scores import Scoreboard, Scoring
from cykrr._types import Input

KEPT_RESIDUALS = 4  # trained and held out, of the latest candidate and of the best
WALK_ROWS = 2500  # with as many equations, a walk takes a few seconds on two cores
MOST_STRETCH = 10  # times those rows, however few the features or centres
SURFACE_ROWS = 1200  # of a picture


class Field(NamedTuple):
    """The candidates that go on to be scored exactly, and what is done to the targets."""

    settled: list[Candidate]  # whose scales and alphas stand
    along_alpha: list[Candidate]
    along_scale: list[Candidate]
    power: Power | None
    outliers: tuple[int, ...] = ()


def _is_raced(candidate: Candidate, options: SearchOptions) -> bool:
    """Whether it has more to learn than alpha, and than a gamma from the caller's grid."""
    is_gridded = candidate.is_open and options.gammas is not None and not candidate.per_feature
    return candidate.is_sum or (any(candidate.opened) and not is_gridded)


def _race(candidates: list[Candidate], cv: CrossValidation, options: SearchOptions) -> Field:
    raced = [each for each in candidates if _is_raced(each, options)]
    rest = [each for each in candidates if each not in raced or options.gammas is not None]
    rest = [each for each in rest if each not in raced or each.is_open]
    entered, given = raced or (rest if options.learns else []), options.settings.target_transform
    if not entered:
        return Field([], [], candidates, given)
    race = Race(Pool(cv), options, Scoring.of(options, cv))
    leads = race.lead(entered)
    if "outliers" in options.learns and len(wrong := tuple(wrong_rows(race, leads, cv).tolist())):
        cv, options = (
            cv.treated(Treatment(None, wrong)),
            options._replace(learns=options.learns - {"outliers"}),
        )
        candidates = read_candidates(options, cv.problem, cv.run)
        return _race(candidates, cv, options)._replace(outliers=wrong)
    finalists = race.finalists(leads, entered[1:])
    if not (finalists and raced):
        return Field([], [], candidates, finalists[0].power if finalists else given)

    # The race scored exact fits, on folds that train on all other rows, at any alpha.
    is_ordinary = isinstance(cv.plan, Folds) and cv.plan.trains is None
    is_trusted = is_ordinary and not cv.is_approximate and options.alphas is None
    found = [race.as_candidate(each) for each in finalists[: 1 if is_trusted else None]]
    if isinstance(cv.plan, Validation):  # whose rows the race never saw
        found = [replace(each, optimism=1.0) for each in found]
    power = finalists[0].power
    if options.gammas is not None:
        return Field([], found, rest, power)
    if not is_trusted:
        return Field([], [], found + rest, power)
    # Compact blocks have the density of all the rows, but only a distance kernel goes by that.
    is_local = not any(part._refusal("per_feature") for part in innermost(found[0].space.kernel))
    if (is_local or race.is_whole(finalists[0])) and not options.alpha_per_target:
        return Field(found, [], rest, power)
    return Field([], found, rest, power)


def _walk_rows(cv: CrossValidation, rank: int) -> int:
    """With few features or centres, rows are cheap."""
    entries = cv.run.budget / 24
    room = max(entries / rank, entries**0.5)
    return int(min(room, WALK_ROWS * np.clip((WALK_ROWS / rank) ** 2, 1, MOST_STRETCH)))


def _score(
    field: Field, cv: CrossValidation, options: SearchOptions, scoring: Scoring
) -> Scoreboard:
    """On all the rows. Anything but a full grid is first narrowed down on a sample of them."""
    settled, along_alpha, along_scale = field[:3]
    everyone = settled + along_alpha + along_scale
    per_target = [
        each
        for each in everyone
        if options.alpha_per_target and each.is_sum and not each.is_auto and cv.data.y.shape[1] > 1
    ]
    rank = max(cv.rank(each.space) for each in everyone)
    board = narrowed = Scoreboard(cv.within_reach(rank), scoring)
    walkers = [each for each in along_alpha + along_scale if each not in per_target]
    if walkers and not _is_full_grid(walkers, options):
        rank = max(cv.rank(each.space) for each in walkers)
        sample = cv.sample(_walk_rows(cv, rank))
        if sample is not cv and sample.held[0].size:
            narrowed = Scoreboard(sample.within_reach(rank), scoring)
    for each in walkers:
        grids.score(narrowed, each, options, rescale=each in along_scale)
    if narrowed is not board and narrowed.best:
        settled = [narrowed.best.as_candidate(), *settled]
    for each in settled:
        assert each.alphas is not None
        curve = board.add(each, len(alphas := np.unique(each.alphas)))
        board.score(alphas)
        if curve.risk == np.inf:  # what suits some rows can be singular on all
            grids.score(board, each, options, rescale=False)
    board.release()
    board.failure = board.failure or narrowed.failure
    for each in per_target:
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
    settings, copies = options.settings, copy_numbers(problem.data)
    listed = find_outliers(settings.outliers, problem.data.y)
    problem = problem._replace(data=Treatment(None, listed).of(problem.data))
    candidates = read_candidates(options, problem, run)
    numbers = copies if groups is None else read_groups(groups, len(problem.data.y))
    plan = read_plan(options.cv, groups, copies, validation, problem)
    if settings.n_centers is not None and settings.n_centers >= problem.data.n_active:
        settings = settings._replace(n_centers=None)
    cv = CrossValidation(problem, plan, settings, run, copies)
    if options.cv is None and (cv.is_approximate or not _is_full_grid(candidates, options)):
        cv = replace(cv, flexible=True)
    check_size(max(cv.rank(each.space) for each in candidates), settings.solver, run)
    cv.bytes_held(candidates[0].space)  # likewise refuses rows that are too wide, and early

    with run.holding(KEPT_RESIDUALS * problem.data.y.nbytes, "The search", "fit fewer targets"):
        field = _race(candidates, cv, options)
        cv = cv.treated(Treatment(None, field.outliers))
        scoring = Scoring.of(options, cv)._replace(power=field.power)
        board = _score(field, cv.treated(Treatment(field.power)), options, scoring)

    fitted = results.refit(board)
    outliers = listed + field.outliers
    state = replace(fitted, transform=results.transform(board), outliers=outliers)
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
    table, winner = results.rows_of(found.table, found.candidate), found.candidate
    data = state.training or state.sample
    has_surface = found.was_searched and not state.space.kernel._is_per_target
    if len(table["alpha"]) > 1 or data is None or not has_surface:
        return table, state.n_rows
    settings = found.options.settings._replace(n_centers=None)
    plan = (state.training and found.folds) or leave_one_out(len(data.y))
    cv = CrossValidation(Problem(data, state.layout), plan, settings, run).sample(SURFACE_ROWS)
    board = Scoreboard(cv, Scoring.of(found.options, cv)._replace(power=state.transform))
    has_one_scale = any(winner.opened) and isinstance(winner.gamma, float)
    around = found.options._replace(alphas=np.median(state.alphas) * np.logspace(-3, 3, 13))
    for factor in np.geomspace(1 / 4, 4, 7) if has_one_scale else [1]:
        grids.score(board, winner.sharpened(factor), around, rescale=False)
    return results.table(board.curves, found.options), cv.data.n_active
