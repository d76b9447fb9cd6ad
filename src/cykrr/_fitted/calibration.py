"""From held-out residuals to the record that sets the width of every interval.

A row's scale is √(variance + noise), times the curves of `noise`. Its interval is a quantile of the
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
from cykrr._fitted.thinness import Leverage, Thinness
from cykrr._methods.state import State
from cykrr._runtime.run import Run
from cykrr._types import Array, Index, Rows

MOST_ROWS = 5000  # more would move a 90% interval's coverage by under 0.4%
LEAST_ROWS = 100  # where memory is short
SCORE_BYTES = 200  # for each row and target: eleven copies were measured, and a search has more
MOST_FEATURES = 64  # among more, noise follows only the prediction and the variance
SIGNAL_BYTES = 200  # for each row; 56 are a signal's own, and the rest is room to fit curves
MANY_TARGETS = 100  # curves take 2 ms a target, so among more, only plainly uneven noise gets any

# Signals are numbered as the features are, and these two come last.
PREDICTION, VARIANCE = -1, -2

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

    scores: Array  # (held-out rows, targets): sorted absolute residuals, over their scales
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

    def quantile(self, coverage: float) -> Array:
        """For each target, the multiple of a scale that holds this share of new rows."""
        count = len(self.scores)
        ranks = np.ceil(np.round(coverage * (count + self.dependence), 9)).astype(np.intp)
        return np.asarray(self.scores[ranks.clip(1, count) - 1, np.arange(len(ranks))])

    def scales(self, X: Rows, predictions: Array, variance: Array) -> Array:
        """(rows, targets), for rows in the caller's units."""
        squares = variance + self.noise
        curves = map(Curve, self.curve_signals, self.curve_knots, self.curve_values, strict=True)
        for target, curve in zip(self.curve_targets, curves, strict=True):
            if curve.signal >= 0:
                values = dense(X[:, curve.signal : curve.signal + 1])[:, 0]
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
    if count > MOST_FEATURES or not run.fits(SIGNAL_BYTES * count * len(rows)):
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
    chosen = np.arange(len(holdout.rows))
    if holdout.data.weights is not None:
        chosen = chosen[holdout.data.weights[holdout.rows] > 0]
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
    state.cache["thinness"] = thinness = Thinness(state, leverage, weight, run)
    variance = thinness.held_out(state, holdout, chosen, run)
    noise = thinness.noise
    if state.method.n_centers:  # what centres cannot span is spread over all rows, centres too
        noise = noise + np.median(variance, axis=0)
    scores = residuals / np.sqrt(variance + noise)
    dependence = _dependence(scores, holdout.clusters(chosen))

    blur = run.rng().spawn(1)[0].normal(size=(len(rows), 1))
    predictions += blur * PREDICTION_BLUR * np.abs(residuals).mean(axis=0) / math.sqrt(len(rows))
    variance *= np.exp(blur * VARIANCE_BLUR)
    signals = _feature_signals(holdout, rows, run)
    targets, curves = _even_out(scores, signals, predictions, variance, dependence, run)
    return Calibration(
        np.sort(np.abs(scores), axis=0),
        root_of_dots(residuals, residuals) / math.sqrt(len(rows)),
        dependence,
        noise,
        np.array(weight),
        *leverage,
        np.array(targets, np.intp),
        np.array([curve.signal for curve in curves], np.intp),
        np.reshape([curve.knots for curve in curves], (-1, KNOTS)),
        np.reshape([curve.values for curve in curves], (-1, KNOTS)),
    )


def calibration_of(state: State, run: Run) -> Calibration:
    """That of the search, or else the model's own, which is made on first use."""
    found = state.calibration or state.cache.get("calibration")
    if found is None:
        state.cache["calibration"] = found = calibrate(state, own_holdout(state, run), run)
    assert isinstance(found, Calibration)
    return found


def thinness_of(state: State, calibration: Calibration, run: Run) -> Thinness:
    if "thinness" not in state.cache:
        leverage = Leverage(calibration.mean, calibration.whitening)
        state.cache["thinness"] = Thinness(state, leverage, float(calibration.weight), run)
    return state.cache["thinness"]  # type: ignore[no-any-return]
