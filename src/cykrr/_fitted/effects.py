"""Mean marginal effects, and the importance of each column.

Every effect is the mean change in the prediction between two versions of the training rows. So it
needs only kernel values, and a slope at a kink is the mean of those on either side that has data.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from cykrr._data.encoders import Feature
from cykrr._data.scaling import column_means, column_moments, root_of_dots
from cykrr._data.validation import Data, dense
from cykrr._fitted.holdout import known_rows, predictions
from cykrr._fitted.standard_errors import Influence, influence_of, standard_errors
from cykrr._methods.state import State
from cykrr._runtime.run import Run
from cykrr._types import Array, Index, Output

STEP = 1e-4  # of a column's deviation: a slope keeps about eight digits
MOST_FLOPS = 1e11  # a second or two; beyond them, means are taken over a sample of the rows
LEAST_ROWS = 200  # of that sample
PAIRS = 4000  # of rows, which put an importance within about 2%
MOST_FEATURES = 5000  # the work grows with their square

Change = Callable[[Array], tuple[Array, Array, Array | float]]  # rows to (low, high, distance)


class Column(NamedTuple):
    """An input column: its features, and a change for each row of the result, by name."""

    features: Index
    changes: list[tuple[str, Change]]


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


def _category_changes(data: Data, features: Index) -> list[Change]:
    """For each of these indicators, the change to it from the commonest."""
    indicators = np.eye(len(features))
    commonest = column_means(dense(data.X)[:, features], data.weights).argmax()
    return [partial(_switch, features, indicators[commonest], each) for each in indicators]


def _columns(state: State, data: Data) -> Iterator[Column]:
    X, columns = dense(data.X), state.layout.columns
    plain = (Feature(f"x{j}", j, "number") for j in range(X.shape[1]))
    features = list(columns.features if columns else plain)
    for _, group in groupby(range(len(features)), lambda j: features[j].source):
        own = np.fromiter(group, np.intp)
        if features[own[0]].kind == "category":
            changes = _category_changes(data, own)
        else:  # the value comes first, before any cycles of a date and marks of a blank or a unit
            is_given = ~X[:, [j for j in own if features[j].kind == "blank"]].any(axis=1)
            changes = [_number_change(X[is_given | ~is_given.any(), own[0], None], own[0])]
        yield Column(own, [(features[j].name, each) for j, each in zip(own, changes, strict=False)])


class Means(NamedTuple):
    """What one change does, on average, to some functions."""

    prediction: Array  # (targets,)
    spread: Array  # (targets,) the standard error of that mean, if the rows are a sample
    basis: Array  # the functions of an `Influence`
    features: Array


def _means(state: State, rows: Data, change: Change, influence: Influence, run: Run) -> Means:
    X, shares = dense(rows.X), rows.active_weights / rows.active_weights.sum()
    effects = np.empty((len(X), len(state.alphas)))
    basis, features = np.zeros(influence.size), np.zeros(X.shape[1])
    size = 64 * (influence.size + X.shape[1])
    for part in run.batches(len(X), 4 * influence.flops, size, "effects"):
        low, high, distance = change(X[part])
        effects[part] = (state.predict(high, run) - state.predict(low, run)) / distance
        rates = (shares[part, None] / distance)[:, 0]
        moved = influence.values(state.space.encode(high), run)
        moved -= influence.values(state.space.encode(low), run)
        basis += np.einsum("i,ij->j", rates, moved)
        features += np.einsum("i,ij->j", rates, high - low)
    mean = column_means(effects, shares)
    deviations = shares[:, None] * (effects - mean)
    return Means(mean, root_of_dots(deviations, deviations), basis, features)


def _importances(state: State, rows: Data, columns: list[Column], count: int, run: Run) -> Array:
    """(columns, targets) roots of Sobol's total effects, by the estimator of Jansen (1999)."""
    X, shares = dense(rows.X), rows.active_weights / rows.active_weights.sum()
    own, others = run.rng().choice(len(X), (2, count), p=shares)
    mixed = X[own]
    before = predictions(state, mixed, run)
    importances = np.empty((len(columns), before.shape[1]))
    for number in run.track(range(len(columns)), "importance"):
        features = columns[number].features
        mixed[:, features] = X[others[:, None], features]
        moved = predictions(state, mixed, run) - before
        mixed[:, features] = X[own[:, None], features]
        importances[number] = root_of_dots(moved, moved) / np.sqrt(2 * count)
    return importances


def _affordable_rows(changes: int, flops: float) -> int:
    return max(LEAST_ROWS, int(MOST_FLOPS / (changes * flops)))


def _dense_rows(state: State, run: Run) -> Data:
    """The known rows of positive weight."""
    data = known_rows(state)
    count, width = data.n_active, data.X.shape[1]
    if width > MOST_FEATURES:
        raise ValueError(
            f"effects takes at most {MOST_FEATURES:,} features, but the model has {width:,}. "
            "Use predict_gradient, or coef_ for a linear model."
        )
    run.require(64 * width * (count + width), f"effects on {count:,} rows", "fit fewer rows")
    return Data(dense(data.X[data.active]), data.y[data.active], data.active_weights)


def effects(state: State, run: Run) -> dict[str, Output]:
    state.space.kernel._require("effects")
    data = _dense_rows(state, run)
    X, known = dense(data.X), known_rows(state)
    columns = list(_columns(state, data))
    names, changes = zip(*(each for column in columns for each in column.changes), strict=True)
    flops = state.function.row_cost()[0] + 50 * X.shape[1]

    effect, error = np.empty((2, len(changes), len(state.alphas)))
    for alpha, targets in state.groups():
        influence = influence_of(state.method.for_group(state, targets), known, alpha, run)
        count = _affordable_rows(len(changes), 2 * (flops + influence.flops))
        chosen = np.sort(run.rng().permutation(len(X))[:count])
        rows = Data(X[chosen], data.y[chosen], data.active_weights[chosen])
        found = [
            _means(state, rows, each, influence, run) for each in run.track(changes, "effects")
        ]
        prediction, spread, basis, moves = map(np.array, zip(*found, strict=True))
        weights = influence.weights(basis.T, run)
        effect[:, targets] = prediction[:, targets]
        error[:, targets] = np.hypot(
            standard_errors(state, data, targets, weights, moves.T, run),
            spread[:, targets] * np.sqrt(1 - len(chosen) / state.n_rows),
        )

    pairs = min(PAIRS, _affordable_rows(len(columns), 4 * flops))
    importance = _importances(state, data, columns, pairs, run)
    importance = importance.repeat([len(column.changes) for column in columns], axis=0)
    table = {"effect": effect, "std_error": error, "importance": importance}
    shaped = {name: each[:, 0] if state.layout.y_is_1d else each for name, each in table.items()}
    return {"feature": np.array(names, object), **shaped}
