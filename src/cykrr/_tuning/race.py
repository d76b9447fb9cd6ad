"""Candidates learn their parameters on growing blocks of rows, and the worst drop out."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cykrr._data.power import Power
from cykrr._data.scaling import column_moments
from cykrr._tuning.blocks import Block, Pool
from cykrr._tuning.candidates import Candidate
from cykrr._tuning.descent import Optimum, best_start, descend
from cykrr._tuning.objective import Goal, Objective, Work, finish, together
from cykrr._tuning.options import SearchOptions
from cykrr._tuning.parameters import Parameters
from cykrr._tuning.powers import MARGIN_ROWS, MARGINS, powers
from cykrr._tuning.scores import Scoring
from cykrr._types import Array, Index
from cykrr.kernels import Sum


class Round(NamedTuple):
    block_rows: int
    blocks: int  # at most, as are the next
    steps: int
    survivors: int


ROUNDS = (Round(256, 2, 25, 3), Round(640, 8, 8, 2))
CHANCE = 1.5  # over the root of the rows: how far the logarithm of an error may trail, and go on
LEAST_ROWS = 8  # of a block, where memory is short
FEW_PARAMETERS = (
    2  # a scale and a ridge: they cannot overfit, so the held-out error alone sets them
)
MOST_TARGETS = 12  # more are mixed into this many, at random

# The likelihood's share of the loss is a half at this many rows. With more, the held-out error is
# less noisy, and the model's misfit matters more.
LIKELIHOOD_ROWS = 300
LEAST_LIKELIHOOD = 0.1

# Each parameter that the rows determine hides this many rows' squared error. Akaike's 2 holds only
# for a quadratic loss.
OPTIMISM = 3
EVEN_SHARE = 0.2  # of the ranking: the error in the power's own units, which rewards even noise
IDLE_LOSS = 1  # a term that lowers the loss by less is left out of a sum


@dataclass(frozen=True, eq=False)
class Entrant:
    """A candidate with one power of the targets, and how it fared on the latest blocks."""

    objective: Objective
    power: Power | None
    optimum: Optimum
    residuals: Array  # (objective.rows, targets) held out, in the units of the power
    risk: float  # its error in the caller's units, with allowances: the least wins

    @property
    def parameters(self) -> Parameters:
        return self.objective.parameters

    @property
    def restarts(self) -> list[Array]:
        """Where to go on from, on more rows. Its own optimum may have been these rows' alone."""
        return [self.optimum.theta, (self.optimum.theta + self.parameters.starts()[0]) / 2]

    @property
    def rows(self) -> Index:
        return self.objective.rows


