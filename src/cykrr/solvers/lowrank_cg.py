"""Conjugate gradients, preconditioned by a low-rank factor of K. No n × n matrix is needed.

A higher rank costs n r² flops and saves iterations. The factor grows while that trade pays.
"""

import math
from contextlib import suppress

import numpy as np

from .._gram import System
from .._run import Run
from .._types import Precision
from . import cg, costs
from .base import Solution, Targets, Unsolved
from .lowrank import LowRank
from .spectrum import Spectrum

MAX_ITERATIONS = 2000
FLOAT32_CONDITION = 3e6  # up to here, a float32 factor needs no more iterations than float64
FIRST_RANK = 64  # below it, the decay of the spectrum cannot be judged
TRIAL_SHARE = 0.012  # of a rival's cost, spent on growth before a poor forecast is believed

# Measured on six real data sets and on generated ones: the logarithm of the excess falls about
# 1.5 times further at each doubling of the rank, and iterations go as the excess to the 0.75.
STEEPENING = 1.5
EXCESS_POWER = 0.75


class Search:
    """A low-rank factor, with a forecast of what growing it further would bring."""

    def __init__(self, system: System, targets: Targets, run: Run, *, double: bool = False) -> None:
        self._system, self._targets, self._run = system, targets, run
        self._costs = costs.Costs(system.gram, targets.values.shape[1], run)
        squares = system.scale**2
        narrow = not double and 1e-15 < squares.min() <= squares.max() < 1e15
        narrow = narrow and Spectrum(system, run).condition() <= FLOAT32_CONDITION
        dtype: Precision = np.float32 if narrow else np.float64
        self._itemsize = np.dtype(dtype).itemsize
        self._factor = LowRank(system, dtype, self._max_rank(), run)
        self._history = [(0, self._factor.excess)]

    def _bytes(self, rank: int) -> int:
        """F, its inner triangle, and a block of rows."""
        n = self._system.size
        entries = n * (rank + min(rank, 384)) + rank * (rank + 384) // 2
        return costs.memory("lowrank_cg", n, self._costs.targets) + self._itemsize * entries

    def _max_rank(self) -> int:
        rank = self._system.size
        while rank and not self._run.fits(self._bytes(rank)):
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

    def _iterations(self, rank: float) -> float:
        """A fit to the counts seen on the same data, good to about 30%."""
        now = 18 * self._factor.coupling**0.35 * self._factor.excess**0.13
        return float(4.5 + now * math.exp(-EXCESS_POWER * self._fall(rank)))

    def _cost(self, rank: float) -> float:
        """Of growing to `rank`, and solving there."""
        growth, size = self._costs.growth, self._itemsize
        solving = self._costs.lowrank_cg(rank, size, self._iterations(rank))
        return growth(rank, size) - growth(self._factor.rank, size) + solving

    def _best(self) -> tuple[float, int]:
        """The least cost still to pay, and the rank that gives it."""
        rank, most = self._factor.rank, self._factor.max_rank
        ranks = {min(int(rank * step), most) for step in (1, 1.25, 1.6, 2, 3, 4, 6, 8, 12, 16, 32)}
        return min((self._cost(each), each) for each in ranks)

    def _grow(self) -> bool:
        grown = self._factor.grow(self._run)
        self._history.append((self._factor.rank, self._factor.excess))
        return grown

    def _worth_growing(self, rival: float) -> bool:
        rank = self._factor.rank
        if rank < FIRST_RANK:
            return True
        on_trial = self._costs.growth(rank, self._itemsize) < TRIAL_SHARE * rival
        cost, best = self._best()
        return best > rank and (on_trial or cost < rival)

    def explore(self, rival: float = math.inf) -> float:
        """Grow the factor while that pays, and can beat the cost `rival`. Returns the cost left."""
        factor = self._factor
        for _ in self._run.track(range(1 + factor.max_rank), "low-rank factor"):
            if not (self._worth_growing(rival) and self._grow()):
                break
        return self._cost(factor.rank)

    def solve(self, limit: int = MAX_ITERATIONS) -> Solution:
        """Iterate with the factor as it stands."""
        system, rank, run = self._system, self._factor.rank, self._run
        self._costs.prepare(self._iterations(rank) + 1, self._bytes(rank))
        precondition = self._factor.preconditioner(run)
        return cg.solve("lowrank_cg", system, self._targets, precondition, limit, run, rank)

    def solve_within(self, cost: float) -> Solution:
        """Solve, but give up at about twice the cost of a rival."""
        rank = self._factor.rank
        return self.solve(
            min(int(2 * self._iterations(rank) * cost / self._cost(rank)), MAX_ITERATIONS)
        )

    def persist(self) -> Solution:
        """Solve, and double the rank each time that the iterations prove too many."""
        factor = self._factor
        while factor.excess and factor.rank < factor.max_rank:
            rank = factor.rank
            with suppress(cg.TooSlow):
                return self.solve(min(int(50 + 4 * self._iterations(rank)), MAX_ITERATIONS))
            self._system.gram.release()
            while factor.rank <= 2 * rank and self._grow():
                pass
            if factor.rank == rank:
                break
        return self.solve()

    @property
    def is_double(self) -> bool:
        return self._itemsize == 8


def solve(system: System, targets: Targets, run: Run) -> Solution:
    """Solve at any cost within the memory budget: in float64, if float32 breaks down."""
    double = False
    while True:
        search = Search(system, targets, run, double=double)
        search.explore()
        try:
            return search.persist()
        except Unsolved as error:
            if search.is_double or isinstance(error, cg.TooSlow):
                raise
        del search
        double = True
