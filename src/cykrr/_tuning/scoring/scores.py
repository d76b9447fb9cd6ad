"""Turns residuals into scores, and keeps the best candidate. The first wins a tie."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from cykrr._data.power import Power
from cykrr._data.scaling import column_moments
from cykrr._methods.state import FeatureSpace, State
from cykrr._operators.basis import row_bytes
from cykrr._runtime.simd import core
from cykrr._tuning.candidates import Candidate
from cykrr._tuning.crossval import CrossValidation, PathResiduals
from cykrr._tuning.options import SearchOptions
from cykrr._tuning.powers import unbiased
from cykrr._tuning.scoring.path import RidgePath
from cykrr._types import Array

COLUMNS = ("rmse", "mae", "accuracy", "train_rmse", "train_accuracy")
MEASURE_FLOPS = 100  # for each residual: its sums are sequential
FACTOR_BYTES = 768  # for each alpha and equation: its band's Cholesky factor

# In log-likelihood, for each factor of e by which alpha falls short of the kernel's values. Among
# candidates that tie within noise, it picks the one that is safest on unusual rows.
SMALL_ALPHA_COST = 0.3

# Over the root of the rows: how far the logarithm of a linear kernel's error may trail in a tie.
MOST_NOISE = 0.5
SAMPLE_ROWS = 100  # give the typical size of a kernel's values


def _natural_alpha(space: FeatureSpace, cv: CrossValidation) -> float:
    """The alpha whose ridge is as large as a typical kernel value."""
    count = min(SAMPLE_ROWS, 1 + cv.run.batch_size(0, row_bytes(cv.data.X)))
    rows = np.arange(len(cv.data.y))[cv.data.active]
    index = np.random.default_rng(0).choice(rows, min(len(rows), count), replace=False)
    value = space.kernel._typical_value(space.encode(cv.rows(index)), index, cv.run)
    return float(np.median(cv.trained[1])) * value


def _misses(powers: list[Power | None], predictions: Iterable[Array], y: Array) -> Array:
    """Of some (targets, rows) predictions of each power, in the caller's units."""
    pairs = zip(powers, predictions, strict=True)
    return y - np.array([power.mean(each.T).T if power else each for power, each in pairs])


class Scoring(NamedTuple):
    """How candidates are ranked."""

    metric: str  # "rmse" or "mae"
    pct_close: float
    per_target: bool
    spreads: Array | float  # each target's errors count relative to this
    alpha_cost: float

    @classmethod
    def of(cls, options: SearchOptions, cv: CrossValidation) -> Self:
        spreads: Array | float = 1.0
        if options.scoring == "r2" or not options.has_grid:
            deviations = column_moments(cv.data.y, cv.data.weights)[1]
            sizes = np.abs(cv.data.y).max(axis=0)
            spreads = np.select([deviations > 0, sizes > 0], [deviations, sizes], 1)
        cost = 0 if options.has_grid else SMALL_ALPHA_COST
        return cls(options.metric, options.pct_close, options.alpha_per_target, spreads, cost)

    @property
    def order(self) -> int:
        """The power of the residuals in the metric."""
        return 1 if self.metric == "mae" else 2

    def calibrated(self, power: Power, held: Array, y: Array, weights: Array) -> Power:
        """The power, set to give the mean or, for the MAE, the median. Rows come first."""
        return power if self.metric == "mae" else unbiased(power, held, y, weights)

    def pooled(self, errors: Array) -> Array:
        """One error from those of the targets, on the last axis."""
        count = errors.shape[-1]
        if self.metric == "mae":
            return np.asarray(errors.sum(axis=-1) / count)
        return np.asarray(np.hypot.reduce(errors, axis=-1) / count**0.5)


@dataclass(eq=False)
class ErrorCurve:
    """One kernel's scores along alpha, and its best alpha for each target."""

    candidate: Candidate
    cv: CrossValidation  # with the power of the targets that the candidate fits
    unit: float  # the natural size of alpha
    best_alphas: Array
    target_errors: Array
    target_risks: Array
    residuals: Array  # (targets, rows) held out, of that power
    risk: float = math.inf  # the pooled error, with allowances: the least wins
    alphas: list[float] = field(default_factory=list)
    rows: list[list[float]] = field(default_factory=list)  # the COLUMNS of each alpha
    r2: list[float] = field(default_factory=list)

    def as_candidate(self) -> Candidate:
        return replace(self.candidate, alphas=self.best_alphas)


