"""Measure cykrr beside its peers, and update the tables and the chart in docs/."""

import argparse
import re
import time
from contextlib import closing
from pathlib import Path

from . import chart, tables, worker
from .results import Results
from .runner import Runner
from .spec import Case, Suite
from .suites import SUITES

ROOT = Path(__file__).parent.parent
RESULTS, PAGE, CHART = "benchmarks/results.json", "docs/benchmarks.md", "docs/speed.svg"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, metavar="DIR", help="the .npz files; without it, generated rows only")
    add("--only", type=re.compile, default="", metavar="REGEX", help="search in 'suite/row'")
    add("--quick", action="store_true", help="small sizes, run once, written under build/")
    add("--timeout", type=float, default=240, metavar="SECONDS", help="for one contestant's row")
    add("--list", action="store_true", help="name the selected rows, and run nothing")
    add("--report", action="store_true", help="only remake the tables and chart from the results")
    options = parser.parse_args()
    if options.data and not options.data.is_dir():
        parser.error(f"--data {options.data} is not a folder")
    return options


def quick_size(count: int) -> int:
    return min(count, int(8 * count**0.5))


def select(suites: list[Suite], only: re.Pattern[str], folder: Path | None) -> list[Suite]:
    """The suites, cut down to the rows that match and have their data."""

    def wanted(suite: Suite, case: Case) -> bool:
        has_data = not case.source or (folder and (folder / f"{case.source}.npz").exists())
        return bool(has_data and only.search(suite.key(case)))

    chosen = (s.with_cases(case for case in s.cases if wanted(s, case)) for s in suites)
    return [suite for suite in chosen if suite.cases]


def run(suites: list[Suite], runner: Runner, results: Results, path: Path) -> None:
    machine = runner.call("cykrr", {}, worker.machine)
    rate = runner.call("lapack", {}, worker.gemm_rate)
    print(f"{machine}. Float64 GEMM: {rate / 1e9:.0f} GFLOP/s.", flush=True)
    for suite in suites:
        start = time.perf_counter()
        print(f"\n{suite.name}", flush=True)
        for case in suite.cases:
            results.record(suite.key(case), runner.run(suite, case), machine, rate)
            results.write(path)
        print(f"{tables.table(suite, results)}\n{time.perf_counter() - start:.0f} s", flush=True)


def main() -> None:
    options = parse()
    suites, out = SUITES, ROOT
    if options.quick:
        suites = [s.with_cases(case.resized(quick_size) for case in s.cases) for s in SUITES]
        out = ROOT / "build" / "quick"
    chosen = select(suites, options.only, options.data)
    if not chosen:
        raise SystemExit(f"No row matches {options.only.pattern!r}; see --list, or add --data.")
    if options.list:
        print(*(suite.key(case) for suite in chosen for case in suite.cases), sep="\n")
        return
    for name in RESULTS, PAGE:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
    results = Results.read(out / RESULTS)
    try:
        if not options.report:
            with closing(Runner(options.data, not options.quick, options.timeout)) as runner:
                run(chosen, runner, results, out / RESULTS)
    finally:
        text = tables.page((ROOT / PAGE).read_text("utf-8"), suites, results)
        (out / PAGE).write_text(text, "utf-8")
        chart.draw(suites, results, out / CHART)
        print(f"\nWrote {out / PAGE}")


if __name__ == "__main__":
    main()
