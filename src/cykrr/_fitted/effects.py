"""Mean marginal effects, and the importance of each column.

Every effect is the mean change in the prediction between two versions of the training rows. So it
needs only kernel values, and a slope at a kink is the mean of those on either side that has data.
"""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cykrr._data.encoders import Feature
from cykrr._data.problem import Layout
from cykrr._data.scaling import Scaling, binary_units, column_means, column_moments, root_of_dots
from cykrr._data.validation import Data, dense
from cykrr._fitted.prediction import latents
from cykrr._fitted.standard_errors import Functionals, standard_errors
from cykrr._methods.state import Influence, NoRows, State
from cykrr._operators.matmul import matmul
from cykrr._runtime.run import Run
from cykrr._types import Array, Index, Output

STEP = 1e-4  # of a column's deviation: a slope keeps about eight digits
MOST_FLOPS = 5e10  # about a second; beyond them, means are taken over a sample of the rows
LEAST_ROWS = 8  # of that sample, for a column that hardly matters
PAIRS = 4000  # of rows, which put an importance within about 2%
MOST_FEATURES = 5000  # the work grows with their square

Change = Callable[[Array], tuple[Array, Array, Array | float]]  # rows to (low, high, distance)


class Column(NamedTuple):
    """An input column. The result has a row for each of its `names`."""

    features: Index
    kinds: list[str]
    names: list[str]


def _columns(layout: Layout) -> list[Column]:
    plain = (Feature(f"x{j}", j, "number") for j in range(layout.n_features))
    features = list(layout.columns.features if layout.columns else plain)
    groups, seen = defaultdict(list), Counter[Feature]()
    for j, feature in enumerate(features):
        seen[feature] += 1  # columns may share a label
        groups[feature.source, seen[feature]].append(j)
    columns = []
    for own in groups.values():
        kinds, names = [features[j].kind for j in own], [features[j].name for j in own]
        shown = names if kinds[0] == "category" else names[:1]
        columns.append(Column(np.array(own), list(kinds), shown))
    return columns


def _switch(features: Index, low: Array, high: Array, X: Array) -> tuple[Array, Array, float]:
    before, after = X.copy(), X.copy()
    before[:, features] = low
    after[:, features] = high
    return before, after, 1.0


def _nudge(feature: int, step: float, ends: Array, X: Array) -> tuple[Array, Array, Array]:
    before, after = X.copy(), X.copy()
    before[:, feature] = np.maximum(X[:, feature] - step, ends[0])
    after[:, feature] = np.minimum(X[:, feature] + step, ends[1])
    return before, after, after[:, feature, None] - before[:, feature, None]


def _number_change(values: Array, feature: int) -> Change:
    """The slope, or the first difference for two values. It never leaves the range of the data."""
    ends = np.array([values.min(), values.max()])
    if np.isin(values, ends).all():
        return partial(_switch, np.array([feature]), *ends)
    step = max(STEP * column_moments(values, None)[1][0], np.spacing(np.abs(ends).max()))
    return partial(_nudge, feature, step, ends)


def _changes(column: Column, X: Array, weights: Array) -> list[Change]:
    own, values = column.features, X[:, column.features]
    if column.kinds[0] == "category":
        indicators, commonest = np.eye(len(own)), column_means(values, weights).argmax()
        return [partial(_switch, own, indicators[commonest], each) for each in indicators]
    # The value comes first, before any cycles of a date and marks of a blank or a unit.
    is_given = ~values[:, np.equal(column.kinds, "blank")].any(axis=1)
    return [_number_change(values[is_given | ~is_given.any(), :1], own[0])]


def _inseparable(X: Array, changes: list[Change], run: Run) -> NDArray[np.bool_]:
    """Which changes leave a linear relation that all the rows obey, such as a column's copy.

    With too few rows every column is in some relation, so then only pairs count.
    """
    scaling = Scaling.of(X, None, run)
    Z = dense(scaling(X))
    correlations = matmul(Z.T, Z, run) / len(Z)
    moves = np.array([np.subtract(*change(X[:1])[:2])[0] for change in changes]) / scaling.deviation
    rounding = max(X.shape) * np.finfo(float).eps
    if np.count_nonzero(correlations.diagonal()) >= len(X) - 1:
        is_copy = np.sum(abs(correlations) > 1 - rounding, axis=0) > 1
        return np.asarray(np.any(moves[:, is_copy], axis=1) & (np.count_nonzero(moves, 1) == 1))
    values, vectors = np.linalg.eigh(correlations)
    unseen = matmul(moves, vectors, run)[:, values <= rounding * values[-1]]
    return np.asarray(np.linalg.norm(unseen, axis=1) > STEP * np.linalg.norm(moves, axis=1))


class Means(NamedTuple):
    """What one change does, on average, to the predictions and to some functions."""

    prediction: Array  # (targets,)
    spread: Array  # (targets,) the standard error of that mean, if the rows are a sample
    basis: Array  # the functions of an `Influence`
    features: Array
    level: float  # the function 1, whose share the last two leave out


