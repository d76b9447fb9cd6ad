"""From a stream of rows to a fitted state, or to a map of features."""

import logging
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace

import numpy as np

from cykrr._data.problem import Layout, Problem, Stream
from cykrr._data.summary import Summary, draw_rows
from cykrr._data.validation import Data
from cykrr._methods.nystrom import sketched_cg
from cykrr._methods.nystrom.equations import Equations
from cykrr._methods.nystrom.features import PIVOT_TOLERANCE, Features
from cykrr._methods.primal import SETTLED, FeatureMap, Primal, magnified, solve_ridge
from cykrr._methods.state import (
    KEPT_NUMBERS,
    SAMPLE_ROWS,
    Expansion,
    FeatureSpace,
    Sample,
    Settings,
    Slopes,
    State,
    alpha_groups,
)
from cykrr._operators.gram import Gram, System
from cykrr._operators.matmul import matmul
from cykrr._runtime.run import Run
from cykrr._solvers import factorize
from cykrr._solvers.acceptance import EPS
from cykrr._solvers.base import FitReport, Unsolved, singular
from cykrr._types import Array, Rows

logger = logging.getLogger("cykrr")

CENTRE_COPIES = 2  # as drawn, and in the order of the pivots


def _is_spoilt(
    gram: Gram, features: Features, theta: Array, alphas: Array, summary: Summary, run: Run
) -> bool:
    """Whether rounding in the normal equations could show in the fit at the lightest rows.

    It adds e = eps |G| |θ| to their right side, and eᵀ H⁻¹ e to the fit's weighted squares. That is
    at most |e|² / alpha, which mostly settles the matter without a factor.
    """
    spread = np.maximum(summary.y.deviation, 1e-6 * abs(summary.y.mean))
    errors = EPS * (np.sqrt(gram.diagonal) @ np.abs(theta)) / np.where(spread > 0, spread, 1)
    allowed = SETTLED**2 * summary.lightest * summary.size
    for alpha, targets in alpha_groups(alphas):
        squared = errors[targets].max() ** 2
        if squared * gram.diagonal.sum() > allowed * alpha:
            factor = factorize(System(gram, features.ridge(alpha)), run)
            if squared * magnified(factor, gram.diagonal, run) > allowed:
                return True
    return False


def _solve(
    stream: Stream, features: Features, alphas: Array, solver: str, run: Run
) -> tuple[Array, FitReport]:
    """θ, by iterating if that promises to be faster; else from the equations themselves."""
    source, summary = stream
    abandoned: tuple[str, ...] = ()
    if solver == "auto" and (plan := sketched_cg.plan(source, summary.size, features, alphas, run)):
        try:
            solution = sketched_cg.solve(source, summary, features, alphas, plan, run)
            return solution.coef, solution.report
        except Unsolved as error:
            abandoned = (f"{sketched_cg.NAME}: {error}",)
            logger.info("gave up %s", *abandoned)
    mean = summary.y.mean * features.columns.intercept
    equations = Equations.of(source, features, mean, run)
    gram = equations.gram(run)
    theta, report = solve_ridge(gram, features.ridge, equations.right, alphas, solver, run)
    if _is_spoilt(gram, features, theta, alphas, summary, run):
        centred = NystromMap(features, equations, mean, run)
        problem = centred.least_squares(source, run)
        for alpha, targets in alpha_groups(alphas):
            theta[:, targets] = centred.uncentred(problem.solve(alpha)[0][:, targets])
    return theta, replace(report, abandoned=abandoned + report.abandoned)


def _check_resolution(features: Features, count: int, alphas: Array) -> None:
    """Refuse a kernel so large that the dropped centres could hold terms that alpha would allow."""
    largest = features.columns.largest()
    if len(features.pivots) < count and PIVOT_TOLERANCE * largest > max(alphas.min(), 1):
        raise singular(f"the kernel's values reach {largest:.1e}, and rounding hides its low terms")


