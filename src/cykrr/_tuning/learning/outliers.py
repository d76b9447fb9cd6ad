"""Finds targets that are wrong, and not merely large: no model of the other rows comes near them.

Residuals are held out, and taken after the power that suits the bulk of the rows. A real heavy tail
thins out gradually, so wrong targets must also stand apart from every other residual.
"""

import numpy as np

from cykrr._data.problem import Problem
from cykrr._data.validation import Data
from cykrr._methods.choose import fit_problem
from cykrr._tuning.crossval import CrossValidation
from cykrr._tuning.learning.learner import Entrant, Learner
from cykrr._types import Array, Index

USUAL = 0.9  # the quantile of the absolute residuals that is their size
FAR = 8  # times that size: 13 deviations of Gaussian noise
GAP = 2  # the least wrong residual, over the largest right one
SURPRISE = 3  # minus the logarithm of the chance that the others' tail would leave such a gap


def _absolute_error(entrant: Entrant, y: Array) -> float:
    """Of its medians, in the caller's units. Wrong targets add the same to every power's."""
    y, misses = y[entrant.rows], entrant.residuals
    if power := entrant.power:
        misses = y - power.quantile(power.forward(y) - misses)
    return float(np.log(np.abs(misses).mean(axis=0) + np.finfo(float).tiny).sum())


class _Pilot:
    """An entrant's fit to its first block, and how far it misses each row: beyond 1 is far."""

    def __init__(self, entrant: Entrant, learner: Learner, cv: CrossValidation) -> None:
        distinct, block = learner.distinct, entrant.objective.blocks[0].rows
        self._cv = cv = cv.with_power(entrant.power)
        y, own, active = cv.data.y, distinct.rows[block], cv.data.active
        data = Data(
            cv.rows(own), np.asfortranarray(y[own]), distinct.weights[block] * distinct.weight
        )
        space, self._alpha = entrant.parameters.model(entrant.optimum.theta)
        settings = cv.settings._replace(solver="auto", n_centers=None, n_neighbors=None)
        self._state = fit_problem(
            space, Problem(data, cv.problem.layout), self._alpha, settings, cv.run
        )

        batches = cv.batches(cv.data.X, active, 8 * y.shape[1])
        self.residuals = np.zeros(y.shape)
        self.residuals[active] = y[active] - np.vstack(
            [self._state.latent(X, cv.run) for X in batches]
        )
        self.residuals[own] = entrant.residuals[: len(own)]
        # A miss within the targets' own spread does little harm. Rare flags have no such spread.
        spread = np.ptp(np.quantile(y[distinct.rows], [0.25, 0.75], axis=0), axis=0)
        size = np.quantile(np.abs(self.residuals[distinct.rows]), USUAL, axis=0)
        limit = np.where(spread > 0, np.maximum(FAR * size, GAP * spread), np.inf)
        self.misses = (np.abs(self.residuals) / limit).max(axis=1)
        self.misses *= np.sqrt(np.minimum(cv.data.row_weights / distinct.weight, 1))

    def allow_for_distance(self, usual_rows: Index) -> None:
        """Shrink the far misses where the model expects a larger error than at most rows."""
        cv, state, far = self._cv, self._state, np.flatnonzero(self.misses > 1)
        posterior = state.posterior(self._alpha, slice(None), cv.run)
        rows = state.space.encode(cv.rows(np.append(far, usual_rows)))
        own, usual = np.split(posterior.variance(rows, cv.run) + posterior.noise, [len(far)])
        self.misses[far] /= np.sqrt(np.maximum(own / np.quantile(usual, USUAL), 1))


def _apart(misses: Array) -> Index:
    """The far ones that lie beyond a gap, too wide for a Pareto tail like that of the rest."""
    order = np.argsort(-misses)[: np.count_nonzero(misses)]
    logs = np.log(misses[order[: max(2, int((1 - USUAL) * len(order)))]])
    gaps = -np.diff(logs)
    spacings = gaps * np.arange(1, len(logs))  # all alike, in such a tail
    is_wide = (gaps > np.log(GAP)) & (spacings >= SURPRISE * np.median(spacings) / np.log(2))
    return order[
        : np.flatnonzero((logs[:-1] > 0) & (is_wide | (gaps > np.log(FAR)))).max(initial=-1) + 1
    ]


def wrong_rows(learner: Learner, field: list[Entrant], cv: CrossValidation) -> Index:
    """Their positions in X. `field` is the result of `Race.lead`."""
    nobody, distinct = np.zeros(0, np.intp), learner.distinct
    sound = [each for each in field if each.risk < np.inf]
    if not (sound and learner.has_few_targets):
        return nobody
    leader = min(sound, key=lambda each: _absolute_error(each, distinct.y))
    is_suspect = _Pilot(leader, learner, cv).misses > 1
    if not is_suspect.any():
        return nobody

    def learn(rows: Index, starts: list[Array]) -> Entrant:
        work = learner.learn(leader.parameters, leader.power, [distinct.block(rows)], starts)
        return learner.side_by_side([work])[0]

    # Wrong targets bend the pilot, and so hide others, and cast doubt on their neighbours.
    others = np.flatnonzero(~is_suspect[distinct.rows])[: len(leader.objective.blocks[0].rows)]
    clean = learn(others, [leader.optimum.theta, *leader.parameters.starts()])
    if clean.risk == np.inf:
        return nobody
    pilot = _Pilot(clean, learner, cv)
    pilot.allow_for_distance(distinct.rows[-len(others) :])
    if not len(wrong := _apart(pilot.misses)):
        return nobody

    # Rows that predict each other, at no cost to the rest, are a rare effect.
    accused = np.flatnonzero(np.isin(distinct.rows, wrong))[: len(others)]
    joint = learn(np.union1d(others, accused), [clean.optimum.theta])
    rows = distinct.rows[joint.rows]
    before, after = (np.abs(each).max(axis=1) for each in (pilot.residuals[rows], joint.residuals))
    if np.median(after) < GAP * np.median(before):
        wrong = np.setdiff1d(wrong, rows[GAP * after < before])
    return (
        np.sort(wrong)
        if cv.copies is None
        else np.flatnonzero(np.isin(cv.copies, cv.copies[wrong]))
    )
