"""Picks the solver, and falls through to the next when a shortcut fails.

docs/solvers.md has the decision table.
"""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from cykrr._operators.gram import System
from cykrr._runtime.memory import format_size
from cykrr._runtime.run import Run
from cykrr._solvers import cg, cholesky, costs, lowrank_cg, lu, mixed_cg, vecchia_cg
from cykrr._solvers.acceptance import solve_directly
from cykrr._solvers.base import Factor, Singular, Solution, Targets, Unsolved, singular
from cykrr._solvers.spectrum import Spectrum
from cykrr.errors import LinAlgError

logger = logging.getLogger("cykrr")

_NAMED = {
    "lu": lu.solve,
    "cholesky": cholesky.solve,
    "mixed_cg": mixed_cg.solve,
    "lowrank_cg": lowrank_cg.solve,
    "vecchia_cg": vecchia_cg.solve,
}
SOLVERS = ("auto", *_NAMED)

MAX_ROWS = 200_000  # one product with K then takes ten seconds on two cores, and a fit needs dozens
SMALL_ROWS = 800  # up to here, no shortcut saves what planning it would cost
SMALL_BYTES = 1e7  # ample for a tiny system
TINY_ROWS = 224  # up to here, one call on one core beats the blocked, threaded Cholesky
VECCHIA_ROWS = 3000  # below this, neighbourhoods seldom save what their forecast costs
OVERRUN = 2  # times the next best cost: what a shortcut may spend before it is given up
WORTHWHILE = 0.85  # of Cholesky's cost; if no shortcut can get below it, planning would not pay
PROBE_SHARE = 0.05  # of the best other cost, risked on a first look at a low-rank factor

_WAYS_OUT = "use solver='auto', which can do without the matrix, or approximate with n_centers"

Attempt = tuple[str, Callable[[], Solution]]


def check_size(n: int, solver: str, run: Run, targets: int = 1) -> None:
    """Refuse, before any work, a system that is too large."""
    least = "lowrank_cg" if solver == "auto" else solver
    if not run.fits(size := costs.memory(least, n, targets)):
        fewer = "fit fewer targets at a time" if targets > 2 else "approximate with n_centers"
        remedy = fewer if least in ("lowrank_cg", "vecchia_cg") else _WAYS_OUT
        run.require(size, f"solver={solver!r} on {n:,} rows", remedy)
    if n > MAX_ROWS:
        raise MemoryError(
            f"an exact fit takes at most {MAX_ROWS:,} rows, but X has {n:,}: its kernel matrix is "
            f"{format_size(8 * n * n)}. Approximate with n_centers=2000, say, or fit a sample."
        )


def _run_named(solver: str, system: System, targets: Targets, run: Run) -> Solution:
    if solver in ("cholesky", "lu"):
        cost = costs.Costs(system.gram, targets.values.shape[1], run)
        size = costs.memory(solver, cost.n, cost.targets)
        run.require(size, f"solver={solver!r} on {cost.n:,} rows", _WAYS_OUT)
        cost.prepare(cost.direct_passes(size))
    return _NAMED[solver](system, targets, run)


