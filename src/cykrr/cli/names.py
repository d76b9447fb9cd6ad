"""Finding a column by name or position."""

import re
import unicodedata
from collections.abc import Sequence

from cykrr.cli.report import quote


def fold(name: str) -> str:
    """A name without its letter case and spacing: "Median Age" is "median_age"."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip("# ")


def is_position(spec: str, width: int) -> bool:
    return spec.removeprefix("-").isdecimal() and -width <= int(spec) < width


class Header:
    """The names of a table's columns; a column without one has the name ""."""

    def __init__(self, names: Sequence[str], filled_width: int | None = None) -> None:
        self.names = list(names)
        self.has_names = any(names)
        # Without the empty columns that trailing separators leave.
        self.filled_width = filled_width or len(names)
        self._positions: dict[str, list[int]] = {}
        for position, name in enumerate(names):
            if name:
                self._positions.setdefault(fold(name), []).append(position)

    def __len__(self) -> int:
        return len(self.names)

    def __contains__(self, name: str) -> bool:
        return fold(name) in self._positions

    def label(self, position: int) -> str:
        name = self.names[position]
        return f"column {quote(name)}" if name else f"column {position}"

    def key(self, position: int) -> str | int:
        """A label that no other column has: where it can be, the one that pandas would give."""
        name = self.names[position]
        if not name:
            return f"Unnamed: {position}" if self.has_names else position
        twins = [j for j in self._positions[fold(name)] if self.names[j] == name]
        return name if position == twins[0] else position

    def named(self, name: str) -> int:
        """The position of the one column of this name. Spelling decides between near twins."""
        matches = self._positions.get(fold(name), [])
        if not matches:
            raise ValueError(f"no column is named {quote(name)}; {self._choices()}")
        matches = [j for j in matches if self.names[j] == name] or matches
        if len(matches) > 1:
            raise ValueError(f"columns {matches} are all named {quote(name)}; rename all but one")
        return matches[0]

    def find(self, spec: str) -> int:
        """The column that a user means: a name, else a position (-1 is the last)."""
        if spec in self or not spec.removeprefix("-").isdecimal():
            return self.named(spec)
        if not is_position(spec, len(self)):
            raise ValueError(f"there is no column {spec}; positions run from 0 to {len(self) - 1}")
        return int(spec) % len(self)

    def find_all(self, specs: Sequence[str]) -> list[int]:
        """As `find`, without repeats; a spec may also be a list with commas."""
        parts = (part for spec in specs for part in ([spec] if spec in self else spec.split(",")))
        return list(dict.fromkeys(self.find(part.strip()) for part in parts))

    def _choices(self) -> str:
        if not self.has_names:
            return (
                f"no header was found, so give a position from 0 to {len(self) - 1},"
                " or --header if the first row is names"
            )
        return f"the columns are {', '.join(map(quote, self.names))}"  # `note` cuts it short
