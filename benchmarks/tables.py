"""Markdown tables from the raw results, and their place in the docs page."""

import re
from collections.abc import Callable, Iterator, Sequence
from statistics import geometric_mean
from typing import Any

from .results import Results
from .spec import Case, Contestant, Suite

MARKED = re.compile(r"(<!-- begin (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def three_digits(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{three_digits(seconds * scale)} {unit}"


def ratio(value: float) -> str:
    """Bold where cykrr is the slower."""
    return f"{three_digits(value)}×" if round(value, 2) >= 1 else f"**{value:#.2g}×**"


FORMATS: dict[str, Callable[[Any], str]] = {
    "peak memory": lambda size: f"{size / 1e6:,.0f} MB",
    "share of GEMM rate": "{:.0%}".format,
    "coverage": "{:.1%}".format,
    "difference": "{:.1g}".format,
    "residual": "{:.1g}".format,
    "test RMSE": "{:#.4g}".format,
    "validation RMSE": "{:#.4g}".format,
    "solver": "`{}`".format,
}


def page(text: str, suites: Sequence[Suite], results: Results) -> str:
    """`text` with the machine, or a suite's table, between each pair of markers."""
    blocks = {suite.name: table(suite, results) for suite in suites}
    blocks["machine"] = machines(results)
    return MARKED.sub(lambda match: f"{match[1]}\n{blocks[match[2]]}\n\n{match[3]}", text)


def machines(results: Results) -> str:
    rates = {row["machine"]: row["gemm"] for row in results.rows.values()}
    return "\n\n".join(
        f"{results.machines[index]}. Float64 GEMM: {rate / 1e9:.0f} GFLOP/s."
        for index, rate in rates.items()
    )


def table(suite: Suite, results: Results) -> str:
    rows = [(c, results.rows[suite.key(c)]) for c in suite.cases if suite.key(c) in results.rows]
    if not rows:
        return "Not measured."
    labels = [contestant.label for contestant in (*suite.ours, *suite.peers)]
    header = ["Work", "Measure", *labels, *(name[0].upper() + name[1:] for name in suite.columns)]
    lines = [header, ["---"] * 2 + ["--:"] * (len(header) - 2)]
    for case, row in rows:
        lines += _lines(suite, case, row)
    if suite.summary:
        lines += _summary(suite, [row["outcomes"] for _, row in rows])
    return "\n".join(f"| {' | '.join(line + [''] * (len(header) - len(line)))} |" for line in lines)


def seconds(outcomes: dict[str, Any], contestant: Contestant) -> dict[str, float]:
    """The time of each step; empty if the contestant failed or did not run."""
    return outcomes.get(contestant.label, {}).get("seconds", {})


def _lines(suite: Suite, case: Case, row: dict[str, Any]) -> list[list[str]]:
    """A line for each timed step, then one for each measure; the first has the title."""
    outcomes, everyone = row["outcomes"], (*suite.ours, *suite.peers)

    def time_cell(contestant: Contestant, step: str) -> str:
        if step not in seconds(outcomes, contestant):
            return outcomes.get(contestant.label, {}).get("failure", "")
        ratios = _ratios(suite, outcomes, contestant, step) if contestant in suite.peers else []
        time = duration(seconds(outcomes, contestant)[step])
        return f"{time} ({' / '.join(map(ratio, ratios))})" if ratios else time

    def cell(contestant: Contestant, measure: str) -> str:
        value = outcomes.get(contestant.label, {}).get(measure)
        times = list(seconds(outcomes, contestant).values())
        if measure == "share of GEMM rate" and contestant.cubic_flops and times:
            value = contestant.cubic_flops * case.rows**3 / times[0] / row["gemm"]
        return "" if value is None else FORMATS[measure](value)

    steps = dict.fromkeys(step for c in everyone for step in seconds(outcomes, c)) or [""]
    lines = [["", step, *(time_cell(c, step) for c in everyone)] for step in steps]
    measured = (["", name, *(cell(c, name) for c in everyone)] for name in suite.lines)
    lines += [line for line in measured if any(line[2:])]
    lines[0][0] = case.name
    for name in suite.columns:
        lines[0].append(
            " / ".join(dict.fromkeys(filter(None, (cell(c, name) for c in suite.ours))))
        )
    return lines


def _ratios(suite: Suite, outcomes: dict[str, Any], peer: Contestant, step: str) -> list[float]:
    theirs = seconds(outcomes, peer)
    ours = (seconds(outcomes, contestant) for contestant in suite.ours)
    return [theirs[step] / times[step] for times in ours if step in times and step in theirs]


def _summary(suite: Suite, rows: list[dict[str, Any]]) -> Iterator[list[str]]:
    """Over the fits that both sides finished."""
    ratios = [[r for row in rows for r in _ratios(suite, row, p, "fit")] for p in suite.peers]
    for title, statistic in ("Geometric mean", geometric_mean), ("Lowest", min):
        cells = [ratio(statistic(values)) if values else "" for values in ratios]
        yield [title, "fit", *[""] * len(suite.ours), *cells]
