"""Measure cykrr beside its peers, and update the tables and the chart in docs/."""

import argparse
import math
import re
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from . import chart, tables, worker
from .processes import ROOT
from .results import Results
from .runner import Runner
from .spec import Case, Outcomes, Suite
from .suites import SUITES

RESULTS, PAGE, CHART = "benchmarks/results.json", "docs/benchmarks.md", "docs/speed.svg"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, metavar="DIR", help="the public data; without it, generated rows only")
    add("--only", type=re.compile, default="", metavar="REGEX", help="search in 'suite/row'")
    add("--threads", action="store_true", help="the suites that run on 1, 2, 4 ... threads")
    add("--keep-peers", action="store_true", help="reuse the peers' last results, if any")
    add("--baseline", type=Path, metavar="DIR", help="holds another cykrr package, to run beside")
    add("--minutes", type=float, default=math.inf, help="skip a suite that would end after this")
    add("--quick", action="store_true", help="small sizes, run once, written under build/")
    add("--timeout", type=float, default=360, metavar="SECONDS", help="for one contestant's row")
    add("--list", action="store_true", help="name the selected rows, and run nothing")
    add("--report", action="store_true", help="print the last results, and remake the page")
    options = parser.parse_args()
    if options.data and not options.data.is_dir():
        parser.error(f"--data {options.data} is not a folder")
    if options.baseline:
        options.baseline = options.baseline.resolve()
        if not (options.baseline / "cykrr").is_dir():
            parser.error(f"--baseline {options.baseline} holds no folder named cykrr")
    return options


def quick_size(count: int) -> int:
    return min(count, int(8 * count**0.5))


def select(suites: list[Suite], only: re.Pattern[str], has: Callable[[str], bool]) -> list[Suite]:
    """The suites, cut down to the rows that match and whose file is at hand."""

    def wanted(suite: Suite, case: Case) -> bool:
        return bool(only.search(suite.key(case))) and (not case.file or has(case.file))

    chosen = (s.with_cases(case for case in s.cases if wanted(s, case)) for s in suites)
    return [suite for suite in chosen if suite.cases]


def finished_peers(suite: Suite, outcomes: Outcomes) -> Outcomes:
    """The outcomes that a change to cykrr leaves as they were."""
    labels = {peer.label for peer in suite.peers if peer.library != "cykrr"}
    return {
        label: each for label, each in outcomes.items() if label in labels and "failure" not in each
    }


def run(
    suites: list[Suite],
    runner: Runner,
    results: Results,
    path: Path,
    minutes: float,
    keep_peers: bool = False,
) -> None:
    deadline = time.perf_counter() + 60 * minutes
    for suite in suites:
        start = time.perf_counter()
        if start + suite.seconds > deadline:
            print(f"\n{suite.name}: skipped, as it needs about {suite.seconds:.0f} s", flush=True)
            continue
        machine = runner.call("cykrr", suite.environment, worker.machine)
        rate = runner.gemm_rate(suite.environment)
        print(f"\n{suite.name}", flush=True)
        for case in suite.cases:
            key = suite.key(case)
            kept = finished_peers(suite, results.outcomes(key)) if keep_peers else {}
            others = replace(suite, peers=[peer for peer in suite.peers if peer.label not in kept])
            results.record(key, runner.run(others, case) | kept, machine, rate)
            results.write(path)
        print(f"{tables.table(suite, results)}\n{time.perf_counter() - start:.0f} s", flush=True)


def main() -> None:
    options = parse()
    suites, out = SUITES, ROOT
    if options.quick:
        suites = [s.with_cases(case.resized(quick_size) for case in s.cases) for s in SUITES]
        out = ROOT / "build" / "quick"

    def has(file: str) -> bool:
        return options.report or bool(options.data and (options.data / file).exists())

    chosen = select(suites, options.only, has)
    if options.threads or not options.report:
        chosen = [suite for suite in chosen if bool(suite.threads) == options.threads]
    if not chosen:
        raise SystemExit(f"No row matches {options.only.pattern!r}; see --list, or add --data.")
    if options.list:
        print(*(suite.key(case) for suite in chosen for case in suite.cases), sep="\n")
        return
    for name in RESULTS, PAGE:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
    results = Results.read(out / RESULTS)
    try:
        if options.report:
            print(*(f"{s.name}\n{tables.table(s, results)}" for s in chosen), sep="\n\n")
        else:
            runner = Runner(options.data, not options.quick, options.timeout, options.baseline)
            with closing(runner):
                run(chosen, runner, results, out / RESULTS, options.minutes, options.keep_peers)
    finally:
        text = tables.page((ROOT / PAGE).read_text("utf-8"), suites, results)
        (out / PAGE).write_text(text, "utf-8")
        chart.draw(suites, results, out / CHART)
        print(f"\n{tables.machines(results)}\n\nWrote {out / PAGE}")


if __name__ == "__main__":
    main()
