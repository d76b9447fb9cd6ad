"""Rows with their held-out predictions: those of a search, or those that a model makes itself."""

import math
from dataclasses import dataclass, replace

import numpy as np

from cykrr._data.copies import copy_numbers
from cykrr._data.problem import Problem
from cykrr._data.validation import Data, as_rows
from cykrr._fitted.prediction import latents
from cykrr._methods.neighbours.function import local_sum
from cykrr._methods.neighbours.posterior import LeafFits
from cykrr._methods.primal import Primal
from cykrr._methods.state import SAMPLE_ROWS, Settings, State
from cykrr._runtime.run import Run
from cykrr._types import Array, Index, Rows

EXACT_ROWS = 4000  # up to here, every row is held out in turn, from one factorisation
HELD_SHARE = 1 / 8  # of more rows, for a second fit
HELD_ROWS = 2000  # put a 90% interval's coverage within 0.7%, as a standard error
SCOUTED_ENTRIES = 1.3e8  # of the leaves' factors, where a model with neighbours holds out rows
SLIGHT_LEVERAGE = 0.01  # a bound as low as this serves in place of the leverages


@dataclass(frozen=True)
class Holdout:
    """Fold i held out rows[starts[i]:starts[i + 1]], and trained on trains[i] or on the rest."""

    data: Data  # the rows that were fitted, unless `is_validation`
    rows: Index
    starts: Index
    predictions: Array  # (len(rows), targets)
    trains: list[Index] | None = None
    groups: Index | None = None  # a number for each row of `data`, shared by dependent rows
    is_validation: bool = False

    def features(self, rows: Index | slice) -> Rows:
        """Some rows of `data.X`, which under Nyström is still the caller's own table."""
        return as_rows(self.data.X[rows], "X")

    def folds(self, positions: Index) -> Index:
        """The fold of each of `rows[positions]`."""
        return np.searchsorted(self.starts, positions, "right") - 1

    def clusters(self, positions: Index) -> Index:
        """A number for each of `rows[positions]`, shared by those whose errors may move together.

        Folds that have training rows of their own, as in time, each drift in their own way.
        """
        if self.trains is not None and len(self.trains) > 1:
            return self.folds(positions)
        rows = self.rows[positions]
        return rows if self.groups is None else self.groups[rows]

    def absent(self, fold: int) -> Index:
        """The rows of `data` that this fold's fit went without."""
        if self.trains is None:
            return self.rows[self.starts[fold] : self.starts[fold + 1]]
        return np.flatnonzero(np.bincount(self.trains[fold], minlength=len(self.data.y)) == 0)


def _by_fold(folds: Array | Index) -> tuple[Index, Index]:
    """The positions in order of their folds, and where each fold starts and the last one ends."""
    order = np.argsort(folds, kind="stable")
    return order, np.append(np.unique(folds[order], return_index=True)[1], len(order))


def fold_residuals(state: State, folds: Array | Index, run: Run) -> Array:
    """(active rows, targets), each held out with the others that have its number in `folds`."""
    order, starts = _by_fold(folds)
    residuals = np.empty((len(order), len(state.alphas)))
    for alpha, targets in state.groups():
        residuals[:, targets] = state.posterior(alpha, targets, run).fold_residuals(
            order, starts, run
        )
    return residuals[order.argsort()]


def own_holdout(state: State, run: Run) -> Holdout:
    """For a model that no search has scored. Copies of a row are held out together."""
    if state.sample is not None:
        return _from_sample(state, run)
    data = state.require_training()
    groups = copy_numbers(data)
    if state.method.n_neighbors:
        return _from_leaves(state, groups, run)
    active = np.flatnonzero(data.row_weights)
    numbers = active if groups is None else groups[active]
    if numbers.min() == numbers.max():
        raise ValueError("held-out errors need at least 2 distinct rows of positive weight")
    order, starts = _by_fold(numbers)
    size = state.method.rank(data) + int(np.diff(starts).max())
    if len(active) <= EXACT_ROWS and run.fits(8 * size**2):
        held = data.y[active] - fold_residuals(state, numbers, run)
        return Holdout(data, active[order], starts, held[order], groups=groups)

    chosen = np.zeros(len(starts) - 1, bool)
    share = min(HELD_SHARE, HELD_ROWS / len(active))
    chosen[run.rng().permutation(len(chosen))[: max(1, round(share * len(chosen)))]] = True
    rows = active[order[np.repeat(chosen, np.diff(starts))]]
    held = latents(refit(state, rows, run), data.X[rows], run)
    return Holdout(data, rows, np.array([0, len(rows)]), held, groups=groups)


