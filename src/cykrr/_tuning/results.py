"""What a finished search leaves behind: its table, its winner and the winner's predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cykrr._methods.state import State
from cykrr._tuning.folds import Validation
from cykrr._tuning.residuals import predictions
from cykrr._tuning.scores import COLUMNS, Board, Profile
from cykrr._types import Array, Output
from cykrr.errors import LinAlgError

Table = dict[str, Output]


@dataclass(frozen=True)
class Results:
    table: Table
    error: float
    target_errors: Array
    predictions: Array  # (rows, targets)
    family: Any  # the entry of `kernel` that won
    metric: str
    per_feature: bool
    per_target: bool
    surface: Table  # the table of the last search, which may have been on a sample
    surface_rows: int


def _objects(values: list[Any], counts: list[int]) -> Output:
    return np.fromiter(values, object, len(values)).repeat(counts)


def table(profiles: list[Profile]) -> Table:
    counts = [len(profile.alphas) for profile in profiles]
    gammas = [getattr(profile.space.kernel, "gamma", np.nan) for profile in profiles]
    if any(isinstance(gamma, tuple) for gamma in gammas):
        gamma = _objects([np.array(g) if isinstance(g, tuple) else g for g in gammas], counts)
    else:
        gamma = np.array(gammas, float).repeat(counts)
    scores = np.array([row for profile in profiles for row in profile.rows]).T.copy()
    return {
        "kernel": _objects([profile.family.given for profile in profiles], counts),
        "gamma": gamma,
        "alpha": np.array([alpha for profile in profiles for alpha in profile.alphas]),
        **dict(zip(COLUMNS, scores, strict=True)),
    }


def winner(board: Board) -> Profile:
    if board.best is not None:
        return board.best
    if board.failure is None or isinstance(board.failure, np.linalg.LinAlgError):
        reason = board.failure or "their errors are not finite. Rescale y."
        raise LinAlgError(f"no candidate can be solved: {reason}")
    raise board.failure


def refit(board: Board) -> State:
    """The winner's fit to all rows. Scoring it may have made that already."""
    best, state = winner(board), board.state
    if state is not None and np.array_equal(state.alphas, best.best_alphas):
        return state
    return board.trial.fit(best.space, best.best_alphas)


def held_out_predictions(board: Board, state: State) -> Array:
    """(rows, targets): NaN for a row never held out, and the mean for one held out twice."""
    trial, data = board.trial, board.trial.data
    values = (trial.held[0] - board.residuals).T
    if isinstance(trial.plan, Validation) or isinstance(trial.scored, Validation):
        return values
    folds, rows = trial.plan, trial.scored.rows
    if data.weights is not None and len(rows) < len(folds.rows):
        more_rows, more_values = _weightless_predictions(board, state)
        rows, values = np.concatenate([rows, *more_rows]), np.concatenate([values, *more_values])
    counts, totals = np.bincount(rows, minlength=len(data.y)), np.zeros(data.y.shape)
    if counts.max() == 1:
        totals[rows] = values
    else:
        np.add.at(totals, rows, values)
    return totals / np.where(counts, counts, np.nan)[:, None]


def _weightless_predictions(board: Board, state: State) -> tuple[list[Any], list[Array]]:
    """Rows of weight 0 are not scored, but each is predicted by the fit of its fold."""
    trial, folds, data = board.trial, board.trial.plan, board.trial.data
    assert not isinstance(folds, Validation)
    assert data.weights is not None
    weightless = data.weights[folds.rows] == 0
    fold_of = np.repeat(np.arange(len(folds)), np.diff(folds.starts))
    # A fold that holds out nothing else trains on what the model itself does.
    plain = weightless & ~np.isin(fold_of, fold_of[~weightless]) & (folds.trains is None)
    rows = [folds.rows[plain]]
    values = [predictions(state, data.X[rows[0]], trial.run).T]
    for fold in trial.run.track(np.unique(fold_of[weightless & ~plain]).tolist(), "folds"):
        part = trial.without(folds, fold)
        if part.data.n_active:
            rows.append(folds.rows[weightless & (fold_of == fold)])
            fit = part.fit(state.space, state.alphas)
            values.append(predictions(fit, data.X[rows[-1]], trial.run).T)
    return rows, values
