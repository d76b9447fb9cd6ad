"""What each solver costs: bytes, and time in flops of a float64 GEMM.

Counts, not clocks, so that the same input and settings always take the same path. Each count has a
price, which `python -m benchmarks.fit_planner` fits to timings.
"""

from functools import cached_property
from typing import NamedTuple

from cykrr._operators.gram import Gram, System
from cykrr._operators.triangle import triangle_entries
from cykrr._runtime.run import Run
from cykrr._solvers import cg
from cykrr._solvers.acceptance import CHECKED_TARGETS
from cykrr._solvers.base import Solution, Targets
from cykrr._solvers.spectrum import Spectrum


class Prices(NamedTuple):
    """Near the middle of the fits to Intel's and AMD's cores, with AVX2 and with AVX-512."""

    value: float = 1.3  # a kernel value made afresh, for each of its `basis.flops`
    read_byte: float = 3  # from main memory
    new_byte: float = 12  # the first write to newly allocated memory
    cold_byte: float = 50  # and more beyond WARM_BYTES, which a virtual machine may have to fetch
    panel_entry: float = 50  # an entry of a Cholesky factor, beyond its share of GEMM
    column: float = 3.7  # an entry of K times one column
    vector_entry: float = 2300  # the vector arithmetic of one iteration
    step: float = 1.2e7  # the Python around one iteration, or around one neighbourhood
    factor_entry: float = 200  # an entry of a low-rank factor, beyond its share of GEMM
    pivot: float = 1.4e6  # choosing one row of a low-rank factor
    block_entry: float = 110  # an entry of a neighbourhood's matrix, beyond its share of GEMM


WARM_BYTES = 1e8
STREAMS = 8  # threads that use up main memory's bandwidth
DIRECT_VECTORS = 5  # arrays of the targets' shape that are alive at once
CG_VECTORS = 12
CORRECTIONS = 3.5  # float64 passes in a typical solve that iterates in float32


def memory(solver: str, n: int, targets: int) -> int:
    """Working bytes. `lowrank_cg` and `vecchia_cg` need their preconditioner as well."""
    vectors = 8 * n * (targets + 1) * (CG_VECTORS if solver.endswith("cg") else DIRECT_VECTORS)
    if solver == "lu":
        return vectors + 8 * n * n
    return vectors + triangle_entries(n) * {"cholesky": 8, "mixed_cg": 4}.get(solver, 0)


class Passes(NamedTuple):
    """A way to make a solver's passes over the kernel matrix."""

    cost: float
    stored: list[Gram]
    rounded: bool  # whether the iterations multiply in float32


class Job:
    """A system with its targets, and the cost of the steps that the solvers share."""

    def __init__(self, system: System, targets: Targets, run: Run) -> None:
        self.system, self.targets, self.run = system, targets, run
        self.n: int = system.size
        self.columns: int = targets.values.shape[1]
        self.prices = Prices()
        # What a copy of one row holds. A sparse or precomputed row is wider than its cost.
        self.features = min(system.gram.basis.rows.shape[1], int(system.gram.basis.flops / 2))

    @cached_property
    def spectrum(self) -> Spectrum:
        return Spectrum(self.system, self.run)

    def memory(self, solver: str) -> int:
        return memory(solver, self.n, self.columns)

    def fits(self, solver: str) -> bool:
        return self.run.fits(self.memory(solver))

    def _reading(self, size: float) -> float:
        return size * self.prices.read_byte * max(1, self.run.threads() / STREAMS)

    def _passes(self, counts: dict[Gram, float], size: float, columns: int) -> Passes:
        """Store in turn each triangle that repays it, and fits beside a solver of `size` bytes."""
        prices, cost, stored = self.prices, 0.0, []
        for gram, count in counts.items():
            fresh = self.n**2 / 2 * gram.pass_flops * prices.value
            taking = gram.stored_bytes * prices.new_byte
            taking += max(gram.stored_bytes - WARM_BYTES, 0) * prices.cold_byte
            filling = 0 if gram.is_stored else fresh + taking
            reading = filling + count * self._reading(gram.stored_bytes)
            if reading < count * fresh and self.run.fits(size + gram.stored_bytes):
                size += gram.stored_bytes
                stored.append(gram)
            cost += reading if gram in stored else count * fresh
            cost += count * self.n**2 * columns * prices.column * gram.itemsize / 8
        return Passes(cost, stored, len(counts) > 1)

    def direct_passes(self, solver: str) -> Passes:
        """One pass to fill the factor, and one to check the answer."""
        checked = min(self.columns, CHECKED_TARGETS)
        return self._passes({self.system.gram: 2}, self.memory(solver), (checked + 1) // 2)

    def cg_passes(self, iterations: float, size: float, may_round: bool) -> Passes:
        """The passes of conjugate gradients, beside a solver of `size` bytes."""
        gram = self.system.gram
        exact = self._passes({gram: iterations + 1}, size, self.columns)
        size += 2 * 4 * self.n * self.features  # the rows in float32, as they are and packed
        if not (may_round and iterations > CORRECTIONS + 2 and self.run.fits(size)):
            return exact
        counts = {gram.rounded: iterations + CORRECTIONS / 2, gram: CORRECTIONS}
        return min(exact, self._passes(counts, size, self.columns), key=lambda way: way.cost)

    def factor(self, n: float, itemsize: int) -> float:
        """Cholesky's factorisation of n rows."""
        flops = (n**3 / 3 + self.prices.panel_entry * n**2) * itemsize / 8
        return flops + n**2 / 2 * itemsize * self.prices.new_byte

    def steps(self, iterations: float, size: float) -> float:
        """Iterations apart from their passes, with a preconditioner that reads `size` bytes."""
        applying = self._reading(size) * min(self.columns, 2) + size * self.columns / 4
        vectors = self.prices.vector_entry * self.n * self.columns
        return (iterations + 1) * (applying + vectors + self.prices.step)

    def cholesky(self) -> float:
        passes = self.direct_passes("cholesky")
        return self.factor(self.n, 8) + self.steps(0, 8 * self.n**2) + passes.cost

    def iterate(
        self, name: str, precondition: cg.Preconditioner, affordable: float, passes: Passes
    ) -> Solution:
        limit = cg.iteration_limit(affordable)
        return cg.solve(
            name, self.system, self.targets, precondition, limit, self.run, passes.rounded
        )
