"""What a kernel leaves open, as one vector of logarithms, with a prior on it.

The vector holds a scale for each feature, the logit of each warp's share, the weight of each term
of a sum over the noise, and an overall scale for each part that has none. The parts that measure
distances share the features' scales and warps.
"""

import math
from copy import replace
from itertools import compress, count, product
from typing import NamedTuple

import numpy as np

from cykrr._data.validation import dense
from cykrr._methods.state import FeatureSpace
from cykrr._operators.basis import finite
from cykrr._operators.compiled import compiled_basis
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._tuning.candidates import Candidate, innermost
from cykrr._tuning.learning.blocks import DistinctRows
from cykrr._tuning.learning.features import Features
from cykrr._types import Array, Index, Rows
from cykrr.kernels import Kernel, Product, Sum
from cykrr.kernels.interface import typical_value

FIRST_WEIGHT = 30  # the variance of the function over that of the noise
MOST_WEIGHT = 1e13  # beyond it, rounding swamps the gradient
SCAN_RATIO = 2.5  # between the lengths at which a search may start
MOST_STARTS = 10

# The prior's widths, in logarithms. It is Cauchy's for the features, so that a few can stand out,
# and Gauss's for the rest.
FEATURE_WIDTH = 0.8  # of a feature's scale, where rows far outnumber features
CROWDING = 10  # features per row, times this, narrow it
WARP_WIDTH = 1.5
SCALE_WIDTH = 3.5

# What each factor of e in the weights costs: of models that tie, the larger ridge is safer on
# unusual rows. Past a weight that slows the solvers, each must also repay a share of the error.
WEIGHT_COST = 0.1
SLOW_WEIGHT, SLOW_COST = 1e5, 1e-3


class Part(NamedTuple):
    """An innermost kernel. Its formula takes its sums of terms, times `unit`."""

    kernel: Kernel
    formula: core.Formula
    unit: float
    by_scale: int  # its parameter, or -1
    stored: int  # its place among the stored sums, or -1 if it takes the features' scales


def _products(kernel: Kernel, numbers: count[int]) -> list[tuple[float, list[int]]]:
    """A kernel multiplied out, as weights and the numbers of the innermost kernels."""
    if isinstance(kernel, Sum):
        pairs = zip(kernel.weights, kernel.parts, strict=True)
        return [(a * b, some) for a, part in pairs for b, some in _products(part, numbers)]
    if isinstance(kernel, Product):
        choices = product(*[_products(part, numbers) for part in kernel.parts])
        return [
            (math.prod(weight for weight, _ in each), [i for _, some in each for i in some])
            for each in choices
        ]
    return [(1.0, [next(numbers)])]


def _positions(kernel: Kernel, n_features: int) -> Index:
    return np.array(getattr(kernel, "columns", None) or range(n_features))


def _term_sums(formula: core.Formula, X: Rows, run: Run) -> Array:
    plain = core.Formula(formula.term, core.Profile.POWER, 1, formula.weights)
    return finite(compiled_basis(plain, X).square(run))


