"""What a finished search leaves behind: its table, its winner and the winner's predictions."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cykrr._data.problem import Problem
from cykrr._data.validation import Data
from cykrr._fitted.holdout import Holdout
from cykrr._fitted.prediction import latents
from cykrr._methods.banded import for_repeated_targets
from cykrr._methods.state import State
from cykrr._tuning.candidates import Candidate
from cykrr._tuning.folds import FEW_FOLDS, Folds, Validation
from cykrr._tuning.options import SearchOptions
from cykrr._tuning.scoring.scores import COLUMNS, ErrorCurve, Scoreboard
from cykrr._types import Array, Index, Output
from cykrr.errors import LinAlgError

Table = dict[str, Output]


@dataclass(frozen=True)
class Results:
    options: SearchOptions
    folds: Folds | None  # None after `validation`, whose rows are not kept
    table: Table
    candidate: Candidate  # the winner
    error: float  # this and the next allow for `optimism`
    target_errors: Array
    predictions: Array  # (rows, targets), held out

    @property
    def optimism(self) -> float:
        """The error on new rows, over the held-out error."""
        return self.candidate.optimism

    @property
    def was_searched(self) -> bool:
        options = self.options
        has_open_gamma = self.candidate.is_open and options.gammas is None
        return options.alphas is None or has_open_gamma or len(self.table["alpha"]) > 1


def _objects(values: list[Any], counts: list[int]) -> Output:
    return np.fromiter(values, object, len(values)).repeat(counts)


def table(curves: list[ErrorCurve], options: SearchOptions) -> Table:
    counts = [len(curve.alphas) for curve in curves]
    gammas = [curve.candidate.gamma for curve in curves]
    if any(isinstance(gamma, tuple) for gamma in gammas):
        gamma = _objects([np.array(each, float)[()] for each in gammas], counts)
    else:
        gamma = np.array(gammas, float).repeat(counts)
    scores = np.array([row for curve in curves for row in curve.rows]).T.copy()
    columns = {
        "kernel": _objects([curve.candidate.given for curve in curves], counts),
        "gamma": gamma,
        "alpha": np.concatenate([curve.alphas for curve in curves]),
        **dict(zip(COLUMNS, scores, strict=True)),
    }
    if options.standardize is None:
        scaled = [curve.candidate.space.scaling is not None for curve in curves]
        columns["standardize"] = np.repeat(scaled, counts)
    if any(any(curve.candidate.settings.counts) for curve in curves):
        for name in ("n_centers", "n_neighbors"):
            columns[name] = _objects([getattr(c.candidate.settings, name) for c in curves], counts)
    if options.scoring == "r2":
        columns["r2"] = np.concatenate([curve.r2 for curve in curves])
    return columns


def rows_of(table: Table, winner: Candidate) -> Table:
    """Those of the winner's kernel and scaling, and with its number of scales."""
    scales = isinstance(winner.gamma, tuple)
    pairs = zip(table["kernel"], table["gamma"], strict=True)
    same = np.array([kernel is winner.given and np.ndim(each) == scales for kernel, each in pairs])
    if "standardize" in table:
        same &= table["standardize"] == (winner.space.scaling is not None)
    return {name: column[same] for name, column in table.items()}


def _winner(board: Scoreboard) -> ErrorCurve:
    if board.best is not None:
        return board.best
    if board.failure is None or isinstance(board.failure, np.linalg.LinAlgError):
        reason = board.failure or "their errors are not finite. Rescale y."
        raise LinAlgError(f"no candidate can be solved: {reason}")
    raise board.failure


def refit(board: Scoreboard) -> State:
    """The winner's fit to all rows. Scoring it may have made that already."""
    best, state = _winner(board), board.state
    if state is None or not np.array_equal(state.alphas, best.best_alphas):
        state = best.cv.fit(best.candidate.space, best.best_alphas)
    return replace(state, transform=board.power_of(best, best.residuals))


def collect(board: Scoreboard, state: State, options: SearchOptions) -> Results:
    best, plan = _winner(board), board.cv.plan
    errors = best.target_errors * best.candidate.optimism
    return Results(
        options._replace(cv=None),  # a generator cannot be pickled
        plan if isinstance(plan, Folds) else None,
        table(board.curves, options),
        best.as_candidate(),
        float(board.scoring.pooled(errors)),
        errors,
        state.mean(_held_out_predictions(best, state)),
    )


