"""What each solver costs: bytes, and time in flops of a float64 GEMM.

Counts, not clocks, so that the same input and settings always take the same path. The constants
were fitted to timings on two Zen 5 cores, where a flop is 6 ps; only their ratios matter.
"""

import math

from cykrr._operators.basis import STORED_FLOPS
from cykrr._operators.gram import Gram
from cykrr._operators.triangle import triangle_entries
from cykrr._runtime.run import Run

BYTE_FLOPS = 4.0  # reading a byte from main memory
FRESH_BYTE_FLOPS = 6.0  # writing a byte of newly allocated memory
STORING_FLOPS = 300  # keeping a kernel value; high, since a virtual machine is slow to give memory
ITERATION_FLOPS = 2e7  # the Python around one iteration
DIRECT_VECTORS, CG_VECTORS = 5, 10  # arrays of the targets' shape that are alive at once


def memory(solver: str, n: int, targets: int) -> int:
    """Working bytes. `lowrank_cg` needs its factor as well."""
    vectors = 8 * n * (targets + 1) * (CG_VECTORS if solver.endswith("cg") else DIRECT_VECTORS)
    if solver == "lu":
        return vectors + 8 * n * n
    return vectors + triangle_entries(n) * {"cholesky": 8, "mixed_cg": 4, "lowrank_cg": 0}[solver]


def mixed_iterations(condition: float) -> float:
    """Each iteration gains the digits that the float32 factor has right."""
    error = 1e-8 * condition
    return math.ceil(0.6 + 9.5 / -math.log10(max(error, 1e-4))) if error < 0.3 else math.inf


class Costs:
    """For one Gram matrix and a number of targets."""

    def __init__(self, gram: Gram, targets: int, run: Run) -> None:
        self.gram, self.n, self.targets, self._run = gram, gram.size, targets, run

    def _visits(self, passes: float, size: float) -> tuple[float, bool]:
        """The cost of visiting the triangle `passes` times, and whether to store it for that."""
        pairs, fresh = self.n**2 / 2, self.gram.basis.flops
        filling = 0 if self.gram.is_stored else fresh + STORING_FLOPS
        stored = filling + passes * STORED_FLOPS
        if stored < passes * fresh and self._run.fits(size + 8 * triangle_entries(self.n)):
            return pairs * stored, True
        return pairs * passes * fresh, False

    def prepare(self, passes: float, size: float) -> None:
        """Store the triangle if that pays, beside a solver of `size` bytes; else let it go."""
        if self._visits(passes, size)[1]:
            self.gram.store(self._run)
        else:
            self.gram.release()

    def _factor(self, n: float, itemsize: int) -> float:
        return (n**3 / 3 + 60 * n**2) * itemsize / 8 + n**2 / 2 * itemsize * FRESH_BYTE_FLOPS

    def _apply(self, entries: float, itemsize: int) -> float:
        """Multiplying the targets by a stored matrix."""
        reads = min(self.targets, 3) * itemsize * BYTE_FLOPS
        return entries * (reads + self.targets * itemsize / 4)

    def _iteration(self) -> float:
        """Apart from the kernel values and the preconditioner."""
        product = self.n**2 * (2.4 * self.targets + 5 * min(self.targets, 6))
        return product + 1200 * self.n * self.targets + ITERATION_FLOPS

    def cholesky(self) -> float:
        size = memory("cholesky", self.n, self.targets)
        solving = self._apply(self.n**2, 8) + self._iteration()
        return self._factor(self.n, 8) + solving + self._visits(2, size)[0]

    def mixed_cg(self, iterations: float) -> float:
        size = memory("mixed_cg", self.n, self.targets)
        solving = iterations * self._apply(self.n**2, 4) + (iterations + 1) * self._iteration()
        return self._factor(self.n, 4) + solving + self._visits(iterations + 2, size)[0]

    def growth(self, rank: float, itemsize: int) -> float:
        """Building a low-rank factor."""
        row = self.n * (self.gram.basis.flops + itemsize * FRESH_BYTE_FLOPS + 150) + 1.5e6
        return 1.2 * self.n * rank**2 * itemsize / 8 + rank * row

    def lowrank_cg(self, rank: float, itemsize: int, iterations: float) -> float:
        """Solving with a low-rank factor that is already built."""
        size = memory("lowrank_cg", self.n, self.targets) + itemsize * self.n * rank
        inner = self.n * rank * (1.1 * rank + 250) * itemsize / 8 + self._factor(rank, itemsize)
        each = self._apply((2 * self.n + rank) * rank, itemsize) + self._iteration()
        return inner + (iterations + 1) * each + self._visits(iterations + 1, size)[0]
