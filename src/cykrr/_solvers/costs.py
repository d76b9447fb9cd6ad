"""What each solver costs: bytes, and time in flops of a float64 GEMM.

Counts, not clocks, so that the same input and settings always take the same path. Each count has a
price, which `python -m benchmarks.fit_planner` fits to timings at one SIMD level.
"""

from itertools import product
from typing import NamedTuple

from cykrr._operators.gram import Gram
from cykrr._operators.triangle import triangle_entries
from cykrr._runtime.run import Run
from cykrr._runtime.simd import IS_AMD, LEVEL
from cykrr._solvers.acceptance import CHECKED_TARGETS
from cykrr._solvers.lowrank import MAX_BLOCK
from cykrr._solvers.vecchia import BLOCK_SHARE, ORDERINGS, block_count


class Prices(NamedTuple):
    value: float  # a kernel value made afresh, for each of its `basis.flops`
    rounded_value: float  # the same, in float32
    read_byte: float  # from main memory
    new_byte: float  # the first write to newly allocated memory
    panel_entry: float  # an entry of a Cholesky factor, beyond its share of GEMM
    product_column: float  # an entry times a column, for each of the first few columns
    gemm_column: float  # and for every column
    vector_entry: float  # the vector arithmetic of one iteration
    step: float  # the Python around one iteration
    factor_entry: float  # an entry of a low-rank factor, beyond its share of GEMM
    pivot: float  # choosing one row of a low-rank factor
    block: float  # the Python around one neighbourhood
    block_entry: float  # an entry of a neighbourhood's matrix, beyond its share of GEMM


# By the vectors' width, and by whether the CPU is AMD's, which adds beside each multiplication.
# Fitted on Emerald Rapids and on Zen 5. Where GEMM is slower, all else is cheaper beside it.
PRICES = {
    (512, False): Prices(1.4, 2.4, 4.25, 24.6, 80, 0.45, 4.6, 1660, 9.1e6, 179, 1.9e6, 1.7e7, 392),
    (256, False): Prices(2.38, 1.87, 1.56, 14.3, 77, 0.48, 3.8, 4600, 2.5e7, 146, 7.4e5, 1e7, 164),
    (512, True): Prices(1.1, 0.88, 4.1, 8.4, 37, 0.09, 2.9, 1870, 1.3e7, 286, 1.9e6, 2.1e7, 65),
    (256, True): Prices(1.58, 1.08, 1.8, 15, 38, 3.8, 3, 2010, 7e6, 122, 6.4e5, 7.5e6, 68),
}
CPU = 512 if LEVEL == "avx512" else 256, IS_AMD
OWN_PRICES = PRICES[CPU]

# A virtual machine may have to fetch memory that it has not used lately, at up to 200 for a byte.
# Timings that repeat a fit do not show that, so it is added for a triangle that need not be stored.
COLD_BYTE = 50
WARM_BYTES = 64e6

DIRECT_VECTORS = 5  # arrays of the targets' shape that are alive at once
CG_VECTORS = 12
FEW_COLUMNS = 3  # up to here, a stored matrix is multiplied a column at a time
ROUNDED_ROWS = 3000  # below this, float32 products save less than preparing them costs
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


