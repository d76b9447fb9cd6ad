"""From the weights that suit all the targets, to those of each, and to their scores."""

from dataclasses import replace

import numpy as np

from cykrr._methods.state import State
from cykrr._tuning.banded.errors import Sample
from cykrr._tuning.banded.steps import SignalLevels
from cykrr._tuning.banded.targets import TargetSearch
from cykrr._tuning.candidates import Candidate
from cykrr._tuning.crossval import CrossValidation, PathResiduals
from cykrr._tuning.folds import Validation
from cykrr._tuning.scoring.path import RidgePath
from cykrr._tuning.scoring.scores import Scoreboard
from cykrr._types import Array
from cykrr.kernels import PerTargetSum

ROWS_PER_TARGET, TARGET_ROWS = 20, (2000, 4000)  # many targets repay more rows
SPARE_MATRICES = 8  # of a sample's size, beside two and a half for each part
TARGET_COPIES = 8  # of y, that the search and its scores hold at once
FEWEST_ROWS = 20  # of a sample


def _rows_within_memory(wanted: float, count: int, cv: CrossValidation) -> int:
    size = 8 * (2.5 * count + SPARE_MATRICES) * (4 if isinstance(cv.plan, Validation) else 1)
    if cv.run.fits(2 * size * wanted**2):
        return int(wanted)
    return max(FEWEST_ROWS, int((cv.run.budget / 2 / size) ** 0.5))


def _nearest(alpha: Array, grid: Array | None) -> Array:
    if grid is None:
        return alpha
    gaps = np.abs((grid - alpha[..., None]) / (grid + alpha[..., None]))
    return np.asarray(grid[gaps.argmin(axis=-1)])


def _learn(
    candidate: Candidate, cv: CrossValidation, grid: Array | None
) -> tuple[Candidate, Array | None]:
    """The candidate with weights for each target, and its held-out residuals if they are known."""
    job = f"Learning weights for {cv.data.y.shape[1]:,} targets"
    cv.run.require(TARGET_COPIES * cv.data.y.nbytes, job, "fit fewer targets at a time")
    shared = candidate.space.kernel._as_sum()
    kernels = shared.parts
    wanted = np.clip(ROWS_PER_TARGET * cv.data.y.shape[1], *TARGET_ROWS)
    sample = Sample(cv, _rows_within_memory(wanted, len(kernels), cv), candidate.space)
    matrices = [sample.matrix(kernel) for kernel in kernels]
    levels = SignalLevels.of(matrices)
    stack = np.stack([each.values for each in matrices])
    del matrices

    def allowed(wish: Array) -> Array:
        weights, alpha = levels.weights(wish)
        with np.errstate(divide="ignore", invalid="ignore"):  # at an alpha of 0
            return levels.from_multiples(
                np.fmax(weights * levels.traces / _nearest(alpha, grid), 0)
            )

    search = TargetSearch(sample, stack, levels, allowed)
    alpha = 1 if candidate.alphas is None else candidate.alphas[0]
    search.run(levels.from_multiples(levels.traces * shared.weights / alpha))
    weights, alphas = levels.weights(search.best)
    space = replace(candidate.space, kernel=PerTargetSum(kernels, weights.tolist()))
    optimism = candidate.optimism * (1 + len(kernels) / (sample.n_held + len(kernels)))  # Akaike's
    found = replace(candidate, space=space, alphas=_nearest(alphas, grid), optimism=optimism)
    on_grid = np.allclose(_nearest(alphas, grid), alphas, atol=0)
    is_whole = sample.is_whole and search.is_solved and on_grid
    return found, sample.in_callers_units(search.residuals) if is_whole else None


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


def score(candidate: Candidate, cv: CrossValidation, grid: Array | None, board: Scoreboard) -> None:
    """From a sum with the weights that suit all the targets together. They share its scales."""
    scored = board.cv.with_power(candidate.power)
    found, held = _learn(candidate, cv.with_power(candidate.power), grid)
    state = scored.fit(found.space, found.alphas)
    _, dual, used = state.require_expansion()
    trained = dual[used].T * state.alphas[:, None] / cv.data.active_weights
    if held is None or board.cv.plan is not cv.plan:
        held = _held_by_groups(state, scored)
    board.record(found, state, PathResiduals(trained[None], held[None]))
