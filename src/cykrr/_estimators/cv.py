"""Kernel ridge regression that chooses its own parameters."""

import re
import reprlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from cykrr._data.gradients import with_gradients
from cykrr._data.power import Power
from cykrr._data.problem import Problem, read_problem
from cykrr._data.targets import Outliers
from cykrr._data.validation import is_dask
from cykrr._data.warp import Warp
from cykrr._estimators.base import Regressor
from cykrr._estimators.model import KRRModel
from cykrr._fitted.calibration import calibration_of
from cykrr._fitted.storage import Saved
from cykrr._methods.state import Settings, State
from cykrr._runtime.run import Run
from cykrr._tuning import EXTRAS, Results, SearchOptions, error_surface, tune
from cykrr._types import Array, Input, Output, Seed, TableLike
from cykrr.kernels import Kernel
lazy from cykrr._tuning.cluster import tune_on_cluster

type Switch = bool | Literal["auto"]
type KernelLike = str | Kernel | Callable[[Any, Any], Any]

CHOSEN = ("kernel", "alpha", "fit_intercept", "standardize")  # always in `best_params_`
COUNTS = ("n_centers", "n_neighbors")


class KRRModelCV(Regressor):
    """Chooses a model by cross-validation, and then acts as that model fitted to all rows.

    With no arguments it settles the kernel, a scale and a warp for each feature, a power of the
    targets, and alpha. With `gammas` or `alphas`, every "auto" means the RBF kernel or False, since
    a grid's numbers have units.

    Parameters
    ----------
    kernel : str, Kernel, callable or a list of them, default "auto"
        The candidates, each as for `KRRModel`. "auto" tries sums of a smooth kernel and a rougher
        one, and the linear kernel.
    gammas : array-like, optional
        Scales to try for each kernel that has none of its own. By default they are searched.
    alphas : array-like, optional
        Ridge penalties to try. By default they are searched.
    cv : int, splitter or list of (train, test), optional
        A number of unshuffled folds, a scikit-learn splitter, or positions. By default each row
        or group is left out in turn; past 5,000 rows, a search holds out a random tenth.
    scoring : {"rmse", "mae", "r2"}, default "rmse"
        The weighted error that ranks the candidates.
    pct_close : float, default 0.1
        The relative error below which the `accuracy` columns count a row as right.
    per_feature : bool or "auto", default "auto"
        Whether distance kernels learn a scale for each feature. "auto" does, up to 2,000.
    alpha_per_target : bool, default False
        Whether each target gets an alpha of its own.
    fit_intercept : bool or "auto", default "auto"
        Whether to add an unpenalised intercept. "auto" does.
    standardize : bool or "auto", default "auto"
        Whether to centre and scale the features. "auto" does, unless they are clearly better as
        they are, or the kernel has a scale of its own.
    encode : bool, default True
        Whether a data frame's text, categories, dates and blanks become features.
    warp, target_transform, outliers : bool or "auto", default "auto"
        Whether to learn a warp of skewed features, a power of skewed targets, and which targets are
        wrong. "auto" does, unless there is a grid or a given `kernel`. Each also takes the value
        that `KRRModel` does.
    gradient_alpha : float, optional
        As for `KRRModel`. By default it is searched.
    n_neighbors : int, None or "auto", default "auto"
        "auto" is exact up to 50,000 rows, and chooses among neighbours, centres and both beyond.
        With a grid, a named `solver`, `n_centers` or gradients it is None, which is exact.
    solver, n_centers, max_memory, n_threads, random_state, progress
        As for `KRRModel`.

    Examples
    --------
    >>> import numpy as np
    >>> from cykrr import KRRModelCV
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 2)) * [1, 1000]
    >>> y = np.sin(2 * X[:, 0]) + 0.1 * rng.normal(size=200)
    >>> model = KRRModelCV().fit(X, y)
    >>> round(model.best_error_, 1)
    0.1
    >>> int(model.gamma_.argmax())  # the feature that matters
    0
    """

    _results: Results | None = None
    _seed: int | None = None  # the one that the fit used
    _wrong: Outliers | None = None

    def __init__(
        self,
        kernel: KernelLike | Sequence[KernelLike] = "auto",
        *,
        gammas: ArrayLike | None = None,
        alphas: ArrayLike | None = None,
        cv: Any = None,
        scoring: str = "rmse",
        pct_close: float = 0.10,
        per_feature: Switch = "auto",
        alpha_per_target: bool = False,
        fit_intercept: Switch = "auto",
        standardize: Switch = "auto",
        encode: bool = True,
        warp: Switch | Warp | None = "auto",
        target_transform: Switch | Power | None = "auto",
        outliers: Switch | Outliers | None = "auto",
        gradient_alpha: float | None = None,
        solver: str = "auto",
        n_centers: int | None = None,
        n_neighbors: int | Literal["auto"] | None = "auto",
        max_memory: float | str | None = None,
        n_threads: int | None = None,
        random_state: Seed = 0,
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
        self.encode = encode
        self.warp = warp
        self.target_transform = target_transform
        self.outliers = outliers
        self.gradient_alpha = gradient_alpha
        self.solver = solver
        self.n_centers = n_centers
        self.n_neighbors = n_neighbors
        self.max_memory = max_memory
        self.n_threads = n_threads
        self.random_state = random_state
        self.progress = progress

    def fit(
        self,
        X: TableLike,
        y: TableLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        validation: tuple[TableLike, TableLike] | None = None,
        gradients: ArrayLike | None = None,
        directions: ArrayLike | None = None,
    ) -> Self:
        """Choose the parameters, fit them to all of X and y, and calibrate the intervals.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n, d)
            The rows of a Dask collection stay on its workers, and are tuned on a sample.
        y : array-like of shape (n,) or (n, t)
        sample_weight : array-like of shape (n,), optional
            Weighs each row in the fit and in the scores.
        groups : array-like of shape (n,), optional
            Rows with the same label are held out together.
        validation : (X_val, y_val), optional
            Rows to score on, in place of `cv`. They are never trained on.
        gradients, directions : array-like, optional
            As for `KRRModel.fit`.

        Returns
        -------
        self
        """

        def search(_: object, run: Run) -> State:
            has_gradients = gradients is not None or directions is not None
            options = SearchOptions.read(self.get_params(), has_gradients=has_gradients)
            if any(map(is_dask, (X, y, sample_weight))):
                if has_gradients or any(each is not None for each in (groups, self.cv)):
                    raise ValueError("cv, groups and gradients need rows in memory, not on Dask")
                rows = X, y, sample_weight, self.encode
                state, found, parts, targets = tune_on_cluster(*rows, options, run, validation)
            else:
                problem = _read_rows(X, y, sample_weight, options.settings, self.encode)
                problem, parts = with_gradients(problem, gradients, directions), None
                state, found = tune(problem, options, run, groups, validation)
                targets = problem.data.y
            self._results, self._parts, self._seed = found, parts, run.random_state
            self._wrong = {row: _targets(targets[row]) for row in state.outliers}
            return state

        self._fit(search)
        for message in _edges(self._found) + _wrong_targets(self._found, self._wrong):
            warnings.warn(message, stacklevel=2)
        return self

    def _settings(self) -> Settings:
        """With what the search chose, once it has."""
        if self._results is None:
            return super()._settings()
        chosen = self._results.candidate.settings
        centres = self.n_centers or chosen.n_centers
        return chosen._replace(solver=self.solver, n_centers=centres, outliers=None)

    def _saved(self) -> Saved:
        """With the calibration, which `partial_fit` may have left for later."""
        if not self._state.space.kernel._refusal("predict_interval"):
            with self._run() as run:
                calibration_of(self._state, run)
        return super()._saved()

    def __repr__(self) -> str:
        if self._results is None or self._fitted is None:
            return super().__repr__()
        chosen = self.best_params_
        name = re.sub(r"gamma=\(.*?\)", "gamma=[...]", repr(self.kernel_))
        name = re.sub(r"[\d.e-]+(?= \* )", lambda weight: f"{float(weight[0]):.3g}", name)
        extras = "".join(f", {each}={chosen[each]}" for each in COUNTS if each in chosen)
        extras += "".join(f", with {each}" for each in EXTRAS if each in chosen)
        alpha = "[...]" if self._found.options.alpha_per_target else f"{chosen['alpha']:.3g}"
        return (
            f"{super().__repr__()} <chose {name}, alpha={alpha}, "
            f"standardize={chosen['standardize']}, fit_intercept={chosen['fit_intercept']}{extras}>"
        )

    def _model_params(self) -> dict[str, Any]:
        state, settings = self._state, self._settings()
        shared = {name: getattr(self, name, None) for name in KRRModel().get_params()}
        return shared | {
            "kernel": self.kernel_,
            "alpha": self.alpha_,
            "gamma": None,
            "random_state": self._seed,
            "fit_intercept": state.fit_intercept,
            "standardize": state.space.scaling is not None,
            "warp": state.space.warp,
            "target_transform": state.transform,
            "outliers": self._wrong or None,
            "n_centers": settings.n_centers,
            "n_neighbors": settings.n_neighbors,
            "gradient_alpha": settings.gradient_alpha,
        }

    @property
    def _found(self) -> Results:
        assert self._state and self._results  # noqa: PT018  (the first raises if not fitted)
        return self._results

    def _surface(self) -> tuple[dict[str, Output], int]:
        """Columns as in `cv_results_`, for the winning kernel, and the rows that gave them."""
        with self._run() as run:
            return error_surface(self._state, self._found, run)

    @property
    def best_params_(self) -> dict[str, Any]:
        """What was chosen: `KRRModel(**best_params_).fit(X, y)` is the same model."""
        params, defaults = self._model_params(), KRRModel().get_params()
        return {name: v for name, v in params.items() if name in CHOSEN or v != defaults[name]}

    @property
    def gamma_(self) -> Output:
        """The chosen scale: a number, an array of one per feature, or None if there is none.

        The parts of an automatic sum share their features' relative scales. These are the first's.
        """
        kernel = self._state.space.kernel
        gamma = self._found.candidate.with_kernel(kernel).gamma
        if gamma is None or not (self._found.options.per_feature or isinstance(gamma, tuple)):
            return gamma
        columns = getattr(kernel, "columns", None)
        return np.full(len(columns) if columns else self._state.layout.n_features, gamma)

    @property
    def alpha_(self) -> Output:
        """The chosen penalty: a number, or with `alpha_per_target` an array of shape (t,)."""
        alphas = self._state.alphas
        return alphas.copy() if self._found.options.alpha_per_target else float(alphas[0])

    @property
    def kernel_weights_(self) -> Array:
        """The learned weights of a sum of kernels, which add up to 1.

        Their shape is (parts,), or (t, parts) with `alpha_per_target`.
        """
        weights = getattr(self._state.space.kernel, "weights", None)
        if weights is None:
            raise AttributeError("kernel_weights_ exists for a sum of kernels, such as a + b")
        return np.array(weights, ndmin=1 + self._found.options.alpha_per_target)

    @property
    def best_error_(self) -> float:
        """The error to expect on new rows: the MAE if `scoring` is "mae", and else the RMSE.

        It is the winner's held-out error, raised to allow for scales learned from the same rows.
        """
        return self._found.error

    @property
    def target_errors_(self) -> Array:
        """`best_error_` for each target, of shape (t,)."""
        return self._found.target_errors.copy()

    @property
    def cv_predictions_(self) -> Output:
        """The winner's held-out predictions, shaped like y or like y_val.

        A row that was never held out gets NaN, and one that was held out twice gets the mean.
        """
        return self._like_y(self._found.predictions)

    @property
    def cv_results_(self) -> dict[str, Output]:
        """A dict of columns, with a row for each candidate that was scored on all rows."""
        return self._found.table


def _read_rows(X: Input, y: Input, weights: Input, settings: Settings, encode: bool) -> Problem:
    """X stays where it is if Nyström will stream it."""
    if settings.n_centers and not settings.n_neighbors:
        problem = read_problem(X, y, weights, copy=False, encode=encode)
        if settings.n_centers < problem.data.n_active:
            return problem
    return read_problem(X, y, weights, encode=encode)


def _targets(row: Array) -> float | tuple[float, ...]:
    return tuple(row.tolist()) if len(row) > 1 else row.item()


def _wrong_targets(found: Results, wrong: Outliers | None) -> list[str]:
    if not (wrong and "outliers" in found.options.learns):
        return []
    return [
        f"left out {len(wrong):,} of the rows, whose targets are far from what all the others "
        f"predict: {reprlib.repr(list(wrong))}, counted from 0. outliers_ lists them. If they are "
        "right, pass outliers=False."
    ]


def _edges(found: Results) -> list[str]:
    """A warning for each of the caller's grids that may stop short of the best value."""
    winner, options = found.candidate, found.options
    assert winner.alphas is not None
    messages = []
    for name, grid, chosen in (
        ("gamma", options.gammas, [winner.gamma] if winner.is_open else []),
        ("alpha", options.alphas, winner.alphas.tolist()),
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
