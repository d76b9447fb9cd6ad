"""Kernel ridge regression that chooses its own parameters."""

import warnings
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np

from cykrr._estimators.base import Regressor
from cykrr._estimators.model import KRRModel
from cykrr._methods.state import Settings, State
from cykrr._runtime.run import Run
from cykrr._tuning import per_feature, results
from cykrr._tuning.families import read_families, read_grid
from cykrr._tuning.folds import read_plan
from cykrr._tuning.results import Results
from cykrr._tuning.scores import Profile, Scoring
from cykrr._tuning.search import Search
from cykrr._tuning.trial import Trial, read_rows
from cykrr._types import Array, Input, Output


class KRRModelCV(Regressor):
    """Scores candidates by cross-validation, and then acts as the best one fitted to all rows.

    Args:
        kernel: as for `KRRModel`, or a list of candidates.
        gammas: scales to try for each kernel that has none of its own. None searches for one.
        alphas: ridge penalties to try. None searches for one.
        cv: None for exact leave-one-out, a number of unshuffled folds, a scikit-learn splitter,
            or a list of (train, test) positions.
        scoring: "rmse" or "mae", weighted and pooled over held-out rows and targets.
        pct_close: the relative error below which the `accuracy` columns count a row as right.
        per_feature: whether to go on to optimise one scale for each feature.
        alpha_per_target: whether each target gets an alpha of its own.

    The other arguments are those of `KRRModel`.
    """

    _results: Results | None = None

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        gammas: Input = None,
        alphas: Input = None,
        cv: Any = None,
        scoring: str = "rmse",
        pct_close: float = 0.10,
        per_feature: bool = False,
        alpha_per_target: bool = False,
        fit_intercept: bool = False,
        standardize: bool = False,
        solver: str = "auto",
        n_centers: int | None = None,
        max_memory: float | str | None = None,
        n_threads: int | None = None,
        random_state: int | None = 0,
        progress: bool | str = "auto",
    ) -> None:
        self.kernel = kernel
        self.gammas = gammas
        self.alphas = alphas
        self.cv = cv
        self.scoring = scoring
        self.pct_close = pct_close
        self.per_feature = per_feature
        self.alpha_per_target = alpha_per_target
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.solver = solver
        self.n_centers = n_centers
        self.max_memory = max_memory
        self.n_threads = n_threads
        self.random_state = random_state
        self.progress = progress

    def _scoring(self) -> Scoring:
        if self.scoring not in ("rmse", "mae"):
            raise ValueError(f"scoring must be 'rmse' or 'mae', not {self.scoring!r}")
        if not (isinstance(self.pct_close, Real) and self.pct_close >= 0):
            raise ValueError(
                f"pct_close must be at least 0, such as 0.1 for 10%, not {self.pct_close!r}"
            )
        for name in ("per_feature", "alpha_per_target"):
            if getattr(self, name) not in (True, False):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}")
        return Scoring(self.scoring, float(self.pct_close), bool(self.alpha_per_target))

    def fit(
        self,
        X: Input,
        y: Input,
        sample_weight: Input = None,
        *,
        groups: Input = None,
        validation: tuple[Input, Input] | None = None,
    ) -> Self:
        """Choose the parameters, and fit them to all of X and y.

        Rows with the same label in `groups` are held out together. `validation=(X_val, y_val)`
        scores on those rows instead, and never trains on them.
        """
        edges: list[str] = []

        def tune(options: Settings, run: Run) -> State:
            options.check()
            scoring = self._scoring()
            search = Search(read_grid(self.gammas, "gammas"), read_grid(self.alphas, "alphas"))
            problem, options = read_rows(X, y, sample_weight, options)
            trial = Trial(problem, read_plan(self.cv, groups, validation, problem), options, run)
            families = read_families(self.kernel, search.gammas is not None, self.n_centers, trial)
            if self.cv is None and (search.is_automatic(families) or trial.is_approximate):
                trial = replace(trial, flexible=True)

            explore = per_feature.run if self.per_feature else Search.run
            boards = explore(search, trial, scoring, families)
            board, best = boards[-1], results.winner(boards[-1])
            edges.extend(_edges(search, best))
            state, table = results.refit(board), results.table(board.profiles)
            widest = max(reversed(boards), key=lambda each: len(each.profiles) > 1)
            self._results = Results(
                table,
                best.error,
                best.target_errors,
                results.held_out_predictions(board, state),
                best.family.given,
                scoring.metric,
                bool(self.per_feature),
                scoring.per_target,
                table if widest is board else results.table(widest.profiles),
                widest.trial.data.n_active,
            )
            return state

        self._fit(tune)
        for message in edges:
            warnings.warn(message, stacklevel=2)
        return self

    def _model_params(self) -> dict[str, Any]:
        shared = {name: getattr(self, name, None) for name in KRRModel().get_params()}
        return shared | {"kernel": self.kernel_, "alpha": self.alpha_, "gamma": None}

    @property
    def _found(self) -> Results:
        assert self._state and self._results  # noqa: PT018  (the first raises if not fitted)
        return self._results

    @property
    def gamma_(self) -> Output:
        """The chosen scale: an array with `per_feature`, and None for a kernel that has none."""
        gamma = getattr(self._state.space.kernel, "gamma", None)
        if gamma is not None and (self._found.per_feature or isinstance(gamma, tuple)):
            return np.full(self.n_features_in_, gamma)
        return gamma

    @property
    def alpha_(self) -> Output:
        """The chosen penalty: an array with `alpha_per_target`."""
        alphas = self._state.alphas
        return alphas.copy() if self._found.per_target else float(alphas[0])

    @property
    def best_error_(self) -> float:
        return self._found.error

    @property
    def target_errors_(self) -> Array:
        return self._found.target_errors.copy()

    @property
    def cv_predictions_(self) -> Output:
        """The winner's held-out predictions, for the rows of X or of `validation`."""
        return self._like_y(self._found.predictions)

    @property
    def cv_results_(self) -> dict[str, Output]:
        """Columns, with a row for each candidate that was scored on all rows."""
        return self._found.table


def _edges(search: Search, best: Profile) -> list[str]:
    """A warning for each of the caller's grids that may stop short of the best value."""
    gamma = best.space.kernel._gamma if best.family.is_open else None
    if isinstance(gamma, tuple):  # the scales of the features are on no grid
        gamma = None
    messages = []
    for name, grid, chosen in (
        ("gamma", search.gammas, [gamma]),
        ("alpha", search.alphas, best.best_alphas.tolist()),
    ):
        values = [] if grid is None else sorted(set(grid.tolist()))
        ends = {"smallest": values[0], "largest": values[-1]} if len(values) > 1 else {}
        messages += [
            f"the best {name}, {value:g}, is on the edge of the grid: it is the {end} of {name}s. "
            f"Extend the grid, or leave {name}s=None for an automatic search."
            for end, value in ends.items()
            if value and value in chosen
        ]
    return messages