def _means(
    state: State, rows: Data, change: Change, influence: Influence, target: int, run: Run
) -> Means:
    """The functions are weighted by the slope of this target's transform."""
    X, shares = dense(rows.X), rows.row_weights / rows.row_weights.sum()
    effects = np.empty((len(X), len(state.alphas)))
    sums = np.zeros((2, influence.size + X.shape[1] + 1))  # their changes, and their means
    for part in run.batches(len(X), 4 * influence.flops, 32 * sums.size, "effects"):
        *ends, distance = change(X[part])
        both = np.vstack(ends)
        latent = state.latent(both, run)
        values = np.c_[influence.values(state.space.encode(both), run), both, np.ones(len(both))]
        sums[1] += np.einsum("i,ij->j", shares[part], values[: len(both) // 2])
        values *= state.slope(latent)[:, target, None]
        (low, high), (before, after) = np.split(values, 2), np.split(state.mean(latent), 2)
        effects[part] = (after - before) / distance
        sums[0] += np.einsum("i,ij->j", (shares[part, None] / distance)[:, 0], high - low)
    level = sums[0, -1]
    contrasts = sums[0] - sums[1] * level
    mean = column_means(effects, shares)
    deviations = shares[:, None] * (effects - mean)
    spread = root_of_dots(deviations, deviations) * np.sqrt(1 - len(X) / state.n_rows)
    return Means(mean, spread, contrasts[: influence.size], contrasts[influence.size : -1], level)


def _sample_sizes(importance: Array, data: Data, flops: float, most: int) -> Index:
    """For each row of `importance`, at these flops a row. What matters more gets more rows."""
    even = max(MOST_FLOPS / flops, 2 * len(data.y)) / len(importance)
    relative = (importance / binary_units(data.y - data.y[0])).max(axis=1)
    sizes = even * np.maximum(relative / (relative.mean() or 1), 1)
    return np.asarray(np.minimum(np.maximum(sizes, LEAST_ROWS), most), np.intp)


def _importances(
    state: State, data: Data, latent: Array, columns: list[Column], flops: float, run: Run
) -> Array:
    """(columns, targets) roots of Sobol's total effects, by the estimator of Jansen (1999)."""
    X, shares = dense(data.X), data.row_weights / data.row_weights.sum()
    own, others = run.rng().choice(len(X), (2, PAIRS), p=shares)

    def estimate(features: Index, count: int) -> Array:
        moved = -state.mean(latent[own[:count]])
        for part in run.batches(count, flops, 32 * X.shape[1], "importance"):
            mixed = X[own[part]]
            mixed[:, features] = X[others[part, None], features]
            moved[part] += state.mean(latents(state, mixed, run))
        return root_of_dots(moved, moved) / np.sqrt(2 * count)

    found = np.array([estimate(column.features, LEAST_ROWS) for column in columns])
    sizes = _sample_sizes(found, data, 4 * flops, PAIRS)
    for j in run.track(np.flatnonzero(sizes > 2 * LEAST_ROWS).tolist(), "importance"):
        found[j] = estimate(columns[j].features, sizes[j])
    return found


def _dense_rows(state: State, run: Run) -> Data:
    """The known rows of positive weight."""
    data = state.known_rows()
    count, width = data.n_active, data.X.shape[1]
    if width > MOST_FEATURES:
        raise ValueError(
            f"effects takes at most {MOST_FEATURES:,} features, but the model has {width:,}. "
            "Use predict_gradient, or coef_ for a linear model."
        )
    run.require(64 * width * (count + width), f"effects on {count:,} rows", "fit fewer rows")
    return Data(dense(data.X[data.active]), data.y[data.active], data.active_weights)


def measure(state: State, run: Run) -> dict[str, Array]:
    """The numbers of `effects`, each of shape (names, targets)."""
    state.space.kernel._require("effects")
    if isinstance(state.rows, NoRows) and state.rows.effects:
        return state.rows.effects
    data, columns = _dense_rows(state, run), _columns(state.layout)
    X, order = dense(data.X), run.rng().permutation(len(data.y))
    changes = [change for column in columns for change in _changes(column, X, data.row_weights)]
    latent, flops = latents(state, X, run), state.function.row_cost()[0] + 50 * X.shape[1]
    importance = _importances(state, data, latent, columns, flops, run)
    importance = importance.repeat([len(column.names) for column in columns], axis=0)

    effect, error = np.empty((2, *importance.shape))
    for alpha, group in state.groups():
        own = state.method.for_group(state, group)
        influence = own.method.influence(own, state.known_rows(), alpha, run)
        sizes = _sample_sizes(importance, data, 2 * (flops + influence.flops), len(X))
        numbers = np.arange(len(state.alphas))[group]
        for targets in numbers[:, None] if state.transform else [numbers]:
            found = [
                _means(state, data[order[:size]], change, influence, targets[0], run)
                for change, size in run.track(list(zip(changes, sizes, strict=True)), "effects")
            ]
            prediction, spread, basis, moves, levels = map(np.array, zip(*found, strict=True))
            functionals = Functionals(influence.weights(basis.T, run), moves.T, levels)
            effect[:, targets] = prediction[:, targets]
            error[:, targets] = np.hypot(
                standard_errors(state, data, latent, targets, functionals, run), spread[:, targets]
            )
    error[_inseparable(X, changes, run)] = np.inf
    return {"effect": effect, "std_error": error, "importance": importance}


def effects(state: State, run: Run) -> dict[str, Output]:
    table = measure(state, run)
    names = np.array([name for column in _columns(state.layout) for name in column.names], object)
    if tied := names[np.isinf(table["std_error"][:, 0])].tolist():
        warnings.warn(
            f"the effects of {tied} are not separable, because other columns determine these in "
            "every row. Their standard errors are infinite. Leave out the redundant columns.",
            stacklevel=3,
        )
    targets = 0 if state.layout.y_is_1d else slice(None)
    return {"feature": names} | {name: each[:, targets].copy() for name, each in table.items()}
