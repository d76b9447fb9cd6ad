"""Fit the planner's constants to this machine, or check its choices.

    python -m benchmarks.fit_planner            # prints Prices and WEIGHTS, to paste into _solvers/
    python -m benchmarks.fit_planner --check    # times "auto" against each named solver

Both draw random problems, the check from other seeds. For another SIMD level, set CYKRR_SIMD and
hold BLAS to the same instructions, as with OPENBLAS_CORETYPE=Haswell for "avx2".
"""

import argparse
import json
import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

import cykrr
from cykrr._operators.gram import Gram, System
from cykrr._runtime.run import Run
from cykrr._solvers import Solution, cg, lowrank_cg, mixed_cg, solve, vecchia_cg
from cykrr._solvers.base import Targets, Unsolved
from cykrr._solvers.costs import Job, Prices

NAMED = [(solver, 1) for solver in ("cholesky", "mixed_cg", "lowrank_cg", "vecchia_cg")]
FIRST_CHECK_SEED = 1_000_000
TOLERANCE = 1.2  # "auto" counts as right within this ratio to the best named solver
SHORT_SECONDS = 0.1  # a faster solve is timed again
MOST_REPEATS = 3
RACE_SECONDS = 0.3  # a faster solver races "auto" twice
PRICE_INERTIA = 0.2
WEIGHT_INERTIA = 1
GIVE_UP = 1.3  # times Cholesky's cost: a slower iterative solver is of no interest


class Problem(NamedTuple):
    kernel: Any
    X: Any
    y: Any
    alpha: float

    def __str__(self) -> str:
        rows, features = self.X.shape
        return f"{rows} × {features}, t={self.y.shape[1]}, {self.kernel}, alpha={self.alpha:.0e}"

    def job(self, run: Run) -> Job:
        system = System(Gram(self.kernel._basis(self.X)), np.full(len(self.X), self.alpha))
        return Job(system, Targets(self.y, np.ptp(self.y, axis=0)), run)


class Timing(NamedTuple):
    seed: int
    solver: str
    seconds: float
    iterations: int
    size: int  # the rank, or the rows of a neighbourhood
    itemsize: int


def draw(seed: int, most_rows: int) -> Problem:
    """Rows near a curved surface of a few dimensions, some of them clustered or heavy-tailed."""
    rng = np.random.default_rng(seed)

    def log_uniform(low: float, high: float) -> float:
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    rows = int(log_uniform(most_rows / 8, most_rows))
    dimensions = int(log_uniform(2, 30))
    features = int(dimensions * rng.choice([1, 1, 2, 8]))
    latent = rng.standard_t(rng.choice([4, 100]), (rows, dimensions))
    latent += rng.choice([0, 2]) * rng.normal(size=(8, dimensions))[rng.integers(8, size=rows)]
    X = latent
    if features > dimensions:
        X = np.tanh(latent @ rng.normal(size=(dimensions, features)) / math.sqrt(4 * dimensions))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    directions = rng.normal(size=(dimensions, rng.choice([1, 1, 1, 2, 2, 5, 30])))
    y = np.sin(latent @ directions / math.sqrt(dimensions))
    y += 0.1 * rng.normal(size=y.shape)
    width = log_uniform(0.1, 10)
    kernels = [
        cykrr.RBF(gamma=width / features),
        cykrr.RBF(gamma=width / features),
        cykrr.Laplacian(gamma=width / features),
        cykrr.Matern(1.5, gamma=math.sqrt(width / features)),
    ]
    kernels.append(0.7 * kernels[3] + 0.3 * kernels[2])
    return Problem(
        kernels[rng.integers(len(kernels))], X, np.asfortranarray(y), log_uniform(1e-6, 1)
    )


def seconds(job: Callable[[], Any]) -> tuple[float, Any]:
    """The time that a job takes, and its result. A solver that fails takes for ever."""
    times = []
    with suppress(Unsolved, cykrr.LinAlgError):
        while len(times) < MOST_REPEATS and sum(times) < SHORT_SECONDS:
            start = time.perf_counter()
            result = job()
            times.append(time.perf_counter() - start)
        return min(times), result
    return math.inf, None


def run_solver(problem: Problem, solver: str, stretch: int = 1) -> tuple[Solution, int, int]:
    """The solution, with the size and item size of its preconditioner.

    `stretch` multiplies the size of the neighbourhoods, to show the fit what that does.
    """
    with Run() as run:
        job = problem.job(run)
        if solver not in ("lowrank_cg", "vecchia_cg"):
            return solve(job.system, job.targets, solver, run), 0, 0
        budget = GIVE_UP * job.cholesky()
        if solver == "vecchia_cg":
            forecast = vecchia_cg.Forecast(job)
            forecast.size *= stretch
            return forecast.solve(budget), forecast.size, forecast.itemsize
        factor = lowrank_cg.GrowingFactor(job)
        if factor.explore(budget) > budget:
            raise Unsolved
        solution = factor.solve(budget)
        return solution, solution.report.rank or 0, factor.itemsize


