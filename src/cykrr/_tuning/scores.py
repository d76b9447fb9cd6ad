"""Turns residuals into scores, and keeps the best candidate. The first wins a tie."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cykrr._methods.state import FeatureSpace, State
from cykrr._runtime.simd import core
from cykrr._tuning.families import Family
from cykrr._tuning.residuals import Path
from cykrr._tuning.trial import Trial
from cykrr._types import Array

COLUMNS = ("rmse", "mae", "accuracy", "train_rmse", "train_accuracy")


class Scoring(NamedTuple):
    """How candidates are ranked."""

    metric: str
    pct_close: float
    per_target: bool

    def pooled(self, errors: Array) -> Array:
        """One error from those of the targets, on the last axis."""
        count = errors.shape[-1]
        if self.metric == "mae":
            return np.asarray(errors.sum(axis=-1) / count)
        return np.asarray(np.hypot.reduce(errors, axis=-1) / count**0.5)


@dataclass(eq=False)
class Profile:
    """One kernel's scores across alphas, and its best alpha for each target."""

    family: Family
    space: FeatureSpace
    alphas: list[float]
    rows: list[list[float]]  # the COLUMNS of each alpha
    error: float
    best_alphas: Array
    target_errors: Array


class Board:
    """All the candidates of one trial."""

    def __init__(self, trial: Trial, scoring: Scoring) -> None:
        self.trial, self.scoring = trial, scoring
        self.profiles: list[Profile] = []
        self.best: Profile | None = None
        self.residuals = np.empty((0, 0))  # the best's, held out: (targets, rows)
        self.state: State | None = None  # the best kernel's latest fit, if it needed one
        self.failure: Exception | None = None
        self._path: Path | None = None
        self._residuals = self.residuals  # of the latest kernel

    def add(self, family: Family, space: FeatureSpace, count: int) -> Profile:
        """Start on another kernel, which will be scored at about `count` alphas."""
        y = self.trial.held[0]
        nothing = np.full((2, len(y)), np.inf)
        self.profiles.append(Profile(family, space, [], [], np.inf, nothing[0], nothing[1]))
        self.release()
        self._path, self._residuals = Path(space, self.trial, count), np.empty_like(y)
        return self.profiles[-1]

    def release(self) -> None:
        """Give back the memory of the latest kernel's shared work."""
        self._path = None

    def score(self, alphas: Array) -> None:
        """Score the latest kernel at these alphas."""
        path, profile, trial = self._path, self.profiles[-1], self.trial
        assert path is not None
        size = 16 * (trial.trained[0].size + trial.held[0].size) + 512 * trial.rank(profile.space)
        for part in trial.run.batches(len(alphas), 0, size, "alphas"):
            found = path.residuals(alphas[part])
            held = self._measure(found.held, *trial.held)
            trained = self._measure(found.trained, *trial.trained)
            table = self._pool(held, trained)
            profile.alphas += alphas[part].tolist()
            profile.rows += table.tolist()
            column = COLUMNS.index(self.scoring.metric)
            self._keep_best(alphas[part], held[column], table[:, column], found.held)
        self.failure = self.failure or path.failure
        if profile is self.best or profile.error < (self.best.error if self.best else np.inf):
            self.best, self.residuals, self.state = profile, self._residuals, path.state

    def _measure(self, residuals: Array, y: Array, weights: Array) -> Array:
        """(3, alphas, targets): the weighted RMSE, MAE and accuracy."""
        out, threads = (
            np.empty((3, *residuals.shape[:2])),
            self.trial.run.threads(99 * residuals.size),
        )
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
        return table.T

    def _keep_best(self, alphas: Array, errors: Array, pooled: Array, residuals: Array) -> None:
        profile = self.profiles[-1]
        if self.scoring.per_target:
            for alpha, row, values in zip(alphas, errors, residuals, strict=True):
                better = row < profile.target_errors
                profile.best_alphas[better], profile.target_errors[better] = alpha, row[better]
                self._residuals[better] = values[better]
            profile.error = float(self.scoring.pooled(profile.target_errors))
            return
        best = np.fmin(pooled, np.inf).argmin()
        if pooled[best] < profile.error:
            profile.error, profile.target_errors = float(pooled[best]), errors[best]
            profile.best_alphas[:], self._residuals[:] = alphas[best], residuals[best]
