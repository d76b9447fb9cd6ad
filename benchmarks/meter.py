"""The stopwatch and the memory gauge, used inside a contestant's process."""

import _thread
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

MIN_REPEATS = 2
REPEAT_SHARE = 0.25  # of `repeat_under`: the least time that is spent on the repeats


class CutOffError(Exception):
    """The timed work ran past the meter's limit."""


@dataclass
class Meter:
    """Times the steps of a task, and collects whatever else the task measures."""

    repeat_under: float = 0  # seconds; work that takes longer runs once
    memory: bool = False
    limit: float | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    measures: dict[str, Any] = field(default_factory=dict)

    def time(
        self, step: str, work: Callable[..., Any], setup: Callable[[], tuple[Any, ...]] = tuple
    ) -> Any:
        """Record the best time of `work(*setup())`, without `setup`'s, and return its result."""

        def run() -> tuple[float, Any]:
            arguments = setup()
            start = perf_counter()
            result = work(*arguments)
            return perf_counter() - start, result

        with self._gauge(), self._deadline():
            best, result = run()
        if best < self.repeat_under:
            repeats, stop = 0, perf_counter() + REPEAT_SHARE * self.repeat_under
            while repeats < MIN_REPEATS or perf_counter() < stop:
                best, repeats = min(best, run()[0]), repeats + 1
        self.seconds[step] = best
        return result

    @contextmanager
    def _gauge(self) -> Iterator[None]:
        """Record how far resident memory rises. Only Linux can reset the high-water mark."""
        if not self.memory or sys.platform != "linux":
            yield
            return
        Path("/proc/self/clear_refs").write_text("5")
        before = _high_water_mark()
        yield
        rise = _high_water_mark() - before
        self.measures["peak memory"] = max(rise, self.measures.get("peak memory", 0))

    @contextmanager
    def _deadline(self) -> Iterator[None]:
        """Stop the work at the limit as Ctrl-C would, which keeps the process for the next row."""
        if self.limit is None:
            yield
            return
        timer = threading.Timer(self.limit, _thread.interrupt_main)
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # `&` has it ignored
        try:
            try:
                timer.start()
                yield
            finally:
                timer.cancel()
                timer.join()
        except KeyboardInterrupt:
            raise CutOffError(f"over {self.limit:.2g} s") from None
        finally:
            signal.signal(signal.SIGINT, handler)


def _high_water_mark() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0])
