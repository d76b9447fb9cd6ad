"""From the caller's arguments to a fitted state. The method is chosen here, and nowhere else."""

from dataclasses import replace

import numpy as np

from cykrr._data.problem import (
    Layout,
    Problem,
    Stream,
    read_columns,
    read_problem,
    read_source,
    with_more_rows,
)
from cykrr._data.scaling import Scaling
from cykrr._data.summary import Summary, draw_rows
from cykrr._data.validation import Data, as_alphas
from cykrr._methods.banded import Banded
from cykrr._methods.dual import Dual
from cykrr._methods.linear import TallLinear, WideLinear
from cykrr._methods.nystrom.method import Nystrom
from cykrr._methods.state import FeatureSpace, Method, Settings, State
from cykrr._runtime.run import Run
from cykrr._types import Input
from cykrr.kernels import Kernel


def choose_method(kernel: Kernel, n_rows: int, n_features: int, n_centers: int | None) -> Method:
    """For this many rows of positive weight."""
    if n_centers is not None:
        kernel._require("n_centers")
        if n_centers < n_rows:  # if every row were a centre, the model would be the exact one
            return Nystrom(n_centers)
    if kernel._is_linear:
        return TallLinear() if n_features < n_rows else WideLinear()
    return Banded() if kernel._is_per_target else Dual()


def _check_scaling(kernel: Kernel, sparse: bool) -> None:
    kernel._require("standardize")
    if sparse:
        kernel._require("standardize_sparse")


def make_space(kernel: Kernel, data: Data, standardize: bool, run: Run) -> FeatureSpace:
    """Resolve the kernel for these rows, and learn their scaling."""
    if standardize:
        _check_scaling(kernel, not isinstance(data.X, np.ndarray))
    scaling = Scaling.of(data.X, data.weights, run) if standardize else None
    kernel._check_training(data.X, run)
    return FeatureSpace(kernel._resolved(data.X.shape[1]), scaling)


def streamed_space(kernel: Kernel, stream: Stream, standardize: bool) -> FeatureSpace:
    """`make_space`, for a stream whose X has been measured if it is to be standardised."""
    if standardize:
        _check_scaling(kernel, stream.summary.sparse)
    scaling = stream.summary.scaling() if standardize else None
    return FeatureSpace(kernel._resolved(stream.source.n_features), scaling)


def fit_problem(
    space: FeatureSpace, problem: Problem, alpha: Input, settings: Settings, run: Run
) -> State:
    data = problem.data
    method = choose_method(space.kernel, data.n_active, data.X.shape[1], settings.n_centers)
    alphas = as_alphas(alpha, data.y.shape[1])
    with method.holding(space, data, run):
        return method.fit(space, problem, alphas, settings, run)


def extend(
    state: State, X: Input, y: Input, sample_weight: Input, settings: Settings, run: Run
) -> State:
    """The fit to the rows of `state` and then these, in the same space."""
    kernel = state.space.kernel
    kernel._require("partial_fit")
    settings = settings._replace(fit_intercept=state.fit_intercept, standardize=False)
    settings.check()
    data = with_more_rows(state.require_training(), state.layout, X, y, sample_weight)
    method = choose_method(kernel, data.n_active, state.layout.n_features, settings.n_centers)
    with method.holding(state.space, data, run):
        larger = method.extend(state, Problem(data, state.layout), settings, run)
    calibrated = replace(larger, calibration=state.calibration)
    calibrated.lasting.update(larger.lasting)
    return calibrated


def fit(
    X: Input,
    y: Input,
    sample_weight: Input,
    kernel: Kernel,
    alpha: Input,
    settings: Settings,
    run: Run,
) -> State:
    settings.check()
    if settings.n_centers is None:
        problem = read_problem(X, y, sample_weight, encode=settings.encode)
    else:  # the rows may be too many to copy
        kernel._require("n_centers")
        X, columns = read_columns(X, sample_weight, settings.encode)
        source = read_source(X, y, sample_weight)
        layout = Layout(source.n_features, source.y_is_1d, columns)
        alphas = as_alphas(alpha, source.n_targets)
        summary = Summary.of(source, settings.standardize, run)
        method = choose_method(kernel, summary.size, source.n_features, settings.n_centers)
        if isinstance(method, Nystrom):
            stream = Stream(source, summary)
            space = streamed_space(kernel._by_name(layout.labels), stream, settings.standardize)
            return method.fit_stream(space, stream, layout, alphas, settings, run)
        data = source.copy(np.inf) or draw_rows(source, summary, summary.size, run.rng(), run)
        problem = Problem(data, layout)
    kernel = kernel._by_name(problem.layout.labels)
    space = make_space(kernel, problem.data, settings.standardize, run)
    return fit_problem(space, problem, alpha, settings, run)
