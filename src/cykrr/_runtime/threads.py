"""The thread policy: OpenMP's threads do the work, and BLAS runs single-threaded inside them.

A second pool would fight OpenMP's for the cores. No result depends on the BLAS limit holding.
"""

import math
import os
import sys
import threading
from functools import cache
from typing import Any

from cykrr import _platform
from cykrr._runtime import container

MAX_THREADS = 24 if sys.platform == "win32" else 64  # concurrent callers that OpenBLAS allows


def thread_count(n_threads: int | None) -> int:
    """The threads to use for large jobs, given the caller's wish."""
    if n_threads is None:
        n_threads = math.ceil(min(_platform.max_threads(), container.cpu_limit()))
    return min(n_threads, MAX_THREADS) if _platform.has_openmp() else 1


@cache
def _blas_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def describe_blas() -> str:
    """The loaded BLAS libraries, with their versions and CPU kernels."""
    names = {
        f"{blas.internal_api} {blas.version} {getattr(blas, 'architecture', '')}".strip()
        for blas in _blas_libraries()
    }
    return ", ".join(sorted(names)) or "SciPy's"


def _set_threads(blas: Any, count: int) -> None:
    blas.set_num_threads(count)
    # threadpoolctl 3.8 lets only the thread that set a limit change it; another may finish last.
    if hasattr(blas, "clear_controlling_thread"):
        blas.clear_controlling_thread()


class _BlasLimit:
    """Holds BLAS to one thread from the first `acquire` to the last `release`, on any threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._before: list[tuple[Any, int]] = []

    def acquire(self) -> None:
        with self._lock:
            self._holders += 1
            if self._holders == 1:
                # A BLAS built on OpenMP is serial inside our regions, and shares our pool outside.
                self._before = [
                    (blas, blas.num_threads)
                    for blas in _blas_libraries()
                    if getattr(blas, "threading_layer", None) != "openmp"
                ]
                for blas, _ in self._before:
                    _set_threads(blas, 1)

    def release(self) -> None:
        with self._lock:
            self._holders = max(self._holders - 1, 0)
            while self._before and not self._holders:
                _set_threads(*self._before.pop())

    def reset(self) -> None:
        """In a forked child, forget the parent's other threads."""
        self._lock, self._holders = threading.Lock(), 0
        self.release()


blas_limit = _BlasLimit()

if sys.platform != "win32":
    os.register_at_fork(before=_platform.stop_threads, after_in_child=blas_limit.reset)
