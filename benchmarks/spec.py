"""The terms in which `suites` describes a benchmark."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self


@dataclass(frozen=True)
class Contestant:
    """One column of a table: a library, called in one way."""

    label: str
    adapter: str  # "module:callable" under `adapters`
    settings: Mapping[str, Any] = field(default_factory=dict)
    cubic_flops: float | None = None  # the work is this many n³ float64 operations

    @property
    def library(self) -> str:
        return self.adapter.partition(":")[0]


@dataclass(frozen=True)
class Case:
    """One row of a table: a task, its data, and the settings that all contestants get."""

    title: str  # may name this case's fields and settings in braces
    task: Callable[..., Any]
    rows: int
    settings: Mapping[str, Any] = field(default_factory=dict)
    source: str | None = None  # the stem of an .npz file; None generates the data
    features: int = 10
    targets: int = 1
    test_rows: int = 1_000
    form: Callable[..., Any] | None = None  # turns the dense arrays into another kind of input
    memory: bool = False  # measure peak memory, which takes a fresh process
    without: Sequence[Contestant] = ()  # too slow for this row, or without the feature
    headline: str | None = None  # its title in the chart, which shows the fit unless "Predict…"

    @property
    def name(self) -> str:
        return self.describe(self.title)

    def describe(self, template: str) -> str:
        return template.format(**vars(self), **self.settings)

    def resized(self, size: Callable[[int], int]) -> Self:
        """The same case, with `size` applied to every count of rows."""
        settings = {k: size(v) if k == "n_centers" else v for k, v in self.settings.items()}
        return replace(
            self, rows=size(self.rows), test_rows=size(self.test_rows), settings=settings
        )


@dataclass(frozen=True)
class Suite:
    """One table. Each peer's time is divided by each of `ours`; the first peer is the reference."""

    name: str
    ours: Sequence[Contestant]
    peers: Sequence[Contestant]
    cases: Sequence[Case]
    lines: Sequence[str] = ()  # measures shown for every contestant, below its times
    columns: Sequence[str] = ("difference",)  # measures shown for `ours` alone
    summary: bool = False  # end with the geometric mean and the lowest of the ratios
    cut_off: bool = False  # stop a peer once it has clearly lost
    environment: Mapping[str, str] = field(default_factory=dict)

    def key(self, case: Case) -> str:
        return f"{self.name}/{case.name}"

    def with_cases(self, cases: Iterable[Case]) -> Self:
        """The same suite with other cases, one of each name."""
        return replace(self, cases=list({case.name: case for case in cases}.values()))
