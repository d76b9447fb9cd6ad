"""Finding a column by name or position."""

import re
import unicodedata
from collections.abc import Sequence

NAMES_LISTED = 30


def fold(name: str) -> str:
    """A name without its letter case and spacing: "Median Age" is "median_age"."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip("# ")


def is_position(spec: str) -> bool:
    return spec.removeprefix("-").isdecimal()


class Header:
    """The names of a table's columns; a column without one has the name ""."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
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
        return f"column {name!r}" if name else f"column {position}"

    def named(self, name: str) -> int:
        """The position of the one column of this name. Spelling decides between near twins."""
        matches = self._positions.get(fold(name), [])
        if not matches:
            raise ValueError(f"no column is named {name!r}; {self._choices()}")
        matches = [j for j in matches if self.names[j] == name] or matches
        if len(matches) > 1:
            raise ValueError(f"columns {matches} are all named {name!r}; rename all but one")
        return matches[0]

    def find(self, spec: str) -> int:
        """The column that a user means: a name, else a position (-1 is the last)."""
        if spec in self or not is_position(spec):
            return self.named(spec)
        if not -len(self) <= int(spec) < len(self):
            raise ValueError(f"there is no column {spec}; positions run from 0 to {len(self) - 1}")
        return int(spec) % len(self)

    def find_all(self, specs: Sequence[str]) -> list[int]:
        """As `find`, without repeats; a spec may also be a list with commas."""
        parts = (part for spec in specs for part in ([spec] if spec in self else spec.split(",")))
        return list(dict.fromkeys(self.find(part.strip()) for part in parts))

    def _choices(self) -> str:
        if not any(self.names):
            return (
                f"no header was found, so give a position from 0 to {len(self) - 1},"
                " or --header if the first row is names"
            )
        more = ", ..." if len(self) > NAMES_LISTED else ""
        return f"the columns are {', '.join(map(repr, self.names[:NAMES_LISTED]))}{more}"
