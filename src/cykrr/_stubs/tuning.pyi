from cykrr._stubs.kernels import Formula
from cykrr._types import Array, Index, Reals

class Reduction:
    steps: int
    def __init__(self, A: Array, band: Array) -> None: ...
    def eliminate(self, k: int, threads: int) -> None: ...
    def write_basis(self, Q: Array, start: int, stop: int, threads: int) -> None: ...

class HoldOut:
    def __init__(
        self,
        U: Array,
        rows: Index,
        starts: Index,
        factors: Array,
        c: Array,
        q: Array,
        r: Array,
        hat: bool,
        least: float,
    ) -> None: ...
    def solve(self, bounds: Index, start: int, stop: int, threads: int) -> None: ...

def solve_shifts(
    band: Array,
    alphas: Array,
    right: Array,
    factors: Array,
    solved: Array,
    sizes: Array,
    threads: int,
) -> None: ...
def measure_errors(
    residuals: Array, y: Array, weights: Array, pct_close: float, out: Array, threads: int
) -> None: ...

class Trial:
    def __init__(
        self, factors: list[tuple[Formula, float, int, int, int, int]], scales: Array, shares: Array
    ) -> None: ...

class BlockFit:
    log_determinant: float
    flops: float
    work_bytes: int
    def __init__(
        self,
        columns: Array,
        features: int,
        weights: Array,
        starts: Index,
        intercept: bool,
        arrays: tuple[Reals, ...],
    ) -> None: ...
    def ask_fit(self, trial: Trial) -> None: ...
    def ask_slopes(
        self, by_determinant: float, by_fit: float, by_information: float, stiffness: Array
    ) -> None: ...

def run_fits(fits: list[BlockFit], threads: int) -> None: ...
