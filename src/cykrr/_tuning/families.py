"""The caller's kernels and grids, and the natural size of gamma and alpha for given rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cykrr._data.validation import as_floats, as_table, dense
from cykrr._methods import nystrom, refusals
from cykrr._methods.choose import make_space
from cykrr._methods.state import Space
from cykrr._operators.basis import compiled_basis, finite
from cykrr._runtime.simd import core
from cykrr._tuning.trial import Trial
from cykrr._types import Array, Index, Input
from cykrr.kernels import DistanceKernel, Kernel, Matern, Precomputed, as_kernel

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
    space: Space
    is_open: bool

    def at(self, gamma: Input) -> Space:
        kernel = replace(self.space.kernel, gamma=gamma)  # type: ignore[call-arg]
        return Space(kernel, self.space.scaling)

    def natural_gamma(self, trial: Trial) -> float:
        """The gamma that scales the median distance or dot product of two rows to 1."""
        rows = self.space.encode(trial.rows(_sample(trial)))
        plain = core.Formula(self.space.kernel._formula().term, core.Profile.POWER, 1, None)
        sums = np.abs(finite(compiled_basis(plain, rows).square(trial.run)))
        median = float(np.median(sums[sums > 0])) if sums.any() else 1.0
        return float(median ** (-0.5 if isinstance(self.space.kernel, Matern) else -1))


def natural_alpha(space: Space, trial: Trial) -> float:
    """The alpha whose ridge is as large as a typical kernel value."""
    weight, kernel = float(np.median(trial.trained[1])), space.kernel
    if isinstance(kernel, DistanceKernel):
        return weight
    index = _sample(trial)
    rows = space.encode(trial.rows(index))
    is_stored = isinstance(kernel, Precomputed)
    K = np.abs(dense(rows[:, index]) if is_stored else kernel._basis(rows).square(trial.run))
    size = float(max(K.diagonal().mean(), K.mean()))
    return weight * (size if 0 < size < np.inf else 1)


def _is_open(given: object, kernel: Kernel, has_grid: bool) -> bool:
    if "gamma" not in kernel._parameters():
        return False
    gamma, default = vars(kernel)["gamma"], vars(type(kernel)())["gamma"]
    return isinstance(given, str) or gamma is None or (has_grid and gamma == default)


def _spaces(kernels: list[Kernel], trial: Trial) -> list[Space]:
    data, standardize, run = trial.data, trial.options.standardize, trial.run
    if not trial.is_approximate:
        spaces = [make_space(kernel, data, standardize, run) for kernel in kernels]
        for space in spaces:
            space.encode(data.X)  # rows that a kernel refuses are an error, not a bad score
        return spaces
    survey = nystrom.Survey.of(nystrom.read_source(data.X, data.y, data.weights), standardize, run)
    return [
        Space(kernel._resolved(data.X.shape[1]), survey.scaling(kernel) if standardize else None)
        for kernel in kernels
    ]


def read_families(
    kernels: Any, has_grid: bool, n_centers: int | None, trial: Trial
) -> list[Family]:
    entries = list(kernels) if isinstance(kernels, list | tuple) else [kernels]
    parsed = [as_kernel(given) for given in entries]
    for kernel in parsed if n_centers else ():
        refusals.check("n_centers", kernel)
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
