"""Mean marginal effects, and the importance of each column.

Every effect is the mean change in the prediction between two versions of the training rows. So it
needs only kernel values, and a slope at a kink is the mean of those on either side that has data.
"""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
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
LEAST_BATCH = 256  # rows, which repay reading the whole basis
MOST_FEATURES = 5000  # the work grows with their square

Change = Callable[[Array], tuple[Array, Array, Array | float]]  # rows to (low, high, distance)


class Column(NamedTuple):
    """An input column. The result has a row for each of its `names`."""

    features: Index
    kinds: list[str]
    names: list[str]
    has_baseline: bool  # a category without an indicator, from which the others are changes


def _columns(layout: Layout) -> list[Column]:
    plain = (Feature(f"x{j}", j, "number") for j in range(layout.n_features))
    features = list(layout.columns.features if layout.columns else plain)
    groups, seen = defaultdict(list), Counter[Feature]()
    for j, feature in enumerate(features):
        seen[feature] += 1  # columns may share a label
        groups[feature.source, seen[feature]].append(j)
    encoders = layout.columns.encoders if layout.columns else None
    based = [each.position for each in encoders or () if getattr(each, "baseline", None)]
    labels = {layout.columns.labels[position] for position in based if layout.columns}
    columns = []
    for own in groups.values():
        kinds, names = [features[j].kind for j in own], [features[j].name for j in own]
        shown = names if kinds[0] == "category" else names[:1]
        columns.append(Column(np.array(own), list(kinds), shown, features[own[0]].source in labels))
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
        reference = indicators[commonest] * (not column.has_baseline)
        return [partial(_switch, own, reference, each) for each in indicators]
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


def _together[T](
    compute: Callable[[Array], Array], blocks: Iterable[tuple[T, Array]], size: float, run: Run
) -> Iterator[tuple[T, Array]]:
    """Each block's tag and result. Small blocks share a call, which takes `size` bytes a row."""
    blocks = iter(blocks)
    for first in blocks:
        batch, room = [first], min(LEAST_BATCH, run.batch_size(0, size))
        while (room := room - len(batch[-1][1])) > 0 and (block := next(blocks, None)):
            batch.append(block)
        tags, rows = zip(*batch, strict=True)
        ends = np.cumsum([len(each) for each in rows])
        yield from zip(tags, np.split(compute(np.vstack(rows)), ends[:-1]), strict=True)


def _means(
    state: State,
    data: Data,
    samples: list[tuple[Change, Index]],
    influence: Influence,
    target: int,
    run: Run,
) -> tuple[Array, Array, Functionals]:
    """What each change does to its sample of rows, on average.

    That is the (changes, targets) effects, their errors from sampling, and this target's effects as
    functionals of what was fitted.
    """
    X, weights, n_targets = dense(data.X), data.row_weights, len(state.alphas)
    width = influence.size + X.shape[1] + 1

    def versions() -> Iterator[tuple[tuple[int, Array, Array | float], Array]]:
        for j, (change, rows) in enumerate(run.track(samples, "effects")):
            shares = weights[rows] / weights[rows].sum()
            for part in run.batches(len(rows), 4 * influence.flops, 128 * width, "effects"):
                *ends, distance = change(X[rows[part]])
                anchors = 2 * [X[rows[part]]] if np.ndim(distance) else ends  # a slope has one
                yield (j, shares[part], distance), np.c_[np.vstack(ends), np.vstack(anchors)]

    def evaluate(pairs: Array) -> Array:
        """The fit, and the functions whose changes are wanted: the basis, the features and 1."""
        rows, anchors = (half.copy() for half in np.hsplit(pairs, 2))
        latent = state.method.latent_beside(state, rows, anchors, run)
        basis = influence.values(state.space.encode(rows), run)
        return np.hstack([latent, basis, rows, np.ones((len(rows), 1))])

    effects: list[list[Array]] = [[] for _ in samples]
    moves, means = np.zeros((2, len(samples), width))
    for (j, shares, distance), found in _together(evaluate, versions(), 64 * width, run):
        latent, functions = found[:, :n_targets], found[:, n_targets:]
        before, after = np.split(state.mean(latent), 2)
        effects[j].append((after - before) / distance)
        low, high = np.split(functions * state.slope(latent)[:, target, None], 2)
        moves[j] += np.einsum("i,ij->j", (shares[:, None] / distance)[:, 0], high - low)
        means[j] += np.einsum("i,ij->j", shares, functions[: len(shares)])

    effect, spread = np.empty((2, len(samples), n_targets))
    for j, (_, rows) in enumerate(samples):
        each = np.vstack(effects[j])
        effect[j] = column_means(each, weights[rows])
        deviations = weights[rows, None] / weights[rows].sum() * (each - effect[j])
        spread[j] = root_of_dots(deviations, deviations) * np.sqrt(1 - len(rows) / state.n_rows)
    levels = moves[:, -1]
    on_basis, on_features = np.split((moves.T - levels * means.T)[:-1], [influence.size])
    return effect, spread, Functionals(influence.weights(on_basis, run), on_features, levels)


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

    def mixtures(counts: dict[int, int]) -> Iterator[tuple[tuple[int, slice], Array]]:
        for j in run.track(list(counts), "importance"):
            for part in run.batches(counts[j], flops, 32 * X.shape[1], "importance"):
                mixed, features = X[own[part]], columns[j].features
                mixed[:, features] = X[others[part, None], features]
                yield (j, part), mixed

    def estimate(counts: dict[int, int]) -> None:
        found[list(counts)] = 0
        predict = partial(latents, state, run=run)
        for (j, part), after in _together(predict, mixtures(counts), 32 * X.shape[1], run):
            moved = state.mean(after) - state.mean(latent[own[part]])
            found[j] = np.hypot(found[j], root_of_dots(moved, moved) / np.sqrt(2 * counts[j]))

    found = np.empty((len(columns), latent.shape[1]))
    estimate(dict.fromkeys(range(len(columns)), LEAST_ROWS))
    sizes = _sample_sizes(found, data, 4 * flops, PAIRS).tolist()
    estimate({j: size for j, size in enumerate(sizes) if size > 2 * LEAST_ROWS})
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
        samples = [(change, order[:size]) for change, size in zip(changes, sizes, strict=True)]
        numbers = np.arange(len(state.alphas))[group]
        for targets in numbers[:, None] if state.transform else [numbers]:
            prediction, spread, functionals = _means(
                state, data, samples, influence, targets[0], run
            )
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
