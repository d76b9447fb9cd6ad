"""The memory budget."""

import math
import re
import sys
from numbers import Real

lazy import psutil

from cykrr._runtime import container

SAFE_SHARE = 0.75  # of the machine's or the container's memory
FREE_SHARE = 0.9  # of what is free now
ALWAYS_AVAILABLE = 64e6  # a job this small does not ask the system
THREAD_ADDRESS_SPACE = 110e6  # a stack of 8 MiB, a malloc arena of 64 and an OpenBLAS buffer of 32

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_size(size: object) -> float:
    """Bytes, from a number or from text: "2GB" is decimal and "2GiB" binary."""
    value = 0.0
    if isinstance(size, str) and (match := _SIZE.fullmatch(size)):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        value = float(number) * (1024 if binary else 1000) ** power
    elif isinstance(size, Real) and not isinstance(size, bool):
        value = float(size)
    if not value > 0:
        raise ValueError(
            f"max_memory must be a positive number of bytes or text such as '2GB', not {size!r}"
        )
    return value


def format_size(size: float) -> str:
    for unit, name in ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if size >= unit:
            return f"{float(f'{size / unit:.3g}'):,g} {name}"
    return f"{size:,.0f} bytes"


def default_budget(threads: int) -> float:
    """A safe share of the machine's or container's memory, and no more than is free."""
    machine = psutil.virtual_memory()
    limit, unused = container.memory(machine.total)
    free = min(machine.available, unused, _unused_address_space(threads))
    return max(ALWAYS_AVAILABLE, min(SAFE_SHARE * limit, FREE_SHARE * free))


def _unused_address_space(threads: int) -> float:
    """The bytes that `ulimit -v` and `ulimit -d` leave for arrays, or infinity."""
    unused = math.inf
    if sys.platform == "linux":
        process = psutil.Process()
        for resource, field in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
            limit, _ = process.rlimit(resource)
            if limit != psutil.RLIM_INFINITY:
                unused = min(unused, limit - getattr(process.memory_info(), field))
    # The threads may have their space already, so they are not left more than half.
    return max(unused - threads * THREAD_ADDRESS_SPACE, unused / 2)
