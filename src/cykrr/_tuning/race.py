"""Distance kernels race on growing blocks of rows, each learning its scales as it goes.

After each round the slowest drop out: the successive halving of Jamieson and Talwalkar,
"Non-stochastic best arm identification and hyperparameter optimization" (2016).
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cykrr._data.validation import dense
from cykrr._runtime.run import Run
from cykrr._tuning.blocks import Block, Pool
from cykrr._tuning.candidates import Candidate
from cykrr._tuning.crossval import CrossValidation
from cykrr._tuning.descent import FIRST_ALPHA, Descent, Scales
from cykrr._tuning.scores import leaders
from cykrr._types import Array


class Round(NamedTuple):
    block_rows: int
    blocks: int
    steps: int  # at most
    survivors: int  # at most
    chance: float  # see `leaders`


FIRST_ROUND = Round(256, 2, 12, 3, 4)
SMALL_ROUND = Round(320, 1, 20, 3, 1.5)  # takes the first's place if it holds all the rows
LATER_ROUNDS = (Round(600, 2, 3, 2, 0.7), Round(1400, 6, 3, 2, 1.5))
LAST_STEPS = 3e9  # over the cube of the rows: the steps of a last round that is cheap
TIED_KERNELS = 2  # the best, which are tried with one scale too
NESTED_PARTS = 5
SLIGHT_OPTIMISM = 1.03  # below it, one Newton step for each fold is as good as nesting
MOST_DISTRUST = 1.15  # on small real tables, scales that overfit did this much worse than nested
MOST_POWER = 4  # of the one-step optimism: past it, one odd row has upset the nested folds
LEAST_ROWS = 8
ENTRY_BYTES = 8  # for each pair of rows in a block
WORK_BYTES = 24  # and more for the block in hand
VALUE_BYTES = 64  # for each row and feature
CURVATURE_BYTES = 80  # for each pair of features, twice over
MOST_FEATURES = 2000  # each step takes time in their cube


def _within_memory(round_: Round, features: int, run: Run) -> Round:
    """With fewer or smaller blocks, if they would take over half of the budget."""

    def size(rows: int, blocks: int) -> int:
        return rows * (rows * (blocks * ENTRY_BYTES + WORK_BYTES) + blocks * features * VALUE_BYTES)

    while round_.block_rows > LEAST_ROWS and not run.fits(2 * size(*round_[:2])):
        if round_.blocks > 2:
            round_ = round_._replace(blocks=round_.blocks - 1)
        else:
            round_ = round_._replace(block_rows=round_.block_rows * 4 // 5)
    return round_


def _units(candidate: Candidate, pool: Pool) -> Array:
    """The size of each of the pool's units, as the candidate's kernel sees it."""
    scaling = candidate.space.scaling
    if scaling is None:
        return pool.spreads
    deviations = dense(candidate.space.kernel._encoded(scaling.deviation[None]))[0]
    return np.asarray(pool.spreads / deviations[pool.features])


def _start(candidate: Candidate, relevance: Array, tied: bool) -> Scales:
    scales = Scales(candidate, relevance, math.log(FIRST_ALPHA), tied)
    logs = np.log(relevance)
    return replace(scales, log_weights=scales.power * (logs - logs.max()))


def _first_round(
    candidates: list[Candidate], pool: Pool, descent: Descent, steps: int, tied_too: bool
) -> list[Scales]:
    """Each kernel with a scale for each feature, and then the best kernels with one scale."""
    found: list[Scales] = []
    relevance = np.ones(len(pool.features))
    for candidate in candidates:
        if all(candidate.given is not each.candidate.given for each in found):  # in any scaling
            start = _start(candidate, relevance, tied=len(relevance) == 1)
            found.append(descent.improve(descent.scan(start), steps))
            relevance = found[0].relevance ** (1 / 2)
    best = sorted(found, key=lambda scales: scales.risk)[:TIED_KERNELS]
    for candidate in candidates if tied_too and len(relevance) > 1 else ():
        if candidate.is_open and any(candidate.given is each.candidate.given for each in best):
            start = _start(candidate, _units(candidate, pool), tied=True)
            found.append(descent.improve(descent.scan(start), steps))
    return found


def _nested(
    field: list[Scales], block: Block, intercept: bool, steps: int, run: Run
) -> list[Scales]:
    """The field, with the optimism of its many scales measured by nested cross-validation.

    The best is learned anew without each part of the folds, and then predicts that part.
    """
    best = min((each for each in field if not each.tied), key=lambda each: each.risk, default=None)
    sizes = np.diff(block.starts)
    if best is None or best.optimism < SLIGHT_OPTIMISM or len(sizes) < NESTED_PARTS:
        return field
    whole = Descent([block], intercept, run)
    start = _start(best.candidate, np.ones(block.X.shape[1]), tied=False)
    parts = run.rng().permutation(len(sizes)) % NESTED_PARTS
    squares = 0.0
    for part in range(NESTED_PARTS):
        descent = Descent([block.only(parts != part)], intercept, run)
        found = whole.objective(descent.improve(descent.scan(start), steps))
        if found is None:
            return field
        squares += found.row_squares[(parts == part).repeat(sizes)].sum()
    own = whole.objective(best)
    assert own is not None
    optimism = max(1, math.sqrt(squares / whole.n_rows) / own.error)
    factor = optimism / best.optimism
    distrusted = optimism * min(optimism**0.5, MOST_DISTRUST)
    ranking = min(distrusted, best.optimism**MOST_POWER) / best.optimism
    return [
        each
        if each.tied
        else replace(each, optimism=each.optimism * factor, risk=each.risk * ranking)
        for each in field
    ]


def _as_candidate(scales: Scales, pool: Pool, cv: CrossValidation) -> Candidate:
    candidate = scales.candidate
    gammas = np.zeros(pool.n_columns)
    relevance = scales.relevance / _units(candidate, pool)
    gammas[pool.features] = relevance**candidate.space.kernel._length_power
    return replace(
        candidate,
        space=candidate.at(float(gammas.max()) if scales.tied else gammas),
        alphas=np.full(cv.data.y.shape[1], scales.alpha * pool.weight),
        optimism=scales.optimism,
        expected_errors=scales.error * scales.optimism * pool.target_units,
    )


def race(candidates: list[Candidate], cv: CrossValidation, tied_too: bool) -> list[Candidate]:
    """The finalists with their scales and alphas, best first; none if nothing can be learned.

    The candidates' kernels take the same columns. `tied_too` also tries one scale for them all.
    """
    pool, run = Pool(cv, candidates[0].space.kernel), cv.run
    if len(pool) < LEAST_ROWS or not (pool.X.size and pool.y.size):
        return []
    if len(pool.features) > MOST_FEATURES:
        raise ValueError(
            f"per_feature takes at most {MOST_FEATURES:,} features, but X has "
            f"{len(pool.features):,}. Leave it out, or use fewer."
        )
    if not run.fits(CURVATURE_BYTES * len(pool.features) ** 2):
        return []
    first = SMALL_ROUND if len(pool) <= SMALL_ROUND.block_rows else FIRST_ROUND
    field: list[Scales] = []
    for round_ in run.track([first, *LATER_ROUNDS], "scales", ends_early=True):
        size, count, steps, survivors, chance = _within_memory(round_, len(pool.features), run)
        steps = max(steps, min(int(LAST_STEPS / len(pool) ** 3), 12) * (size >= len(pool)))
        blocks = pool.blocks(size, count, field[0].relevance if field else np.ones(pool.X.shape[1]))
        if not blocks:
            break
        descent = Descent(blocks, cv.settings.fit_intercept, run)
        with np.errstate(all="ignore"):  # a step too far has no finite loss, and is not taken
            if field:
                found = [descent.improve(scales, steps) for scales in field]
                best = min(found, key=lambda each: each.risk)
                if best.tied and len(pool.features) > 1:
                    found.append(descent.improve(replace(best, tied=False), steps))
            else:
                found = _first_round(candidates, pool, descent, steps, tied_too)
                if size >= len(pool):
                    found = _nested(found, blocks[0], cv.settings.fit_intercept, steps, run)
        ranks = leaders([each.risk for each in found], descent.n_rows, chance)
        field = [found[rank] for rank in ranks[:survivors]] or field
        if size >= len(pool) or not field:
            break
    return [_as_candidate(scales, pool, cv) for scales in field]
