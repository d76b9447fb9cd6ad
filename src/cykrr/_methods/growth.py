"""How a feature space takes in features that are new, or that begin to vary."""

from dataclasses import replace

import numpy as np

from cykrr._data.frames import Labels
from cykrr._data.problem import Problem
from cykrr._data.scaling import Scaling, column_moments, is_constant
from cykrr._data.validation import dense
from cykrr._methods.state import FeatureSpace, State
from cykrr._types import Array, Index
from cykrr.kernels import Kernel


def _deviation(values: Array) -> float:
    """As if half of the rows had left the first value, so that it is not tiny while few have."""
    moved = values[values != values[0]]
    halves = np.append(moved, np.full_like(moved, values[0]))
    return float(column_moments(halves[:, None], None)[1][0]) if len(moved) else 1


def _widened(part: Kernel, sources: Labels, width: int, fresh: Index, idle: Index) -> Kernel:
    """The part on the features from `width` on too, with its median scale for the `fresh` ones."""
    old = list(getattr(part, "columns", None) or range(width))
    features = [*old, *range(width, len(sources))]
    changes: dict[str, object] = {}
    if getattr(part, "columns", None):
        taken = {sources[j] for j in old}
        changes["columns"] = features = [j for j in features if sources[j] in taken]
    if isinstance(part._gamma, tuple):
        gamma = np.pad(part._gamma, (0, len(features) - len(old)))
        known = gamma[(gamma > 0) & ~np.isin(features, idle)]
        gamma[np.isin(features, fresh)] = np.median(known) if len(known) else 1 / len(features)
        changes["gamma"] = gamma
    return part._with(**changes) if changes else part


def grown_space(state: State, problem: Problem) -> FeatureSpace:
    """The space for a problem whose first rows, and first features, are those of `state`.

    Only a search's scales are revised: it could learn nothing of a feature that never varied.
    """
    (data, layout), space, width = problem, state.space, state.layout.n_features
    idle = fresh = np.zeros(0, np.intp)
    if state.searched:
        old = state.require_training()
        idle = np.flatnonzero(is_constant(old.X[old.active]))
        fresh = idle[~is_constant(data.X[:, idle][data.active])] if len(idle) else idle
    fresh = np.append(fresh, np.arange(width, layout.n_features))
    if not len(fresh):
        return space
    sources = layout.labels or tuple(range(width))
    kernel = space.kernel._mapped(lambda part: _widened(part, sources, width, fresh, idle))
    if space.scaling is None:
        return replace(space, kernel=kernel)
    added = (0, layout.n_features - width)
    mean, deviation = np.pad(space.scaling.mean, added), np.pad(space.scaling.deviation, added)
    deviation[fresh] = [_deviation(values) for values in dense(data.X[:, fresh][data.active]).T]
    return replace(space, kernel=kernel, scaling=Scaling(mean, deviation))