def refit(state: State, rows: Index, run: Run) -> State:
    """The same model, fitted to the other rows."""
    data = state.require_training()
    weights = data.row_weights.copy()
    weights[rows] = 0
    problem = Problem(replace(data, weights=weights), state.layout)
    centres = state.method.n_centers and min(state.method.n_centers, problem.data.n_active - 1)
    method = replace(state.method, n_centers=centres) if centres else state.method  # type: ignore[type-var]
    settings = Settings(state.fit_intercept, False, "auto", centres)
    return method.fit(state.space, problem, state.alphas, settings, run)


def scouted(state: State, groups: Index | None, run: Run) -> tuple[Index, Index]:
    """Rows to hold out, each with its group, and where each group starts and the last one ends.

    They come from only some leaves of a model with neighbours, since each costs a factorisation.
    """
    leaves = local_sum(state).leaves
    scouts = leaves.scouts(math.ceil(SCOUTED_ENTRIES / leaves.size**2), run)
    rows = run.rng().permutation(scouts)[:SAMPLE_ROWS]
    if groups is None:
        return rows, np.arange(len(rows) + 1)
    chosen = run.rng().permutation(present := np.unique(groups[scouts]))
    chosen = chosen[: 1 + len(present) * SAMPLE_ROWS // len(scouts)]
    rows = np.flatnonzero(np.isin(groups, chosen) & (state.require_training().row_weights > 0))
    order, starts = _by_fold(groups[rows])
    return rows[order], starts


def _from_leaves(state: State, groups: Index | None, run: Run) -> Holdout:
    data, (rows, starts) = state.require_training(), scouted(state, groups, run)
    held = data.y[rows]
    for alpha, targets in state.groups():
        held[:, targets] -= LeafFits(state, alpha, targets).residuals(rows, starts, run)[0]
    return Holdout(data, rows, starts, held, groups=groups)


def _from_sample(state: State, run: Run) -> Holdout:
    """Leave-one-out for a sample of the rows: each residual over 1 - h, for the leverage h."""
    data = state.known_rows()
    assert state.sample is not None
    residuals = data.y - latents(state, data.X, run)
    bound = state.method.rank(data) / state.n_rows  # on the mean of h
    for alpha, targets in state.groups():
        leverage = np.full(len(data.y), bound)
        if bound > SLIGHT_LEVERAGE:
            leverage = _sampled_leverage(state, data, alpha, run)
            leverage *= bound / max(leverage.mean(), bound)
        residuals[:, targets] /= 1 - leverage[:, None]
    rows = np.arange(len(data.y))
    return Holdout(state.sample, rows, np.arange(len(rows) + 1), data.y - residuals)


def _sampled_leverage(state: State, data: Data, alpha: float, run: Run) -> Array:
    """Each row's leverage if the rest of the sample stood for all other rows. It errs high."""
    assert isinstance(state.method, Primal)
    features, factor = state.method.normal_equations(state, data, alpha, run)
    parts = run.batches(len(data.y), *features.row_cost(), "leverage")
    blocks = (features(state.space.encode(data.X[part]), run) for part in parts)
    own = data.active_weights * np.concatenate([factor.quadratic(each.T, run) for each in blocks])
    odds = own / np.maximum(1 - own, np.finfo(float).eps) * len(data.y) / state.n_rows
    return np.asarray(odds / (1 + odds))
