"""Runs the contestants one at a time, each library in its own process."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from . import worker
from .meter import Meter
from .processes import OLDER_PYTHONS, Process
from .spec import BASELINE, FLOOR, Case, Contestant, Outcomes, Suite

# Set by hand or by an image, these override OpenBLAS's choice of kernel, or how idle threads wait.
OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OPENBLAS_THREAD_TIMEOUT", "OMP_WAIT_POLICY")
THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYTHON_CPU_COUNT")

# A peer has clearly lost after this multiple of our time, plus an allowance for a cold first run.
CUT_OFF_FACTOR = 1.25
CUT_OFF_SECONDS = 0.1


@dataclass
class Runner:
    """Keeps one process for each library and environment, until it fails or `close` is called."""

    folder: Path | None
    repeat: bool
    timeout: float
    baseline: Path | None = None
    _rates: dict[Any, float] = field(default_factory=dict)
    _processes: dict[Any, Process] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in OVERRIDES:
            os.environ.pop(name, None)

    def run(self, suite: Suite, case: Case) -> Outcomes:
        """One row: the outcome of each contestant, by label."""
        if suite.threads:
            return self._run_by_threads(suite, case)
        outcomes, answers, limit = {}, {}, None
        for contestant in suite.contestants:
            if contestant in case.without or (contestant.is_baseline and not self.baseline):
                continue
            meter = Meter(suite.repeat_under * self.repeat, case.memory, limit)
            outcome, answer = self._attempt(contestant, case, meter, suite.environment)
            outcomes[contestant.label] = outcome
            if answer is not None:
                answers[contestant.label] = answer
            if suite.cut_off and contestant == suite.ours and "seconds" in outcome:
                limit = CUT_OFF_FACTOR * max(outcome["seconds"].values()) + CUT_OFF_SECONDS
        for label, difference in differences(answers, [p.label for p in suite.peers]).items():
            outcomes[label]["difference"] = difference
        return outcomes

    def gemm_rate(self, environment: Mapping[str, str]) -> float:
        key = tuple(environment.items())
        if key not in self._rates:
            self._rates[key] = self.call("lapack", environment, worker.gemm_rate)
        return self._rates[key]

    def call(
        self, library: str, environment: Mapping[str, str], function: Callable[..., Any], *args: Any
    ) -> Any:
        """`function(*args)` in the library's process, which is replaced if it dies or hangs."""
        key = library, *environment.items()
        if key not in self._processes or not self._processes[key].is_alive:
            self._processes[key] = Process(library, environment)
        if library == BASELINE.library:
            self._processes[key].call(self.timeout, worker.use_cykrr_in, self.baseline)
        return self._processes[key].call(self.timeout, function, *args)

    def close(self) -> None:
        while self._processes:
            self._processes.popitem()[1].close()

    def _run_by_threads(self, suite: Suite, case: Case) -> Outcomes:
        outcomes: Outcomes = {}
        for count in suite.threads:
            limits = dict.fromkeys(THREAD_LIMITS, str(count))
            for label, run in self.run(
                replace(suite, threads=(), environment=limits), case
            ).items():
                outcome = outcomes.setdefault(label, {"seconds": {}})
                if "failure" in run:
                    outcome["failure"] = run["failure"]
                    continue
                times, first_step = outcome["seconds"], next(iter(run["seconds"].values()))
                times[f"threads: {count}"] = first_step
                if alone := times.get("threads: 1"):
                    outcome["speed-up"] = alone / first_step
        return outcomes

    def _attempt(
        self, contestant: Contestant, case: Case, meter: Meter, environment: Mapping[str, str]
    ) -> tuple[dict[str, Any], Any]:
        if contestant == FLOOR:
            return {"seconds": {"fit": case.rows**3 / 3 / self.gemm_rate(environment)}}, None
        # A used process holds freed memory that would hide part of the next peak.
        host = replace(self, _processes={}) if case.memory else self
        library, job = contestant.library, (contestant, case, self.folder, meter)
        try:
            outcome, answer = host.call(library, environment, worker.measure, *job)
            if library in OLDER_PYTHONS:
                outcome["version"] = host.call(library, environment, worker.version, library)
            return outcome, answer
        except worker.FailureError as failure:
            return {"failure": str(failure)}, None
        finally:
            if host is not self:
                host.close()


def differences(answers: Mapping[str, Any], peers: list[str]) -> dict[str, float]:
    """How far each answer lies from that of the first peer that gave one, where both go."""
    reference = next((label for label in peers if label in answers), None)

    def distance(a: Any, b: Any) -> float:
        shared = min(np.size(a), np.size(b))
        return float(np.abs(np.ravel(a)[:shared] - np.ravel(b)[:shared]).max())

    return {
        label: distance(answer, answers[reference])
        for label, answer in answers.items()
        if reference not in (None, label)
    }