class Parameters:
    def __init__(
        self, candidate: Candidate, distinct: DistinctRows, *, warps: bool, extra: int = 0
    ) -> None:
        """The vector ends in `extra` more logarithms, which are the caller's."""
        self.candidate, self._distinct = candidate, distinct
        kernel, X = candidate.space.kernel, self._prepared(distinct.sample)
        kernels = innermost(kernel)
        takes_features = [
            is_open and candidate.per_feature and not each._refusal("per_feature")
            for each, is_open in zip(kernels, candidate.opened, strict=True)
        ]
        used = np.zeros(X.shape[1], bool)
        for each in compress(kernels, takes_features):
            used[_positions(each, len(used))] = True
        self.features = Features.of(
            dense(X) if used.any() else np.zeros((1, 0)),
            np.flatnonzero(used & distinct.varies),
            warps=warps and all(takes_features) and isinstance(X, np.ndarray),
        )
        numbers = count()
        self._terms = [_products(term, numbers) for term in kernel._as_sum().parts]
        self.n_features = d = len(self.features.columns)
        shared = d + self.features.n_warps
        self.weights = slice(shared, shared + len(self._terms))
        self.size = self.weights.stop + sum(candidate.opened) + extra
        self.n_stored = 0
        self._parts: list[Part] = []
        self._reach = 0.0  # from the usual distance between rows to the nearest's, in a logarithm
        self._powers = np.zeros(self.size)  # how each parameter follows a length's logarithm
        scales = count(self.weights.stop)
        for each, is_open, takes in zip(kernels, candidate.opened, takes_features, strict=True):
            self._parts.append(self._part(each, next(scales) if is_open else -1, takes and d, X))

        self.high = np.full(self.size, np.inf)
        self.high[self.weights] = math.log(MOST_WEIGHT)
        self.low = -self.high
        self._widths = np.full(self.size, float(SCALE_WIDTH))
        self._widths[:d] = FEATURE_WIDTH / math.sqrt(1 + CROWDING * d / len(distinct))
        self._widths[d : self.weights.start] = WARP_WIDTH
        self._widths[self.weights] = np.inf

    def _prepared(self, X: Rows) -> Rows:
        return self.candidate.space.warped(self.candidate.space.scaled(X))

    def _part(self, kernel: Kernel, by_scale: int, takes_features: int, X: Rows) -> Part:
        run, stored = self._distinct.run, -1 if takes_features else self.n_stored
        self.n_stored += not takes_features
        if by_scale < 0:
            size = typical_value(kernel._basis(kernel._encoded(X)).square(run))
            identity = core.Formula(core.Term.PRODUCT, core.Profile.POWER, 1, None)
            return Part(kernel, identity, 1 / size, by_scale, stored)
        formula = kernel._with(gamma=1.0)._formula()
        if takes_features:
            mask = np.isin(self.features.columns, _positions(kernel, X.shape[1])).astype(float)
            formula = formula.scaled(1, None if mask.all() else mask)
            rows: Rows = self.features.table(dense(X))[:, : self.n_features].copy()
        else:
            rows = kernel._encoded(X)
        sums = np.abs(_term_sums(formula, rows, run))
        usual = float(np.median(sums[sums > 0])) if sums.any() else 1.0
        self._powers[by_scale] = power = kernel._length_power * kernel._gamma_power
        nearest = np.median(sums.min(axis=1, where=sums > 0, initial=usual))
        self._reach = max(self._reach, math.log(usual / nearest) / power)
        return Part(kernel, formula, 1 / usual, by_scale, stored)

    def starts(self, features: Array | float = 0) -> list[Array]:
        """With lengths from the usual distance between rows down to that between neighbours.

        `features` are the scales and warps, if a like kernel has learned them.
        """
        first = np.zeros(self.size)
        first[: self.weights.start] = features
        first[self.weights] = math.log(FIRST_WEIGHT / len(self._terms))
        logs = np.arange(0, self._reach or 1e-9, math.log(SCAN_RATIO))[:MOST_STARTS]
        return [(first + log * self._powers).clip(self.low, self.high) for log in logs]

    def prior(self, theta: Array, n_rows: int) -> tuple[float, Array, Array]:
        """Minus the logarithm of its density, with a gradient and the diagonal of a curvature."""
        d, squares = self.n_features, (theta / self._widths) ** 2
        curvature = self._widths**-2.0
        curvature[:d] *= 2 / (1 + squares[:d])
        cost = np.log1p(squares[:d]).sum() + squares[d:].sum() / 2
        gradient, weights = curvature * theta, np.exp(theta[self.weights])
        for price, start in (WEIGHT_COST, 1), (SLOW_COST * n_rows, SLOW_WEIGHT):
            cost += price * math.log1p(weights.sum() / start)
            gradient[self.weights] += price * weights / (start + weights.sum())
        return cost, gradient, curvature

    def bytes(self, rows: int) -> int:
        """That one block's fit holds, and makes."""
        return 16 * (rows * (rows * (2 + self.n_stored) + 3 * self.size) + self.size**2)

    def inputs(self, rows: Index) -> tuple[Array, list[Array]]:
        """The table of the features of some of the distinct rows, and their stored sums."""
        X, run = self._prepared(self._distinct.features(rows)), self._distinct.run
        stored = []
        for kernel, formula, unit, by_scale, place in self._parts:
            if place >= 0 and by_scale >= 0:
                stored.append(unit * _term_sums(formula, kernel._encoded(X), run))
            elif place >= 0:
                stored.append(unit * finite(kernel._basis(kernel._encoded(X)).square(run)))
        table = self.features.table(dense(X) if self.n_features else np.zeros((len(rows), 0)))
        return table, stored

    def _shares(self, theta: Array) -> Array:
        return np.asarray((1 + np.tanh(theta[self.n_features : self.weights.start] / 2)) / 2)

    def trial(self, theta: Array) -> core.Trial:
        formulas = [
            formula.scaled(math.exp(theta[at]) * (1 if stored >= 0 else unit), formula.weights)
            if at >= 0
            else formula
            for _, formula, unit, at, stored in self._parts
        ]
        factors: list[tuple[core.Formula, float, int, int, int, int]] = []
        for at, term in enumerate(self._terms, self.weights.start):
            for weight, numbers in term:
                label, by_weight = len(factors), at
                own = math.exp(theta[at]) * weight * self._size(term[0][1]) / self._size(numbers)
                for i in numbers:
                    *_, by_scale, stored = self._parts[i]
                    factors.append((formulas[i], own, label, stored, by_weight, by_scale))
                    own, by_weight = 1.0, -1  # the first factor carries the product's weight
        return core.Trial(factors, np.exp(theta[: self.n_features]), self._shares(theta))

    def _size(self, numbers: list[int]) -> float:
        """What the stored values of a product of these parts were multiplied by."""
        return math.prod(self._parts[i].unit for i in numbers if self._parts[i].by_scale < 0)

    def _resolved(self, part: Part, theta: Array) -> Kernel:
        kernel, n_features = part.kernel, len(self._distinct.varies)
        if part.by_scale < 0:
            return kernel
        gammas = np.where(self._distinct.varies | bool(kernel._refusal("per_feature")), 1.0, 0.0)
        if part.stored < 0:
            scales = np.exp(theta[: self.n_features]) / self.features.units
            gammas[self.features.columns] = scales**kernel._length_power
        gammas *= (part.unit * math.exp(theta[part.by_scale])) ** (1 / kernel._gamma_power)
        gammas = gammas[_positions(kernel, n_features)]
        return kernel._with(gamma=gammas if np.ptp(gammas) else float(gammas[0]))

    def model(self, theta: Array) -> tuple[FeatureSpace, float]:
        """The space at these parameters, and alpha."""
        resolved = (self._resolved(part, theta) for part in self._parts)
        kernel = self.candidate.space.kernel._mapped(lambda _: next(resolved))
        weights = np.exp(theta[self.weights]) * [self._size(term[0][1]) for term in self._terms]
        terms = kernel._as_sum().parts
        kernel = Sum(terms, tuple(weights / weights.sum())) if len(terms) > 1 else terms[0]
        space = replace(self.candidate.space, kernel=kernel)
        if warp := self.features.warp:
            space = replace(space, warp=replace(warp, shares=self._shares(theta)))
        return space, self._distinct.weight / float(weights.sum())
