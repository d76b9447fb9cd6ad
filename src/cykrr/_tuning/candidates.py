"""Each of the caller's kernels in each scaling, and the natural size of its gamma and alpha."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cykrr._data.problem import Problem, Stream
from cykrr._data.validation import Data
from cykrr._methods.choose import make_space, streamed_space
from cykrr._methods.state import FeatureSpace
from cykrr._operators.basis import row_bytes
from cykrr._runtime.run import Run
from cykrr._tuning import composites
from cykrr._tuning.crossval import CrossValidation
from cykrr._tuning.options import SearchOptions
from cykrr._types import Array, Index, Input
from cykrr.kernels import Kernel
from cykrr.kernels.catalog import as_kernel

SAMPLE_ROWS = 100  # their 4,950 pairs give a median within a few percent
LEAST_SAMPLE = 6
SAMPLE_COPIES = 8  # selected, scaled and packed, in half of the budget
FEW_FEATURES = 20  # whose scales are learned so surely that their units have nothing to add
MOST_FEATURES = 500  # that get a scale each, unless the caller insists
UNSCALED_HANDICAP = 1.02  # so that the units of X count only where they clearly help


@dataclass(frozen=True, eq=False)
class Candidate:
    """A kernel and a scaling, with the best gamma and alphas that are known for them so far."""

    given: Any  # the entry of `kernel`, as the caller wrote it
    space: FeatureSpace
    is_open: bool  # whether gamma is to be searched
    per_feature: bool = False  # whether it may learn a scale for each feature
    handicap: float = 1.0  # multiplies its error when it is ranked
    alphas: Array | None = None  # (targets,)
    optimism: float = 1.0  # its error on new rows, over that on the rows that set its scales
    expected_errors: Array | float = np.inf  # for each target, of the fit that set them

    def optimism_at(self, errors: Array) -> float:
        """For a fit with these held-out errors. Scales add no more than their own fit's error."""
        with np.errstate(all="ignore"):
            return float(np.fmin(self.optimism, 1 + np.fmax.reduce(self.expected_errors / errors)))

    def at(self, gamma: Input) -> FeatureSpace:
        return FeatureSpace(self.space.kernel._with(gamma=gamma), self.space.scaling)

    def natural_gamma(self, cv: CrossValidation) -> float:
        """The gamma that scales the median distance or dot product of two rows to 1."""
        rows = self.space.encode(cv.rows(sample_rows(cv, SAMPLE_ROWS)))
        return self.space.kernel._natural_gamma(rows, cv.run)


def sample_rows(cv: CrossValidation, count: int) -> Index:
    """Some active rows, in no step with any period of theirs; fewer if they are too wide."""
    while count > LEAST_SAMPLE and not cv.run.fits(SAMPLE_COPIES * count * row_bytes(cv.data.X)):
        count //= 2
    rows = np.arange(len(cv.data.y))[cv.data.active]
    return np.random.default_rng(0).choice(rows, min(len(rows), count), replace=False)


def natural_alpha(space: FeatureSpace, cv: CrossValidation) -> float:
    """The alpha whose ridge is as large as a typical kernel value."""
    index = sample_rows(cv, SAMPLE_ROWS)
    value = space.kernel._typical_value(space.encode(cv.rows(index)), index, cv.run)
    return float(np.median(cv.trained[1])) * value


def _is_open(given: object, kernel: Kernel, options: SearchOptions) -> bool:
    is_default = options.gammas is not None and kernel._gamma == kernel._default_gamma
    return kernel._has_gamma and (isinstance(given, str) or kernel._gamma is None or is_default)


def _scalings(kernel: Kernel, is_open: bool, options: SearchOptions, X: Any) -> tuple[bool, ...]:
    """The values of `standardize` to try, the preferred one first."""
    if options.standardize is not None:
        return (options.standardize,)
    is_dense = isinstance(X, np.ndarray)
    needs = ["standardize"] if is_dense else ["standardize", "standardize_sparse"]
    if any(map(kernel._refusal, needs)):
        return (False,)
    if not (is_open or kernel._is_linear):
        return composites.scalings(kernel)
    learns = options.per_feature is not False and X.shape[1] <= FEW_FEATURES
    return (True,) if learns or X.shape[1] == 1 else (True, False)


def _spaces(
    pairs: list[tuple[Kernel, bool]], data: Data, n_centers: int | None, run: Run
) -> list[FeatureSpace]:
    """For each kernel, and whether it is standardised."""
    if n_centers is not None and n_centers < data.n_active:
        stream = Stream.of(data, run, measure_X=any(scaled for _, scaled in pairs))
        return [streamed_space(kernel, stream, scaled) for kernel, scaled in pairs]
    spaces = [make_space(kernel, data, scaled, run) for kernel, scaled in pairs]
    for space in spaces:
        space.kernel._encoded(data.X)  # rows that a kernel refuses are an error, not a score
    return spaces


def _check(kernels: list[Kernel], options: SearchOptions) -> None:
    for kernel in kernels if options.settings.n_centers else ():
        kernel._require("n_centers")
    names = {kernel.name for kernel in kernels}
    if "precomputed" in names and len(names) > 1:
        raise ValueError("'precomputed' cannot be listed with other kernels: they need features")
    if options.per_feature and all(kernel._refusal("per_feature") for kernel in kernels):
        kernels[0]._require("per_feature")


def read_candidates(options: SearchOptions, problem: Problem, run: Run) -> list[Candidate]:
    data, X = problem.data, problem.data.X
    kernels = [as_kernel(given)._by_name(problem.layout.labels) for given in options.kernels]
    _check(kernels, options)
    pairs, entries = [], []
    for given, kernel, own in zip(options.kernels, kernels, options.handicaps, strict=True):
        is_open = _is_open(given, kernel, options)
        per_feature = options.per_feature
        if per_feature is None:
            per_feature = is_open and X.shape[1] <= MOST_FEATURES
        per_feature = per_feature and not kernel._refusal("per_feature")
        for place, scaled in enumerate(_scalings(kernel, is_open, options, X)):
            pairs.append((kernel, scaled))
            handicap = own * UNSCALED_HANDICAP**place
            entries.append(
                partial(
                    Candidate, given, is_open=is_open, per_feature=per_feature, handicap=handicap
                )
            )
    spaces = zip(entries, _spaces(pairs, data, options.settings.n_centers, run), strict=True)
    candidates = [entry(space=space) for entry, space in spaces]
    if options.gammas is not None and not any(each.is_open for each in candidates):
        shown = options.kernels if len(kernels) > 1 else options.kernels[0]
        raise ValueError(
            f"kernel={shown!r} would ignore gammas: it has no gamma, or a gamma of its own. "
            "Leave out one or the other."
        )
    return candidates
