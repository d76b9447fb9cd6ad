"""Learns the weights of a sum of kernels, and the scales that its parts leave open."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cykrr._methods.state import State
from cykrr._tuning.banded_errors import Sample
from cykrr._tuning.banded_shared import Part, SharedSearch
from cykrr._tuning.banded_steps import Levels
from cykrr._tuning.banded_targets import TargetSearch
from cykrr._tuning.candidates import Candidate
from cykrr._tuning.crossval import CrossValidation, PathResiduals
from cykrr._tuning.folds import Validation
from cykrr._tuning.options import SearchOptions
from cykrr._tuning.path import RidgePath
from cykrr._types import Array
from cykrr.kernels import PerTargetSum, Sum
from cykrr.kernels.catalog import as_kernel

FIRST_ROWS = 400  # on which the search ranges widely
FIRST_STEPS, LATER_STEPS = 30, 6
SHARED_SHARE, SHARED_ROWS = 0.2, (1000, 2500)  # of all rows, within these bounds
ROWS_PER_TARGET, TARGET_ROWS = 20, (2000, 4000)  # many targets repay more rows
SPARE_MATRICES = 8  # of a sample's size, beside two and a half for each weight and scale
TARGET_COPIES = 8  # of y, that the search and its scores hold at once
FEWEST_ROWS = 20  # of a sample


class Learned(NamedTuple):
    candidate: Candidate  # with its weights, scales and alphas
    is_whole: bool  # whether they were chosen on all the rows and folds
    held: Array | None = None  # then the (targets, rows) residuals, for weights per target


def _rows_within_memory(wanted: float, parts: list[Part], cv: CrossValidation) -> int:
    count = len(parts) + sum(len(part.gammas) for part in parts)
    size = 8 * (2.5 * count + SPARE_MATRICES) * (4 if isinstance(cv.plan, Validation) else 1)
    if cv.run.fits(2 * size * wanted**2):
        return int(wanted)
    return max(FEWEST_ROWS, int((cv.run.budget / 2 / size) ** 0.5))


def _nearest(alpha: Array, grid: Array | None) -> Array:
    if grid is None:
        return alpha
    gaps = np.abs((grid - alpha[..., None]) / (grid + alpha[..., None]))
    return np.asarray(grid[gaps.argmin(axis=-1)])


def _with_optimism(candidate: Candidate, parts: list[Part], sample: Sample) -> Candidate:
    """Akaike's allowance for choosing weights and scales on the rows that score them."""
    count = len(parts) + sum(len(part.gammas) for part in parts)
    return replace(candidate, optimism=1 + count / (sample.n_held + count))


def _search_shared(
    parts: list[Part], candidate: Candidate, cv: CrossValidation, wanted: float
) -> SharedSearch:
    """Widely on a few rows, and then with a few steps on those `wanted`."""
    size = _rows_within_memory(wanted, parts, cv)
    start = None
    if min(size, cv.data.n_active) > 1.5 * FIRST_ROWS:
        start = _search_shared(parts, candidate, cv, FIRST_ROWS).point
    search = SharedSearch(parts, Sample(cv, size, candidate.space.scaling), start)
    search.descend(FIRST_STEPS if start is None else LATER_STEPS)
    return search


def _shared_rows(cv: CrossValidation) -> float:
    return float(np.clip(SHARED_SHARE * cv.data.n_active, *SHARED_ROWS))


def _learn_shared(parts: list[Part], candidate: Candidate, cv: CrossValidation) -> Learned:
    search = _search_shared(parts, candidate, cv, _shared_rows(cv))
    weights, alpha = search.weights()
    kernels = search.point.kernels(parts)
    kernel = Sum(kernels, tuple(weights)) if len(kernels) > 1 else kernels[0]
    space = replace(candidate.space, kernel=kernel)
    found = replace(candidate, space=space, alphas=np.full(cv.data.y.shape[1], alpha))
    return Learned(_with_optimism(found, parts, search.sample), search.sample.is_whole)


def _learn_per_target(
    parts: list[Part], candidate: Candidate, cv: CrossValidation, grid: Array | None
) -> Learned:
    """The targets share the scales, and start from the weights that suit them all."""
    job = f"Learning weights for {cv.data.y.shape[1]:,} targets"
    cv.run.require(TARGET_COPIES * cv.data.y.nbytes, job, "fit fewer targets at a time")
    has_scales = any(len(part.gammas) for part in parts)
    wanted = _shared_rows(cv) if has_scales else FIRST_ROWS
    start = _search_shared(parts, candidate, cv, wanted).point
    kernels = start.kernels(parts)

    wanted = np.clip(ROWS_PER_TARGET * cv.data.y.shape[1], *TARGET_ROWS)
    sample = Sample(cv, _rows_within_memory(wanted, parts, cv), candidate.space.scaling)
    matrices = [sample.matrix(kernel) for kernel in kernels]
    levels = Levels.of(matrices)
    stack = np.stack([each.values for each in matrices])
    del matrices

    def allowed(wish: Array) -> Array:
        weights, alpha = levels.weights(wish)
        with np.errstate(divide="ignore", invalid="ignore"):  # at an alpha of 0
            return levels.from_multiples(
                np.fmax(weights * levels.traces / _nearest(alpha, grid), 0)
            )

    search = TargetSearch(sample, stack, levels, allowed)
    search.run(levels.from_multiples(start.signals * sample.size))
    weights, alphas = levels.weights(search.best)
    space = replace(candidate.space, kernel=PerTargetSum(kernels, weights.tolist()))
    found = replace(candidate, space=space, alphas=_nearest(alphas, grid))
    on_grid = np.allclose(_nearest(alphas, grid), alphas, atol=0)
    is_whole = sample.is_whole and search.is_solved and on_grid
    held = sample.in_callers_units(search.residuals) if is_whole else None
    return Learned(_with_optimism(found, parts, sample), is_whole, held)


def learn(candidate: Candidate, cv: CrossValidation, options: SearchOptions) -> Learned:
    parts = Part.all_of(as_kernel(candidate.given), candidate.space, cv)
    if not (options.alpha_per_target and len(parts) > 1 and cv.data.y.shape[1] > 1):
        return _learn_shared(parts, candidate, cv)
    if options.settings.n_centers is not None:
        raise ValueError(
            "alpha_per_target gives each target its own weights in the sum, which does not work "
            "with n_centers. Leave out one or the other."
        )
    return _learn_per_target(parts, candidate, cv, options.alphas)


def _held_by_groups(state: State, cv: CrossValidation) -> Array:
    """Each group of targets is scored as any other kernel is."""
    held = np.empty_like(cv.held[0])
    for alpha, targets in cv.run.track(list(state.groups()), "weights"):
        data = replace(cv.data, y=np.asfortranarray(cv.data.y[:, targets]))
        plan = cv.plan
        if isinstance(plan, Validation):
            plan = plan._replace(y=plan.y[:, targets])
        own = replace(cv, problem=cv.problem._replace(data=data), plan=plan)
        path = RidgePath(state.method.for_group(state, targets).space, own, 1)
        held[targets] = path.residuals(np.array([alpha])).held[0]
    return held


def fit_and_score(
    candidate: Candidate, held: Array | None, cv: CrossValidation
) -> tuple[State, PathResiduals]:
    """For weights per target. `held` holds the residuals, if they are known."""
    state = cv.fit(candidate.space, candidate.alphas)
    _, dual, used = state.require_expansion()
    trained = dual[used].T * state.alphas[:, None] / cv.data.active_weights
    held = _held_by_groups(state, cv) if held is None else held
    return state, PathResiduals(trained[None], held[None])
