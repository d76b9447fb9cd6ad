"""Conjugate gradients, preconditioned by each row's neighbours. No n × n matrix is needed.

Neighbourhoods of m rows cost n m² flops, and larger ones save iterations. A forecast of the
iterations picks m. The total is flat near its least, so a rough forecast is enough.
"""

import math

import numpy as np

from cykrr._operators.gram import System
from cykrr._runtime.run import Run
from cykrr._solvers import cg
from cykrr._solvers.base import Indefinite, Solution, Targets, Unsolved
from cykrr._solvers.costs import Costs
from cykrr._solvers.spectrum import Spectrum
from cykrr._solvers.vecchia import Vecchia
from cykrr._types import Array

SIZES = (32, 64, 128, 192, 256, 384, 512, 640, 768, 1024, 1280, 1536, 2048, 2560, 3072, 4096)
PROBE_SIZE = 1.5  # times √n: the neighbourhoods that the forecast samples, at under 2% of a solve
FLOAT32_VARIANCE = 1e-4  # of a row given its neighbours; below it, float32 costs iterations
FLOAT32_CONDITION = 3e7  # the largest eigenvalue over that variance, likewise
FEWEST_ITERATIONS = 3
NEGLIGIBLE_COUPLING = 0.01

# Of `Forecast.terms`, for the logarithm of the iterations. `python -m benchmarks.fit_planner`
# fits them.
WEIGHTS = (3.03, 0.247, 0.241, 0.897, -0.609)


class Forecast:
    """The cheapest size of neighbourhood that fits in memory, and what it should cost."""

    def __init__(self, system: System, spectrum: Spectrum, costs: Costs, run: Run) -> None:
        self._system = system
        self._costs = costs
        self._run = run
        self._screening = spectrum.screening(int(PROBE_SIZE * math.sqrt(system.size)))
        least = max(FLOAT32_VARIANCE, spectrum.largest / FLOAT32_CONDITION)
        self._choose(4 if spectrum.fits_float32 and self._screening.variance > least else 8)

    def _choose(self, itemsize: int) -> None:
        self.itemsize = itemsize
        self.cost, self.size = math.inf, 0
        for size in SIZES:
            if not self._run.fits(self._costs.vecchia_bytes(size, itemsize)):
                break
            cost = self._costs.vecchia_cg(size, itemsize, self.iterations(size))
            if cost < self.cost:
                self.cost, self.size = cost, size
            if cost > 2 * self.cost or size > self._system.size:
                break

    def terms(self, size: int) -> Array:
        """What the iterations depend on. Larger neighbourhoods help most where the gain is high."""
        neighbours, _, gain, coupling = self._screening
        blocks = math.log(max(self._system.size / size, 1))
        growth = math.log(size / neighbours)
        leak = math.log(coupling + NEGLIGIBLE_COUPLING)
        return np.array([1, leak, blocks, gain, math.sqrt(gain) * growth])

    def iterations(self, size: int) -> float:
        return FEWEST_ITERATIONS + math.exp(self.terms(size) @ WEIGHTS)

    def solve(self, targets: Targets, budget: float = math.inf) -> Solution:
        """Solve, but give up at about the cost `budget`."""
        if not self.size:
            raise Unsolved("there is no room for its neighbourhoods")
        system, costs, run = self._system, self._costs, self._run
        expected, size = self.iterations(self.size), costs.vecchia_bytes(self.size, self.itemsize)
        passes = costs.cg_passes(expected, size, may_round=self.itemsize == 4)
        costs.prepare(passes)
        try:
            factor = Vecchia(
                system, self.size, np.float32 if self.itemsize == 4 else np.float64, run
            )
        except Indefinite:
            if self.itemsize == 8:
                raise
        else:
            limit = cg.iteration_limit(expected * budget / self.cost)
            return cg.solve("vecchia_cg", system, targets, factor, limit, run, passes.rounded)
        self._choose(8)
        return self.solve(targets, budget)


def solve(system: System, targets: Targets, run: Run) -> Solution:
    costs = Costs(system.gram, targets.values.shape[1], run)
    return Forecast(system, Spectrum(system, run), costs, run).solve(targets)
