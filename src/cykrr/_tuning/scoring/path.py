"""One kernel's training and held-out residuals for any alphas, by the cheapest sound route."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from cykrr._fitted.holdout import SLIGHT_LEVERAGE
from cykrr._fitted.prediction import latents
from cykrr._methods.dual import Dual
from cykrr._methods.posterior import BUNDLE_ROWS
from cykrr._methods.primal import Primal
from cykrr._methods.state import FeatureSpace, State
from cykrr._solvers import costs
from cykrr._tuning.crossval import CrossValidation, PathResiduals
from cykrr._tuning.folds import FEW_FOLDS, SMALL_FOLD, Folds, Validation
from cykrr._tuning.scoring.sweeps import DualSweep, PrimalSweep, Sweep
from cykrr._types import Array
from cykrr.errors import LinAlgError

KEPT_PATHS = 10  # of the folds, each as large as a fit
LARGE_FOLD = 3000  # rows; a larger block takes more memory and time than a fit without it

# Times, in units of n³ flops, measured at n = 2,000.
SWEEP_COST, FIT_COST, INVERSE_COST = 3.3, 0.3, 0.7
BLOCK_COPIES = 4  # of a fold's columns of the inverse, that its closed form holds at once
TARGET_COPIES = 6  # that a sweep holds, and makes for one alpha
CALL_FLOPS = 2e7  # the Python around one fit


class RidgePath:
    """One kernel's regularisation path. It keeps the work that about `count` alphas share."""

    def __init__(self, space: FeatureSpace, cv: CrossValidation, count: int) -> None:
        self.space, self.cv, self._count = space, cv, count
        self.failure: Exception | None = None  # why an alpha could not be solved
        self.state: State | None = None  # the latest fit
        # A built-in kernel can overflow at one gamma; a function's errors are the caller's to see.
        self._unsolved = ValueError if space.kernel._is_built_in else LinAlgError
        self._rank = cv.rank(space)
        self._method = cv.method(space)
        self._by_features = self._method.by_features
        self._row_bytes = cv.bytes_held(space)
        self._target_bytes = TARGET_COPIES * cv.data.y.nbytes
        # With so few centres that no row pulls the fit, leaving one out changes next to nothing.
        self._leverage = self._rank / cv.data.n_active
        self._is_stiff = cv.flexible and cv.is_approximate and self._leverage <= SLIGHT_LEVERAGE
        self._parts: dict[int, RidgePath] = {}
        self._sweep: Sweep | None = None
        with suppress(self._unsolved), np.errstate(all="ignore"):  # each fit will say why
            self._sweep = self._make_sweep()

    def _sweep_bytes(self, plan: Folds | Validation) -> float:
        rank, n = self._rank, self.cv.data.n_active
        squares: float = 8 * (6 if self._by_features else 2) * rank**2
        squares += self._row_bytes + self._target_bytes
        if isinstance(plan, Validation):
            return squares
        blocks = 8 * plan.largest**2 * self.cv.run.threads(plan.largest**3)
        return squares + blocks + 8 * n * rank * self._by_features

    def _is_closed(self, folds: Folds) -> bool:
        """Whether a closed form, from the one fit to all rows, beats a fit for each fold."""
        if self._method.n_neighbors:  # a large fold can take all of a row's neighbours
            return folds.trains is None and folds.largest <= SMALL_FOLD
        many = len(folds) > FEW_FOLDS and folds.largest <= self._largest_closed(folds)
        return folds.trains is None and (folds.largest == 1 or many)

    def _largest_closed(self, folds: Folds) -> float:
        """The rows of a fold that is quicker by the closed form than by a fit, and fits memory."""
        rank, run = self._rank, self.cv.run
        size = min(LARGE_FOLD, folds.largest, (3 * len(folds) * rank * (rank + 300)) ** 0.5)
        factor = costs.memory("cholesky", rank, 0)
        row_bytes = 8 * BLOCK_COPIES * max(rank, size)
        while size > BUNDLE_ROWS and not run.fits(factor + size * row_bytes):
            size /= 2
        return size

    def _make_sweep(self) -> Sweep | None:
        space, cv, plan = self.space, self.cv, self.cv.scored
        if not (space.kernel.definite and cv.run.fits(1.25 * self._sweep_bytes(plan))):
            return None
        if not isinstance(self._method, Dual | Primal) or (self._is_stiff and self._count == 1):
            return None
        folded = isinstance(plan, Folds)
        if self._by_features:
            if not (self._is_closed(plan) if isinstance(plan, Folds) else self._count > 1):
                return None
            return PrimalSweep(space, cv)
        each = (FIT_COST + INVERSE_COST * folded) * self._rank**3 + CALL_FLOPS
        if self._count * each < SWEEP_COST * self._rank**3 + CALL_FLOPS:
            return None
        if isinstance(plan, Folds) and (plan.trains is not None or plan.largest > LARGE_FOLD):
            return None
        return DualSweep(space, cv)

    def residuals(self, alphas: Array) -> PathResiduals:
        cv, plan = self.cv, self.cv.scored
        if self._sweep is not None:
            with np.errstate(all="ignore"):  # at an alpha that is not sound
                found = self._sweep.residuals(alphas)
        elif isinstance(plan, Folds) and not self._is_closed(plan):
            return self._by_folds(plan, alphas)
        else:
            shapes = ((len(alphas), *y.shape) for y, _ in (cv.trained, cv.held))
            found = PathResiduals(*(np.full(shape, np.nan) for shape in shapes))
        # NaN in any fold spreads to every target, so the first speaks for all.
        unsound = np.flatnonzero(np.isnan(found.held[:, 0]).any(axis=1)).tolist()
        if unsound and not cv.run.fits(2.5 * self._sweep_bytes(plan)):
            self._sweep = None  # to make room for the fits
        for index in cv.run.track(unsound, "alphas"):
            try:
                found.trained[index], found.held[index] = self._fit(float(alphas[index]))
            except self._unsolved as error:
                self.failure = error.with_traceback(None)
        return found

    def _by_folds(self, folds: Folds, alphas: Array) -> PathResiduals:
        """A path for each fold that needs a fit, and one on all rows for any other folds.

        A few paths are kept for the next alphas, if memory allows.
        """
        cv, data = self.cv, self.cv.data
        closed = np.zeros(len(folds), bool)
        if folds.trains is None and not self._method.n_neighbors:
            closed = folds.sizes <= self._largest_closed(folds)
            closed &= closed.sum() > FEW_FOLDS
        nothing = Validation(data.X[:1], data.y[:1])  # one row shows whether a fit succeeds
        refitted = np.flatnonzero(~closed).tolist()
        size = self._sweep_bytes(nothing)
        keep = self._sweep is None and len(refitted) <= KEPT_PATHS and len(alphas) < self._count
        keep = keep and cv.run.fits(2 * (len(refitted) + 1) * size)

        def residuals(fold: int, part: CrossValidation) -> PathResiduals:
            count = self._count if keep else len(alphas)
            path = self._parts.get(fold) or RidgePath(self.space, part, count)
            if keep:
                self._parts[fold] = path
            found = path.residuals(alphas)
            self.failure = self.failure or path.failure
            self.state = path.state
            return found

        held = np.empty((len(alphas), *cv.held[0].shape))
        for fold in cv.run.track(refitted, "folds"):
            held[..., folds.span(fold)] = residuals(fold, cv.without(folds, fold)).held
        whole = residuals(-1, replace(cv, plan=folds.only(closed) if closed.any() else nothing))
        if closed.any():
            held[..., closed[folds.numbers]] = whole.held
        held[np.isnan(whole.held[:, 0, 0])] = np.nan  # no use, if all rows cannot be fitted
        return PathResiduals(whole.trained, held)

    def _fit(self, alpha: float) -> tuple[Array, Array]:
        """By the model's own fit, which refuses what rounding has spoilt."""
        cv, plan, run = self.cv, self.cv.scored, self.cv.run
        if isinstance(plan, Folds) and not self._is_closed(plan):
            found = self._by_folds(plan, np.array([alpha]))
            return found.trained[0], found.held[0]
        if isinstance(plan, Folds):
            job = f"Leave-one-out on {self._rank:,} rows"
            size = costs.memory("cholesky", self._rank, 0) + self._target_bytes
            run.require(size, job, "pass cv=5 or validation=(X_val, y_val)")
        state = cv.fit(self.space, alpha)
        self.state = replace(state)  # without what it has cached, or will
        trained = self._training_residuals(state, alpha)
        if isinstance(plan, Validation):
            return trained, (plan.y - latents(state, plan.X, run)).T
        if self._is_stiff and plan.largest <= SMALL_FOLD:
            return trained, trained[:, cv.positions] / (1 - self._leverage)
        if cv.is_approximate:  # a large model does not keep its rows
            state = replace(state, rows=cv.active_data())
        posterior = state.method.posterior(state, alpha, slice(None), run)
        return trained, posterior.fold_residuals(cv.positions, plan.starts, run).T

    def _training_residuals(self, state: State, alpha: float) -> Array:
        cv, data = self.cv, self.cv.data
        if self._method.n_neighbors:  # it would take a fit for every leaf
            return np.full_like(cv.trained[0], np.nan)
        if not self._by_features:  # (K + ridge) c = y, so no pass over K is needed
            _, dual, used = state.require_expansion()
            return dual[used].T * data.ridge(alpha)
        parts = (latents(state, rows, cv.run) for rows in cv.batches(data.X, data.active, 0))
        return cv.trained[0] - np.vstack(list(parts)).T