def holdout(board: Scoreboard, groups: Index | None) -> Holdout:
    """The winner's held-out predictions, for the calibration of intervals."""
    best = _winner(board)
    cv, plan = best.cv, best.cv.scored
    values = (cv.held[0] - best.residuals).T
    if isinstance(plan, Folds):
        return Holdout(cv.data, plan.rows, plan.starts, values, plan.trains, groups)
    one = Folds.of([np.arange(len(plan.y))])
    return Holdout(Data(plan.X, plan.y, None), one.rows, one.starts, values, is_validation=True)


def _held_out_predictions(best: ErrorCurve, state: State) -> Array:
    """(rows, targets): NaN for a row never held out, and the mean for one held out twice."""
    cv, data = best.cv, best.cv.data
    values = (cv.held[0] - best.residuals).T
    if isinstance(cv.plan, Validation) or isinstance(cv.scored, Validation):
        return values
    rows = cv.scored.rows
    if data.weights is not None and len(rows) < len(cv.plan.rows):
        with suppress(LinAlgError):  # at an alpha that suits only the real targets
            more_rows, more_values = _weightless_predictions(best, state, cv.plan, data.weights)
            rows, values = np.append(rows, more_rows), np.vstack([values, more_values])
    counts, totals = np.bincount(rows, minlength=len(data.y)), np.zeros(data.y.shape)
    if counts.max() == 1:
        totals[rows] = values
    else:
        np.add.at(totals, rows, values)
    return np.asarray(totals / np.where(counts, counts, np.nan)[:, None])


def _weightless_predictions(
    best: ErrorCurve, state: State, folds: Folds, weights: Array
) -> tuple[Index, Array]:
    """Rows of weight 0 are not scored, but each is predicted by the fit of its fold."""
    cv, X = best.cv, best.cv.data.X
    weightless = weights[folds.rows] == 0
    rows, fold_of = folds.rows[weightless], folds.numbers[weightless]
    values = latents(state, X[rows], cv.run)
    if folds.trains is None and len(folds) > FEW_FOLDS and not cv.data.gradients:
        scored_folds = folds.numbers[~weightless]
        if len(scored_folds) == best.residuals.shape[1]:
            return rows, values - _pulls(best, state, scored_folds, rows, fold_of)
    for fold in cv.run.track(np.unique(fold_of).tolist(), "folds"):
        part, here = cv.without(folds, fold), fold_of == fold
        values[here] = np.nan
        if part.data.n_active:
            values[here] = latents(part.fit(state.space, state.alphas), X[rows[here]], cv.run)
    known = ~np.isnan(values[:, 0])
    return rows[known], values[known]


def _pulls(
    best: ErrorCurve, state: State, scored_folds: Index, rows: Index, fold_of: Index
) -> Array:
    """How far each of these rows' own fold moves its prediction.

    Leaving a fold out is the same as giving its rows their held-out predictions as targets. So its
    pull is the fit to its held-out residuals alone, and one fit serves many folds, as its targets.
    """
    cv, (n, targets) = best.cv, best.cv.data.y.shape
    assert isinstance(cv.scored, Folds)
    pulls, mixed = np.zeros((len(rows), targets)), np.intersect1d(scored_folds, fold_of)
    for part in cv.run.batches(len(mixed), 0, 16 * n * targets, "folds") if len(mixed) else ():
        some = mixed[part]
        scored, asked = np.isin(scored_folds, some), np.flatnonzero(np.isin(fold_of, some))
        y = np.zeros((n, len(some), targets))
        y[cv.scored.rows[scored], some.searchsorted(scored_folds[scored])] = best.residuals.T[
            scored
        ]
        data = replace(cv.data, y=np.asfortranarray(y.reshape(n, -1)))
        problem = Problem(data, cv.problem.layout._replace(y_is_1d=False))
        space = for_repeated_targets(state.space, len(some))
        fit = replace(cv, problem=problem).fit(space, np.tile(state.alphas, len(some)))
        values = latents(fit, data.X[rows[asked]], cv.run).reshape(len(asked), -1, targets)
        pulls[asked] = values[np.arange(len(asked)), some.searchsorted(fold_of[asked])]
    return pulls
