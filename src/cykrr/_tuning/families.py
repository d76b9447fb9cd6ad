"""The caller's kernels and grids, and the natural size of gamma and alpha for given rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cykrr._data.problem import Stream
from cykrr._data.validation import as_floats, as_table
from cykrr._methods.choose import make_space, streamed_space
from cykrr._methods.state import FeatureSpace
from cykrr._tuning.trial import Trial
from cykrr._types import Array, Index, Input
from cykrr.kernels import Kernel
from cykrr.kernels.catalog import as_kernel

SAMPLE_ROWS = 100  # their 4,950 pairs give a median within a few percent


def read_grid(values: Input, name: str) -> Array | None:
    if values is None:
        return None
    grid = np.atleast_1d(as_floats(as_table(values, name), name))
    if grid.ndim > 1 or not grid.size or grid.min() < 0:
        raise ValueError(
            f"{name} must be a list of numbers that are at least 0, or None for an automatic "
            f"search, not {values!r}"
        )
    return grid


def _sample(trial: Trial) -> Index:
    """A few active rows, in no step with any period of theirs."""
    rows = np.arange(len(trial.data.y))[trial.data.active]
    return np.random.default_rng(0).choice(rows, min(len(rows), SAMPLE_ROWS), replace=False)


@dataclass(frozen=True, eq=False)
class Family:
    """One entry of `kernel`: a fixed kernel, or one whose gamma is open."""

    given: Any  # as the caller wrote it
    space: FeatureSpace
    is_open: bool

    def at(self, gamma: Input) -> FeatureSpace:
        kernel = self.space.kernel._with(gamma=gamma)
        return FeatureSpace(kernel, self.space.scaling)

    def natural_gamma(self, trial: Trial) -> float:
        """The gamma that scales the median distance or dot product of two rows to 1."""
        rows = self.space.encode(trial.rows(_sample(trial)))
        return self.space.kernel._natural_gamma(rows, trial.run)


def natural_alpha(space: FeatureSpace, trial: Trial) -> float:
    """The alpha whose ridge is as large as a typical kernel value."""
    index = _sample(trial)
    value = space.kernel._typical_value(space.encode(trial.rows(index)), index, trial.run)
    return float(np.median(trial.trained[1])) * value


def _is_open(given: object, kernel: Kernel, has_grid: bool) -> bool:
    is_default = has_grid and kernel._gamma == kernel._default_gamma
    return kernel._has_gamma and (isinstance(given, str) or kernel._gamma is None or is_default)


def _spaces(kernels: list[Kernel], trial: Trial) -> list[FeatureSpace]:
    data, standardize, run = trial.data, trial.options.standardize, trial.run
    if not trial.is_approximate:
        spaces = [make_space(kernel, data, standardize, run) for kernel in kernels]
        for space in spaces:
            space.encode(data.X)  # rows that a kernel refuses are an error, not a bad score
        return spaces
    stream = Stream.of(data, run, measure_X=standardize)
    return [streamed_space(kernel, stream, standardize) for kernel in kernels]


def read_families(
    kernels: Any, has_grid: bool, n_centers: int | None, trial: Trial
) -> list[Family]:
    entries = list(kernels) if isinstance(kernels, list | tuple) else [kernels]
    parsed = [as_kernel(given) for given in entries]
    for kernel in parsed if n_centers else ():
        kernel._require("n_centers")
    families = [
        Family(given, space, _is_open(given, kernel, has_grid))
        for given, kernel, space in zip(entries, parsed, _spaces(parsed, trial), strict=True)
    ]
    names = {family.space.kernel.name for family in families}
    if not names:
        raise ValueError("kernel is an empty list. Name at least one, such as 'rbf'.")
    if "precomputed" in names and len(names) > 1:
        raise ValueError("'precomputed' cannot be listed with other kernels: they need features")
    if has_grid and not any(family.is_open for family in families):
        raise ValueError(
            f"kernel={kernels!r} would ignore gammas: it has no gamma, or a gamma of its own. "
            "Leave out one or the other."
        )
    return families
