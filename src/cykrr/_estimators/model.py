"""Kernel ridge regression with given parameters."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, Self

from numpy.typing import ArrayLike

from cykrr._data.power import Power
from cykrr._data.targets import Outliers
from cykrr._data.warp import Warp
from cykrr._estimators.base import Regressor
from cykrr._methods import choose
from cykrr._methods.state import Settings, State
from cykrr._runtime.run import Run
from cykrr._types import Seed, TableLike
from cykrr.kernels import Kernel
from cykrr.kernels.catalog import as_kernel

_SETTINGS = attrgetter(*Settings._fields)


class KRRModel(Regressor):
    """Kernel ridge regression with given parameters.

    It solves (K + diag(alpha / sample_weight)) c = y, and predicts Σ c_i k(x, x_i) + intercept.
    `KRRModelCV` chooses the parameters for you.

    Parameters
    ----------
    kernel : str, Kernel or callable, default="rbf"
        A name, a kernel object, "precomputed", or `f(A, B)` that returns a block of values.
    alpha : float or sequence of float, default=1.0
        The ridge penalty, at least 0 and not scaled by n: one number, or one per target.
    gamma : float or sequence of float, optional
        The scale of a kernel given by name.
    fit_intercept : bool, default=False
        Whether to add an unpenalised intercept.
    standardize : bool, default=False
        Whether to centre and scale the features before the kernel sees them.
    encode : bool, default=False
        Whether a data frame's text, categories, dates and blanks become features.
    warp : Warp, optional
        Bends the features, after `standardize`. X must be dense.
    target_transform : Power, optional
        The model is fitted to this power of y. Every method answers in the units of y, but
        `dual_coef_`, `intercept_` and `coef_` are those of the power.
    outliers : dict, optional
        From a row's position to its wrong target, or targets. A row that has just those is left
        out, so other data is not affected.
    gradient_alpha : float, optional
        The penalty on each of `gradients`, relative to its prior variance. By default, `alpha`.
    solver : str, default="auto"
        Or "lu", "cholesky", "mixed_cg", "lowrank_cg" or "vecchia_cg". All are exact.
    n_centers : int, optional
        Approximate by Nyström's method, with this many centres.
    n_neighbors : int, optional
        Approximate each prediction by an exact fit to this many rows around it, at a cost that is
        linear in the rows. With `n_centers` too, the neighbours correct the Nyström fit.
    max_memory : float or str, optional
        Working memory, in bytes or as text such as "2GB". By default, most of what is free.
    n_threads : int, optional
        By default, every core that the process may use.
    random_state : int, NumPy generator or None, default=0
        Seeds the choice of pivots and centres.
    progress : bool or "auto", default="auto"
        Whether to show a bar. "auto" shows one on a terminal, after two seconds.

    Attributes
    ----------
    dual_coef_ : ndarray of shape (n,) or (n, t)
    intercept_ : float or ndarray of shape (t,)
    coef_ : ndarray of shape (d,) or (t, d)
        The slopes, for the linear kernel.
    X_fit_ : ndarray or sparse matrix of shape (n, d)
        The training rows, or the centres.
    outliers_ : ndarray of int
        The positions of the rows that `outliers` left out.
    kernel_ : Kernel
        The kernel, with its scale resolved.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        After a fit on named columns.
    columns_ : dict
        After a fit on a frame: what each column became.
    fit_report_ : FitReport
        How the system was solved.

    Examples
    --------
    >>> from cykrr import KRRModel, datasets
    >>> X, y, X_new, y_new = datasets.load_demo()
    >>> model = KRRModel(gamma=0.1, alpha=0.001).fit(X, y)
    >>> round(model.score(X_new, y_new), 2)
    0.96
    """

    def __init__(
        self,
        kernel: str | Kernel | Callable[[Any, Any], Any] = "rbf",
        alpha: ArrayLike = 1.0,
        *,
        gamma: ArrayLike | None = None,
        fit_intercept: bool = False,
        standardize: bool = False,
        encode: bool = False,
        warp: Warp | None = None,
        target_transform: Power | None = None,
        outliers: Outliers | None = None,
        gradient_alpha: float | None = None,
        solver: str = "auto",
        n_centers: int | None = None,
        n_neighbors: int | None = None,
        max_memory: float | str | None = None,
        n_threads: int | None = None,
        random_state: Seed = 0,
        progress: bool | str = "auto",
    ) -> None:
        self.kernel = kernel
        self.alpha = alpha
        self.gamma = gamma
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

    def _settings(self) -> Settings:
        return Settings(*_SETTINGS(self))

    def fit(
        self,
        X: TableLike,
        y: TableLike,
        sample_weight: ArrayLike | None = None,
        *,
        gradients: TableLike | None = None,
        directions: ArrayLike | None = None,
    ) -> Self:
        """Fit the model. A fit that fails or is interrupted leaves the earlier one intact.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n, d)
        y : array-like of shape (n,) or (n, t)
        sample_weight : array-like of shape (n,), optional
            A weight of 2 equals a repeated row, and a row of weight 0 is left out.
        gradients : array-like of shape (n, d) or (n, q), optional
            The derivatives of y, in the units of X. NaN is one that was not measured.
        directions : array-like of shape (n, q, d), optional
            Each row's own directions, along which `gradients` were taken.

        Returns
        -------
        self
        """

        def fit(settings: Settings, run: Run) -> State:
            kernel = as_kernel(self.kernel, self.gamma)
            return choose.fit(
                X, y, sample_weight, kernel, self.alpha, settings, run, gradients, directions
            )

        self._fit(fit)
        return self
