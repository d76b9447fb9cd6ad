"""Runs the contestants one at a time, each library in its own process."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from joblib.externals import loky

from . import worker
from .meter import CutOffError, Meter
from .spec import Case, Contestant, Suite

# Set by hand or by an image, these override OpenBLAS's choice of kernel and can halve its speed.
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")

# A peer has clearly lost after this multiple of our time, plus an allowance for a cold first run.
CUT_OFF_FACTOR = 1.25
CUT_OFF_SECONDS = 0.3


@dataclass
class Runner:
    """Keeps one process for each library and environment, until it fails or `close` is called."""

    folder: Path | None
    repeat: bool
    timeout: float
    _processes: dict[Any, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in BLAS_OVERRIDES:
            os.environ.pop(name, None)

    def run(self, suite: Suite, case: Case) -> dict[str, dict[str, Any]]:
        """One row: the outcome of each contestant, by label."""
        outcomes, answers, limit = {}, {}, None
        for contestant in (*suite.ours, *suite.peers):
            if contestant in case.without:
                continue
            meter = Meter(self.repeat, case.memory, limit)
            outcome, answer = self._attempt(contestant, case, meter, suite.environment)
            outcomes[contestant.label] = outcome
            if answer is not None:
                answers[contestant.label] = answer
            if suite.cut_off and contestant in suite.ours and "seconds" in outcome:
                limit = CUT_OFF_FACTOR * max(outcome["seconds"].values()) + CUT_OFF_SECONDS
        for label, difference in differences(answers, [p.label for p in suite.peers]).items():
            outcomes[label]["difference"] = difference
        return outcomes

    def call(
        self, library: str, environment: Mapping[str, str], function: Callable[..., Any], *args: Any
    ) -> Any:
        """`function(*args)` in the library's process, which is replaced if it dies or hangs."""
        key = library, *environment.items()
        if key not in self._processes:
            self._processes[key] = loky.ProcessPoolExecutor(1, env=dict(environment))
        try:
            return self._processes[key].submit(function, *args).result(self.timeout)
        except (TimeoutError, loky.BrokenProcessPool, KeyboardInterrupt):
            self._processes.pop(key).shutdown(kill_workers=True)
            raise

    def close(self) -> None:
        while self._processes:
            self._processes.popitem()[1].shutdown()

    def _attempt(
        self, contestant: Contestant, case: Case, meter: Meter, environment: Mapping[str, str]
    ) -> tuple[dict[str, Any], Any]:
        # A used process holds freed memory that would hide part of the next peak.
        host = Runner(self.folder, self.repeat, self.timeout) if case.memory else self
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
    """How far each answer lies from that of the first peer that gave one."""
    reference = next((label for label in peers if label in answers), None)
    return {
        label: float(np.abs(np.ravel(answer) - np.ravel(answers[reference])).max())
        for label, answer in answers.items()
        if reference not in (None, label)
    }
