"""The thread policy: OpenMP's threads do the work, and BLAS runs single-threaded inside them.

A second pool would fight OpenMP's for the cores. In a build without OpenMP, BLAS has the threads.
"""

import math
import os
import sys
import threading

from cykrr import _platform
from cykrr._runtime import blas, container
from cykrr._runtime.crowding import crowding

HAS_OPENMP = _platform.has_openmp()
MAX_THREADS = 24 if sys.platform == "win32" else 64  # concurrent callers that OpenBLAS allows


def _cores() -> set[int]:
    """The cores that the calling thread's workers may use."""
    # Under OMP_PROC_BIND, the affinity is only the place where OpenMP has pinned this thread.
    if sys.platform == "linux" and not _platform.pins_threads():
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


# OpenMP counts the cores once. Any other limit of its own is one that the user has set.
_OPENMP_CORES = len(_cores())
_OPENMP_DEFAULT = None if "OMP_NUM_THREADS" in os.environ else _OPENMP_CORES


class _Caller(threading.local):
    """What is known of the calling thread."""

    team_size = 0  # of the team that it leads now
    cores: set[int] | None = None  # when it last led one


_caller = _Caller()


def thread_count(n_threads: int | None) -> int:
    """The threads to use for large jobs, given the caller's wish. A nested call inherits them."""
    count = n_threads or _caller.team_size
    if not count:
        count = math.ceil(min(len(_cores()), container.cpu_limit()))
        if (limit := _platform.max_threads()) != _OPENMP_DEFAULT:
            count = min(count, limit)
    return min(count, MAX_THREADS)


class Team:
    """The calling thread and its workers, with BLAS kept out of their way until `disband`."""

    def __init__(self, size: int) -> None:
        cores = _cores()
        if _caller.cores not in (None, cores):
            _platform.stop_threads()  # workers keep the affinity that they started with
        self.workers = size if HAS_OPENMP else 1
        self._limit = blas.Limit(1 if HAS_OPENMP else size)
        self._outer_size = _caller.team_size
        _caller.team_size = size
        _caller.cores = cores

    def ready(self) -> int:
        """Prepare the workers for a job, since OpenMP may have replaced some, and count them."""
        self._limit.extend_to_workers(self.workers)
        spare = _OPENMP_CORES + 1 - self.workers  # to have more threads than cores
        if sys.platform == "linux" and self.workers > 1 and 0 < spare <= MAX_THREADS:
            crowding.give_way(self.workers, spare)
        return self.workers

    def disband(self) -> None:
        _caller.team_size = self._outer_size
        self._limit.release()


if sys.platform != "win32":
    os.register_at_fork(before=_platform.stop_threads)
