"""Conjugate gradients, preconditioned by a low-rank factor of K. No n × n matrix is needed.

A higher rank costs n r² flops and saves iterations. The factor grows while that trade pays.
See Díaz, Epperly, Frangella, Tropp and Webber, "Robust, randomized preconditioning for kernel ridge
regression" (2023).
"""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from cykrr._operators.gram import System
from cykrr._runtime.run import Run
from cykrr._solvers import cg
from cykrr._solvers.base import Solution, Targets, Unsolved
from cykrr._solvers.costs import Costs
from cykrr._solvers.lowrank import MAX_BLOCK, LowRank
from cykrr._solvers.spectrum import Spectrum
from cykrr._types import Precision

FLOAT32_CONDITION = 3e6  # up to here, rounding to float32 adds at most 15 iterations
FIRST_RANK = 64  # below it, the decay of the spectrum cannot be judged
TRIAL_SHARE = 0.012  # of a rival's cost, spent on growth before a poor forecast is believed
RISK_PREMIUM = 1.15  # on the forecast for a far higher rank, since a failed growth is wasted
OVERRUN = 4  # times the forecast iterations; past that, a higher rank is the better bet
RANK_STEPS = (1, 1.25, 1.6, 2, 3, 4, 6, 8, 12, 16, 32)  # the growths that are forecast

# Measured on six real data sets and on generated ones: the logarithm of the excess falls about
# 1.5 times further at each doubling of the rank, and iterations go as the excess to the 0.75.
STEEPENING = 1.5
EXCESS_POWER = 0.75

# A fit to the iterations at the factor's own rank on the same data, good to about 30%.
FEWEST_ITERATIONS = 3.5
ITERATIONS_AT_UNIT_COUPLING = 18
STRONG_COUPLING_POWER = 0.35
WEAK_COUPLING_POWER = 0.23
OWN_EXCESS_POWER = 0.13
ROUNDING_CONDITION = 14_400  # at which float32 adds one iteration; they go as its square root


