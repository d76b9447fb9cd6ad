"""Conjugate gradients, preconditioned by each row's neighbours. No n × n matrix is needed.

Neighbourhoods of m rows cost n m² flops, and larger ones save iterations. A forecast of the
iterations picks m. The total is flat near its least, so a rough forecast is enough.
"""

import math

import numpy as np

from cykrr._solvers import cg
from cykrr._solvers.base import Indefinite, Solution, Unsolved
from cykrr._solvers.costs import Job, Passes
from cykrr._solvers.spectrum import FLOAT32_CONDITION
from cykrr._solvers.vecchia import BLOCK_SHARE, ORDERINGS, Vecchia, block_count
from cykrr._types import Array

SIZES = (32, 64, 128, 192, 256, 384, 512, 640, 768, 1024, 1280, 1536, 2048, 2560, 3072, 4096)
PROBE_SIZE = 1.5  # times √n: the neighbourhoods that the forecast samples, at under 2% of a solve
FLOAT32_VARIANCE = 1e-4  # of a row given its neighbours; below it, float32 costs iterations
NEGLIGIBLE_COUPLING = 0.01

# Of `Forecast.terms`, for the logarithm of the iterations. `python -m benchmarks.fit_planner`
# fits them.
WEIGHTS = (3.03, 0.247, 0.241, 0.897, -0.609)


def memory(job: Job, size: int, itemsize: int) -> int:
    """The vectors, the factor and its rows, and each thread's matrix and sums."""
    factor = block_count(job.n, size) * size * (itemsize * (size // BLOCK_SHARE) + 8)
    working = 2 * 8 * size**2 + 8 * (job.n + 3 * size) * job.columns
    rows = 2 * 8 * size * job.features
    return job.memory("vecchia_cg") + factor + rows + job.run.threads() * working


def solving(job: Job, size: int, itemsize: int, iterations: float) -> Passes:
    """The passes with neighbourhoods of `size` rows, and the whole cost."""
    prices, basis, held = job.prices, job.system.gram.basis, ORDERINGS * job.n * size * itemsize
    flops = (size**3 * (1 / 3 + 1 / BLOCK_SHARE) + prices.block_entry * size**2) * itemsize / 8
    values = (size**2 / 2 + job.n) * basis.flops * prices.value + size**2 * basis.gather_flops
    making = block_count(job.n, size) * (flops + values + prices.step) + held * prices.new_byte
    steps = job.steps(iterations, 1.5 * held)  # the second read is from cache
    passes = job.cg_passes(iterations, memory(job, size, itemsize), itemsize == 4)
    return passes._replace(cost=making + steps + passes.cost)


class Forecast:
    """The cheapest size of neighbourhood that fits in memory, and what it should cost."""

    def __init__(self, job: Job) -> None:
        self._job, spectrum = job, job.spectrum
        self._screening = spectrum.screening(int(PROBE_SIZE * math.sqrt(job.n)))
        least = max(FLOAT32_VARIANCE, spectrum.largest / FLOAT32_CONDITION)
        self._choose(4 if spectrum.fits_float32 and self._screening.variance > least else 8)

    def _choose(self, itemsize: int) -> None:
        self.itemsize, self.cost, self.size = itemsize, math.inf, 0
        for size in SIZES:
            if self.size > self._job.n or not self._job.run.fits(memory(self._job, size, itemsize)):
                break
            cost = solving(self._job, size, itemsize, self.iterations(size)).cost
            self.cost, self.size = min((self.cost, self.size), (cost, size))

    def terms(self, size: int) -> Array:
        """What the iterations depend on. Larger neighbourhoods help most where the gain is high."""
        neighbours, _, gain, coupling = self._screening
        blocks, growth = math.log(max(self._job.n / size, 1)), math.log(size / neighbours)
        leak = math.log(coupling + NEGLIGIBLE_COUPLING)
        return np.array([1, leak, blocks, gain, math.sqrt(gain) * growth])

    def iterations(self, size: int) -> float:
        return cg.FEWEST_ITERATIONS + math.exp(self.terms(size) @ WEIGHTS)

    def solve(self, budget: float = math.inf) -> Solution:
        """Solve, but give up at about the cost `budget`."""
        if not self.size:
            raise Unsolved("there is no room for its neighbourhoods")
        job, expected = self._job, self.iterations(self.size)
        passes = solving(job, self.size, self.itemsize, expected)
        job.system.gram.keep(passes.stored, job.run)
        try:
            factor = Vecchia(job.system, self.size, np.dtype(f"f{self.itemsize}").type, job.run)
        except Indefinite:
            if self.itemsize == 8:
                raise
        else:
            return job.iterate("vecchia_cg", factor, expected * budget / self.cost, passes)
        self._choose(8)
        return self.solve(budget)
