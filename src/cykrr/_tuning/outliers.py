"""Finds targets that are wrong, and not merely large: no model of the other rows comes near them.

Residuals are held out, and taken after the power that suits the bulk of the rows. A real heavy tail
thins out gradually, so wrong targets must also stand apart from every other residual.
"""

import numpy as np

from cykrr._data.problem import Problem
from cykrr._data.targets import Treatment
from cykrr._data.validation import Data
from cykrr._methods.choose import fit_problem
from cykrr._methods.state import State
from cykrr._tuning.crossval import CrossValidation
from cykrr._tuning.race import Entrant, Race
from cykrr._types import Array, Index

USUAL = 0.9  # the quantile of the absolute residuals that is their size
FAR = 8  # times that size: 13 deviations of Gaussian noise
GAP = 2  # the least wrong residual, over the largest right one


def _absolute_error(entrant: Entrant, race: Race) -> float:
    """Of its medians, in the caller's units. Wrong targets add the same to every power's."""
    y, power = race.pool.y[entrant.rows], entrant.power
    misses = (
        y - power.quantile(power.forward(y) - entrant.residuals) if power else entrant.residuals
    )
    return float(np.log(np.abs(misses).mean(axis=0) + np.finfo(float).tiny).sum())


class _Pilot:
    """An entrant's fit to its first block, and how far it misses each row."""

    def __init__(self, entrant: Entrant, race: Race, cv: CrossValidation) -> None:
        pool, own = race.pool, entrant.objective.blocks[0].rows
        self._cv = cv = cv.treated(Treatment(entrant.power))
        space, self._alpha = entrant.parameters.model(entrant.optimum.theta)
        y, weights = cv.data.y[pool.rows[own]], pool.weights[own] * pool.weight
        problem = Problem(
            Data(pool.features(own), np.asfortranarray(y), weights), cv.problem.layout
        )
        settings = cv.settings._replace(solver="auto", n_centers=None)
        self._state: State = fit_problem(space, problem, self._alpha, settings, cv.run)

        active = cv.data.active
        batches = cv.batches(cv.data.X, active, 8 * y.shape[1])
        self.residuals = np.zeros(cv.data.y.shape)
        self.residuals[active] = cv.data.y[active]
        self.residuals[active] -= np.vstack([self._state.latent(X, cv.run) for X in batches])
        self.residuals[pool.rows[own]] = entrant.residuals[: len(own)]
        # A miss within the targets' own spread does little harm. Flags have no such spread.
        spread = np.subtract(*np.quantile(cv.data.y[pool.rows], [0.75, 0.25], axis=0))
        limit = np.maximum(
            FAR * np.quantile(np.abs(self.residuals[pool.rows]), USUAL, axis=0), GAP * spread
        )
        self.misses = (np.abs(self.residuals) / np.where(spread > 0, limit, np.inf)).max(axis=1)
        self.misses *= np.sqrt(np.minimum(cv.data.row_weights / pool.weight, 1))

    def remoteness(self, rows: Index) -> Array:
        """The deviation that the model expects at these rows, over that at a usual one, from 1."""
        cv, state = self._cv, self._state
        posterior = state.posterior(self._alpha, slice(None), cv.run)
        others = cv.run.rng().permutation(np.flatnonzero(cv.data.row_weights))[: 2 * state.n_rows]
        own, usual = (
            posterior.variance(state.space.encode(cv.rows(each)), cv.run) + posterior.noise
            for each in (rows, others)
        )
        return np.sqrt(np.maximum(own / np.quantile(usual, USUAL), 1))


def wrong_rows(race: Race, field: list[Entrant], cv: CrossValidation) -> Index:
    """Their positions in X. `field` is the result of `race.lead`."""
    nobody, pool = np.zeros(0, np.intp), race.pool
    sound = [each for each in field if each.risk < np.inf]
    if not (sound and race.has_few_targets):
        return nobody
    leader = min(sound, key=lambda each: _absolute_error(each, race))
    suspects = np.flatnonzero(_Pilot(leader, race, cv).misses > 1)
    if not len(suspects):
        return nobody

    def learn(rows: Index, starts: list[Array]) -> Entrant:
        work = race.learn(leader.parameters, leader.power, [pool.block(rows)], starts)
        return race.side_by_side([work])[0]

    # Wrong targets bend the pilot, and so hide others, and cast doubt on their neighbours.
    size = len(leader.objective.blocks[0].rows)
    others = np.flatnonzero(~np.isin(pool.rows, suspects))[:size]
    clean = learn(others, leader.parameters.starts())
    if clean.risk == np.inf:
        return nobody
    pilot = _Pilot(clean, race, cv)
    if len(far := np.flatnonzero(pilot.misses > 1)):
        pilot.misses[far] /= pilot.remoteness(far)
    order = np.argsort(-pilot.misses)
    misses = pilot.misses[order]
    gaps = np.flatnonzero((misses[:-1] > 1) & (misses[:-1] > GAP * misses[1:]))
    wrong = order[: gaps.max(initial=-1) + 1]
    if not len(wrong):
        return nobody

    # Rows that predict each other are a rare effect.
    joint = learn(
        np.union1d(others, np.flatnonzero(np.isin(pool.rows, wrong))[:size]), [clean.optimum.theta]
    )
    rows = pool.rows[joint.rows]
    before, after = (np.abs(each).max(axis=1) for each in (pilot.residuals[rows], joint.residuals))
    wrong = np.setdiff1d(wrong, rows[GAP * after < before])
    return wrong if cv.copies is None else np.flatnonzero(np.isin(cv.copies, cv.copies[wrong]))
