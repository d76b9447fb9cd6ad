"""Conjugate gradients, preconditioned by a low-rank factor of K. No n × n matrix is needed.

A higher rank costs n r² flops and saves iterations. The factor grows while that trade pays.
"""

import math
from contextlib import suppress

import numpy as np

from cykrr._operators.gram import System
from cykrr._runtime.run import Run
from cykrr._solvers import cg, costs
from cykrr._solvers.base import Solution, Targets, Unsolved
from cykrr._solvers.lowrank import LowRank
from cykrr._solvers.spectrum import Spectrum
from cykrr._types import Precision

MAX_ITERATIONS = 2000
FLOAT32_CONDITION = 3e6  # up to here, rounding to float32 adds at most 15 iterations
FIRST_RANK = 64  # below it, the decay of the spectrum cannot be judged
TRIAL_SHARE = 0.012  # of a rival's cost, spent on growth before a poor forecast is believed

# Measured on six real data sets and on generated ones: the logarithm of the excess falls about
# 1.5 times further at each doubling of the rank, and iterations go as the excess to the 0.75.
STEEPENING = 1.5
EXCESS_POWER = 0.75

_RANK_STEPS = (1, 1.25, 1.6, 2, 3, 4, 6, 8, 12, 16, 32)


class Search:
    """A low-rank factor, with a forecast of what growing it further would bring.

    It starts in float32 where that is sound, and again in float64 if that promises to be faster.
    """

    def __init__(self, system: System, spectrum: Spectrum, targets: Targets, run: Run) -> None:
        self._system, self._targets, self._run = system, targets, run
        self._costs = costs.Costs(system.gram, targets.values.shape[1], run)
        self._spectrum, self._condition = spectrum, spectrum.condition()
        self._max_rank = {itemsize: self._rank_that_fits(itemsize) for itemsize in (4, 8)}
        in_range = 1e-7 < system.scale.min() <= system.scale.max() < 1e7
        self._start(4 if in_range and self._condition <= FLOAT32_CONDITION else 8)

    def _start(self, itemsize: int) -> None:
        dtype: Precision = np.float32 if itemsize == 4 else np.float64
        self._itemsize = itemsize
        with suppress(AttributeError):
            del self._factor  # the budget holds one at a time
        self._factor: LowRank = LowRank(
            self._system, self._spectrum, dtype, self._max_rank[itemsize], self._run
        )
        self._history = [(0, self._factor.excess)]

    def _bytes(self, rank: int, itemsize: int) -> int:
        """F, its inner triangle, and a block of rows."""
        n = self._system.size
        entries = n * (rank + min(rank, 384)) + rank * (rank + 384) // 2
        return costs.memory("lowrank_cg", n, self._costs.targets) + itemsize * entries

    def _rank_that_fits(self, itemsize: int) -> int:
        rank = self._system.size
        while rank and not self._run.fits(self._bytes(rank, itemsize)):
            rank = int(0.97 * rank)
        return rank

    def _fall(self, rank: float) -> float:
        """How far the logarithm of the excess should fall, on the way to a higher rank."""
        now, excess = self._history[-1]
        before, earlier = next(past for past in self._history[::-1] if past[0] <= now // 2)
        if not (before and excess):
            return 0
        power = math.log2(STEEPENING)
        rate = max(math.log(earlier / excess), 0) / (now**power - before**power)
        return float(rate * (rank**power - now**power))

    def _iterations(self, rank: float, itemsize: int) -> float:
        """A fit to the counts seen on the same data, good to about 30%."""
        coupling = self._factor.coupling
        now = 18 * max(coupling**0.35, coupling**0.23) * self._factor.excess**0.13
        rounding = math.sqrt(self._condition) / 120 if itemsize == 4 else 0
        return 3.5 + math.hypot(rounding, now * math.exp(-EXCESS_POWER * self._fall(rank)))

    def _cost(self, rank: float, itemsize: int) -> float:
        """Of growing to `rank` in this precision, and solving there."""
        paid = self._costs.growth(self._factor.rank, itemsize) if itemsize == self._itemsize else 0
        solving = self._costs.lowrank_cg(rank, itemsize, self._iterations(rank, itemsize))
        return self._costs.growth(rank, itemsize) - paid + solving

    def _best(self) -> tuple[float, int, int]:
        """The least cost still to pay, and the rank and item size that give it."""
        rank = self._factor.rank
        return min(
            (self._cost(each, itemsize), each, itemsize)
            for itemsize in {self._itemsize, 8}
            if self._max_rank[itemsize] >= rank
            for each in {min(int(rank * step), self._max_rank[itemsize]) for step in _RANK_STEPS}
        )

    def _grow(self) -> bool:
        grown = self._factor.grow(self._run)
        self._history.append((self._factor.rank, self._factor.excess))
        return grown

    def _advance(self, rival: float) -> bool:
        """Take one step towards the cheapest factor. False if there is none to take."""
        rank = self._factor.rank
        if rank < FIRST_RANK and self._grow():
            return True
        cost, best_rank, best_itemsize = self._best()
        if cost > rival and self._costs.growth(rank, self._itemsize) > TRIAL_SHARE * rival:
            return False
        if best_itemsize != self._itemsize and best_rank <= 2 * rank:  # a forecast near enough
            self._start(best_itemsize)
            return True
        return best_rank > rank and self._grow()

    def explore(self, rival: float = math.inf) -> float:
        """Grow the factor while that pays, and can beat the cost `rival`. Returns the cost left."""
        steps = range(2 * self._system.size + 3)
        for _ in self._run.track(steps, "low-rank factor", ends_early=True):
            if not self._advance(rival):
                break
        return self._cost(self._factor.rank, self._itemsize)

    def _solve(self, allowance: float) -> Solution:
        """Iterate with the factor as it stands, for up to `allowance` times the forecast."""
        system, rank, run = self._system, self._factor.rank, self._run
        expected = self._iterations(rank, self._itemsize)
        self._costs.prepare(expected + 1, self._bytes(rank, self._itemsize))
        limit = int(min(allowance * expected + 20, MAX_ITERATIONS))
        precondition = self._factor.preconditioner(run)
        return cg.solve("lowrank_cg", system, self._targets, precondition, limit, run, rank)

    def solve_within(self, cost: float) -> Solution:
        """Solve, but give up at about twice the cost of a rival."""
        return self._solve(2 * cost / self._cost(self._factor.rank, self._itemsize))

    def _double_rank(self) -> bool:
        rank = self._factor.rank
        self._system.gram.release()
        while self._factor.rank <= 2 * rank and self._grow():
            pass
        return self._factor.rank > rank

    def persist(self) -> Solution:
        """Solve at any cost within the memory budget: by a higher rank, or a higher precision."""
        self.explore()
        try:
            while self._factor.excess and self._factor.rank < self._factor.max_rank:
                with suppress(cg.TooSlow):
                    return self._solve(4)
                if not self._double_rank():
                    break
            return self._solve(math.inf)
        except Unsolved as error:
            if self._itemsize == 8 or isinstance(error, cg.TooSlow):
                raise
        self._start(8)
        return self.persist()


def solve(system: System, targets: Targets, run: Run) -> Solution:
    return Search(system, Spectrum(system, run), targets, run).persist()
