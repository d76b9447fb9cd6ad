"""Kernel ridge regression with given parameters."""

from collections.abc import Callable
from typing import Any, Self

from cykrr._estimators.base import Regressor
from cykrr._methods import choose
from cykrr._types import Input
from cykrr.kernels import Kernel
from cykrr.kernels.catalog import as_kernel


class KRRModel(Regressor):
    """Solves (K + diag(alpha / sample_weight)) c = y, and predicts f(x) = Σ c_i k(x, x_i).

    Args:
        kernel: a name, a kernel object, "precomputed", or a callable `f(A, B)` that returns the
            block of kernel values.
        alpha: the ridge penalty, at least 0 and not scaled by n; one number, or one per target.
        gamma: the scale of a kernel given by name.
        fit_intercept: whether to add an unpenalised intercept.
        standardize: whether to centre and scale the features before the kernel sees them.
        solver: "auto", "lu", "cholesky", "mixed_cg" or "lowrank_cg". All are exact.
        n_centers: approximate by Nyström's method, with this many centres.
        max_memory: working memory, in bytes or as text such as "2GB".
        n_threads: by default, every core that the process may use.
        random_state: seeds the choice of pivots and centres.
        progress: True, False, or "auto" for a bar on a terminal after two seconds.
    """

    def __init__(
        self,
        kernel: str | Kernel | Callable[[Any, Any], Any] = "rbf",
        alpha: Input = 1.0,
        *,
        gamma: Input = None,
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
        self.alpha = alpha
        self.gamma = gamma
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.solver = solver
        self.n_centers = n_centers
        self.max_memory = max_memory
        self.n_threads = n_threads
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Input, y: Input, sample_weight: Input = None) -> Self:
        """Fit to the rows of X, and y of shape (n,) or (n, t). A row of weight 0 is left out."""
        self._fit(
            lambda options, run: choose.fit(
                X, y, sample_weight, as_kernel(self.kernel, self.gamma), self.alpha, options, run
            )
        )
        return self
