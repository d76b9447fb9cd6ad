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
from cykrr._solvers import cg, costs, lowrank_cg, mixed_cg, vecchia_cg
from cykrr._solvers.acceptance import solve_directly
from cykrr._solvers.base import Factor, Solution, Targets, Unsolved
from cykrr._solvers.cholesky import Cholesky, solve_small
from cykrr._solvers.costs import Job
from cykrr._solvers.lu import LU
from cykrr.errors import LinAlgError

logger = logging.getLogger("cykrr")

SOLVERS = ("auto", "lu", "cholesky", "mixed_cg", "lowrank_cg", "vecchia_cg")

MAX_ROWS = 200_000  # one product with K then takes ten seconds on two cores, and a fit needs dozens
SMALL_ROWS = 800  # up to here, no shortcut saves what planning it would cost
SMALL_BYTES = 1e7  # ample for a tiny system
TINY_ROWS = 224  # up to here, one call on one core beats the blocked, threaded Cholesky
VECCHIA_ROWS = 3000  # below this, neighbourhoods seldom save what their forecast costs

_WAYS_OUT = "use solver='auto', which can do without the matrix, or approximate with n_centers"

type Attempt = tuple[str, Callable[[], Solution]]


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


def _run_named(solver: str, job: Job) -> Solution:
    match solver:
        case "mixed_cg":
            return mixed_cg.solve(job)
        case "lowrank_cg":
            return lowrank_cg.GrowingFactor(job).solve_at_any_cost()
        case "vecchia_cg":
            return vecchia_cg.Forecast(job).solve()
    system, run = job.system, job.run
    run.require(job.memory(solver), f"solver={solver!r} on {job.n:,} rows", _WAYS_OUT)
    system.gram.keep(job.direct_passes(solver).stored, run)
    factor = LU.of(system, run) if solver == "lu" else Cholesky.of(system, run)
    return solve_directly(factor, system, job.targets, run)


def _shortcuts(job: Job) -> Iterator[Attempt]:
    """The iterative solvers that promise to beat Cholesky, best first."""
    gram, direct = job.system.gram, job.cholesky() if job.fits("cholesky") else math.inf
    probe = lowrank_cg.growth(job, lowrank_cg.FIRST_RANK, 4)
    best_lowrank = probe + lowrank_cg.solving(job, 0, 8, cg.FEWEST_ITERATIONS).cost
    if min(mixed_cg.cost(job), best_lowrank) > direct or not job.fits("lowrank_cg"):
        return
    bids: list[tuple[float, str, Callable[[float], Solution]]] = []
    if job.fits("mixed_cg"):
        bids.append((mixed_cg.forecast(job), "mixed_cg", partial(mixed_cg.solve, job)))
    if gram.definite and gram.is_local and job.n >= VECCHIA_ROWS:
        neighbours = vecchia_cg.Forecast(job)
        bids.append((neighbours.cost, "vecchia_cg", neighbours.solve))
    bids = sorted((bid for bid in bids if bid[0] < direct), key=lambda bid: bid[0])
    best, *rivals = *(bid[0] for bid in bids), direct
    affordable = probe < lowrank_cg.TRIAL_SHARE * best
    if gram.definite and best < math.inf and (affordable or job.spectrum.suits_low_rank()):
        factor = lowrank_cg.GrowingFactor(job)
        if factor.explore(best) < best:
            yield "lowrank_cg", partial(factor.solve, cg.OVERRUN * best)
        del factor
    for (_, name, attempt), rival in zip(bids, rivals, strict=True):
        yield name, partial(attempt, cg.OVERRUN * rival)


def _plan(job: Job) -> Iterator[Attempt]:
    if job.n > SMALL_ROWS:
        yield from _shortcuts(job)
    last = ("cholesky", "lu") if job.fits("cholesky") else ("lowrank_cg", "vecchia_cg", "mixed_cg")
    for name in filter(job.fits, last):
        yield name, partial(_run_named, name, job)


def _solve_auto(job: Job) -> Solution:
    abandoned: list[str] = []
    failed = set()  # for a reason that more patience would not mend
    for name, attempt in _plan(job):
        if name in failed:
            continue
        try:
            solution = attempt()
        except Unsolved as error:
            abandoned.append(f"{name}: {error}")
            logger.info("gave up %s", abandoned[-1])
            if not isinstance(error, cg.TooSlow):
                failed.add(name)
            del attempt  # and its factor with it
        else:
            return replace(solution, report=replace(solution.report, abandoned=tuple(abandoned)))
    unfit = (name for name in ("cholesky", "lu") if not job.fits(name))
    needs = (f"{name} needs {format_size(job.memory(name))}" for name in unfit)
    raise MemoryError(
        f"no exact solver reached the answer for {job.n:,} rows within "
        f"{format_size(job.run.limit)} ({'; '.join([*abandoned, *needs])}). Raise max_memory, "
        "raise alpha, or approximate with n_centers."
    )


def solve(system: System, targets: Targets, solver: str, run: Run) -> Solution:
    """The exact solution of A C = Y, or an error that says why there is none."""
    if system.size <= TINY_ROWS and solver in ("auto", "cholesky") and run.fits(SMALL_BYTES):
        solution = solve_small(system, targets, run)
        if solution is not None:
            return solution
    check_size(system.size, solver, run, targets.values.shape[1])
    job = Job(system, targets, run)
    try:
        return _solve_auto(job) if solver == "auto" else _run_named(solver, job)
    except Unsolved as error:
        raise LinAlgError(
            f"solver={solver!r} cannot solve this system: {error}. The likely causes are duplicate "
            "rows, an alpha that is too small, an indefinite kernel and too little memory. Use "
            "solver='auto', raise alpha or max_memory, or approximate with n_centers."
        ) from None


def factorize(system: System, run: Run) -> Factor:
    """A float64 factor of a system that is known to be solvable."""
    n, remedy = system.size, "fit fewer rows"
    job = f"Leave-one-out or a variance on {n:,} rows"
    run.require(costs.memory("cholesky", n, 0), job, remedy)
    try:
        return Cholesky.of(system, run)
    except Unsolved:
        run.require(costs.memory("lu", n, 0), job, remedy)
    return LU.of(system, run)