def measure(seed: int, problem: Problem, runs: list[tuple[str, int]]) -> Iterator[Timing]:
    for solver, stretch in runs:
        taken, result = seconds(partial(run_solver, problem, solver, stretch))
        if result:
            yield Timing(seed, solver, taken, result[0].report.iterations, *result[1:])


def modelled(timing: Timing, job: Job) -> float:
    _, solver, _, iterations, size, itemsize = timing
    if solver == "cholesky":
        return job.cholesky()
    if solver == "mixed_cg":
        return mixed_cg.cost(job, iterations)
    if solver == "vecchia_cg":
        return vecchia_cg.solving(job, size, itemsize, iterations).cost
    solving = lowrank_cg.solving(job, size, itemsize, iterations)
    return lowrank_cg.growth(job, size, itemsize) + solving.cost


def refitted(misfits: Callable[[Any], Any], present: Any, inertia: float) -> Any:
    """Robust least squares. What the timings leave open stays near its present value."""

    def penalised(values: Any) -> Any:
        return np.append(misfits(values), inertia * (values - present))

    return least_squares(penalised, present, loss="soft_l1", f_scale=0.15, max_nfev=20).x


def fit_prices(timings: list[Timing], jobs: dict[int, Job]) -> None:
    def misfits(logs: Any) -> Any:
        for job in jobs.values():
            job.prices = Prices(*np.exp(logs))
        found = np.log([modelled(timing, jobs[timing.seed]) / timing.seconds for timing in timings])
        return found - np.median(found)

    logs = refitted(misfits, np.log(Prices()), PRICE_INERTIA)
    print(Prices(*(float(f"{price:.3g}") for price in np.exp(logs))))
    print(f"  median error in time: {np.median(np.abs(misfits(logs))):.0%}")


def fit_weights(timings: list[Timing], jobs: dict[int, Job]) -> None:
    terms, counts = [], []
    for timing in timings:
        if timing.solver == "vecchia_cg":
            terms.append(vecchia_cg.Forecast(jobs[timing.seed]).terms(timing.size))
            counts.append(timing.iterations)

    def misfits(weights: Any) -> Any:
        return np.log((cg.FEWEST_ITERATIONS + np.exp(np.dot(terms, weights))) / counts)

    weights = refitted(misfits, np.array(vecchia_cg.WEIGHTS), WEIGHT_INERTIA)
    print(f"WEIGHTS = ({', '.join(f'{weight:.3g}' for weight in weights)})")
    print(f"  median error in iterations: {np.median(np.abs(misfits(weights))):.0%}")


def fit(seeds: range, most_rows: int, cache: Path | None) -> None:
    problems = {seed: draw(seed, most_rows) for seed in seeds}
    timings = []
    if cache and cache.exists():
        timings = [Timing(*row) for row in json.loads(cache.read_text()) if row[0] in seeds]
    for seed in sorted(problems.keys() - {timing.seed for timing in timings}):
        timings += measure(seed, problems[seed], [*NAMED, ("vecchia_cg", 2)])
        if cache:
            cache.write_text(json.dumps(timings))
    with Run() as run:
        jobs = {seed: problem.job(run) for seed, problem in problems.items()}
        fit_prices(timings, jobs)
        fit_weights(timings, jobs)


def race(problem: Problem, solvers: list[str], rounds: int) -> dict[str, float]:
    """Each solver's least time. They take turns, so that a busy moment slows all alike."""
    times = dict.fromkeys(solvers, math.inf)
    for solver in solvers * rounds:
        times[solver] = min(times[solver], seconds(partial(run_solver, problem, solver))[0])
    return times


def check(seeds: range, most_rows: int) -> None:
    right = 0
    for seed in seeds:
        problem = draw(seed, most_rows)
        timings = sorted(measure(seed, problem, NAMED), key=lambda timing: timing.seconds)
        least = timings[0].seconds
        rivals = [timing.solver for timing in timings if timing.seconds < TOLERANCE * least]
        times = race(problem, ["auto", *rivals], 2 if least < RACE_SECONDS else 1)
        best = min(rivals, key=times.__getitem__)
        ratio = times["auto"] / times[best]
        right += ratio <= TOLERANCE
        print(f"{ratio:.2f} times {best}, {times[best]:.3f} s: {problem}", flush=True)
    print(f"{right} of {len(seeds)} within {TOLERANCE - 1:.0%} of the best named solver")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--check", action="store_true", help="check the choices, and fit nothing")
    parser.add_argument("--problems", type=int, default=100)
    parser.add_argument("--rows", type=int, default=8000, help="of the largest problem")
    parser.add_argument("--seed", type=int, default=0, help="of the first problem")
    parser.add_argument("--cache", type=Path, help="a file that keeps a fit's timings between runs")
    options = parser.parse_args()
    first = options.seed + FIRST_CHECK_SEED * options.check
    seeds = range(first, first + options.problems)
    if options.check:
        check(seeds, options.rows)
    else:
        fit(seeds, options.rows, options.cache)


if __name__ == "__main__":
    main()
