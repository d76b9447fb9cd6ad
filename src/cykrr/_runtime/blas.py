"""Holds the loaded BLAS libraries to a number of threads, and gives them their own number back.

OpenBLAS on its own threads has one setting for the process. MKL, and OpenBLAS on OpenMP, have one
for each calling thread. No result depends on a limit holding.
"""

import ctypes
import os
import sys
import threading
from functools import cache
from typing import Any

lazy from threadpoolctl import ThreadpoolController

from cykrr import _platform


@cache
def _libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def describe() -> str:
    """The loaded BLAS libraries, with their versions and CPU kernels."""
    names = {
        f"{blas.internal_api} {blas.version} {getattr(blas, 'architecture', '')}".strip()
        for blas in _libraries()
    }
    return ", ".join(sorted(names)) or "SciPy's"


def _thread_setter(blas: Any) -> Any:
    """The library's C function that sets a count for the calling thread alone, if it has one."""
    if blas.internal_api == "mkl":
        return blas.dynlib.MKL_Set_Num_Threads_Local
    if blas.internal_api == "openblas" and blas.threading_layer == "openmp":
        return getattr(blas.dynlib, "omp_set_num_threads", None)
    return None


@cache
def _set_by_thread() -> list[tuple[Any, Any]]:
    return [(blas, setter) for blas in _libraries() if (setter := _thread_setter(blas))]


@cache
def _set_by_process() -> list[Any]:
    return [blas for blas in _libraries() if not _thread_setter(blas)]


def _set_for_process(blas: Any, count: int) -> None:
    # threadpoolctl 3.8 ignores every thread but the last one to set a limit, until it is cleared.
    clear = getattr(blas, "clear_controlling_thread", lambda force: None)
    clear(force=True)
    blas.set_num_threads(count)
    clear(force=True)


class _ProcessLimit:
    """The limit that all threads share, from the first `acquire` to the last `release`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._count = 1
        self._before: list[tuple[Any, int]] = []

    def acquire(self, count: int) -> None:
        with self._lock:
            self._holders += 1
            if self._holders > 1:
                return
            self._count = count
            for blas in _set_by_process():
                if (before := blas.num_threads) > count:
                    self._before.append((blas, before))
                    _set_for_process(blas, count)

    def release(self) -> None:
        with self._lock:
            self._holders = max(self._holders - 1, 0)
            while self._before and not self._holders:
                blas, before = self._before.pop()
                if blas.num_threads == self._count:  # or else the program has since set its own
                    _set_for_process(blas, before)

    def reset(self) -> None:
        """In a forked child, forget the parent's other threads."""
        self._lock = threading.Lock()
        self._holders = 0
        self.release()


_process_limit = _ProcessLimit()

if sys.platform != "win32":
    os.register_at_fork(after_in_child=_process_limit.reset)


class Limit:
    """Keeps the calling thread's BLAS to at most `count` threads, until it calls `release`."""

    def __init__(self, count: int) -> None:
        self._before: list[tuple[Any, int]] = []
        for blas, setter in _set_by_thread():
            before = blas.num_threads
            returned = setter(min(before, count))
            # MKL returns its setting, which is 0 where the thread follows the process.
            self._before.append((setter, returned if blas.internal_api == "mkl" else before))
        _process_limit.acquire(count)

    def extend_to_workers(self, threads: int) -> None:
        """Hold OpenMP's workers to one thread each. A BLAS on another OpenMP cannot see them."""
        for setter, _ in self._before:
            _platform.limit_workers(ctypes.cast(setter, ctypes.c_void_p).value or 0, threads)

    def release(self) -> None:
        _process_limit.release()
        for setter, before in reversed(self._before):
            setter(before)
