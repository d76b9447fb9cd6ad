"""The limits that a Linux container or service puts on this process, through its cgroups."""

import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and its ancestors, in version 1 or 2."""
    for line in _words(MEMBERSHIP):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (ROOT / controllers / each for each in (group, *group.parents))


@cache
def memory_limit() -> float:
    """Bytes, or infinity."""
    words = (
        word
        for group in _groups("memory")
        for word in _words(group / "memory.max") + _words(group / "memory.limit_in_bytes")
    )
    return min((int(word) for word in words if word.isdigit()), default=math.inf)


@cache
def cpu_limit() -> float:
    """Cores' worth of time, or infinity."""
    quotas = (
        _words(group / "cpu.max")
        or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        for group in _groups("cpu")
    )
    return min((int(q[0]) / int(q[1]) for q in quotas if q and q[0].isdigit()), default=math.inf)
