"""Fit the planner's constants to this machine, or check its choices.

    python -m benchmarks.fit_planner            # prints PRICES and WEIGHTS, to paste into _solvers/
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
from cykrr._solvers import Solution, lowrank_cg, solve, vecchia_cg
from cykrr._solvers.base import Targets, Unsolved
from cykrr._solvers.costs import CPU, OWN_PRICES, Costs, Prices
from cykrr._solvers.spectrum import Spectrum

NAMED = [(solver, 1) for solver in ("cholesky", "mixed_cg", "lowrank_cg", "vecchia_cg")]
PASSES = ("fresh", "stored")
UNCACHED_ROWS = 4000  # from here, a stored triangle is read from main memory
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

    def system(self) -> System:
        return System(Gram(self.kernel._basis(self.X)), np.full(len(self.X), self.alpha))

    def targets(self) -> Targets:
        return Targets(self.y, np.ptp(self.y, axis=0))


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
    return Problem(kernels[rng.integers(4)], X, np.asfortranarray(y), log_uniform(1e-6, 1))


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
    system, targets = problem.system(), problem.targets()
    with Run() as run:
        if solver not in ("lowrank_cg", "vecchia_cg"):
            return solve(system, targets, solver, run), 0, 0
        costs, spectrum = Costs(system.gram, problem.y.shape[1], run), Spectrum(system, run)
        budget = GIVE_UP * costs.cholesky()
        if solver == "vecchia_cg":
            forecast = vecchia_cg.Forecast(system, spectrum, costs, run)
            forecast.size *= stretch
            return forecast.solve(targets, budget), forecast.size, forecast.itemsize
        factor = lowrank_cg.GrowingFactor(system, spectrum, costs, run)
        if factor.explore(budget) > budget:
            raise Unsolved
        solution = factor.solve(targets, budget)
        return solution, solution.report.rank or 0, factor.itemsize


def measure(seed: int, problem: Problem, runs: list[tuple[str, int]]) -> Iterator[Timing]:
    for solver, stretch in runs:
        taken, result = seconds(partial(run_solver, problem, solver, stretch))
        if result:
            yield Timing(seed, solver, taken, result[0].report.iterations, *result[1:])


def measure_passes(seed: int, problem: Problem) -> Iterator[Timing]:
    """Single products, since a solve shows the price only of the way that it chose."""
    gram, columns = problem.system().gram, problem.y.shape[1]
    with Run() as run:
        for each in gram, gram.rounded:
            V = problem.y.astype(each.basis.dtype)
            for way in PASSES:
                if way == "stored":
                    each.store(run)
                taken, _ = seconds(partial(each.off_diagonal_product, V, columns, run))
                yield Timing(seed, way, taken, 1, 0, V.itemsize)
            each.release()


def modelled(timing: Timing, costs: Costs) -> float:
    _, solver, _, iterations, size, itemsize = timing
    if solver in PASSES:
        return costs.one_pass(itemsize, solver == "stored")
    if solver == "cholesky":
        return costs.cholesky()
    if solver == "mixed_cg":
        return costs.mixed_cg(iterations)
    if solver == "vecchia_cg":
        return costs.vecchia_cg(size, itemsize, iterations)
    return costs.growth(size, itemsize) + costs.lowrank_cg(size, itemsize, iterations)


def refitted(misfits: Callable[[Any], Any], present: Any, inertia: float) -> Any:
    """Robust least squares. What the timings leave open stays near its present value."""

    def penalised(values: Any) -> Any:
        return np.append(misfits(values), inertia * (values - present))

    return least_squares(penalised, present, loss="soft_l1", f_scale=0.15, max_nfev=20).x


def fit_prices(timings: list[Timing], problems: dict[int, Problem], run: Run) -> None:
    grams = {seed: problem.system().gram for seed, problem in problems.items()}

    def misfits(logs: Any) -> Any:
        prices, found = Prices(*np.exp(logs)), []
        for timing in timings:
            costs = Costs(grams[timing.seed], problems[timing.seed].y.shape[1], run, prices)
            found.append(math.log(modelled(timing, costs) / timing.seconds))
        return np.array(found) - np.median(found)

    logs = refitted(misfits, np.log(OWN_PRICES), PRICE_INERTIA)
    print(f"{CPU}: Prices({', '.join(f'{price:.3g}' for price in np.exp(logs))})")
    print(f"  median error in time: {np.median(np.abs(misfits(logs))):.0%}")


def fit_weights(timings: list[Timing], problems: dict[int, Problem], run: Run) -> None:
    terms, counts = [], []
    for timing in timings:
        if timing.solver == "vecchia_cg":
            system = problems[timing.seed].system()
            forecast = vecchia_cg.Forecast(
                system, Spectrum(system, run), Costs(system.gram, 1, run), run
            )
            terms.append(forecast.terms(timing.size))
            counts.append(timing.iterations)

    def misfits(weights: Any) -> Any:
        return np.log((vecchia_cg.FEWEST_ITERATIONS + np.exp(np.dot(terms, weights))) / counts)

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
        if len(problems[seed].X) >= UNCACHED_ROWS:
            timings += measure_passes(seed, problems[seed])
        if cache:
            cache.write_text(json.dumps(timings))
    with Run() as run:
        fit_prices(timings, problems, run)
        fit_weights(timings, problems, run)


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
