"""Where a model's columns stood in its training table, and where they are in another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from cykrr._data.columns import Columns
from cykrr._data.frames import count
from cykrr.cli.names import Header


@dataclass(frozen=True)
class Schema:
    """Saved with the model. A column without a name has the name ""."""

    names: Sequence[str]  # of the columns that the model uses
    positions: Sequence[int]
    table_width: int
    target_names: Sequence[str] = ()
    target_positions: Sequence[int] = ()

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        try:
            if "features" not in saved:
                return cls(**saved)
            names = [feature["name"] for feature in saved["features"]]  # format version 1
            positions = [feature["position"] for feature in saved["features"]]
            return cls(names, positions, saved["table_width"], [""], [saved["target"]])
        except KeyError, TypeError:
            raise ValueError("the model's list of columns is unreadable; fit it again") from None

    @classmethod
    def of_table(cls, header: Header, used: Sequence[int], targets: Sequence[int]) -> Self:
        names = [header.names[j] for j in used]
        for name in filter(None, names):
            header.named(name)  # refuses twins, which `predict` could not tell apart
        width = max(header.filled_width, max(*used, *targets) + 1)
        return cls(names, used, width, [header.names[j] for j in targets], targets)

    @classmethod
    def of_columns(cls, columns: Columns) -> Self:
        """For a model saved from Python, whose frame stands for the table."""
        position = {label: j for j, label in enumerate(columns.labels)}
        names = [label if isinstance(label, str) else "" for label in columns.used]
        return cls(names, [position[label] for label in columns.used], len(columns.labels))

    def with_targets(self) -> Schema:
        """The same, where the targets are needed too, after the other columns."""
        names = [*self.names, *self.target_names]
        return Schema(names, [*self.positions, *self.target_positions], self.table_width)

    @property
    def header_names(self) -> Sequence[str]:
        """What another table's header must hold: nothing, unless every column has a name."""
        return self.names if all(self.names) else []

    def locate(self, header: Header) -> list[int]:
        """Each column in another table: by name, or by position if one side has none."""
        if header.has_names and self.header_names:
            return [header.named(name) for name in self.names]
        rank = {position: j for j, position in enumerate(sorted(self.positions))}
        targets = self.target_positions
        by_width = {
            len(rank): [rank[j] for j in self.positions],
            self.table_width: list(self.positions),
            self.table_width - len(targets): [
                j - sum(target < j for target in targets) for j in self.positions
            ],
        }
        widths = {len(header), header.filled_width} & by_width.keys()
        readings = [by_width[width] for width in widths]
        if not readings or readings[0] != readings[-1]:
            raise ValueError(
                f"{'the model' if header.has_names else 'the table'} has no column names, so"
                f" columns go by position, and {' or '.join(map(str, sorted(by_width)))} are needed"
                f" in their training order; found {count(len(header), 'column')},"
                f" {header.filled_width} with values"
            )
        return readings[0]
