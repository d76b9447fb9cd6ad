"""From held-out residuals to the record that sets the width of every interval.

A row's scale is √(variance + noise), times the curves of `noise`. Its quantiles are those of the
held-out residuals, each over its own scale: locally weighted conformal prediction, as in Lei and
others, "Distribution-free predictive inference for regression" (2018).
"""

import math
from dataclasses import dataclass

import numpy as np

from cykrr._data.scaling import binary_units, root_of_dots
from cykrr._data.validation import dense
from cykrr._fitted.holdout import Holdout, own_holdout
from cykrr._fitted.noise import KNOTS, Curve, Signal, fit_curves, plainly_uneven
from cykrr._fitted.variance import FunctionVariance, Leverage
from cykrr._methods.state import State
from cykrr._runtime.run import Run
from cykrr._types import Array, Index, Rows

MOST_ROWS = 5000  # more would move a 90% interval's coverage by under 0.4%
LEAST_ROWS = 100  # where memory is short
SCORE_BYTES = 200  # for each row of a target or a signal, with room for the work on it
MOST_FEATURES = 64  # among more, noise follows only the prediction and the variance
SIDED_ROWS = 19  # the fewest that bound each side of a 90% interval
MANY_TARGETS = 100  # curves take 2 ms a target, so among more, only plainly uneven noise gets any

# Signals are numbered as the features are, and these come last.
PREDICTION, VARIANCE, WEIGHT = -1, -2, -3

# The gain in log marginal likelihood that earns a curve; a feature's also pays log(features).
# On even noise, they cost 3% in width at 40 rows, and 1% at 150.
PREDICTION_THRESHOLD = -0.5
VARIANCE_THRESHOLD = 2
FEATURE_THRESHOLD = 3

# Holding a row out moves its prediction and its variance a little. Where they otherwise take few
# values, a curve would follow that, which new rows do not share. A random blur hides it.
PREDICTION_BLUR = 2.5  # times the mean absolute residual, over the root of the rows
VARIANCE_BLUR = 0.1  # relative


@dataclass(frozen=True)
class Calibration:
    """Only arrays, none of which holds a training row or a target."""

    scores: Array  # (held-out rows, targets): sorted residuals, over their scales
    errors: Array  # (targets,) their root mean square, unscaled
    dependence: Array  # (targets,) how many rows are worth one independent row
    noise: Array  # (targets,)
    weight: Array  # () of a typical row
    mean: Array  # this and the next are a linear model's `Leverage`
    whitening: Array
    curve_targets: Index  # (curves,)
    curve_signals: Index  # (curves,)
    curve_knots: Array  # (curves, KNOTS)
    curve_values: Array  # (curves, KNOTS)
    trust_in_signs: Array | float = 0.0  # (targets,) from 0 to 1. Files of version 2 lack it

    def quantiles(self, levels: Array) -> Array:
        """(targets, levels) multiples of a scale.

        Those of the signed scores are drawn towards those of their sizes, which few rows give
        more surely. Ranks are rounded outwards, so that each kind covers at least its share.
        """
        count, sizes = len(self.scores), np.sort(np.abs(self.scores), axis=0)
        sides = np.sign(levels - 0.5)[:, None]
        covered = np.outer(np.abs(2 * levels - 1), count + self.dependence).round(9)
        ranks = np.ceil(covered).astype(np.intp).clip(1, count)
        centred = sides * np.take_along_axis(sizes, ranks - 1, axis=0)
        ranks = np.ceil((count + 1 + covered) / 2).astype(np.intp).clip(max=count + 1)
        padded = np.vstack([-sizes[-1], self.scores, sizes[-1]])
        sided = np.take_along_axis(padded, np.where(sides < 0, count + 1 - ranks, ranks), axis=0)
        return np.asarray((1 - self.trust_in_signs) * centred + self.trust_in_signs * sided).T

    def scales(self, X: Rows, predictions: Array, variance: Array) -> Array:
        """(rows, targets), for rows in the caller's units."""
        squares = variance + self.noise
        curves = map(Curve, self.curve_signals, self.curve_knots, self.curve_values, strict=True)
        for target, curve in zip(self.curve_targets, curves, strict=True):
            if curve.signal >= 0:
                values = dense(X[:, curve.signal : curve.signal + 1])[:, 0]
            elif curve.signal == WEIGHT:
                values = np.log(self.weight)
            else:
                values = (predictions if curve.signal == PREDICTION else variance)[:, target]
            squares[:, target] *= np.exp(np.interp(values, curve.knots, curve.values))
        return np.sqrt(squares)


