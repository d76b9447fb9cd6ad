"""The limits that a Linux container or service puts on this process, through its cgroups."""

import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")

# Each has version 2's names, then version 1's.
_LIMIT_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")
_USAGE_FILES = ("memory.current", "memory.usage_in_bytes")
_CACHE_FIELDS = (
    ("active_file", "inactive_file", "slab_reclaimable"),
    ("total_active_file", "total_inactive_file"),
)


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _numbers(group: Path, names: tuple[str, ...]) -> list[int]:
    return [int(word) for name in names for word in _words(group / name) if word.isdigit()]


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and its ancestors, in version 1 or 2."""
    for line in _words(MEMBERSHIP):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (ROOT / controllers / each for each in (group, *group.parents))


def _used(group: Path) -> int:
    """The bytes that a group's processes hold. The kernel can take back cached and mapped files."""
    words = _words(group / "memory.stat")
    stat = dict(zip(words[::2], words[1::2], strict=False))
    cached = max(sum(int(stat.get(field, 0)) for field in fields) for fields in _CACHE_FIELDS)
    return max(sum(_numbers(group, _USAGE_FILES)) - cached, 0)


def memory(total: float) -> tuple[float, float]:
    """The bytes that the cgroups allow of a machine's `total`, and how many of those are unused."""
    limit = unused = total
    for group in _groups("memory"):
        allowed = min(_numbers(group, _LIMIT_FILES), default=total)
        if allowed < total:
            limit = min(limit, allowed)
            unused = min(unused, allowed - _used(group))
    return limit, unused


@cache
def cpu_limit() -> float:
    """Cores' worth of time, or infinity."""
    quotas = (
        _words(group / "cpu.max")
        or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        for group in _groups("cpu")
    )
    return min((int(q[0]) / int(q[1]) for q in quotas if q and q[0].isdigit()), default=math.inf)
