"""Makes idle workers sleep while other programs want the cores.

GNU OpenMP's threads spin for milliseconds at each barrier. On free cores that saves waking them.
On busy ones they spin on the very core that the thread they await needs, and a call takes ten times
as long. The runtime all but stops spinning once it manages more threads than there are cores. So
while this process keeps being preempted, a spare team is kept, asleep. No team changes its size,
so no result changes. LLVM's and Microsoft's runtimes yield the core as they spin.
"""

import operator
import os
import sys
import threading
import time
lazy import resource

from cykrr import _platform
from cykrr._runtime.simd import core

TURN_SECONDS = 0.02  # a thread that shares its core is preempted at least this often
LOST_CORES = 0.25  # such a thread loses half a core; the system's own chores take far less
KEPT_SECONDS = (
    1.0  # then workers spin again, since only that shows whether the crowd is still there
)


def _usage() -> tuple[float, float, int]:
    """The clock, and the process's CPU time and preemptions."""
    preemptions = resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw
    return time.monotonic(), time.process_time(), preemptions


class Crowding:
    """What the process had used when it was last looked at, and the spare team."""

    def __init__(self) -> None:
        self._usage = 0.0, 0.0, 0
        self._keeper: threading.Thread | None = None
        self._dismissed = threading.Event()
        self._lock = threading.Lock()

    def _is_crowded(self, workers: int) -> bool:
        if time.monotonic() < self._usage[0] + 2 * TURN_SECONDS:
            return False
        before, self._usage = self._usage, _usage()
        seconds, used, preemptions = map(operator.sub, self._usage, before, strict=True)
        return bool(preemptions * TURN_SECONDS >= seconds and used / seconds < workers - LOST_CORES)

    def give_way(self, workers: int, spare: int) -> None:
        """If this many workers are short of cores, keep `spare` more threads for a while."""
        with self._lock:
            if (self._keeper and self._keeper.is_alive()) or not self._is_crowded(workers):
                return
            started = threading.Event()
            keeper = threading.Thread(target=self._keep, args=(spare, started), daemon=True)
            try:
                keeper.start()
            except RuntimeError:  # the interpreter is exiting, or may have no more threads
                return
            self._keeper = keeper
            started.wait()

    def _keep(self, spare: int, started: threading.Event) -> None:
        core.start_team(1 + spare)
        started.set()
        self._dismissed.wait(KEPT_SECONDS)
        _platform.stop_threads()
        self._usage = _usage()

    def dismiss(self) -> None:
        """End the spare team, which a fork would leave counted but not there."""
        if self._keeper:
            self._dismissed.set()
            self._keeper.join()
            self._dismissed.clear()


crowding = Crowding()

if sys.platform == "linux":
    os.register_at_fork(before=crowding.dismiss, after_in_child=crowding.__init__)  # type: ignore[misc]
