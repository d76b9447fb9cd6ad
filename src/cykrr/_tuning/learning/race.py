"""Candidates learn their parameters on growing blocks of rows, and the worst drop out."""

import math
from typing import NamedTuple

import numpy as np

from cykrr._tuning.candidates import Candidate
from cykrr._tuning.learning.blocks import Block
from cykrr._tuning.learning.learner import FIRST_STEPS, Entrant, Learner
from cykrr._tuning.learning.objective import Work
from cykrr._tuning.learning.parameters import Parameters
from cykrr._tuning.powers import powers
from cykrr._types import Array


class Round(NamedTuple):
    block_rows: int
    blocks: int  # at most, as are the next
    steps: int
    survivors: int


ROUNDS = (Round(256, 2, FIRST_STEPS, 3), Round(640, 8, 8, 2))
CHANCE = 1.5  # over the root of the rows: how far the logarithm of an error may trail, and go on
LEAST_ROWS = 8  # of a block, where memory is short


def _survivors(field: list[Entrant], most: int) -> list[Entrant]:
    """Those whose risks are near the least, which comes first. A second power comes next."""
    best, *rest = sorted(field, key=lambda each: each.risk)
    rival = next((each for each in rest if each.power is not best.power), None)
    limit = best.risk * math.exp(CHANCE / math.sqrt(len(best.rows)))
    ranked = [best, *sorted(rest, key=lambda each: each is not rival)]
    return [each for each in ranked if each.risk <= limit < math.inf][:most]


class Race(Learner):
    def _parameters(self, candidate: Candidate) -> Parameters:
        return Parameters(candidate, self.distinct, warps="warp" in self._options.learns)

    def _blocks(
        self, round_: Round, parameters: Parameters, theta: Array, fits: int
    ) -> list[Block]:
        """Fewer or smaller, if so many `fits` of each would take over half of the budget."""
        size, count = min(round_.block_rows, len(self.distinct)), round_.blocks
        run = self.distinct.run
        while size > LEAST_ROWS and not run.fits(2 * count * fits * parameters.bytes(size)):
            size, count = (size, count - 1) if count > 1 else (size * 4 // 5, count)
        return self.distinct.blocks(size, count, parameters.model(theta)[0])

    def lead(self, candidates: list[Candidate]) -> list[Entrant]:
        """The first candidate, with each power of the targets."""
        tried = [self._options.settings.target_transform]
        if "target_transform" in self._options.learns and self.has_few_targets:
            tried = powers(self.distinct.y, self.distinct.weights)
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
        if leader is not field[0]:  # a power can help a rough kernel, and hide the smoothest
            works += [self._follow(field[0], each) for each in rivals[-1:]]
        field = _survivors(field + self.side_by_side(works), ROUNDS[0].survivors)
        for round_ in self.distinct.run.track(ROUNDS[1:], "scales"):
            if not field or self.is_whole(field[0]):
                break
            best = field[0]
            blocks = self._blocks(round_, best.parameters, best.optimum.theta, 2 * len(field))
            works = [
                self.learn(each.parameters, each.power, blocks, each.restarts, round_.steps)
                for each in field
            ]
            field = _survivors(self.side_by_side(works), round_.survivors) or field
        return field

    def keep_up(self, candidates: list[Candidate], field: list[Entrant]) -> list[Candidate]:
        """Those that come near the best of a field, on its rows, each with its own power."""
        leader = min(field, key=lambda each: each.risk)
        blocks, theirs = leader.objective.blocks, map(self._parameters, candidates)
        works = [self.learn(own, own.candidate.power, blocks, own.starts()) for own in theirs]
        limit = leader.risk * math.exp(2 * CHANCE / math.sqrt(len(leader.rows)))
        pairs = zip(candidates, self.side_by_side(works), strict=True)
        return [candidate for candidate, entrant in pairs if entrant.risk <= limit]

    def is_whole(self, entrant: Entrant) -> bool:
        """Whether one block held all the rows."""
        return len(entrant.objective.blocks[0].rows) == self.distinct.n_rows
