"""From the caller's arguments to a fitted state. The method is chosen here, and nowhere else."""

from dataclasses import replace
from functools import partial

import numpy as np

from cykrr._data.gradients import with_gradients
from cykrr._data.problem import (
    Layout,
    Problem,
    Stream,
    joined,
    read_columns,
    read_more,
    read_problem,
    read_source,
    target_labels,
)
from cykrr._data.scaling import Scaling
from cykrr._data.source import Chunk, Source
from cykrr._data.summary import Summary, draw_rows
from cykrr._data.targets import Outliers, Treatment, find_outliers
from cykrr._data.validation import Data, as_alphas
from cykrr._data.warp import Warp
from cykrr._methods.banded import Banded
from cykrr._methods.dual import Dual
from cykrr._methods.gradients import GradientDual
from cykrr._methods.growth import grown_space
from cykrr._methods.linear import TallLinear, WideLinear
from cykrr._methods.neighbours.method import Neighbours
from cykrr._methods.nystrom.method import Nystrom
from cykrr._methods.small import PLAIN, fit_small
from cykrr._methods.state import FeatureSpace, Method, Settings, State
from cykrr._runtime.run import Run
from cykrr._types import Input
from cykrr.kernels import Kernel


def choose_method(
    kernel: Kernel,
    n_rows: int,
    n_features: int,
    n_centers: int | None,
    n_neighbors: int | None = None,
) -> Method:
    """For this many rows of positive weight."""
    if n_neighbors is not None:
        kernel._require("n_neighbors")
        is_exact = max(n_neighbors, n_centers or 0) >= n_rows
        return Dual() if is_exact else Neighbours(n_neighbors=n_neighbors, n_centers=n_centers)
    if n_centers is not None:
        kernel._require("n_centers")
        if n_centers < n_rows:  # if every row were a centre, the model would be the exact one
            return Nystrom(n_centers)
    if kernel._is_linear:
        return TallLinear() if n_features < n_rows else WideLinear()
    return Banded() if kernel._is_per_target else Dual()


def method_for(space: FeatureSpace, data: Data, settings: Settings) -> Method:
    if data.gradients:
        return GradientDual.of(space, settings)
    return choose_method(space.kernel, data.n_active, data.X.shape[1], *settings.counts)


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


def with_warp(space: FeatureSpace, warp: Warp | None, width: int, sparse: bool) -> FeatureSpace:
    if warp is None:
        return space
    if reason := "X is sparse" if sparse else space.kernel._refusal("standardize"):
        raise ValueError(f"warp does not work here: {reason}.")
    try:
        warp(np.zeros((1, width)))
    except IndexError:
        raise ValueError(f"{warp!r} does not suit the {width} features of X") from None
    return replace(space, warp=warp)


def fit_problem(
    space: FeatureSpace, problem: Problem, alpha: Input, settings: Settings, run: Run
) -> State:
    data = problem.data
    method = method_for(space, data, settings)
    alphas = as_alphas(alpha, data.y.shape[1])
    with method.holding(space, data, run):
        return method.fit(space, problem, alphas, settings, run)


def extend(
    state: State, X: Input, y: Input, sample_weight: Input, settings: Settings, run: Run
) -> State:
    """The fit to the rows of `state` and then these, with the same kernel, alpha and scaling."""
    state.space.kernel._require("partial_fit")
    settings = settings._replace(fit_intercept=state.fit_intercept, standardize=False)
    settings.check()
    old = state.require_training()
    if old.gradients:
        raise ValueError("partial_fit does not work with gradients. Call fit on all the rows.")
    more, layout = read_more(state.layout, X, y, sample_weight)
    outliers = find_outliers(settings.outliers, more.y, len(old.y))
    data = joined(old, Treatment(state.transform, outliers).of(more, len(old.y)))
    problem = Problem(data, layout)
    space = grown_space(state, problem)
    method = choose_method(space.kernel, data.n_active, layout.n_features, *settings.counts)
    with method.holding(space, data, run):
        start = state if space is state.space else replace(state, space=space)
        larger = method.extend(start, problem, settings, run)
    # A linear model's calibration sums up its rows in the old space.
    is_stale = larger.n_rows >= state.calibrated_until or (
        space.kernel._is_linear and space is not state.space
    )
    grown = replace(
        larger,
        transform=state.transform,
        outliers=state.outliers + outliers,
        searched=state.searched,
        centred=state.centred,
        calibration=None if is_stale else state.calibration,
        calibrated_until=state.calibrated_until,
    )
    grown.lasting.update(larger.lasting)
    return grown


def _outliers_in(outliers: Outliers, chunk: Chunk, run: Run) -> tuple[int, ...]:
    return find_outliers(outliers, chunk.y, chunk.first_row)


def _fit_whole(
    problem: Problem, kernel: Kernel, alpha: Input, settings: Settings, run: Run
) -> State:
    data, layout = problem
    space = make_space(kernel._by_name(layout.labels), data, settings.standardize, run)
    space = with_warp(space, settings.warp, layout.n_features, not isinstance(data.X, np.ndarray))
    return fit_problem(space, problem, alpha, settings, run)


def _fit_source(
    source: Source, layout: Layout, kernel: Kernel, alpha: Input, settings: Settings, run: Run
) -> State:
    alphas = as_alphas(alpha, source.n_targets)
    summary = Summary.of(source, settings.standardize, run)
    method = choose_method(kernel, summary.size, source.n_features, settings.n_centers)
    if not isinstance(method, Nystrom):
        data = source.copy(np.inf) or draw_rows(source, summary, summary.size, run.rng(), run)
        return _fit_whole(Problem(data, layout), kernel, alpha, settings, run)
    stream = Stream(source, summary)
    space = streamed_space(kernel._by_name(layout.labels), stream, settings.standardize)
    space = with_warp(space, settings.warp, layout.n_features, summary.sparse)
    return method.fit_stream(space, stream, layout, alphas, settings, run)


def fit(
    X: Input,
    y: Input,
    sample_weight: Input,
    kernel: Kernel,
    alpha: Input,
    settings: Settings,
    run: Run,
    gradients: Input = None,
    directions: Input = None,
) -> State:
    has_gradients = gradients is not None or directions is not None
    is_plain = sample_weight is None and not has_gradients and settings == PLAIN
    if is_plain and (state := fit_small(X, y, kernel, alpha, run)):
        return state
    settings.check()
    transform, listed = settings.target_transform, settings.outliers
    if settings.n_centers is None or settings.n_neighbors or has_gradients:
        data, layout = read_problem(X, y, sample_weight, encode=settings.encode)
        outliers = find_outliers(listed, data.y) if listed else ()
        problem = Problem(Treatment(transform, outliers).of(data), layout)
        problem = with_gradients(problem, gradients, directions)
        state = _fit_whole(problem, kernel, alpha, settings, run)
    else:  # the rows may be too many to copy
        kernel._require("n_centers")
        X, columns = read_columns(X, sample_weight, settings.encode)
        source = read_source(X, y, sample_weight)
        outliers = source.sum(partial(_outliers_in, listed), run) if listed else ()
        source.treatment = Treatment(transform, outliers)
        layout = Layout(source.n_features, source.y_is_1d, columns, target_labels(y))
        state = _fit_source(source, layout, kernel, alpha, settings, run)
    return (
        replace(state, transform=transform, outliers=outliers) if transform or outliers else state
    )
