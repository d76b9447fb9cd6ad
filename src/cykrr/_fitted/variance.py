"""The variance of the function at a row, up to a factor: large where training rows are few.

A kernel model measures it against its own rows or centres. A linear model's file holds neither,
so it uses the leverage, from a summary of the rows.
"""

from typing import NamedTuple, Self

import numpy as np

from cykrr._data.copies import fingerprints
from cykrr._data.scaling import column_means, root_of_dots, squared_norms
from cykrr._data.validation import dense
from cykrr._fitted.holdout import Holdout
from cykrr._fitted.local_variance import LocalVariance
from cykrr._methods.design import Design
from cykrr._methods.functions import KernelSum
from cykrr._methods.neighbours.posterior import LeafFits
from cykrr._methods.state import State, alpha_groups
from cykrr._operators.basis import row_bytes
from cykrr._operators.matmul import matmul
from cykrr._runtime.run import Run
from cykrr._types import Array, Index, Rows

ROW_COPIES = 4
MOST_SHAPES = 4  # more alphas share the variance of their median, and keep their own quantiles
WHITENED_FEATURES = 256  # the summary and each row's cost grow with the square of this
TYPICAL_ROWS = 256  # give the mean of many features, and the distance from it
LEAST_EIGENVALUE = 1e-12  # of products with a unit diagonal; less is rounding error
LEAST_SLACK = 1e-9  # 1 - leverage, likewise


def _row_bytes(X: Rows) -> float:
    """For the copies that are made of one row, on its way to a variance."""
    return ROW_COPIES * row_bytes(X)


class Leverage(NamedTuple):
    """|(x - mean) whitening|². Where the features are many, `whitening` is one number."""

    mean: Array
    whitening: Array

    @classmethod
    def of(cls, state: State, run: Run) -> Self:
        if state.slopes is None:
            return cls(np.zeros(0), np.zeros((0, 0)))
        data = state.known_rows()
        if data.X.shape[1] <= min(WHITENED_FEATURES, data.n_active - 1):
            design = Design(state.space, data, state.fit_intercept, by_features=True)
            products = design.products(run) + np.median(state.alphas) * np.eye(len(design.mean))
            scale = np.where(products.diagonal() > 0, products.diagonal(), 1)[:, None] ** -0.5
            eigenvalues, vectors = np.linalg.eigh(products * scale * scale.T)
            whitening = scale * vectors / np.sqrt(np.maximum(eigenvalues, LEAST_EIGENVALUE))
            return cls(design.mean, whitening)
        count = min(TYPICAL_ROWS, run.batch_size(0, _row_bytes(data.X)))
        X = state.space.encode(data.X[np.arange(len(data.y))[data.active][:count]])
        mean = column_means(X, None) * (state.fit_intercept and isinstance(X, np.ndarray))
        lengths = np.sqrt(squared_norms(dense(X) - mean if mean.any() else X))[:, None]
        typical = root_of_dots(lengths, lengths)[0] * np.sqrt(data.active_weights.mean())
        return cls(mean, np.array(np.sqrt(len(lengths)) / (typical or 1)))

    def __call__(self, X: Rows, run: Run) -> Array:
        moved = dense(X) - self.mean if self.mean.any() else X
        if not self.whitening.ndim:
            return squared_norms(moved * float(self.whitening))
        return squared_norms(matmul(moved, self.whitening, run))


def _local_variance(
    state: State, alpha: float, weight: float, run: Run
) -> LocalVariance | LeafFits:
    if state.method.n_neighbors:
        return LeafFits(state, alpha, slice(0))
    rows, _, used = state.require_expansion()
    function = state.function
    basis = function.basis if isinstance(function, KernelSum) else state.space.basis(rows, used)
    if state.method.by_features:  # each centre stands for its share of the rows
        ridge = np.full(basis.size, alpha / weight * basis.size / state.n_rows)
    else:
        ridge = state.require_training().ridge(alpha)
    return LocalVariance(basis, ridge, state.fit_intercept, run)


class FunctionVariance:
    """Variances at encoded rows, as (rows, targets), beside the `noise` of a typical row."""

    def __init__(self, state: State, leverage: Leverage, weight: float, run: Run) -> None:
        """`weight` is that of a typical row."""
        self._leverage = leverage
        self._locals: list[tuple[Index | slice, LocalVariance | LeafFits]] = []
        self.noise = np.full(len(state.alphas), 1 / weight)
        if state.slopes is not None:
            return
        groups = list(alpha_groups(state.alphas))
        if len(groups) > MOST_SHAPES and not state.method.n_neighbors:
            groups = [(float(np.median(state.alphas)), slice(None))]
        for alpha, targets in groups:
            local = _local_variance(state, alpha, weight, run)
            self._locals.append((targets, local))
            self.noise[targets] = max(alpha / weight, local.least_noise)

    def __call__(self, X: Rows, run: Run) -> Array:
        variance = np.empty((X.shape[0], len(self.noise)))
        if not self._locals:
            variance[:] = self._leverage(X, run)[:, None]
        for targets, local in self._locals:
            variance[:, targets] = local(X, run)[:, None]
        return variance

    def held_out(self, state: State, holdout: Holdout, chosen: Index, run: Run) -> Array:
        """At `holdout.rows[chosen]`, each as it was in its own fold's fit."""
        size = _row_bytes(state.known_rows().X)
        parts = run.batches(len(chosen), 0, size, "calibrating")
        places = _places_in_basis(state, holdout, run) if self._locals else np.zeros(0, np.intp)
        return np.vstack([self._held_out(state, holdout, chosen[p], places, run) for p in parts])

    def _held_out(
        self, state: State, holdout: Holdout, chosen: Index, places: Index, run: Run
    ) -> Array:
        data, rows = holdout.data, holdout.rows[chosen]
        X = state.space.encode(holdout.features(rows))
        if holdout.is_validation:
            return self(X, run)
        if not self._locals:
            variance = self(X, run)
            if self._leverage.whitening.ndim:
                variance /= np.maximum(1 - data.row_weights[rows, None] * variance, LEAST_SLACK)
            return variance

        folds = holdout.folds(chosen)
        absent = {  # copies of a centre share its place
            fold: np.fromiter(set(places[holdout.absent(fold)].tolist()) - {-1}, np.intp)
            for fold in set(folds.tolist())
        }
        variance = np.empty((len(rows), len(self.noise)))
        for targets, local in self._locals:
            variance[:, targets] = local.held_out(X, folds, absent, run)[:, None]
        return variance


def _places_in_basis(state: State, holdout: Holdout, run: Run) -> Index:
    """For each row of the holdout's data, its position among the basis's rows, or -1."""
    if state.method.n_neighbors:
        return np.arange(len(holdout.data.y))
    rows, _, used = state.require_expansion()
    if not state.method.by_features:
        places = np.full(rows.shape[0], -1)
        places[used] = np.arange(state.n_rows)
        return places
    centres = fingerprints(rows[used])
    parts = run.batches(len(holdout.data.y), 0, _row_bytes(rows), "calibrating")
    keys = np.concatenate([fingerprints(holdout.features(part)) for part in parts])
    order = np.argsort(centres)
    nearest = order[np.minimum(np.searchsorted(centres[order], keys), len(order) - 1)]
    return np.where(centres[nearest] == keys, nearest, -1)
