"""The progress bar."""

import sys
import time
from collections.abc import Iterator, Sequence

lazy from tqdm.auto import tqdm

QUIET_SECONDS = 2.0  # "auto" shows nothing until a call has run this long


def can_show(*, only_if_watched: bool) -> bool:
    """Whether standard error takes a bar. A terminal or a notebook counts as watched."""
    try:
        if only_if_watched and not ("ipykernel" in sys.modules or sys.stderr.isatty()):
            return False
        sys.stderr.write("")
    except AttributeError, OSError, ValueError:  # it is None, closed, or not a whole file
        return False
    return True


def with_bar[T](items: Sequence[T], label: str, show_from: float, total: int) -> Iterator[T]:
    """Yield the items, with a bar once the monotonic clock has passed `show_from`.

    With a `total` of 0, the bar is a plain count.
    """
    for done, item in enumerate(items):
        if time.monotonic() >= show_from:
            yield from tqdm(items[done:], label, total, leave=False, initial=done)
            return
        yield item