class GrowingFactor:
    """A low-rank factor, with a forecast of what growing it further would bring.

    It starts in float32 where that is sound, and again in float64 if that promises to be faster.
    """

    def __init__(self, system: System, spectrum: Spectrum, costs: Costs, run: Run) -> None:
        self._system = system
        self._spectrum = spectrum
        self._costs = costs
        self._run = run
        self._condition = spectrum.condition()
        self._max_rank = {itemsize: self._rank_that_fits(itemsize) for itemsize in (4, 8)}
        self._start(4 if spectrum.fits_float32 and self._condition <= FLOAT32_CONDITION else 8)

    def _start(self, itemsize: int) -> None:
        dtype: Precision = np.float32 if itemsize == 4 else np.float64
        self.itemsize = itemsize
        with suppress(AttributeError):
            del self._factor  # the budget holds one at a time
        self._factor: LowRank = LowRank(
            self._system, self._spectrum, dtype, self._max_rank[itemsize], self._run
        )
        self._history = [(0, self._factor.excess)]

    def _rank_that_fits(self, itemsize: int) -> int:
        rank = self._system.size
        while rank and not self._run.fits(self._costs.lowrank_bytes(rank, itemsize)):
            rank -= 1 + rank // 32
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
        coupling = self._factor.coupling
        now = ITERATIONS_AT_UNIT_COUPLING * self._factor.excess**OWN_EXCESS_POWER
        now *= max(coupling**STRONG_COUPLING_POWER, coupling**WEAK_COUPLING_POWER)
        later = now * math.exp(-EXCESS_POWER * self._fall(rank))
        rounding = math.sqrt(self._condition / ROUNDING_CONDITION) if itemsize == 4 else 0
        return FEWEST_ITERATIONS + math.hypot(rounding, later)

    def _cost(self, rank: int, itemsize: int) -> float:
        """Of growing to `rank` in this precision, and solving there."""
        paid = self._costs.growth(self._factor.rank, itemsize) if itemsize == self.itemsize else 0
        solving = self._costs.lowrank_cg(rank, itemsize, self._iterations(rank, itemsize))
        return self._costs.growth(rank, itemsize) - paid + solving

    def _best(self) -> tuple[float, int, int]:
        """The least cost still to pay, and the rank and item size that give it."""
        rank = self._factor.rank
        best = (self._cost(rank, self.itemsize), rank, self.itemsize)
        for itemsize in sorted({self.itemsize, 8}):
            paid = self._costs.growth(rank, itemsize)
            for step in RANK_STEPS:
                higher = min(int(rank * step), self._max_rank[itemsize])
                if higher < rank or self._costs.growth(higher, itemsize) - paid > best[0]:
                    break
                best = min(best, (self._cost(higher, itemsize), higher, itemsize))
        return best

    def _grow(self) -> bool:
        higher = self._factor.rank + MAX_BLOCK
        self._costs.make_room(self._costs.lowrank_bytes(higher, self.itemsize))
        grown = self._factor.grow(self._run)
        self._history.append((self._factor.rank, self._factor.excess))
        return grown

    def _advance(self, rival: float) -> bool:
        """Take one step towards the cheapest factor. False if there is none to take."""
        rank = self._factor.rank
        if rank < FIRST_RANK and self._grow():
            return True
        cost, best_rank, best_itemsize = self._best()
        if best_rank > 2 * rank:
            cost *= RISK_PREMIUM
        if cost > rival and self._costs.growth(rank, self.itemsize) > TRIAL_SHARE * rival:
            return False
        if best_itemsize != self.itemsize and best_rank <= 2 * rank:  # a forecast near enough
            self._start(best_itemsize)
            return True
        return best_rank > rank and self._grow()

    def explore(self, rival: float = math.inf) -> float:
        """Grow the factor while that pays, and can beat the cost `rival`. Returns the cost left."""
        steps = range(2 * self._system.size + 3)
        for _ in self._run.track(steps, "low-rank factor", ends_early=True):
            if not self._advance(rival):
                break
        return self._cost(self._factor.rank, self.itemsize)

    def solve(self, targets: Targets, budget: float) -> Solution:
        """Iterate with the factor as it stands, but give up at about the cost `budget`."""
        system, rank, run = self._system, self._factor.rank, self._run
        expected = self._iterations(rank, self.itemsize)
        size = self._costs.lowrank_bytes(rank, self.itemsize)
        passes = self._costs.cg_passes(expected, size, may_round=self.itemsize == 4)
        self._factor.reserve(rank)
        self._costs.prepare(passes)
        limit = cg.iteration_limit(expected * budget / self._cost(rank, self.itemsize))
        precondition = self._factor.preconditioner(run)
        found = cg.solve("lowrank_cg", system, targets, precondition, limit, run, passes.rounded)
        return replace(found, report=replace(found.report, rank=rank))

    def _double_rank(self) -> bool:
        rank = self._factor.rank
        while self._factor.rank <= 2 * rank and self._grow():
            pass
        return self._factor.rank > rank

    def solve_at_any_cost(self, targets: Targets) -> Solution:
        """Within the memory budget, by a higher rank or a higher precision if need be."""
        self.explore()
        try:
            while self._factor.excess and self._factor.rank < self._factor.max_rank:
                with suppress(cg.TooSlow):
                    return self.solve(
                        targets, OVERRUN * self._cost(self._factor.rank, self.itemsize)
                    )
                if not self._double_rank():
                    break
            return self.solve(targets, math.inf)
        except Unsolved as error:
            if self.itemsize == 8 or isinstance(error, cg.TooSlow):
                raise
        self._start(8)
        return self.solve_at_any_cost(targets)


def solve(system: System, targets: Targets, run: Run) -> Solution:
    costs = Costs(system.gram, targets.values.shape[1], run)
    return GrowingFactor(system, Spectrum(system, run), costs, run).solve_at_any_cost(targets)
