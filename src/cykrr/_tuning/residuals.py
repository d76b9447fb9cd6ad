"""One kernel's training and held-out residuals for any alphas, by the cheapest sound route."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from cykrr._fitted.prediction import predict
from cykrr._methods.posterior import Posterior
from cykrr._methods.state import FeatureSpace, State
from cykrr._runtime.run import Run
from cykrr._solvers import costs
from cykrr._tuning.folds import Folds, Validation
from cykrr._tuning.sweeps import DualSweep, PrimalSweep, Sweep
from cykrr._tuning.trial import Residuals, Trial
from cykrr._types import Array, Rows
from cykrr.errors import LinAlgError

FEW_FOLDS = 6  # up to here, a fit for each fold costs less than blocks of one fit's inverse
LARGE_FOLD = 3000  # rows; a larger block takes more memory and time than a fit without it
BUNDLE_ROWS = 192  # small folds share a block of the inverse, which is then made at GEMM's rate

# Times, in units of n³ flops, measured at n = 2,000.
SWEEP_COST, FIT_COST, INVERSE_COST = 3.3, 0.3, 0.7
CALL_FLOPS = 2e7  # the Python around one fit


def predictions(state: State, X: Rows, run: Run) -> Array:
    """(targets, rows)."""
    values: Array = predict(state, X, run).reshape(X.shape[0], len(state.alphas)).T
    return values


class Path:
    """One kernel in one trial, for about `count` alphas. It keeps the work that they share."""

    def __init__(self, space: FeatureSpace, trial: Trial, count: int) -> None:
        self.space, self.trial, self._count = space, trial, count
        self.failure: Exception | None = None  # why an alpha could not be solved
        self.state: State | None = None  # the latest fit
        # A built-in kernel can overflow at one gamma; a function's errors are the caller's to see.
        self._unsolved = ValueError if space.kernel._is_built_in else LinAlgError
        self._rank = trial.rank(space)
        self._by_features = trial.method(space).by_features
        self._parts: dict[int, Path] = {}
        self._sweep: Sweep | None = None
        with suppress(self._unsolved), np.errstate(all="ignore"):  # each fit will say why
            self._sweep = self._make_sweep()

    def _sweep_bytes(self, plan: Folds | Validation) -> float:
        rank, n = self._rank, self.trial.data.n_active
        squares = 8 * (6 if self._by_features else 2) * rank**2
        if isinstance(plan, Validation):
            return squares
        blocks = 8 * plan.largest**2 * self.trial.run.threads(plan.largest**3)
        return squares + blocks + 8 * n * rank * self._by_features

    def _is_closed(self, folds: Folds) -> bool:
        """Whether a closed form, from the one fit to all rows, beats a fit for each fold."""
        size, rank = folds.largest, self._rank
        few_rows = size <= LARGE_FOLD and size**2 < 3 * len(folds) * rank * (rank + 300)
        return folds.trains is None and (size == 1 or (len(folds) > FEW_FOLDS and few_rows))

    def _make_sweep(self) -> Sweep | None:
        space, trial, plan = self.space, self.trial, self.trial.scored
        if not (space.kernel.definite and trial.run.fits(1.25 * self._sweep_bytes(plan))):
            return None
        folded = isinstance(plan, Folds)
        if self._by_features:
            if not (self._is_closed(plan) if isinstance(plan, Folds) else self._count > 1):
                return None
            return PrimalSweep(space, trial)
        each = (FIT_COST + INVERSE_COST * folded) * self._rank**3 + CALL_FLOPS
        if self._count * each < SWEEP_COST * self._rank**3 + CALL_FLOPS:
            return None
        if isinstance(plan, Folds) and (plan.trains is not None or plan.largest > LARGE_FOLD):
            return None
        return DualSweep(space, trial)

    def residuals(self, alphas: Array) -> Residuals:
        trial, plan = self.trial, self.trial.scored
        if self._sweep is not None:
            with np.errstate(all="ignore"):  # at an alpha that is not sound
                found = self._sweep.residuals(alphas)
        elif isinstance(plan, Folds) and not self._is_closed(plan):
            return self._by_folds(plan, alphas)
        else:
            shapes = ((len(alphas), *y.shape) for y, _ in (trial.trained, trial.held))
            found = Residuals(*(np.full(shape, np.nan) for shape in shapes))
        # NaN in any fold spreads to every target, so the first speaks for all.
        unsound = np.flatnonzero(np.isnan(found.held[:, 0]).any(axis=1)).tolist()
        for index in trial.run.track(unsound, "alphas"):
            try:
                found.trained[index], found.held[index] = self._fit(float(alphas[index]))
            except self._unsolved as error:
                self.failure = error.with_traceback(None)
        return found

    def _by_folds(self, folds: Folds, alphas: Array) -> Residuals:
        """A path for each fold, and one for all rows. They are kept if memory allows."""
        trial, data, held = self.trial, self.trial.data, []
        nothing = Validation(data.X[:1], data.y[:1])  # one row shows whether a fit succeeds
        size = self._sweep_bytes(nothing) + 48 * data.y.size
        keep = self._sweep is None and trial.run.fits(2 * (len(folds) + 1) * size)
        for fold in trial.run.track(range(len(folds) + 1), "folds"):
            path = self._parts.get(fold)
            if path is None:
                part = (
                    trial.without(folds, fold)
                    if fold < len(folds)
                    else replace(trial, plan=nothing)
                )
                path = Path(self.space, part, self._count if keep else len(alphas))
            if keep:
                self._parts[fold] = path
            found = path.residuals(alphas)
            held.append(found.held)
            self.failure = self.failure or path.failure
        assert path is not None
        self.state = path.state
        held[0][np.isnan(held.pop()[:, 0, 0])] = np.nan  # no use, if all rows cannot be fitted
        return Residuals(found.trained, np.concatenate(held, axis=2))

    def _fit(self, alpha: float) -> tuple[Array, Array]:
        """By the model's own fit, which refuses what rounding has spoilt."""
        trial, plan, run, data = self.trial, self.trial.scored, self.trial.run, self.trial.data
        if isinstance(plan, Folds) and not self._is_closed(plan):
            found = self._by_folds(plan, np.array([alpha]))
            return found.trained[0], found.held[0]
        if isinstance(plan, Folds):
            job, size = (
                f"Leave-one-out on {self._rank:,} rows",
                costs.memory("cholesky", self._rank, 0),
            )
            run.require(size, job, "pass cv=5 or validation=(X_val, y_val)")
        self.state = state = trial.fit(self.space, alpha)
        parts = (predictions(state, rows, run) for rows in trial.batches(data.X, data.active, 0))
        trained = trial.trained[0] - np.hstack(list(parts))
        if isinstance(plan, Validation):
            return trained, plan.y.T - predictions(state, plan.X, run)
        if trial.is_approximate:  # a large model does not keep its rows
            state = replace(state, training=trial.active_data())
        return trained, self._leave_out(
            state.method.posterior(state, alpha, slice(None), run), plan
        )

    def _leave_out(self, found: Posterior, folds: Folds) -> Array:
        positions, run = self.trial.positions, self.trial.run
        if folds.largest == 1:
            return found.held_out(run).residuals[positions].T
        held, bounds = np.empty_like(self.trial.held[0]), folds.bundles(BUNDLE_ROWS)
        for bundle in run.track(range(len(bounds) - 1), "folds"):
            starts = folds.starts[bounds[bundle] : bounds[bundle + 1] + 1]
            part = slice(starts[0], starts[-1])
            held[:, part] = found.fold_residuals(positions[part], starts - starts[0], run).T
        return held
