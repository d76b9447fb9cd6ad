"""The memory budget."""

import re
from numbers import Real

from cykrr._runtime import container

SAFE_SHARE = 0.75  # of the machine's or the container's memory
ALWAYS_AVAILABLE = 64e6  # a job this small does not ask the system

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


def default_budget() -> float:
    """A safe share of the machine's or container's memory, and no more than is free."""
    import psutil

    machine = psutil.virtual_memory()
    limit = min(machine.total, container.memory_limit())
    unused = min(machine.available, limit - psutil.Process().memory_info().rss)
    return max(ALWAYS_AVAILABLE, min(SAFE_SHARE * limit, 0.9 * unused))
