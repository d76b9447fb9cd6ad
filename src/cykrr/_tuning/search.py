"""The whole search: a race learns scales, a lattice searches the rest, and the best is fitted."""

from dataclasses import replace

import numpy as np

from cykrr._data.copies import copy_numbers
from cykrr._data.problem import Problem
from cykrr._fitted.calibration import calibrate
from cykrr._methods.state import State
from cykrr._runtime.run import Run
from cykrr._solvers import check_size
from cykrr._tuning import banded, results
from cykrr._tuning.candidates import Candidate, read_candidates
from cykrr._tuning.composites import is_learned
from cykrr._tuning.crossval import CrossValidation
from cykrr._tuning.folds import Folds, Validation, leave_one_out, read_groups, read_plan
from cykrr._tuning.lattice import FIRST_ROWS, LatticeSearch
from cykrr._tuning.options import SearchOptions
from cykrr._tuning.race import race
from cykrr._tuning.results import Results, Table
from cykrr._tuning.scores import Scoreboard, Scoring
from cykrr._types import Input
from cykrr.kernels.catalog import as_kernel

KEPT_RESIDUALS = 4  # trained and held out, of the latest candidate and of the best


def _learn_scales(
    candidates: list[Candidate], cv: CrossValidation, options: SearchOptions
) -> tuple[list[Candidate], list[Candidate]]:
    """The candidates that are still to be searched, and those that are settled."""
    by_columns: dict[object, list[Candidate]] = {}
    for candidate in candidates:
        if candidate.per_feature:
            by_columns.setdefault(vars(candidate.space.kernel)["columns"], []).append(candidate)
    finalists: list[Candidate] = []
    winners: list[Candidate] = []
    for entrants in by_columns.values():
        found = race(entrants, cv, tied_too=options.per_feature is None)
        finalists += found
        winners += found[:1]
        if found and not options.has_grid:
            candidates = [each for each in candidates if not (each in entrants and each.is_open)]
    if isinstance(cv.plan, Validation):  # whose rows the race never saw
        finalists = [replace(each, optimism=1.0) for each in finalists]

    # The race minimised an exact fit's squared error on folds that train on all other rows.
    same_folds = isinstance(cv.plan, Folds) and cv.plan.trains is None
    if not same_folds or cv.is_approximate or options.scoring == "mae":
        is_open = options.gammas is None
        return candidates + [replace(each, is_open=is_open) for each in finalists], []
    if options.has_grid or options.alpha_per_target:
        return candidates + [replace(each, is_open=False) for each in winners], []
    return candidates, winners


def _score_all_rows(
    candidates: list[Candidate], cv: CrossValidation, options: SearchOptions
) -> Scoreboard:
    scoring, lattice = Scoring.of(options, cv), LatticeSearch(options.gammas, options.alphas)
    rank = max(cv.rank(candidate.space) for candidate in candidates)
    check_size(rank, cv.settings.solver, cv.run)  # before the samples, not after them
    cv.bytes_held(candidates[0].space)  # likewise refuses rows that are too wide
    if options.cv is None and (lattice.is_automatic(candidates) or cv.is_approximate):
        cv = replace(cv, flexible=True)
    sums = [each for each in candidates if is_learned(as_kernel(each.given))]
    open_, settled = _learn_scales([each for each in candidates if each not in sums], cv, options)
    has_own_alpha = options.has_grid or options.alpha_per_target or options.scoring == "mae"
    per_target = []
    for learned in (banded.learn(each, cv, options) for each in sums):
        if learned.candidate.space.kernel._is_per_target:
            per_target.append(learned)
        elif learned.is_whole and not (has_own_alpha or cv.is_approximate):
            settled.append(learned.candidate)
        else:
            open_.append(learned.candidate)

    board = Scoreboard(cv.within_reach(rank), scoring)
    searched = lattice.run(open_, cv, scoring) if open_ else board
    if searched.cv.data is cv.data and (not settled or searched.cv.plan is board.cv.plan):
        board = searched
    elif searched.best is not None:
        settled = [searched.best.as_candidate(), *settled]
    for candidate in settled:
        assert candidate.alphas is not None
        alphas = np.unique(candidate.alphas)
        board.add(candidate, candidate.space, len(alphas))
        board.score(alphas)
    if board is not searched or settled:
        # What suits a sample can be singular on all the rows.
        failed = [each.candidate for each in board.curves if each.risk == np.inf]
        for candidate in failed or ([] if board.curves else open_):
            lattice.along_gamma(board, candidate)
    board.release()
    for candidate, _, held in per_target:
        known = held if board.cv.plan is cv.plan else None
        board.record(candidate, *banded.fit_and_score(candidate, known, board.cv))
    return board


def tune(
    problem: Problem,
    options: SearchOptions,
    run: Run,
    groups: Input = None,
    validation: tuple[Input, Input] | None = None,
) -> tuple[State, Results]:
    """The best model, fitted to all the rows and calibrated, and how it was chosen."""
    candidates = read_candidates(options, problem, run)
    copies = copy_numbers(problem.data)
    numbers = copies if groups is None else read_groups(groups, len(problem.data.y))
    plan = read_plan(options.cv, groups, copies, validation, problem)
    settings = options.settings
    if settings.n_centers is not None and settings.n_centers >= problem.data.n_active:
        settings = settings._replace(n_centers=None)
    cv = CrossValidation(problem, plan, settings, run, copies)
    with run.holding(KEPT_RESIDUALS * problem.data.y.nbytes, "The search", "fit fewer targets"):
        board = _score_all_rows(candidates, cv, options)

    state = results.refit(board)
    found = results.collect(board, state, options)
    calibration = calibrate(state, results.holdout(board, numbers), run, found.optimism)
    calibrated = replace(state, calibration=calibration)
    calibrated.cache.update(state.cache)
    return calibrated, found


def error_surface(state: State, found: Results, run: Run) -> tuple[Table, int]:
    """Scores of the winning kernel at several gammas or alphas, and the rows that gave them.

    If the search left none, a lattice around the winner is scored now, on a sample.
    """
    table = results.rows_of(found.table, found.candidate)
    data = state.training or state.sample
    has_lattice = found.was_searched and not state.space.kernel._is_per_target
    if len(table["alpha"]) > 1 or data is None or not has_lattice:
        return table, state.n_rows
    settings = found.options.settings._replace(n_centers=None)
    plan = found.plan if state.training else leave_one_out(len(data.y))
    cv = CrossValidation(Problem(data, state.layout), plan, settings, run).sample(2 * FIRST_ROWS)
    gamma, gammas = state.space.kernel._gamma, None
    if found.candidate.is_open and isinstance(gamma, float):
        gammas = np.geomspace(1 / 8, 8, 7) * gamma
    board = Scoreboard(cv, Scoring.of(found.options, cv))
    winner = replace(found.candidate, is_open=gammas is not None)
    LatticeSearch(gammas, None).along_gamma(board, winner)
    return results.table(board.curves, found.options), cv.data.n_active
