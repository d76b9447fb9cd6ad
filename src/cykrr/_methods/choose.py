"""From the caller's arguments to a fitted state."""

from numbers import Integral
from typing import NamedTuple

import numpy as np

from cykrr import _solvers as solvers
from cykrr._data import validation
from cykrr._data.scaling import Scaling
from cykrr._data.validation import Data, Labels
from cykrr._methods import dual as _dual
from cykrr._methods import linear, nystrom, refusals
from cykrr._methods.state import Space, State
from cykrr._operators.basis import check_symmetric
from cykrr._operators.gram import Gram
from cykrr._runtime.run import Run
from cykrr._types import Array, Input
from cykrr.kernels import Kernel, Linear, Precomputed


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
        count = self.n_centers
        is_count = count is None or (isinstance(count, Integral) and not isinstance(count, bool))
        if not is_count or (count is not None and count < 1):
            raise (ValueError if is_count else TypeError)(
                f"n_centers must be a positive integer, or None for an exact fit, not {count!r}"
            )


def read_problem(X: Input, y: Input, sample_weight: Input) -> Problem:
    rows = validation.as_matrix(X, "X", copy=True)
    targets = validation.as_targets(y, rows.shape[0])
    weights = validation.as_weights(sample_weight, rows.shape[0])
    data = Data(rows, validation.as_columns(targets), weights)
    return Problem(data, targets.ndim == 1, validation.column_labels(X))


def make_space(kernel: Kernel, data: Data, standardize: bool, run: Run) -> Space:
    """Resolve the kernel for these rows, and learn their scaling."""
    scaling = None
    if standardize:
        refusals.check("standardize", kernel, sparse=not isinstance(data.X, np.ndarray))
        scaling = Scaling.of(data.X, data.weights)
    if isinstance(kernel, Precomputed):
        check_symmetric(validation.dense(data.X), "the precomputed kernel", run)
    return Space(kernel._resolved(data.X.shape[1]), scaling)


def _approximate(
    space: Space,
    source: nystrom.Source,
    survey: nystrom.Survey,
    alphas: Array,
    options: Options,
    run: Run,
) -> State:
    assert options.n_centers is not None
    intercept = bool(options.fit_intercept)
    centres = nystrom.choose_centres(source, survey, options.n_centers, run)
    return nystrom.fit(space, source, survey, centres, alphas, intercept, options.solver, run)


def fit_problem(space: Space, problem: Problem, alpha: Input, options: Options, run: Run) -> State:
    data, intercept, solver = problem.data, bool(options.fit_intercept), options.solver
    alphas = validation.as_alphas(alpha, data.y.shape[1])
    if options.n_centers is not None:
        refusals.check("n_centers", space.kernel)
        if options.n_centers < data.n_active:
            source = nystrom.read_source(data.X, data.y, data.weights)
            source.flat, source.labels = problem.flat, problem.labels
            survey = nystrom.Survey.of(source, False, run)
            return _approximate(space, source, survey, alphas, options, run)
    if isinstance(space.kernel, Linear):
        found = linear.fit(space, data, alphas, intercept, solver, run)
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
    if options.n_centers is None:
        problem = read_problem(X, y, sample_weight)
    else:
        refusals.check("n_centers", kernel)
        source = nystrom.read_source(X, y, sample_weight)
        alphas, kernel = (
            validation.as_alphas(alpha, source.n_targets),
            kernel._resolved(source.n_features),
        )
        survey = nystrom.Survey.of(source, options.standardize, run)
        if options.n_centers < survey.size:
            space = Space(kernel, survey.scaling(kernel) if options.standardize else None)
            return _approximate(space, source, survey, alphas, options, run)
        # Every row would be a centre, which is the exact model.
        data = source.copy(np.inf) or nystrom.choose_centres(source, survey, survey.size, run)
        problem = Problem(data, source.flat, source.labels)
    space = make_space(kernel, problem.data, options.standardize, run)
    return fit_problem(space, problem, alpha, options, run)
