"""The kernels that compete, each in each scaling, and what they leave open."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any, Literal, Self

import numpy as np

from cykrr._data.power import Power
from cykrr._data.problem import Problem, Stream
from cykrr._data.validation import Data, as_rows
from cykrr._methods.choose import make_space, streamed_space, with_warp
from cykrr._methods.state import FeatureSpace, Settings
from cykrr._runtime.run import Run
from cykrr._tuning.crossval import CrossValidation
from cykrr._tuning.options import SearchOptions
from cykrr._types import Array
from cykrr.kernels import RBF, Kernel, Laplacian, Matern, Tanimoto
from cykrr.kernels.catalog import as_kernel
from cykrr.kernels.interface import Scale

# What "auto" tries. The smoother a sum, the worse it fares on unusual rows, so it must win by this
# much, in the logarithm of its error times the root of the rows.
SUMS = {
    Matern(1.5) + Laplacian(): 0,
    Matern(0.5) + Laplacian(): 0,
    RBF() + Laplacian(): 0.7,
    RBF() + Matern(2.5): 1.4,
}
WITH_GRADIENTS = (RBF(), Matern(2.5))
FINGERPRINT_BITS, FINGERPRINT_DENSITY = 128, 0.3  # at least, and at most
FINGERPRINT_LEAD = 3  # as for the sums: on such rows it is the safer kernel, and far the quicker
UNSCALED_MARGIN = 0.5  # likewise, so that the units of X count only where they clearly help
LINE_ROWS = 8  # about so few cannot show that a function is a straight line
FEW_FEATURES = 20  # whose scales are learned so surely that their units have nothing to add
MOST_FEATURES = 2000  # that get a scale each: a step takes time in their cube
CURVATURE_BYTES = 160  # for each pair of them


def innermost(kernel: Kernel) -> list[Kernel]:
    """The parts that have no parts, from left to right."""
    found: list[Kernel] = []
    kernel._mapped(lambda part: found.append(part) or part)  # type: ignore[func-returns-value]
    return found


@dataclass(frozen=True, eq=False)
class Candidate:
    """A kernel and a scaling, with the best parameters that are known for them so far."""

    given: Any  # the entry of `kernel`, as the caller wrote it
    opened: tuple[bool, ...]  # for each innermost part, whether its scale is searched
    per_feature: bool  # whether those that can learn a scale for each feature
    is_auto: bool
    handicap: float  # multiplies its error when it is ranked
    power: Power | None  # of the targets
    settings: Settings
    space: FeatureSpace
    unsettled: Literal["scale", "alpha"] | None = "scale"  # which exact scores should still adjust
    alphas: Array | None = None  # (targets,)
    optimism: float = 1.0  # its error on new rows, over that on the rows that set its parameters

    @property
    def is_open(self) -> bool:
        """Whether it has one gamma, which `gammas` would set."""
        return self.opened == (True,) and self.space.kernel._has_gamma

    @property
    def is_sum(self) -> bool:
        return len(self.opened) > 1 and len(self.space.kernel._as_sum().parts) > 1

    @property
    def is_straight(self) -> bool:
        is_bent = self.power is not None and np.min(self.power.exponent) < 1
        return self.space.kernel._is_linear and not is_bent

    @property
    def gamma(self) -> Scale | None:
        """As it is reported: that of the first part of an automatic sum."""
        kernel = self.space.kernel
        gamma = (innermost(kernel)[0] if self.is_auto else kernel)._gamma
        has_one = isinstance(gamma, tuple) and any(self.opened) and not self.per_feature
        return float(np.max(gamma or 0)) if has_one else gamma  # constant columns have 0

    def has_bands(self, options: SearchOptions) -> bool:
        """Whether each target is to get its own weights in a sum."""
        return options.alpha_per_target and self.is_sum and not self.is_auto

    def suited(self, cv: CrossValidation) -> CrossValidation:
        return cv if cv.settings is self.settings else replace(cv, settings=self.settings)

    def with_kernel(self, kernel: Kernel) -> Self:
        return replace(self, space=replace(self.space, kernel=kernel))

    def sharpened(self, factor: float) -> Self:
        """With each open length divided by this."""
        opened = iter(self.opened)

        def change(part: Kernel) -> Kernel:
            if not next(opened):
                return part
            return part._with(gamma=(np.array(part._gamma) * factor**part._length_power).tolist())

        return self.with_kernel(self.space.kernel._mapped(change))


def _opened(given: object, kernel: Kernel, options: SearchOptions) -> tuple[bool, ...]:
    is_default = options.gammas is not None and kernel._gamma == kernel._default_gamma
    if kernel._has_gamma and (isinstance(given, str) or is_default):
        return (True,)
    return tuple(part._has_gamma and part._gamma is None for part in innermost(kernel))


def _scalings(kernel: Kernel, opened: tuple[bool, ...], is_learned: bool, X: Any) -> list[bool]:
    """The values of `standardize` to try, the preferred one first."""
    needs = ["standardize"] if isinstance(X, np.ndarray) else ["standardize", "standardize_sparse"]
    closed = [part for part, each in zip(innermost(kernel), opened, strict=True) if not each]
    has_units = any(part._has_gamma or not part._is_built_in for part in closed)
    if has_units or any(map(kernel._refusal, needs)):
        return [False]
    if closed and len(opened) > 1:  # an intercept makes up for centring a term, but not a factor
        return [True, False] if len(opened) > len(kernel._as_sum().parts) else [True]
    if closed and not kernel._is_linear:
        return [False]
    return [True] if X.shape[1] <= (FEW_FEATURES if is_learned else 1) else [True, False]


def _spaces(
    pairs: list[tuple[Kernel, bool]], data: Data, options: SearchOptions, run: Run
) -> list[FeatureSpace]:
    """For each kernel, and whether it is standardised."""
    n_centers, warp = options.settings.n_centers, options.settings.warp
    if n_centers is not None and n_centers < data.n_active:
        stream = Stream.of(data, run, measure_X=any(scaled for _, scaled in pairs))
        spaces = [streamed_space(kernel, stream, scaled) for kernel, scaled in pairs]
    else:
        spaces = [make_space(kernel, data, scaled, run) for kernel, scaled in pairs]
        for space in spaces:
            space.kernel._encoded(data.X)  # rows that a kernel refuses are an error, not a score
    is_sparse = hasattr(data.X, "nnz")
    return [with_warp(space, warp, data.X.shape[1], is_sparse) for space in spaces]


def _takes_scales(kernel: Kernel) -> bool:
    return not all(part._refusal("per_feature") for part in innermost(kernel))


def _check(kernels: list[Kernel], options: SearchOptions, n_features: int, n_targets: int) -> None:
    for kernel in kernels:
        for name in compress(("n_centers", "n_neighbors"), options.settings.counts):
            kernel._require(name)
    names = {kernel.name for kernel in kernels}
    if "precomputed" in names and (len(names) > 1 or options.learns):
        other = "other kernels" if len(names) > 1 else f"{min(options.learns)}=True"
        raise ValueError(f"'precomputed' cannot be listed with {other}: they need features")
    if options.per_feature and not any(map(_takes_scales, kernels)):
        kernels[0]._require("per_feature")
    has_bands = options.alpha_per_target and n_targets > 1 and options.kernels
    if has_bands and options.settings.n_centers and "sum" in names:
        raise ValueError(
            "alpha_per_target gives each target its own weights in the sum, which does not work "
            "with n_centers. Leave out one or the other."
        )
    if options.per_feature and n_features > MOST_FEATURES:
        raise ValueError(
            f"per_feature takes at most {MOST_FEATURES:,} features, but X has {n_features:,}. "
            "Leave it out, or use fewer."
        )


def _are_fingerprints(X: Any) -> bool:
    """Whether some of the rows are many counts, of which most are 0."""
    some = as_rows(X[:: 1 + X.shape[0] // FINGERPRINT_BITS], "X")
    values = some[some != 0] if isinstance(some, np.ndarray) else some.data
    is_sparse = 0 < len(values) <= FINGERPRINT_DENSITY * math.prod(some.shape)
    return X.shape[1] >= FINGERPRINT_BITS and is_sparse and bool(np.all(values == abs(values) // 1))


def _entries(options: SearchOptions, data: Data) -> list[tuple[Any, float]]:
    """Each kernel as it is given, and the logarithm of its handicap."""
    n, (centres, neighbours) = data.n_active, options.settings.counts
    if options.kernels or data.gradients:
        return [(each, 0) for each in options.kernels or WITH_GRADIENTS]
    entries: list[tuple[Any, float]] = [(each, lead / math.sqrt(n)) for each, lead in SUMS.items()]
    if not neighbours and _are_fingerprints(data.X):
        entries.insert(0, (Tanimoto(), -FINGERPRINT_LEAD / math.sqrt(n)))
    return entries if centres or neighbours else [*entries, ("linear", (LINE_ROWS / n) ** 2)]


def read_candidates(options: SearchOptions, problem: Problem, run: Run) -> list[Candidate]:
    data, d = problem.data, problem.data.X.shape[1]
    entries = _entries(options, data)
    kernels = [as_kernel(given)._by_name(problem.layout.labels) for given, _ in entries]
    _check(kernels, options, d, data.y.shape[1])
    has_room = d <= MOST_FEATURES and run.fits(CURVATURE_BYTES * d**2)
    pairs, makers = [], []
    for (given, margin), kernel in zip(entries, kernels, strict=True):
        opened = _opened(given, kernel, options)
        is_learned = has_room and options.per_feature is not False
        scalings = [options.standardize]
        if options.standardize is None:
            scalings = [*_scalings(kernel, opened, is_learned, data.X)]
        if given in list(SUMS)[1:] and not options.kernels:  # one sum speaks for the units of X
            scalings = scalings[:1]
        for place, scaled in enumerate(scalings):
            # Scales for each feature would forget the units of X, which an unscaled rival keeps.
            per_feature = is_learned and any(opened) and _takes_scales(kernel) and not place
            handicap = math.exp(margin + place * UNSCALED_MARGIN / math.sqrt(data.n_active))
            pairs.append((kernel, bool(scaled)))
            makers.append(
                partial(Candidate, given, opened, per_feature, not options.kernels, handicap)
            )
    spaces = zip(makers, _spaces(pairs, data, options, run), strict=True)
    settings = options.settings
    if (settings.n_centers or 0) >= data.n_active:  # which is the exact fit
        settings = settings._replace(n_centers=None)
    candidates = [make(settings.target_transform, settings, space) for make, space in spaces]
    if options.gammas is not None and not any(each.is_open for each in candidates):
        shown = options.kernels if len(kernels) > 1 else entries[0][0]
        raise ValueError(
            f"kernel={shown!r} would ignore gammas: it has no gamma, or a gamma of its own. "
            "Leave out one or the other."
        )
    return candidates