class Costs:
    """For one Gram matrix and a number of targets."""

    def __init__(self, gram: Gram, targets: int, run: Run, prices: Prices = OWN_PRICES) -> None:
        self.gram = gram
        self.n = gram.size
        self.targets = targets
        self._run = run
        self._prices = prices
        # What a copy of one row holds. A sparse or precomputed row is wider than its cost.
        self._features = min(gram.basis.rows.shape[1], int(gram.basis.flops / 2))

    def _visits(self, gram: Gram, passes: float, stored: bool) -> float:
        """Making or reading the triangle's entries `passes` times."""
        prices, pairs = self._prices, self.n**2 / 2
        price = prices.value if gram is self.gram else prices.rounded_value
        fresh = pairs * gram.basis.flops * price
        if not stored:
            return passes * fresh
        size = gram.stored_bytes
        filling = fresh + size * prices.new_byte + max(size - WARM_BYTES, 0) * COLD_BYTE
        return filling * (not gram.is_stored) + passes * size * prices.read_byte

    def _product(self, columns: int, itemsize: int) -> float:
        """A product with K, apart from its entries."""
        prices = self._prices
        each = prices.product_column * min(columns, 2 * FEW_COLUMNS) + prices.gemm_column * columns
        return self.n**2 * each * itemsize / 8

    def one_pass(self, itemsize: int, stored: bool) -> float:
        """One more product with K, in this precision."""
        gram = self.gram if itemsize == 8 else self.gram.rounded
        visit = self._visits(gram, 1, stored) - self._visits(gram, 0, stored)
        return visit + self._product(self.targets, itemsize)

    def _cheapest(self, passes: dict[Gram, float], size: float, arithmetic: float) -> Passes:
        """Store those triangles that repay it, and fit beside a solver of `size` bytes."""
        ways = []
        for flags in product((False, True), repeat=len(passes)):
            stored = [gram for gram, flag in zip(passes, flags, strict=True) if flag]
            if not stored or self._run.fits(size + sum(gram.stored_bytes for gram in stored)):
                visits = sum(self._visits(gram, passes[gram], gram in stored) for gram in passes)
                ways.append(Passes(arithmetic + visits, stored, len(passes) > 1))
        return min(ways, key=lambda way: way.cost)

    def direct_passes(self, size: float) -> Passes:
        """One pass to fill the factor, and one to check the answer."""
        checking = self._product(min(self.targets, CHECKED_TARGETS), 8)
        return self._cheapest({self.gram: 2}, size, checking)

    def cg_passes(self, iterations: float, size: float, may_round: bool) -> Passes:
        """The passes of conjugate gradients, beside a solver of `size` bytes."""
        exact_product = self._product(self.targets, 8)
        exact = self._cheapest({self.gram: iterations + 1}, size, (iterations + 1) * exact_product)
        size += 2 * 4 * self.n * self._features  # the rows in float32, as they are and packed
        worthwhile = may_round and self.n >= ROUNDED_ROWS and iterations > CORRECTIONS + 2
        if not (worthwhile and self._run.fits(size)):
            return exact
        passes = {self.gram: CORRECTIONS, self.gram.rounded: iterations + CORRECTIONS / 2}
        arithmetic = CORRECTIONS * exact_product + iterations * self._product(self.targets, 4)
        return min(exact, self._cheapest(passes, size, arithmetic), key=lambda way: way.cost)

    def mixed_passes(self, iterations: float) -> Passes:
        """An iteration gains more digits than a float32 product has. One more fills the factor."""
        return self.cg_passes(iterations + 1, memory("mixed_cg", self.n, self.targets), False)

    def prepare(self, passes: Passes) -> None:
        """Store the triangles that these passes read, and no others."""
        for gram in self._stored():
            if gram not in passes.stored:
                gram.release()
        for gram in passes.stored:
            gram.store(self._run)

    def make_room(self, size: float) -> None:
        """Release the stored triangles, unless they fit beside a solver of `size` bytes."""
        if not self._run.fits(size + sum(gram.stored_bytes for gram in self._stored())):
            for gram in self._stored():
                gram.release()

    def _stored(self) -> list[Gram]:
        rounded = vars(self.gram).get("rounded")  # without making it
        return [gram for gram in (self.gram, rounded) if gram and gram.is_stored]

    def _factor(self, n: float, itemsize: int) -> float:
        flops = (n**3 / 3 + self._prices.panel_entry * n**2) * itemsize / 8
        return flops + n**2 / 2 * itemsize * self._prices.new_byte

    def _apply(self, entries: float, itemsize: int) -> float:
        """Multiplying the targets by a stored matrix."""
        reads = min(self.targets, FEW_COLUMNS) * itemsize * self._prices.read_byte
        return entries * (reads + self.targets * itemsize / 4)

    def _steps(self, iterations: float, entries: float, itemsize: int) -> float:
        """Iterations apart from their passes, with a preconditioner that reads these entries."""
        vectors = self._prices.vector_entry * self.n * self.targets
        return (iterations + 1) * (self._apply(entries, itemsize) + vectors + self._prices.step)

    def cholesky(self) -> float:
        passes = self.direct_passes(memory("cholesky", self.n, self.targets))
        return self._factor(self.n, 8) + self._steps(0, self.n**2, 8) + passes.cost

    def mixed_cg(self, iterations: float) -> float:
        steps = self._steps(iterations, self.n**2, 4)
        return self._factor(self.n, 4) + steps + self.mixed_passes(iterations).cost

    def lowrank_bytes(self, rank: int, itemsize: int) -> int:
        """The vectors, the factor, its inner triangle, and a block of its rows."""
        entries = self.n * (rank + min(rank, 3 * MAX_BLOCK // 2)) + triangle_entries(rank)
        return memory("lowrank_cg", self.n, self.targets) + itemsize * entries

    def growth(self, rank: float, itemsize: int) -> float:
        """Building a low-rank factor."""
        prices = self._prices
        entry = self.gram.basis.flops * prices.value + itemsize * prices.new_byte
        row = self.n * (entry + prices.factor_entry) + prices.pivot
        return self.n * rank**2 * itemsize / 8 + rank * row

    def lowrank_cg(self, rank: int, itemsize: int, iterations: float) -> float:
        """Solving with a low-rank factor that is already built."""
        inner = self.n * rank * (rank + self._prices.factor_entry) * itemsize / 8
        steps = self._steps(iterations, (2 * self.n + rank) * rank, itemsize)
        passes = self.cg_passes(iterations, self.lowrank_bytes(rank, itemsize), itemsize == 4)
        return inner + self._factor(rank, itemsize) + steps + passes.cost

    def vecchia_bytes(self, size: int, itemsize: int) -> int:
        """The vectors, the factor and its rows, and each thread's matrix and sums."""
        factor = block_count(self.n, size) * size * (itemsize * (size // BLOCK_SHARE) + 8)
        working = 2 * 8 * size**2 + 8 * (self.n + 3 * size) * self.targets
        rows = 2 * 8 * size * self._features
        vectors = memory("vecchia_cg", self.n, self.targets)
        return vectors + factor + rows + self._run.threads() * working

    def vecchia_cg(self, size: int, itemsize: int, iterations: float) -> float:
        """With neighbourhoods of `size` rows."""
        prices, value = self._prices, self.gram.basis.flops * self._prices.value
        flops = size**3 * (1 / 3 + 1 / BLOCK_SHARE) + prices.block_entry * size**2
        block = flops * itemsize / 8 + (size**2 / 2 + self.n) * value
        block += size**2 * self.gram.basis.gather_flops
        entries = ORDERINGS * self.n * size
        making = block_count(self.n, size) * (block + prices.block)
        passes = self.cg_passes(iterations, self.vecchia_bytes(size, itemsize), itemsize == 4)
        steps = self._steps(iterations, 1.5 * entries, itemsize)  # the second read is from cache
        return making + entries * itemsize * prices.new_byte + steps + passes.cost
