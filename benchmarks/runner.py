"""Runs the contestants one at a time, each library in its own process."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from joblib.externals import loky

from . import worker
from .meter import CutOffError, Meter
from .spec import BASELINE, FLOOR, Case, Contestant, Outcomes, Suite

# Set by hand or by an image, these override OpenBLAS's choice of kernel and can halve its speed.
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")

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
    _processes: dict[Any, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in BLAS_OVERRIDES:
            os.environ.pop(name, None)

    def run(self, suite: Suite, case: Case) -> Outcomes:
        """One row: the outcome of each contestant, by label."""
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
        if key not in self._processes:
            start = partial(worker.use_cykrr_in, self.baseline)
            self._processes[key] = loky.ProcessPoolExecutor(
                1, initializer=start if library == BASELINE.library else None, env=dict(environment)
            )
        try:
            return self._processes[key].submit(function, *args).result(self.timeout)
        except TimeoutError, loky.BrokenProcessPool, KeyboardInterrupt:
            self._processes.pop(key).shutdown(kill_workers=True)
            raise

    def close(self) -> None:
        while self._processes:
            self._processes.popitem()[1].shutdown()

    def _attempt(
        self, contestant: Contestant, case: Case, meter: Meter, environment: Mapping[str, str]
    ) -> tuple[dict[str, Any], Any]:
        if contestant == FLOOR:
            return {"seconds": {"fit": case.rows**3 / 3 / self.gemm_rate(environment)}}, None
        # A used process holds freed memory that would hide part of the next peak.
        host = replace(self, _processes={}) if case.memory else self
        job = worker.measure, contestant, case, self.folder, meter
        try:
            return host.call(contestant.library, environment, *job)
        except ModuleNotFoundError as error:
            failure = f"{error.name} is not installed"
        except CutOffError as error:
            failure = str(error)
        except TimeoutError:
            failure = f"timed out at {self.timeout:g} s"
        except loky.BrokenProcessPool:
            failure = "crashed"
        except Exception as error:
            print(f"  {contestant.label}: {error!r}", file=sys.stderr)
            failure = f"raised {type(error).__name__}"
        finally:
            if host is not self:
                host.close()
        return {"failure": failure}, None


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
