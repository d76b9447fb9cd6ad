"""Conjugate gradients, preconditioned by a low-rank factor of K. No n × n matrix is needed.

A higher rank costs n r² flops and saves iterations. The factor grows while that trade pays.
See Díaz, Epperly, Frangella, Tropp and Webber, "Robust, randomized preconditioning for kernel ridge
regression" (2023).
"""

import math
from bisect import bisect
from contextlib import suppress
from dataclasses import replace

from cykrr._operators.triangle import triangle_entries
from cykrr._solvers import cg
from cykrr._solvers.base import Solution, Unsolved
from cykrr._solvers.costs import Job, Passes
from cykrr._solvers.lowrank import MAX_BLOCK, MIN_BLOCK, LowRank

FIRST_RANK = 2 * MIN_BLOCK  # below it, the decay of the spectrum cannot be judged
TRIAL_SHARE = 0.015  # of a rival's cost, spent on growth before a poor forecast is believed
RANK_STEPS = (1, 1.25, 1.6, 2, 3, 4, 6, 8, 12, 16, 32)  # the growths that are forecast
ROUNDING_CONDITION = 14_400  # at which float32 adds one iteration; they go as its square root

# Measured on six real data sets and on generated ones: the logarithm of the excess falls about
# 1.5 times further at each doubling of the rank, and iterations go as the excess to the 0.75.
STEEPENING = 1.5
EXCESS_POWER = 0.75
# A fit to the iterations at the factor's own rank on the same data, good to about 30%: a factor,
# and the powers of the excess, of a weak coupling and of a strong one.
POWER_LAW = (18, 0.13, 0.23, 0.35)


def memory(job: Job, rank: int, itemsize: int) -> int:
    """The vectors, the factor, its inner triangle, and a block of its rows."""
    entries = job.n * (rank + min(rank, 3 * MAX_BLOCK // 2)) + triangle_entries(rank)
    return job.memory("lowrank_cg") + itemsize * entries


def growth(job: Job, rank: int, itemsize: int) -> float:
    """The cost of building a factor."""
    entry = job.system.gram.basis.flops * job.prices.value + itemsize * job.prices.new_byte
    row = job.n * (entry + job.prices.factor_entry) + job.prices.pivot
    return job.n * rank**2 * itemsize / 8 + rank * row


def solving(job: Job, rank: int, itemsize: int, iterations: float) -> Passes:
    """The passes with a factor that is already built, and all the cost that is left."""
    inner = job.n * rank * (rank + job.prices.factor_entry) * itemsize / 8
    steps = job.steps(iterations, (2 * job.n + rank) * rank * itemsize)
    passes = job.cg_passes(iterations, memory(job, rank, itemsize), itemsize == 4)
    return passes._replace(cost=inner + job.factor(rank, itemsize) + steps + passes.cost)


class GrowingFactor:
    """A low-rank factor, with a forecast of what growing it further would bring.

    It starts in float32 where that is sound, and again in float64 if that promises to be faster.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._rounding = math.sqrt(job.spectrum.condition() / ROUNDING_CONDITION)  # iterations
        ranks, fits = range(1, job.n + 1), job.run.fits
        self._max_rank = {
            size: bisect(ranks, False, key=lambda rank: not fits(memory(job, rank, size)))
            for size in (4, 8)
        }
        self._start(4 if job.spectrum.fits_float32 and self._rounding < cg.PATIENCE else 8)

    def _start(self, itemsize: int) -> None:
        self.itemsize = itemsize
        self._factor = LowRank(self._job, itemsize, self._max_rank[itemsize])
        self._history = [(0, self._factor.excess)]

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
        (factor, of_excess, weak, strong), coupling = POWER_LAW, self._factor.coupling
        now = factor * self._factor.excess**of_excess * max(coupling**weak, coupling**strong)
        later = now * math.exp(-EXCESS_POWER * self._fall(rank))
        return cg.FEWEST_ITERATIONS + math.hypot(self._rounding if itemsize == 4 else 0, later)

    def _cost(self, rank: int, itemsize: int) -> float:
        """Of growing to `rank` in this precision, and solving there."""
        paid = growth(self._job, self._factor.rank, itemsize) if itemsize == self.itemsize else 0
        left = solving(self._job, rank, itemsize, self._iterations(rank, itemsize))
        return growth(self._job, rank, itemsize) - paid + left.cost

    def _best(self) -> tuple[float, int, int]:
        """The least cost still to pay, and the rank and item size that give it."""
        rank = self._factor.rank
        best = (self._cost(rank, self.itemsize), rank, self.itemsize)
        for itemsize in sorted({self.itemsize, 8}):
            paid = growth(self._job, rank, itemsize)
            for step in RANK_STEPS:
                higher = min(int(rank * step), self._max_rank[itemsize])
                if higher < rank or growth(self._job, higher, itemsize) - paid > best[0]:
                    break
                best = min(best, (self._cost(higher, itemsize), higher, itemsize))
        return best

    def _grow(self) -> bool:
        job, gram = self._job, self._job.system.gram
        size = memory(job, self._factor.rank + MAX_BLOCK, self.itemsize)
        if not job.run.fits(size + 1.5 * gram.stored_bytes):  # in both precisions
            gram.keep([], job.run)
        grown = self._factor.grow()
        self._history.append((self._factor.rank, self._factor.excess))
        return grown

    def _advance(self, rival: float) -> bool:
        """Take one step towards the cheapest factor. False if there is none to take."""
        rank = self._factor.rank
        if rank < FIRST_RANK and self._grow():
            return True
        cost, best_rank, best_itemsize = self._best()
        if cost > rival and growth(self._job, rank, self.itemsize) > TRIAL_SHARE * rival:
            return False
        if best_itemsize != self.itemsize and best_rank <= 2 * rank:  # a forecast near enough
            self._start(best_itemsize)
            return True
        return best_rank > rank and self._grow()

    def explore(self, rival: float = math.inf) -> float:
        """Grow the factor while that pays, and can beat the cost `rival`. Returns the cost left."""
        for _ in self._job.run.track(range(2 * self._job.n + 3), "low rank", ends_early=True):
            if not self._advance(rival):
                break
        return self._cost(self._factor.rank, self.itemsize)

    def solve(self, budget: float) -> Solution:
        """Iterate with the factor as it stands, but give up at about the cost `budget`."""
        job, rank = self._job, self._factor.rank
        expected = self._iterations(rank, self.itemsize)
        passes = solving(job, rank, self.itemsize, expected)
        job.system.gram.keep(passes.stored, job.run)
        affordable = expected * budget / passes.cost
        found = job.iterate("lowrank_cg", self._factor.preconditioner(), affordable, passes)
        return replace(found, report=replace(found.report, rank=rank))

    def solve_at_any_cost(self) -> Solution:
        """Within the memory budget, by a higher rank or a higher precision if need be."""
        self.explore()
        factor, rank = self._factor, -1
        try:
            while factor.excess and rank < factor.rank < factor.max_rank:
                rank = factor.rank
                with suppress(cg.TooSlow):
                    return self.solve(cg.OVERRUN * self._cost(rank, self.itemsize))
                while factor.rank <= 2 * rank and self._grow():
                    pass
            return self.solve(math.inf)
        except Unsolved as error:
            if self.itemsize == 8 or isinstance(error, cg.TooSlow):
                raise
        del factor  # the budget holds one at a time
        self._start(8)
        return self.solve_at_any_cost()
