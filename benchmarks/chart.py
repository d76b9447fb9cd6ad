"""The README's chart: each headline row's times, as shares of the slowest."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .results import Results
from .spec import Suite
from .tables import duration, seconds

LIBRARIES = {
    "cykrr": ("cykrr", "#0b6bcb"),
    "lapack": ("tuned LAPACK script", "#8a94a0"),
    "sklearn": ("scikit-learn", "#f0a04b"),
}
STYLE = {"svg.hashsalt": "cykrr", "font.size": 10}  # the salt makes the file reproducible


def headlines(suites: Sequence[Suite], results: Results) -> Iterator[tuple[str, dict[str, float]]]:
    """Titles, and the time of the first contestant from each library."""
    for suite in suites:
        for case in suite.cases:
            if case.headline and (row := results.rows.get(suite.key(case))):
                step = "predict" if case.headline.startswith("Predict") else "fit"
                first = {c.library: c for c in reversed((*suite.ours, *suite.peers))}
                steps = {k: seconds(row["outcomes"], first[k]) for k in LIBRARIES if k in first}
                times = {library: t[step] for library, t in steps.items() if step in t}
                if "cykrr" in times and "sklearn" in times:
                    yield case.describe(case.headline), times


def draw(suites: Sequence[Suite], results: Results, path: Path) -> None:
    rows = list(headlines(suites, results))
    if not rows:
        return
    with matplotlib.rc_context(STYLE):
        figure = Figure((8, 0.7 + 0.17 * sum(len(t) + 1 for _, t in rows)), layout="constrained")
        axes = figure.subplots()
        position, ticks, legend = 0.0, [], {}
        for _, times in rows:
            ticks.append(position + (len(times) - 1) / 2)
            for library in times:
                name, colour = LIBRARIES[library]
                bar = axes.barh(position, times[library] / max(times.values()), 0.9, color=colour)
                label, ours = duration(times[library]), library == "cykrr"
                if ours:
                    label += f", {times['sklearn'] / times[library]:.1f}× scikit-learn's speed"
                axes.bar_label(bar, [label], padding=4, size=8.5, weight="bold" if ours else None)
                legend[name] = bar
                position += 1
            position += 0.8
        axes.set_yticks(ticks, [title for title, _ in rows])
        axes.set(xticks=[], xlim=(0, 1.12), ylim=(position - 1, -1), frame_on=False)
        axes.set_xlabel("Time, scaled to the slowest in each group: shorter is better")
        axes.tick_params(length=0)
        figure.legend(legend.values(), legend, loc="outside upper center", ncols=3, frameon=False)
        figure.savefig(path, metadata={"Date": None})
