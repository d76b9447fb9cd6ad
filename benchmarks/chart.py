"""The README's chart: the whole job beside its peers, with each one's time and error."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure

from .measures import duration, seconds
from .results import Results
from .spec import Suite

OUR_COLOUR, PEER_COLOUR = "#0b6bcb", "#8a94a0"
STYLE = {"svg.hashsalt": "cykrr", "font.size": 9}  # the salt makes the file reproducible
INCHES_A_BAR = 0.27
ROOM_FOR_LABELS = 1.45  # times the longest bar


class Bar(NamedTuple):
    label: str
    seconds: float
    error: float


def headlines(suites: Sequence[Suite], results: Results) -> Iterator[tuple[str, list[Bar]]]:
    """The title and the bars of each headline row that cykrr finished. Its bar is the first."""
    for suite in suites:
        for case in suite.cases:
            outcomes = results.outcomes(suite.key(case))
            if case.headline and seconds(outcomes, suite.ours):
                bars = [
                    Bar(each.label, times["fit"], outcomes[each.label]["test RMSE"])
                    for each in suite.contestants
                    if (times := seconds(outcomes, each)) and not each.is_baseline
                ]
                yield case.describe(case.headline), bars


def draw(suites: Sequence[Suite], results: Results, path: Path) -> None:
    rows = list(headlines(suites, results))
    if not rows:
        return
    heights = [len(bars) for _, bars in rows]
    with matplotlib.rc_context(STYLE):
        figure = Figure((8, INCHES_A_BAR * (sum(heights) + 1.5 * len(rows))), layout="constrained")
        panels = figure.subplots(len(rows), height_ratios=heights, squeeze=False).ravel()
        for axes, (title, bars) in zip(panels, rows, strict=True):
            labels = [bar.label.replace("`", "") for bar in bars]
            times = [bar.seconds for bar in bars]
            drawn = axes.barh(labels, times, color=[OUR_COLOUR] + [PEER_COLOUR] * (len(bars) - 1))
            notes = [f"{duration(bar.seconds)}, test RMSE {bar.error:.3f}" for bar in bars]
            axes.bar_label(drawn, notes, padding=4)[0].set_weight("bold")
            axes.set_title(title, loc="left", weight="bold")
            axes.set(xticks=[], xlim=(0, ROOM_FOR_LABELS * max(times)), frame_on=False)
            axes.invert_yaxis()
            axes.tick_params(length=0)
        figure.savefig(path, metadata={"Date": None})