class NystromMap(FeatureMap):
    """`Features` without their leading 1, and centred on the rows in its place."""

    def __init__(self, features: Features, equations: Equations, mean: Array, run: Run) -> None:
        self._features = features
        self._first = first = int(features.columns.intercept)
        self.space = features.columns.space
        self.mean = mean
        G = equations.symmetric(run)
        # With an intercept, the first row of G holds the sums of the other features.
        self._centre = G[0, 1:] / G[0, 0] if first else np.zeros(len(G))
        self.squares = G.diagonal()[first:].copy()
        self.products = np.asfortranarray(G[first:, first:])
        self.products -= np.outer(self._centre, G[0, first:]).T
        right = equations.right
        self.right = np.asfortranarray(right[first:] - np.outer(self._centre, right[0]))

    def uncentred(self, theta: Array) -> Array:
        """The same functions, as multiples of `Features`."""
        return np.vstack([-(self._centre @ theta), theta]) if self._first else theta

    def __call__(self, X: Rows, run: Run) -> Array:
        return self._features(X, run)[:, self._first :] - self._centre

    def times(self, X: Rows, theta: Array, run: Run) -> Array:
        """As multiples of k(x), which saves whitening the rows."""
        dual = self._features.coefficients(self.uncentred(theta))
        return matmul(self._features.columns.of(X, run), dual, run)

    def gap(self, X: Rows, features: Array) -> Array:
        return self._features.gap(X, self._uncentred(features))

    def gaps_between(self, X: Rows, of_X: Array, Z: Rows, of_Z: Array, run: Run) -> Array:
        prior = self._features.columns.space.kernel._basis(Z).block(X, run)
        return prior - matmul(self._uncentred(of_X), self._uncentred(of_Z).T, run)

    def _uncentred(self, features: Array) -> Array:
        return features + (self._centre + self._features.mean)

    def row_cost(self) -> tuple[float, float]:
        flops, size = self._features.row_cost()
        return flops, size + 16 * len(self.products)


@dataclass(frozen=True)
class Nystrom(Primal):
    n_centers: int = field()

    def rank(self, data: Data) -> int:
        return self.n_centers

    def holding(self, space: FeatureSpace, data: Data, run: Run) -> AbstractContextManager[object]:
        return nullcontext()  # the rows are streamed

    def _draw_centres(self, stream: Stream, run: Run) -> Rows:
        if not stream.summary.sparse:
            size = 16 * self.n_centers * stream.source.n_features
            run.require(size, f"n_centers={self.n_centers:,}", "use fewer centres")
        return draw_rows(*stream, self.n_centers, run.rng(), run).X

    def _draw_sample(self, stream: Stream, run: Run) -> Data:
        """Rows on which to calibrate intervals, drawn apart from the centres."""
        room = run.batch_size(0, 8 * (stream.source.n_features + stream.source.n_targets))
        count = min(max(SAMPLE_ROWS, 4 * self.n_centers), max(room, SAMPLE_ROWS // 8))
        return draw_rows(*stream, count, run.rng().spawn(1)[0], run)

    def feature_map(
        self, space: FeatureSpace, data: Data, fit_intercept: bool, centres: Rows | None, run: Run
    ) -> FeatureMap:
        stream = Stream.of(data, run)
        centres = self._draw_centres(stream, run) if centres is None else centres
        mean = stream.summary.y.mean * fit_intercept
        with space.holding(centres, None, run, copies=CENTRE_COPIES):
            features = Features.of(space, centres, fit_intercept, run)
            return NystromMap(features, Equations.of(stream.source, features, mean, run), mean, run)

    def fit(
        self, space: FeatureSpace, problem: Problem, alphas: Array, settings: Settings, run: Run
    ) -> State:
        stream = Stream.of(problem.data, run)
        return self.fit_stream(space, stream, problem.layout, alphas, settings, run)

    def fit_stream(
        self,
        space: FeatureSpace,
        stream: Stream,
        layout: Layout,
        alphas: Array,
        settings: Settings,
        run: Run,
    ) -> State:
        if space.scaling is not None:  # its last bit can decide which centres the others span
            space = replace(space, scaling=space.scaling.rounded())
        fit_intercept = bool(settings.fit_intercept)
        centres = self._draw_centres(stream, run)
        with space.holding(centres, None, run, copies=CENTRE_COPIES):
            features = Features.of(space, centres, fit_intercept, run)
            _check_resolution(features, self.n_centers, alphas)
            theta, report = _solve(stream, features, alphas, settings.solver, run)
        solved, shift = features.split(theta)
        dual = np.zeros((self.n_centers, len(alphas)), order="F")
        dual[features.pivots] = features.at_pivots(solved)
        rows = stream.source.copy(KEPT_NUMBERS) or Sample(**vars(self._draw_sample(stream, run)))
        expansion = Expansion(centres, dual, np.sort(features.pivots))
        terms: Expansion | Slopes = expansion
        if space.kernel._is_linear:
            terms = Slopes(np.asarray(features.columns.centres.T @ solved), expansion)
        return State(
            self,
            space,
            layout,
            fit_intercept,
            alphas,
            stream.summary.y.mean * fit_intercept + shift,
            replace(report, rank=len(features.pivots)),
            stream.summary.size,
            rows=rows,
            terms=terms,
        )
