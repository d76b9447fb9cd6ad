"""One call's share of the machine: its threads, memory, random seed and progress bar."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from numbers import Integral
from typing import Self

import numpy as np

from cykrr._runtime import memory
from cykrr._runtime.progress import QUIET_SECONDS, can_show, with_bar
from cykrr._runtime.threads import Team, thread_count

# Work is counted in flops: the time that it takes, times the rate of a float64 GEMM.
SERIAL_FLOPS = 1e6  # about 10 µs on one core; less does not repay a parallel region
BATCH_FLOPS = 3e10  # per thread, between chances for Ctrl-C: about 0.3 s
BATCH_BYTES = 32e6  # of temporary arrays for one batch of rows

_WHOLE = int, Integral  # the first is the quicker to test


class Run:
    """A context manager that every computation is handed. It checks its own settings."""

    def __init__(
        self,
        n_threads: int | None = None,
        max_memory: float | str | None = None,
        progress: bool | str = False,
        random_state: int | None = 0,
    ) -> None:
        if n_threads is not None and not (isinstance(n_threads, _WHOLE) and n_threads > 0):
            raise ValueError(f"n_threads must be a positive integer or None, not {n_threads!r}")
        if progress not in ("auto", True, False):
            raise ValueError(f"progress must be 'auto', True or False, not {progress!r}")
        seed = 0 if random_state is None else random_state
        if not (isinstance(seed, _WHOLE) and seed >= 0):
            raise ValueError(f"random_state must be an integer from 0 up, or None, not {seed!r}")
        self._n_threads = n_threads
        self._team: Team | None = None  # until the first large job
        self._limit = None if max_memory is None else memory.parse_size(max_memory)
        self._most_required = 0.0  # batches keep clear of it, since it may still be in use
        self._progress = progress
        self._started = time.monotonic()
        self.held = 0.0  # bytes
        self.random_state = random_state

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._team:
            self._team.disband()
            self._team = None

    def threads(self, flops: float = np.inf) -> int:
        """The threads for a job of this size. From the first large job on, BLAS keeps to one."""
        if flops < SERIAL_FLOPS:
            return 1
        if not self._team:
            self._team = Team(thread_count(self._n_threads))
        return self._team.ready()

    def for_workers(self) -> Callable[[], Run]:
        """Starts the run of one Dask task. Dask fills the cores, so a task takes one by default."""
        return partial(Run, self._n_threads or 1, self._limit)

    def rng(self) -> np.random.Generator:
        """A new generator, so that no draw depends on those made before it."""
        return np.random.default_rng(self.random_state)

    @property
    def limit(self) -> float:
        """Bytes of working memory for the whole call."""
        if self._limit is None:
            self._limit = memory.default_budget(thread_count(self._n_threads))
        return self._limit

    @property
    def budget(self) -> float:
        """Bytes of the limit that no enclosing `holding` has taken."""
        return self.limit - self.held

    def fits(self, size: float) -> bool:
        total = self.held + size
        return (self._limit is None and total <= memory.ALWAYS_AVAILABLE) or total <= self.limit

    def require(self, size: float, job: str, remedy: str) -> None:
        """Refuse a job that needs more bytes than the budget."""
        if not self.fits(size):
            raise MemoryError(
                f"{job} needs {memory.format_size(self.held + size)} of working memory, but the "
                f"limit is {memory.format_size(self.limit)}. Raise max_memory if the machine has "
                f"more, or {remedy}."
            )
        self._most_required = max(self._most_required, self.held + size)

    def holding(self, size: float, job: str, remedy: str) -> _Holding:
        """`require` these bytes, and take them off the budget during a `with` block."""
        self.require(size, job, remedy)
        return _Holding(self, size)

    def batch_size(self, flops: float, size: float = 0, *, shared: bool = False) -> int:
        """How many items of these flops and temporary bytes to take at a time.

        Items that are `shared` are one task each, so each thread gets as many if memory allows.
        """
        limit = self._limit or np.inf
        room = max(limit - self._most_required, limit / 8) / 8
        workers = self.threads() if shared else self._team.workers if self._team else 1
        count = int(min(BATCH_FLOPS * workers / (flops + 1), min(BATCH_BYTES, room) / (size + 1)))
        if shared and self.fits(8 * workers * size):
            return max(workers, count - count % workers)
        return max(1, count)

    def batches(self, count: int, flops: float, size: float, label: str) -> Iterable[slice]:
        """Slices of `count` items, each of these flops and temporary bytes, with a bar."""
        step = self.batch_size(flops, size)
        if count <= step:
            return (slice(0, count),)
        starts = self.track(range(0, count, step), label)
        return (slice(start, min(start + step, count)) for start in starts)

    def track[T](self, items: Sequence[T], label: str, *, ends_early: bool = False) -> Iterable[T]:
        """The items, with a progress bar unless an outer loop has one.

        A loop that `ends_early` gets a count, since a forecast from its limit would be far out.
        """
        if len(items) < 2 or not self._progress:
            return items
        auto = self._progress == "auto"
        if not can_show(only_if_watched=auto):
            return items
        delay = QUIET_SECONDS if auto else 0
        return self._tracked(items, label, delay, total=0 if ends_early else len(items))

    def _tracked[T](self, items: Sequence[T], label: str, delay: float, total: int) -> Iterator[T]:
        progress, self._progress = self._progress, False
        try:
            yield from with_bar(items, label, self._started + delay, total)
        finally:
            self._progress = progress


class _Holding:
    """A class, since `contextlib.contextmanager` would slow the smallest fits."""

    def __init__(self, run: Run, size: float) -> None:
        self._run = run
        self._size = size

    def __enter__(self) -> None:
        self._run.held += self._size

    def __exit__(self, *_: object) -> None:
        self._run.held -= self._size
