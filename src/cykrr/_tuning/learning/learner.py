"""One candidate's descent on some blocks, and the risk by which it is then ranked."""

import math
from dataclasses import dataclass, replace

import numpy as np

from cykrr._data.power import Power
from cykrr._data.scaling import column_moments
from cykrr._tuning.candidates import Candidate
from cykrr._tuning.learning.blocks import Block, DistinctRows
from cykrr._tuning.learning.descent import Optimum, best_start, descend
from cykrr._tuning.learning.objective import Goal, Objective, Work, finish, together
from cykrr._tuning.learning.parameters import Parameters
from cykrr._tuning.options import SearchOptions
from cykrr._tuning.powers import MARGIN_ROWS, MARGINS
from cykrr._tuning.scoring.scores import Scoring
from cykrr._types import Array, Index
from cykrr.kernels import Sum

FIRST_STEPS = 25  # at most
FEW_PARAMETERS = 2  # a scale and a ridge cannot overfit, so the held-out error alone sets them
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


class Learner:
    def __init__(self, distinct: DistinctRows, options: SearchOptions, scoring: Scoring) -> None:
        self.distinct, self._options, self._scoring = distinct, options, scoring
        self.has_few_targets = distinct.y.shape[1] <= MOST_TARGETS
        # Many parameters would fit a few rows' squared errors, so they are judged by absolute ones
        # and by the likelihood. Both reward a model that merely repeats tied targets.
        ties = np.unique(distinct.y[:, 0], return_counts=True)[1].max() / len(distinct)
        self._order = min(1 + 2 * ties, scoring.order)
        share = 1 / (1 + (len(distinct) / LIKELIHOOD_ROWS) ** 2)
        self._share = (1 - ties) * max(share, LEAST_LIKELIHOOD)
        self._targets: dict[Power | None, tuple[Array, Array]] = {}

    def _fitted(self, power: Power | None) -> tuple[Array, Array]:
        """The power of the targets without its units, and those."""
        if power not in self._targets:
            z = power.forward(self.distinct.y) if power else self.distinct.y
            mean, deviation = column_moments(z, self.distinct.weights)
            units = np.select([deviation > 0, mean != 0], [deviation, np.abs(mean)], 1)
            y = (z - mean * self._options.settings.fit_intercept) / units
            if not self.has_few_targets:
                y = y @ self.distinct.run.rng().normal(size=(y.shape[1], MOST_TARGETS))
            self._targets[power] = y, units
        return self._targets[power]

    def _error(self, rows: Index, residuals: Array, power: Power | None) -> float:
        """In the caller's units. A few rows can rule the score, so the loss has a say."""
        scoring, y, weights = self._scoring, self.distinct.y[rows], self.distinct.weights[rows]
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
        steps: int = FIRST_STEPS,
    ) -> Work[Entrant]:
        distinct, (y, units) = self.distinct, self._fitted(power)
        has_many = parameters.size > FEW_PARAMETERS
        goal = Goal(
            self._options.settings.fit_intercept,
            self._order if has_many else self._scoring.order,
            self._share * has_many,
        )
        objective = Objective(parameters, blocks, y, distinct.weights, goal)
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
            return finish(together(works), self.distinct.run)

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
            alphas=np.full(self.distinct.y.shape[1], alpha),
            optimism=self._optimism(entrant.optimum, self.distinct.n_rows),
        )
        if candidate.is_auto and isinstance(kernel := space.kernel, Sum) and 0 in kernel.weights:
            return replace(found.with_kernel(kernel.parts[kernel.weights.index(1)]), opened=(True,))
        return found
