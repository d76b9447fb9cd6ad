"""Makes idle workers sleep while other programs want the cores.

GNU OpenMP's threads spin for milliseconds at each barrier. On free cores that saves waking them.
On busy ones they spin on the very core that the thread they await needs, and a call takes ten times
as long. The runtime all but stops spinning once it manages more threads than there are cores. So
while this process keeps being preempted, a spare team is kept, asleep. No team changes its size,
so no result changes. LLVM's and Microsoft's runtimes yield the core as they spin.
"""

import os
import sys
import threading
import time

lazy import resource

from cykrr import _platform
from cykrr._runtime.simd import core

TURN_SECONDS = 0.02  # a thread that shares its core is preempted at least this often
CROWDED_TURNS = 5  # in a row; a few happen on an idle machine too
MEMORY_SECONDS = 0.5  # for which a crowd is remembered


class Crowding:
    """The process's recent preemptions, and the spare team."""

    def __init__(self) -> None:
        self._preemptions = 0
        self._calm_at = 0.0  # each preemption puts this off by a turn
        self._keeper: threading.Thread | None = None
        self._dismissed = threading.Event()
        self._lock = threading.Lock()

    def _is_crowded(self) -> bool:
        now, count = time.monotonic(), resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw
        calm_at = self._calm_at + TURN_SECONDS * (count - self._preemptions)
        self._preemptions, self._calm_at = count, min(max(calm_at, now), now + MEMORY_SECONDS)
        return self._calm_at >= now + CROWDED_TURNS * TURN_SECONDS

    def give_way(self, spare: int) -> None:
        """If the cores are crowded, keep `spare` more threads until they no longer are."""
        with self._lock:
            if (self._keeper and self._keeper.is_alive()) or not self._is_crowded():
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
        while not self._dismissed.wait(MEMORY_SECONDS) and self._is_crowded():
            pass
        _platform.stop_threads()

    def dismiss(self) -> None:
        """End the spare team, which a fork would leave counted but not there."""
        if self._keeper:
            self._dismissed.set()
            self._keeper.join()
            self._dismissed.clear()


crowding = Crowding()

if sys.platform == "linux":
    os.register_at_fork(before=crowding.dismiss, after_in_child=crowding.__init__)  # type: ignore[misc]
