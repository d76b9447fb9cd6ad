"""Markdown tables from the raw results, and their place in the docs page."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from .measures import duration, ratio, seconds, shown
from .results import Results
from .spec import Contestant, Outcomes, Suite

MARKED = re.compile(r"(<!-- begin (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def page(text: str, suites: Sequence[Suite], results: Results) -> str:
    """`text` with the machine, or a suite's table, between each pair of markers."""
    blocks = {suite.name: table(suite, results, brief=True) for suite in suites}
    blocks["machine"] = machines(results)
    return MARKED.sub(lambda match: f"{match[1]}{blocks[match[2]]}\n{match[3]}", text)


def machines(results: Results) -> str:
    rates = {row["machine"]: row["gemm"] for row in results.rows.values()}
    paragraphs = [
        f"{results.machines[index]}. Float64 GEMM: {rate / 1e9:.0f} GFLOP/s."
        for index, rate in rates.items()
    ]
    outcomes = (each for row in results.rows.values() for each in row["outcomes"].values())
    if versions := {each["version"] for each in outcomes if "version" in each}:
        paragraphs.append(f"In interpreters of their own: {', '.join(sorted(versions))}.")
    return "\n\n".join(paragraphs)


def table(suite: Suite, results: Results, brief: bool = False) -> str:
    """`brief` leaves out the baseline, and the rows that are off the page unless cykrr failed."""
    cases = [case for case in suite.cases if suite.key(case) in results.rows]
    if not cases:
        return "Not measured."
    rows = {case.name: results.outcomes(suite.key(case)) for case in cases}
    ran = [peer for peer in suite.peers if any(peer.label in row for row in rows.values())]
    suite = replace(suite, peers=[peer for peer in ran if not (brief and peer.is_baseline)])
    labels = [contestant.label for contestant in suite.contestants]
    header = ["Work", "Measure", *labels, *(name[0].upper() + name[1:] for name in suite.columns)]
    lines = [header, ["---"] * 2 + ["--:"] * (len(header) - 2)]
    for case in cases:
        if not brief or case.on_page or not seconds(rows[case.name], suite.ours):
            lines += _lines(suite, case.name, rows[case.name])
    for summary in suite.summaries:
        part = {c.name: rows[c.name] for c in cases if summary.group in (None, c.group)}
        cells = [summary.cell(part, suite.ours, each) for each in suite.contestants]
        if any(cells):
            lines.append([summary.title.format(count=len(part)), summary.measure, *cells])
    return "\n".join(f"| {' | '.join(line + [''] * (len(header) - len(line)))} |" for line in lines)


def _lines(suite: Suite, title: str, outcomes: Outcomes) -> list[list[str]]:
    """A line for each timed step, then one for each measure; the first has the title."""
    everyone = suite.contestants
    steps = dict.fromkeys(step for each in everyone for step in seconds(outcomes, each)) or [""]
    lines = [["", step, *_times(outcomes, everyone, step)] for step in steps]
    for name in suite.lines:
        cells = [shown(outcomes, suite.ours, each, name) for each in everyone]
        if any(cells):
            lines.append(["", name, *cells])
    lines[0][0] = title
    lines[0] += [shown(outcomes, suite.ours, suite.ours, name) for name in suite.columns]
    return lines


def _times(outcomes: Outcomes, everyone: Sequence[Contestant], step: str) -> Iterator[str]:
    """Each contestant's time or failure, and a peer's ratio to the first contestant's time."""
    ours = seconds(outcomes, everyone[0]).get(step)
    for contestant in everyone:
        time = seconds(outcomes, contestant).get(step)
        if time is None:
            yield outcomes.get(contestant.label, {}).get("failure", "")
        elif ours is None or contestant == everyone[0]:
            yield duration(time)
        else:
            yield f"{duration(time)} ({ratio(time / ours)})"