class Scoreboard:
    """All that was scored on one set of rows, in the caller's units."""

    def __init__(self, cv: CrossValidation, scoring: Scoring) -> None:
        self.cv, self.scoring = cv, scoring
        self.curves: list[ErrorCurve] = []
        self.best: ErrorCurve | None = None
        self.state: State | None = None  # the best kernel's latest fit, if it needed one
        self.failure: Exception | None = None
        self._path: RidgePath | None = None

    def _open(self, candidate: Candidate, unit: float) -> ErrorCurve:
        for curve in self.curves:
            if curve is not self.best:
                curve.residuals = np.empty(0)
        y, cv = self.cv.held[0], candidate.suited(self.cv).with_power(candidate.power)
        alphas, errors, risks = np.full((3, len(y)), np.inf)
        self.curves.append(ErrorCurve(candidate, cv, unit, alphas, errors, risks, np.empty_like(y)))
        return self.curves[-1]

    def add(self, candidate: Candidate, count: int) -> ErrorCurve:
        """Start on another kernel, which will be scored at about `count` alphas."""
        needs_unit = self.scoring.alpha_cost or count > 1
        curve = self._open(candidate, _natural_alpha(candidate.space, self.cv) if needs_unit else 1)
        self.release()
        self._path = RidgePath(candidate.space, curve.cv, count)
        return curve

    def release(self) -> None:
        """Give back the memory of the latest kernel's shared work."""
        self._path = None

    def score(self, alphas: Array) -> None:
        """Score the latest kernel at these alphas."""
        path, cv = self._path, self.cv
        assert path is not None
        size = 16 * (cv.trained[0].size + cv.held[0].size) + FACTOR_BYTES * path.cv.rank(path.space)
        for part in cv.run.batches(len(alphas), 0, size, "alphas"):
            found = path.residuals(alphas[part])
            self._tabulate(alphas[part], found)
        self.failure = self.failure or path.failure
        self._rank(path.state)

    def record(self, candidate: Candidate, state: State, found: PathResiduals) -> None:
        """Score a fit whose targets have their own alphas, as one row at the median alpha."""
        curve = self._open(candidate, 0)
        self._tabulate(np.median(state.alphas, keepdims=True), found)
        curve.best_alphas = state.alphas
        self._rank(state)

    def _tabulate(self, alphas: Array, found: PathResiduals) -> None:
        curve = self.curves[-1]
        held, trained = found.held, found.trained
        if curve.candidate.power:
            powers = [self.power_of(curve, each) for each in held]
            held = _misses(powers, curve.cv.held[0] - held, self.cv.held[0])
            trained = _misses(powers, curve.cv.trained[0] - trained, self.cv.trained[0])
        held, trained = self._measure(held, *self.cv.held), self._measure(trained, *self.cv.trained)
        curve.alphas += alphas.tolist()
        curve.rows += self._pool(held, trained).tolist()
        with np.errstate(over="ignore"):
            curve.r2 += (1 - ((held[0] / self.scoring.spreads) ** 2).mean(axis=1)).tolist()
        self._keep_best(alphas, held[COLUMNS.index(self.scoring.metric)], found.held)

    def power_of(self, curve: ErrorCurve, residuals: Array) -> Power | None:
        """The curve's, calibrated on these held-out residuals."""
        (y, weights), power = self.cv.held, curve.candidate.power
        return power and self.scoring.calibrated(
            power, (curve.cv.held[0] - residuals).T, y.T, weights
        )

    def _rank(self, state: State | None) -> None:
        """Make the latest kernel the best, if it is."""
        curve = self.curves[-1]
        if curve is self.best or self._beats_best(curve):
            self.best, self.state = curve, state

    def _beats_best(self, curve: ErrorCurve) -> bool:
        """In an automatic search, a linear kernel wins a tie: it is the safest on unusual rows."""
        if self.best is None or curve.risk == np.inf:
            return curve.risk < np.inf
        latest, best = (each.candidate.is_straight for each in (curve, self.best))
        safer = latest - best
        margin = safer * self._noise(curve, self.best) if safer and self.scoring.alpha_cost else 0
        return curve.risk < self.best.risk * math.exp(margin)

    def _noise(self, *curves: ErrorCurve) -> float:
        """The standard error of the logarithm of one curve's error over another's."""
        spreads, weights = np.reshape(self.scoring.spreads, (-1, 1)), self.cv.held[1]
        powers = [self.power_of(each, each.residuals) for each in curves]
        both = _misses(
            powers, [each.cv.held[0] - each.residuals for each in curves], self.cv.held[0]
        )
        latest, best = (weights * ((each / spreads) ** 2).sum(axis=0) for each in both)
        total = (latest + best).mean()
        deviation = np.std(latest - best) / total if 0 < total < np.inf else 0
        return min(float(deviation), MOST_NOISE) / math.sqrt(len(weights))

    def _measure(self, residuals: Array, y: Array, weights: Array) -> Array:
        """(3, alphas, targets): the weighted RMSE, MAE and accuracy."""
        out = np.empty((3, *residuals.shape[:2]))
        threads = self.cv.run.threads(MEASURE_FLOPS * residuals.size)
        residuals = np.ascontiguousarray(residuals)
        core.measure_errors(residuals, y, weights, self.scoring.pct_close, out, threads)
        return out

    @staticmethod
    def _pool(held: Array, trained: Array) -> Array:
        """(alphas, COLUMNS)."""
        both, count = np.concatenate([held, trained[::2]]), held.shape[2]
        table: Array = both.sum(axis=2) / count
        if count > 1:
            table[::3] = np.hypot.reduce(both[::3], axis=2) / count**0.5
        table[:, ~np.isfinite(table[0])] = np.nan
        table[-1, np.isnan(table[-2])] = np.nan
        return table.T

    def _keep_best(self, alphas: Array, errors: Array, residuals: Array) -> None:
        curve, scoring = self.curves[-1], self.scoring
        risks = np.fmin(errors / scoring.spreads, np.inf)  # which turns NaN into infinity
        if scoring.alpha_cost:
            power = scoring.alpha_cost / residuals.shape[2]
            risks *= (1 + curve.unit / alphas[:, None]) ** power
        targets = np.arange(errors.shape[1])
        if scoring.per_target:
            best = risks.argmin(axis=0)
            better = risks[best, targets] < curve.target_risks
        else:
            best = np.full(len(targets), scoring.pooled(risks).argmin())
            is_better = scoring.pooled(risks[best[0]]) < scoring.pooled(curve.target_risks)
            better = np.full(len(targets), is_better)
        chosen = best[better], targets[better]
        curve.best_alphas[better] = alphas[best[better]]
        curve.target_errors[better] = errors[chosen]
        curve.target_risks[better] = risks[chosen]
        curve.residuals[better] = residuals[chosen]
        allowance = curve.candidate.handicap * curve.candidate.optimism
        curve.risk = float(scoring.pooled(curve.target_risks)) * allowance