def _dependence(residuals: Array, groups: Index) -> Array:
    """Kish's design effect: the variance of the groups' sums, over that of independent rows'."""
    residuals = residuals / binary_units(residuals)
    order = np.argsort(groups, kind="stable")
    firsts = np.unique(groups[order], return_index=True)[1]
    if len(firsts) == len(groups):
        return np.ones(residuals.shape[1])
    sums = np.add.reduceat(residuals[order], firsts)
    independent = np.maximum((residuals**2).sum(axis=0), np.finfo(float).tiny)
    return np.asarray(np.maximum((sums**2).sum(axis=0) / independent, 1))


def _feature_signals(holdout: Holdout, rows: Index, run: Run) -> dict[int, Signal]:
    count = holdout.data.X.shape[1]
    if count > MOST_FEATURES or not run.fits(SCORE_BYTES * count * len(rows)):
        return {}
    threshold = FEATURE_THRESHOLD + math.log(count)
    columns = dense(holdout.features(rows)).T
    return {feature: Signal(values, threshold) for feature, values in enumerate(columns)}


def _even_out(
    scores: Array,
    signals: dict[int, Signal],
    predictions: Array,
    variance: Array,
    dependence: Array,
    run: Run,
) -> tuple[list[int], list[Curve]]:
    """Fit curves to the scores, and divide them out in place. Each curve comes with its target."""
    uneven = list(range(scores.shape[1]))
    if len(uneven) > MANY_TARGETS:
        uneven = plainly_uneven(scores, predictions, signals).tolist()
    targets: list[int] = []
    curves: list[Curve] = []
    for target in run.track(uneven, "calibrating"):
        signals[PREDICTION] = Signal(predictions[:, target], PREDICTION_THRESHOLD)
        signals[VARIANCE] = Signal(variance[:, target], VARIANCE_THRESHOLD)
        found, left_out = fit_curves(scores[:, target], signals, dependence[target])
        scores[:, target] /= np.exp(left_out / 2)
        targets += [target] * len(found)
        curves += found
    return targets, curves


def _chosen_rows(holdout: Holdout, run: Run) -> Index:
    """Positions in `holdout.rows`: not too many, and none of weight 0."""
    chosen = np.flatnonzero(holdout.data.row_weights[holdout.rows])
    affordable = run.budget / (SCORE_BYTES * holdout.predictions.shape[1])
    count = int(np.clip(affordable, LEAST_ROWS, MOST_ROWS))
    return np.sort(run.rng().permutation(chosen)[:count])


def calibrate(
    state: State, holdout: Holdout, run: Run, optimism: Array | float = 1.0
) -> Calibration | None:
    """None if the kernel gives no intervals.

    `optimism` multiplies the residuals, to allow for what was tuned on the same rows.
    """
    if state.space.kernel._refusal("predict_interval"):
        return None
    chosen = _chosen_rows(holdout, run)
    rows, predictions = holdout.rows[chosen], holdout.predictions[chosen]
    residuals = optimism * (holdout.data.y[rows] - predictions)

    fitted = state.training or state.sample or holdout.data
    weight = 1 / float(np.median(1 / fitted.active_weights))
    leverage = Leverage.of(state, run)
    state.cache["variance"] = function_variance = FunctionVariance(state, leverage, weight, run)
    variance = function_variance.held_out(state, holdout, chosen, run)
    noise = function_variance.noise
    if state.method.n_centers and not state.method.n_neighbors:
        # What centres cannot span is spread over all rows, centres too.
        noise = noise + np.median(variance, axis=0)
    scores = residuals / np.sqrt(variance + noise)
    dependence = _dependence(scores, holdout.clusters(chosen))

    blur = run.rng().spawn(1)[0].normal(size=(len(rows), 1))
    predictions += blur * PREDICTION_BLUR * np.abs(residuals).mean(axis=0) / math.sqrt(len(rows))
    variance *= np.exp(blur * VARIANCE_BLUR)
    signals = _feature_signals(holdout, rows, run)
    if holdout.data.weights is not None and not state.centred:
        signals[WEIGHT] = Signal(np.log(holdout.data.weights[rows]), VARIANCE_THRESHOLD)
    targets, curves = _even_out(scores, signals, predictions, variance, dependence, run)
    return Calibration(
        np.sort(scores, axis=0),
        root_of_dots(residuals, residuals) / math.sqrt(len(rows)),
        dependence,
        noise,
        np.array(weight),
        *leverage,
        np.array(targets, np.intp),
        np.array([curve.signal for curve in curves], np.intp),
        np.reshape([curve.knots for curve in curves], (-1, KNOTS)),
        np.reshape([curve.values for curve in curves], (-1, KNOTS)),
        np.maximum(1 - (SIDED_ROWS * dependence / len(rows)) ** 2, 0) * (not state.centred),
    )


def calibration_of(state: State, run: Run) -> Calibration:
    """That of the search, or else the model's own, which is made on first use."""
    found = state.calibration or state.cache.get("calibration")
    if found is None:
        state.cache["calibration"] = found = calibrate(state, own_holdout(state, run), run)
    assert isinstance(found, Calibration)
    return found