class Race:
    def __init__(self, pool: Pool, options: SearchOptions, scoring: Scoring) -> None:
        self.pool, self._options, self._scoring = pool, options, scoring
        self.has_few_targets = pool.y.shape[1] <= MOST_TARGETS
        # Many parameters would fit a few rows' squared errors, so they are judged by absolute ones
        # and by the likelihood. Both reward a model that merely repeats tied targets.
        ties = np.unique(pool.y[:, 0], return_counts=True)[1].max() / len(pool)
        self._order = min(1 + 2 * ties, scoring.order)
        self._share = (1 - ties) * max(
            LEAST_LIKELIHOOD, 1 / (1 + (len(pool) / LIKELIHOOD_ROWS) ** 2)
        )
        self._targets: dict[Power | None, tuple[Array, Array]] = {}

    def _fitted(self, power: Power | None) -> tuple[Array, Array]:
        """The power of the pool's targets without its units, and those."""
        if power not in self._targets:
            z = power.forward(self.pool.y) if power else self.pool.y
            mean, deviation = column_moments(z, self.pool.weights)
            units = np.select([deviation > 0, mean != 0], [deviation, np.abs(mean)], 1)
            y = (z - mean * self._options.settings.fit_intercept) / units
            if not self.has_few_targets:
                y = y @ self.pool.run.rng().normal(size=(y.shape[1], MOST_TARGETS))
            self._targets[power] = y, units
        return self._targets[power]

    def _error(self, rows: Index, residuals: Array, power: Power | None) -> float:
        """In the caller's units. A few rows can rule the score, so the loss has a say."""
        scoring, y, weights = self._scoring, self.pool.y[rows], self.pool.weights[rows]
        latent = residuals
        if self.has_few_targets:
            if power:
                held = power.forward(y) - residuals
                residuals = y - scoring.calibrated(power, held, y, weights).mean(held)
                latent = latent * np.exp(np.log(power.slope(power.forward(y))).mean(axis=0))
            residuals, latent = residuals / scoring.spreads, latent / scoring.spreads
        own, scored, even = (
            np.mean(weights @ np.abs(each) ** order) ** (1 / order)
            for each, order in ((residuals, self._order), (residuals, scoring.order), (latent, 2))
        )
        return float((own * scored) ** ((1 - EVEN_SHARE) / 2) * even**EVEN_SHARE)

    def _optimism(self, optimum: Optimum, n_rows: int) -> float:
        """The error on new rows, over that on the rows which set the parameters."""
        if len(optimum.theta) <= FEW_PARAMETERS or optimum.cost == math.inf:
            return 1.0
        # Where a few rows make up the loss, it is easier to fit. Gaussian residuals give about 1.
        losses = (np.abs(optimum.value.residuals) ** self._order).sum(axis=1)
        unevenness = math.sqrt(2) / self._order * losses.std() / (losses.mean() or 1)
        return math.exp(OPTIMISM * optimum.determined.sum() * max(unevenness, 1) / 2 / n_rows)

    def learn(
        self,
        parameters: Parameters,
        power: Power | None,
        blocks: list[Block],
        starts: list[Array],
        steps: int = ROUNDS[0].steps,
    ) -> Work[Entrant]:
        pool, (y, units) = self.pool, self._fitted(power)
        has_many = parameters.size > FEW_PARAMETERS
        goal = Goal(
            self._options.settings.fit_intercept,
            self._order if has_many else self._scoring.order,
            self._share * has_many,
        )
        objective = Objective(parameters, blocks, y, pool.weights, goal)
        optimum = yield from descend(objective, (yield from best_start(objective, starts)), steps)
        rows = objective.rows
        residuals = optimum.value.residuals * (units if self.has_few_targets else 1)
        margin = MARGINS.get(float(np.min(power.exponent)) if power else 1, 0)
        risk = self._error(rows, residuals, power) * parameters.candidate.handicap
        risk *= self._optimism(optimum, len(rows)) * math.exp(margin / (len(rows) + MARGIN_ROWS))
        is_sound = optimum.cost < math.inf and risk < math.inf
        return Entrant(objective, power, optimum, residuals, risk if is_sound else math.inf)

    def side_by_side[T](self, works: list[Work[T]]) -> list[T]:
        with np.errstate(all="ignore"):  # a step too far has no finite loss, and is not taken
            return finish(together(works), self.pool.run)

    def _parameters(self, candidate: Candidate) -> Parameters:
        return Parameters(candidate, self.pool, warps="warp" in self._options.learns)

    def _blocks(
        self, round_: Round, parameters: Parameters, theta: Array, fits: int
    ) -> list[Block]:
        """Fewer or smaller, if so many `fits` of each would take over half of the budget."""
        size, count = min(round_.block_rows, len(self.pool)), round_.blocks
        while size > LEAST_ROWS and not self.pool.run.fits(
            2 * count * fits * parameters.bytes(size)
        ):
            size, count = (size, count - 1) if count > 1 else (size * 4 // 5, count)
        return self.pool.blocks(size, count, parameters.model(theta)[0])

    def lead(self, candidates: list[Candidate]) -> list[Entrant]:
        """The first candidate, with each power of the targets."""
        tried = [self._options.settings.target_transform]
        if "target_transform" in self._options.learns and self.has_few_targets:
            tried = powers(self.pool.y, self.pool.weights)
        first = self._parameters(candidates[0])
        starts = first.starts()
        blocks = self._blocks(ROUNDS[0], first, starts[0], len(candidates) + len(tried))
        return self.side_by_side([self.learn(first, power, blocks, starts) for power in tried])

    def _follow(self, leader: Entrant, candidate: Candidate) -> Work[Entrant]:
        """With the leader's power, and from its features' scales if it has the same features."""
        own, other = self._parameters(candidate), leader.parameters
        is_like = np.array_equal(own.features.columns, other.features.columns)
        starts = own.starts(leader.optimum.theta[: other.weights.start] if is_like else 0)
        return self.learn(own, leader.power, leader.objective.blocks, starts)

    def finalists(self, field: list[Entrant], rivals: list[Candidate]) -> list[Entrant]:
        """From the result of `lead`, and the other candidates. The best comes first."""
        leader = min(field, key=lambda each: each.risk)
        works = [self._follow(leader, each) for each in rivals]
        if (
            leader is not field[0]
        ):  # a power that helps a rough kernel can put a kink in a smooth one
            works += [self._follow(field[0], each) for each in rivals[-1:]]
        field = field + self.side_by_side(works)
        field = _survivors(field, ROUNDS[0].survivors)
        for round_ in self.pool.run.track(ROUNDS[1:], "scales"):
            if not field or self.is_whole(field[0]):
                break
            blocks = self._blocks(
                round_, field[0].parameters, field[0].optimum.theta, 2 * len(field)
            )
            works = [
                self.learn(each.parameters, each.power, blocks, each.restarts, round_.steps)
                for each in field
            ]
            field = _survivors(self.side_by_side(works), round_.survivors) or field
        return field

    def keep_up(self, candidates: list[Candidate], field: list[Entrant]) -> list[Candidate]:
        """Those that come near the best of a field, on its rows, each with its own power."""
        leader = min(field, key=lambda each: each.risk)
        works = [
            self.learn(
                own := self._parameters(each), each.power, leader.objective.blocks, own.starts()
            )
            for each in candidates
        ]
        limit = leader.risk * math.exp(2 * CHANCE / math.sqrt(len(leader.rows)))
        pairs = zip(candidates, self.side_by_side(works), strict=True)
        return [candidate for candidate, entrant in pairs if entrant.risk <= limit]

    def is_whole(self, entrant: Entrant) -> bool:
        """Whether one block held all the rows."""
        return len(entrant.objective.blocks[0].rows) == self.pool.n_rows

    def _without_idle_terms(self, entrant: Entrant) -> Work[Array]:
        """Theta, with no weight on the terms that the rows do not need."""
        theta, weights = entrant.optimum.theta, entrant.parameters.weights
        for term in weights.start + np.argsort(theta[weights]):
            without = np.where(np.arange(len(theta)) == term, -np.inf, theta)
            if np.isfinite(without[weights]).any():
                value = yield from entrant.objective.value(without)
                theta = without if value.loss < entrant.optimum.value.loss + IDLE_LOSS else theta
        return theta

    def as_candidate(self, entrant: Entrant) -> Candidate:
        candidate = entrant.parameters.candidate
        [theta] = self.side_by_side([self._without_idle_terms(entrant)])
        space, alpha = entrant.parameters.model(theta)
        found = replace(
            candidate,
            power=entrant.power,
            space=space,
            alphas=np.full(self.pool.y.shape[1], alpha),
            optimism=self._optimism(entrant.optimum, self.pool.n_rows),
        )
        if candidate.is_auto and isinstance(kernel := space.kernel, Sum) and 0 in kernel.weights:
            return replace(found.with_kernel(kernel.parts[kernel.weights.index(1)]), opened=(True,))
        return found


def _survivors(field: list[Entrant], most: int) -> list[Entrant]:
    """Those whose risks are near the least, which comes first. A second power comes next."""
    best, *rest = sorted(field, key=lambda each: each.risk)
    rival = next((each for each in rest if each.power is not best.power), None)
    limit = best.risk * math.exp(CHANCE / math.sqrt(len(best.rows)))
    ranked = [best, *sorted(rest, key=lambda each: each is not rival)]
    return [each for each in ranked if each.risk <= limit < math.inf][:most]
