"""The terms in which `suites` describes a benchmark."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self


@dataclass(frozen=True)
class Data:
    """Training and test rows."""

    X: Any
    y: Any
    X_test: Any
    y_test: Any
    fit_arguments: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)  # those that come with the data


@dataclass(frozen=True)
class Contestant:
    """One column of a table: a library, called in one way."""

    label: str
    adapter: str  # "module:callable" under `adapters`
    settings: Mapping[str, Any] = field(default_factory=dict)
    task: Callable[..., Any] | None = None  # in place of the row's, where it cannot do all of that

    @property
    def is_baseline(self) -> bool:
        return self.label == BASELINE.label

    @property
    def library(self) -> str:
        return self.label if self.is_baseline else self.adapter.partition(":")[0]


# The cykrr that `--baseline` names. It runs only with that option, and stays off the page.
BASELINE = Contestant("baseline", "cykrr:model")

# Not a library: the n³/3 operations of a Cholesky factorisation, at the measured GEMM rate.
FLOOR = Contestant("floor", "")


@dataclass(frozen=True)
class Case:
    """One row of a table: a task, its data, and the settings that all contestants get."""

    title: str  # may name this case's fields and settings in braces
    task: Callable[..., Any]
    rows: int
    load: Callable[[Self, Path | None, int], Data]  # with the data folder and a draw's number
    settings: Mapping[str, Any] = field(default_factory=dict)
    file: str | None = None  # what `load` needs in the data folder
    features: int = 10
    targets: int = 1
    test_rows: int = 1_000
    draws: int = 1  # times and measures are means over this many samples of the data
    form: Callable[..., Any] | None = None  # turns the dense arrays into another kind of input
    memory: bool = False  # measure peak memory, which takes a fresh process
    without: Sequence[Contestant] = ()  # too slow for this row, or without the feature
    group: str | None = None  # for summaries of part of a table
    on_page: bool = True
    headline: str | None = None  # its title in the chart

    @property
    def name(self) -> str:
        return self.describe(self.title)

    def describe(self, template: str) -> str:
        return template.format(**vars(self), **self.settings)

    def resized(self, size: Callable[[int], int]) -> Self:
        """One draw of the same case, with `size` applied to every count of rows or targets."""
        counts = {name: size(getattr(self, name)) for name in ("rows", "test_rows", "targets")}
        settings = {k: size(v) if k == "n_centers" else v for k, v in self.settings.items()}
        return replace(self, **counts, settings=settings, draws=1)


Outcomes = dict[str, dict[str, Any]]  # of one row, by contestant's label


@dataclass(frozen=True)
class Summary:
    """A closing line of a table. `cell(rows, ours, contestant)` takes the rows by name."""

    title: str
    measure: str
    cell: Callable[[dict[str, Outcomes], Contestant, Contestant], str]
    group: str | None = None


@dataclass(frozen=True)
class Suite:
    """One table. The first peer that gives an answer is the reference for the others'."""

    name: str
    ours: Contestant
    peers: Sequence[Contestant]
    cases: Sequence[Case]
    seconds: float  # about what it takes on two cores that reach 100 GFLOP/s
    lines: Sequence[str] = ()  # measures shown for every contestant, below its times
    columns: Sequence[str] = ()  # measures shown for `ours` alone
    summaries: Sequence[Summary] = ()
    repeat_under: float = 1.0  # seconds; work that takes longer runs once
    cut_off: bool = False  # stop a peer once it has clearly lost
    environment: Mapping[str, str] = field(default_factory=dict)
    threads: Sequence[int] = ()  # time each row's first step on each of these counts

    @property
    def contestants(self) -> tuple[Contestant, ...]:
        return self.ours, *self.peers

    def key(self, case: Case) -> str:
        return f"{self.name}/{case.name}"

    def with_cases(self, cases: Iterable[Case]) -> Self:
        """The same suite with other cases, one of each name, and its share of the seconds."""
        distinct = list({case.name: case for case in cases}.values())
        return replace(self, cases=distinct, seconds=self.seconds * len(distinct) / len(self.cases))
