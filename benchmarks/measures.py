"""Reading a measure from a row's outcomes, writing it as text, and summing it up over rows."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .spec import BASELINE, Contestant, Outcomes, Summary

RELATIVE = "relative "  # before a measure's name: cykrr's value over the contestant's
OVER_BEST = "RMSE over the best peer's"

Rows = dict[str, Outcomes]


def three_digits(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{three_digits(seconds * scale)} {unit}"


def ratio(value: float) -> str:
    """Bold where cykrr is the slower."""
    return f"{three_digits(value)}×" if round(value, 2) >= 1 else f"**{value:#.2g}×**"


def relative(value: float) -> str:
    """Bold where cykrr's is the larger."""
    return f"{value:.2f}" if round(value, 2) <= 1 else f"**{value:.2f}**"


def four_digits(value: float) -> str:
    return f"{value:#.4g}" if value < 1_000 else f"{value:,.0f}"


FORMATS: dict[str, Callable[[Any], str]] = {
    "speed": ratio,
    "peak memory": lambda size: f"{size / 1e6:,.0f} MB",
    "difference": "{:.1g}".format,
    "residual": "{:.1g}".format,
    "solver": "`{}`".format,
    "problem": str,
    OVER_BEST: relative,
    "intervals over predict": "{:.1f}".format,
    **dict.fromkeys(["speed-up", "estimated over real error"], "{:.2f}".format),
    **dict.fromkeys(["beside a busy process, over alone", "two at once, over alone"], three_digits),
    **dict.fromkeys(["below", "above"], "{:.1%}".format),
    **dict.fromkeys(["coverage", "lowest fifth", "lowest feature", "accuracy"], "{:.1%}".format),
    **dict.fromkeys(["test RMSE", "test MAE", "log loss", "pinball loss", "width"], four_digits),
}
LOWEST_OF = {"lowest fifth": "fifths", "lowest feature": "features"}  # after the mean over draws


def seconds(outcomes: Outcomes, contestant: Contestant) -> dict[str, float]:
    """The time of each step; empty if the contestant failed or did not run."""
    return outcomes.get(contestant.label, {}).get("seconds", {})


def value(outcomes: Outcomes, ours: Contestant, contestant: Contestant, measure: str) -> Any:
    """What was recorded or follows from it, or else None. "speed" is their fit's time over ours."""
    outcome = outcomes.get(contestant.label, {})
    if measure in LOWEST_OF:
        return min(outcome.get(LOWEST_OF[measure], []), default=None)
    if measure == OVER_BEST:
        errors = {label: each.get("test RMSE") for label, each in outcomes.items()}
        own = {label: errors.pop(label, None) for label in (ours.label, BASELINE.label)}
        error, best = own.get(contestant.label), min(filter(None, errors.values()), default=None)
        return error / best if error and best else None
    if measure == "speed":
        above, below = (seconds(outcomes, each).get("fit") for each in (contestant, ours))
    elif measure.startswith(RELATIVE):
        plain = measure.removeprefix(RELATIVE)
        above, below = (value(outcomes, ours, each, plain) for each in (ours, contestant))
    else:
        return outcome.get(measure)
    return above / below if above and below and contestant != ours else None


def written(measure: str, found: Any) -> str:
    if found is None:
        return ""
    return relative(found) if measure.startswith(RELATIVE) else FORMATS[measure](found)


def shown(outcomes: Outcomes, ours: Contestant, contestant: Contestant, measure: str) -> str:
    return written(measure, value(outcomes, ours, contestant, measure))


def _values(rows: Rows, ours: Contestant, contestant: Contestant, measure: str) -> dict[str, Any]:
    found = {name: value(outcomes, ours, contestant, measure) for name, outcomes in rows.items()}
    return {name: each for name, each in found.items() if each is not None}


def over_rows(
    title: str, measure: str, statistic: Callable[[Sequence[Any]], Any], group: str | None = None
) -> Summary:
    """A statistic of the rows that have the measure."""

    def cell(rows: Rows, ours: Contestant, contestant: Contestant) -> str:
        values = list(_values(rows, ours, contestant, measure).values())
        return written(measure, statistic(values)) if values else ""

    return Summary(title, measure, cell, group)


def by_halves(measure: str, statistics: Mapping[str, Callable[..., Any]]) -> list[Summary]:
    """Each statistic of all rows, of those that the search was designed on, and of the others."""
    parts = {"All {count}": None, "Development half": "development", "Unseen half": "unseen"}
    return [
        over_rows(f"{part}: {name}", measure, statistic, group)
        for part, group in parts.items()
        for name, statistic in statistics.items()
    ]


def total_time() -> Summary:
    """A peer's ratio is over the rows that both it and cykrr finished."""

    def cell(rows: Rows, ours: Contestant, contestant: Contestant) -> str:
        both = [row for row in rows.values() if seconds(row, ours) and seconds(row, contestant)]
        if not both:
            return ""
        our_total, total = (sum(seconds(row, c)["fit"] for row in both) for c in (ours, contestant))
        against = "" if contestant == ours else f" ({ratio(total / our_total)})"
        return duration(total) + against

    return Summary("Total of {count}", "fit", cell)


def losses(measure: str, margin: float) -> Summary:
    """The rows where a relative measure exceeds 1 by more than `margin`, the worst first."""

    def cell(rows: Rows, ours: Contestant, contestant: Contestant) -> str:
        values = _values(rows, ours, contestant, measure)
        lost = sorted((name for name in values if values[name] > 1 + margin), key=values.get)
        names = ", ".join(f"{name} {values[name]:.2f}" for name in reversed(lost))
        return (names or "none") if values else ""

    return Summary(f"Lost by over {margin:.0%}", measure, cell)


def near_best(margin: float) -> Summary:
    """How many of cykrr's fits took at most `margin` longer than the fastest of all."""

    def is_near(outcomes: Outcomes, ours: Contestant) -> bool:
        times = [each["seconds"]["fit"] for each in outcomes.values() if "seconds" in each]
        own = seconds(outcomes, ours)
        return bool(own) and own["fit"] <= (1 + margin) * min(times)

    def cell(rows: Rows, ours: Contestant, contestant: Contestant) -> str:
        count = sum(is_near(outcomes, ours) for outcomes in rows.values())
        return f"{count} of {len(rows)}" if contestant == ours else ""

    return Summary(f"Within {margin:.0%} of the fastest", "fit", cell)