def _shortcuts(system: System, targets: Targets, run: Run) -> Iterator[Attempt]:
    """The iterative solvers that promise to beat Cholesky, best first."""
    cost = costs.Costs(system.gram, targets.values.shape[1], run)

    def fits(solver: str) -> bool:
        return run.fits(costs.memory(solver, cost.n, cost.targets))

    direct = cost.cholesky() if fits("cholesky") else math.inf
    best_mixed = cost.mixed_cg(mixed_cg.FEWEST_ITERATIONS)
    best_lowrank = cost.lowrank_cg(lowrank_cg.FIRST_RANK // 2, 4, mixed_cg.FEWEST_ITERATIONS)
    if min(best_mixed, best_lowrank) > WORTHWHILE * direct or not fits("lowrank_cg"):
        return

    spectrum = Spectrum(system, run)
    bids: list[tuple[float, str, Callable[[float], Solution]]] = []
    if fits("mixed_cg") and best_mixed < direct:
        forecast = cost.mixed_cg(min(mixed_cg.iterations(spectrum), cg.MAX_ITERATIONS))
        bids.append((forecast, "mixed_cg", partial(mixed_cg.solve, system, targets, run)))
    if system.gram.definite and system.size >= VECCHIA_ROWS:
        neighbours = vecchia_cg.Forecast(system, spectrum, cost, run)
        bids.append((neighbours.cost, "vecchia_cg", partial(neighbours.solve, targets)))
    rival = min([direct, *(bid[0] for bid in bids)])
    affordable = cost.growth(lowrank_cg.FIRST_RANK, 4) < PROBE_SHARE * rival
    if system.gram.definite and rival < math.inf and (affordable or spectrum.suits_low_rank()):
        factor = lowrank_cg.GrowingFactor(system, spectrum, cost, run)
        if factor.explore(rival) < rival:
            yield "lowrank_cg", partial(factor.solve, targets, OVERRUN * rival)
        del factor

    bids = sorted((bid for bid in bids if bid[0] < direct), key=lambda bid: bid[0])
    for index, (_, name, attempt) in enumerate(bids):
        rival = bids[index + 1][0] if index + 1 < len(bids) else direct
        yield name, partial(attempt, OVERRUN * rival)


def _plan(system: System, targets: Targets, run: Run) -> Iterator[Attempt]:
    def fits(solver: str) -> bool:
        return run.fits(costs.memory(solver, system.size, targets.values.shape[1]))

    if system.size > SMALL_ROWS:
        yield from _shortcuts(system, targets, run)
    for name in (
        ("cholesky", "lu") if fits("cholesky") else ("lowrank_cg", "vecchia_cg", "mixed_cg")
    ):
        if fits(name):
            yield name, partial(_run_named, name, system, targets, run)


def _solve_auto(system: System, targets: Targets, run: Run) -> Solution:
    abandoned: list[str] = []
    failed = set()  # for a reason that more patience would not mend
    for name, attempt in _plan(system, targets, run):
        if name in failed:
            continue
        try:
            solution = attempt()
        except Singular:
            raise
        except Unsolved as error:
            abandoned.append(f"{name}: {error}")
            logger.info("gave up %s", abandoned[-1])
            if not isinstance(error, cg.TooSlow):
                failed.add(name)
            del attempt  # and its factor with it
        else:
            if not abandoned:
                return solution
            return replace(solution, report=replace(solution.report, abandoned=tuple(abandoned)))
    needs = (
        f"{name} needs {format_size(size)}"
        for name in ("cholesky", "lu")
        if not run.fits(size := costs.memory(name, system.size, targets.values.shape[1]))
    )
    raise MemoryError(
        f"no exact solver reached the answer for {system.size:,} rows within "
        f"{format_size(run.limit)} ({'; '.join([*abandoned, *needs])}). Raise max_memory, raise "
        "alpha, or approximate with n_centers."
    )


def solve(system: System, targets: Targets, solver: str, run: Run) -> Solution:
    """The exact solution of A C = Y, or an error that says why there is none."""
    if system.size <= TINY_ROWS and solver in ("auto", "cholesky") and run.fits(SMALL_BYTES):
        solution = cholesky.solve_small(system, targets, run)
        if solution is not None:
            return solution
    check_size(system.size, solver, run, targets.values.shape[1])
    try:
        if solver == "auto":
            return _solve_auto(system, targets, run)
        return _run_named(solver, system, targets, run)
    except Singular as error:
        raise singular(str(error)) from None
    except Unsolved as error:
        raise LinAlgError(
            f"solver={solver!r} cannot solve this system: {error}. The likely causes are duplicate "
            "rows, an alpha that is too small, an indefinite kernel and too little memory. Use "
            "solver='auto', raise alpha or max_memory, or approximate with n_centers."
        ) from None


def solve_with(factor: Factor, system: System, targets: Targets, run: Run) -> Solution:
    """Solve with a float64 factor of the system, under the checks of any direct solve."""
    try:
        return solve_directly(factor, system, targets, run)
    except Singular as error:
        raise singular(str(error)) from None


def factorize(system: System, run: Run) -> Factor:
    """A float64 factor of a system that is known to be solvable."""
    n, remedy = system.size, "fit fewer rows"
    job = f"Leave-one-out or a variance on {n:,} rows"
    run.require(costs.memory("cholesky", n, 0), job, remedy)
    try:
        return cholesky.Cholesky.of(system, run)
    except Unsolved:
        run.require(costs.memory("lu", n, 0), job, remedy)
    return lu.LU.of(system, run)
