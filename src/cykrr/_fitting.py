"""From the caller's arguments to a fitted state."""

from typing import NamedTuple

import numpy as np

from . import _dual, _linear, _refusals, _validation, solvers
from ._basis import check_symmetric
from ._gram import Gram
from ._run import Run
from ._scaling import Scaling
from ._state import Space, State
from ._types import Input
from ._validation import Data, Labels
from .kernels import Kernel, Linear, Precomputed


class Problem(NamedTuple):
    """Checked training data, and the form in which the caller gave it."""

    data: Data
    flat: bool
    labels: Labels | None


class Options(NamedTuple):
    """A model's settings, apart from its kernel, its alpha and its share of the machine."""

    fit_intercept: bool
    standardize: bool
    solver: str
    n_centers: int | None

    def check(self) -> None:
        if self.solver not in solvers.SOLVERS:
            raise ValueError(f"solver must be one of {solvers.SOLVERS}, not {self.solver!r}")
        for name, value in (
            ("fit_intercept", self.fit_intercept),
            ("standardize", self.standardize),
        ):
            if value not in (True, False):
                raise TypeError(f"{name} must be True or False, not {value!r}")


def read_problem(X: Input, y: Input, sample_weight: Input) -> Problem:
    rows = _validation.as_matrix(X, "X", copy=True)
    targets = _validation.as_targets(y, rows.shape[0])
    weights = _validation.as_weights(sample_weight, rows.shape[0])
    data = Data(rows, _validation.as_columns(targets), weights)
    return Problem(data, targets.ndim == 1, _validation.column_labels(X))


def make_space(kernel: Kernel, data: Data, standardize: bool, run: Run) -> Space:
    """Resolve the kernel for these rows, and learn their scaling."""
    scaling = None
    if standardize:
        _refusals.check("standardize", kernel, sparse=not isinstance(data.X, np.ndarray))
        scaling = Scaling.of(data.X, data.weights)
    if isinstance(kernel, Precomputed):
        check_symmetric(_validation.dense(data.X), "the precomputed kernel", run)
    return Space(kernel._resolved(data.X.shape[1]), scaling)


def fit_problem(space: Space, problem: Problem, alpha: Input, options: Options, run: Run) -> State:
    data, intercept, solver = problem.data, bool(options.fit_intercept), options.solver
    alphas = _validation.as_alphas(alpha, data.y.shape[1])
    if isinstance(space.kernel, Linear):
        found = _linear.fit(space, data, alphas, intercept, solver, run)
    else:
        solvers.check_size(data.n_active, solver, run)
        gram = Gram(space.basis(data), space.kernel.definite)
        found = _dual.fit(gram, data, alphas, intercept, solver, run)
    return State(space, data, alphas, intercept, found, problem.flat, problem.labels)


def fit(
    X: Input,
    y: Input,
    sample_weight: Input,
    kernel: Kernel,
    alpha: Input,
    options: Options,
    run: Run,
) -> State:
    options.check()
    problem = read_problem(X, y, sample_weight)
    space = make_space(kernel, problem.data, options.standardize, run)
    return fit_problem(space, problem, alpha, options, run)
