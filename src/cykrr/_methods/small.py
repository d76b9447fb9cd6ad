"""Short cuts for the plainest small calls, where the general path costs more than the arithmetic.

Each gives None for arguments that need more care, and otherwise the general path's very result.
"""

import math
from typing import cast

import numpy as np

from cykrr._data.problem import Layout
from cykrr._data.validation import Data, as_floats
from cykrr._methods.dual import Dual
from cykrr._methods.functions import KernelSum
from cykrr._methods.state import FEW_NUMBERS, Expansion, FeatureSpace, Settings, State
from cykrr._operators.gram import Gram, System
from cykrr._runtime.run import SERIAL_FLOPS, Run
from cykrr._runtime.simd import core
from cykrr._solvers import solve
from cykrr._solvers.base import Targets
from cykrr._types import Input, Output
from cykrr.kernels import Kernel
from cykrr.kernels.distance import DistanceKernel

PLAIN = Settings(fit_intercept=False, standardize=False, solver="auto", n_centers=None)
DUAL, FLOAT, ONE = Dual(), np.dtype(np.float64), np.ones(1)


def fit_small(X: Input, y: Input, kernel: Kernel, alpha: Input, run: Run) -> State | None:
    """The fit with `PLAIN` settings and no weights."""
    are_arrays = type(X) is type(y) is np.ndarray and X.dtype is y.dtype is FLOAT and X.ndim == 2
    is_plain = type(alpha) is float and 0 <= alpha < np.inf and isinstance(kernel, DistanceKernel)
    if not (are_arrays and is_plain and 0 < X.size < FEW_NUMBERS and y.shape == (len(X),)):
        return None
    X, y, (n, d), alphas, spread = X.copy(), y.copy(), X.shape, np.array([alpha]), np.empty(1)
    if not (core.all_finite(X.ravel()) and core.all_finite(y)):
        return None
    data, kernel = Data(X, y[:, None], None), kernel._resolved(d)
    core.spreads(data.y, spread)
    gram = Gram(kernel._basis(kernel._encoded(X)), True, ONE.repeat(n))
    solution = solve(System(gram, alphas.repeat(n)), Targets(data.y, spread), "auto", run)
    space, terms = FeatureSpace(kernel, None), Expansion(X, solution.coef, slice(None))
    return State(
        DUAL, space, Layout(d, True), False, alphas, np.zeros(1), solution.report, n, data, terms
    )


def predict_row(state: State, X: Input) -> Output | None:
    """One target at one row, as an optimiser or a server asks."""
    if "row shapes" not in (cache := state.cache):
        function, (d, y_is_1d, *_) = state.function, state.layout
        is_plain = type(function) is KernelSum and function.basis.is_lazy and not state.transform
        is_small = is_plain and y_is_1d and function.row_cost()[0] < SERIAL_FLOPS
        cache["row shapes"] = ((d,), (1, d)) if is_small else ()
    if type(X) is not np.ndarray or X.shape not in cache["row shapes"]:
        return None
    basis, dual = cast(KernelSum, state.function)
    row = state.space.encode(as_floats(X if X.ndim == 2 else X[None], "X"))
    value = state.intercept + core.row_product(basis.tiles(row), dual)
    return (value if X.ndim == 2 else value[0]) if math.isfinite(value.item()) else None
