"""How a table's columns become a model's features: learnt by `fit`, and saved with the model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cykrr.cli.block import Block
from cykrr.cli.layout import Layout
from cykrr.cli.names import fold
from cykrr.cli.report import count

MAX_CATEGORIES = 50
FEW_CATEGORIES = 10  # so few are no identifiers if any repeats, however short the table
ROW_NUMBER_NAMES = ("", "id", "index", "unnamed: 0")
UNKNOWN_SHOWN = 5


@dataclass(frozen=True)
class Feature:
    """A column of numbers, with `fill` for its blanks; or of text, one-hot over `categories`."""

    name: str
    position: int
    fill: float | None = None  # `None` refuses blanks
    categories: list[str] | None = None

    @property
    def width(self) -> int:
        return len(self.categories) if self.categories else 1


@dataclass(frozen=True)
class Schema:
    features: list[Feature]
    table_width: int
    target: int | None = None  # its position in the training table

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Schema":
        try:
            features = [Feature(**item) for item in saved["features"]]
            return cls(features, saved["table_width"], saved["target"])
        except (KeyError, TypeError):
            raise ValueError("the model's list of columns is unreadable; fit it again") from None

    @property
    def names(self) -> list[str]:
        """The features' names, if they all have one."""
        names = [feature.name for feature in self.features]
        return names if all(names) else []

    @property
    def labels(self) -> list[str]:
        """A name for each column of the feature matrix."""
        labels = []
        for feature in self.features:
            name = feature.name or f"column {feature.position}"
            labels += [f"{name} = {text}" for text in feature.categories or []] or [name]
        return labels

    def locate(self, layout: Layout) -> list[int]:
        """Each feature's column in another table: by name, or by position if one side has none."""
        if layout.header_line and self.names:
            return [layout.header.named(name) for name in self.names]
        trained = [feature.position for feature in self.features]
        by_width = {len(trained): list(range(len(trained))), self.table_width: trained}
        if self.target is not None:
            by_width[self.table_width - 1] = [j - (j > self.target) for j in trained]
        widths = {len(layout.header), layout.filled_width} & by_width.keys()
        readings = [by_width[width] for width in widths]
        if not readings or readings[0] != readings[-1]:
            raise ValueError(
                f"{'the model' if layout.header_line else 'the table'} has no column names, so"
                f" columns go by position, and {' or '.join(map(str, sorted(by_width)))} are needed"
                f" in their training order; found {count(len(layout.header), 'column')},"
                f" {layout.filled_width} with values"
            )
        return readings[0]


def learn_feature(block: Block, column: int) -> Feature | str:
    """The column's encoding, or the reason why it is no use as a feature."""
    name = block.layout.header.names[column]
    if block.is_numeric(column):
        values = block.numbers(column)
        values = values[~np.isnan(values)]
        return Feature(name, column, float(np.median(values))) if len(values) else "it is empty"
    texts, codes = block.categories(column)
    counts = np.bincount(codes)
    commonest = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
    covered = counts[commonest][[bool(texts[j]) for j in commonest]].sum()
    filled = len(block) - (counts[texts.index("")] if "" in texts else 0)
    is_mostly_unique = len(texts) > max(FEW_CATEGORIES, filled / 2) or len(texts) == len(block)
    if is_mostly_unique or covered < filled / 2:
        return f"text with {len(texts):,} different values, like an identifier"
    return Feature(name, column, categories=sorted(texts[j] for j in commonest))


def is_row_number(block: Block, column: int) -> bool:
    """Whether this is an index such as pandas and R write, which would leak the rows' order."""
    layout = block.layout
    if not layout.header_line or fold(layout.header.names[column]) not in ROW_NUMBER_NAMES:
        return False
    texts, _ = block.categories(column)
    return len(texts) == len(block) and all(map(str.isdecimal, texts))


class Encoder:
    """Turns blocks of one table into feature matrices, and counts what it had to make up."""

    def __init__(self, schema: Schema, layout: Layout, columns: Sequence[int]) -> None:
        self._header = layout.header
        self._features = dict(zip(columns, schema.features, strict=True))
        self._width = sum(feature.width for feature in schema.features)
        self._rows_affected: Counter[int] = Counter()
        self._unknown: dict[int, list[str]] = {}
        self.rows_filled = 0

    def encode(self, block: Block) -> NDArray[np.float64]:
        X = np.zeros((len(block), self._width), order="F")
        filled = np.zeros(len(block), dtype=bool)
        start = 0
        for column, feature in self._features.items():
            if feature.categories:
                self._one_hot(block, column, feature.categories, X[:, start:])
            else:
                filled |= self._fill(block, column, feature.fill, X[:, start])
            start += feature.width
        self.rows_filled += int(filled.sum())
        return X

    def note(self, column: int) -> str:
        """What was made up in this column so far; "" if nothing."""
        rows, fill = self._rows_affected[column], self._features[column].fill
        if not rows:
            return ""
        if fill is not None:
            return f"{count(rows, 'blank')} filled with the training median, {fill:g}"
        examples = ", ".join(map(repr, self._unknown[column]))
        return f"{count(rows, 'row')} with an unseen or rare category ({examples}) encoded as zeros"

    def notes(self) -> list[str]:
        return [
            f"{self._header.label(j)}: {note}" for j in self._features if (note := self.note(j))
        ]

    def _fill(
        self, block: Block, column: int, fill: float | None, out: NDArray[np.float64]
    ) -> NDArray[np.bool_]:
        out[:] = block.numbers(column)
        blank: NDArray[np.bool_] = np.isnan(out)
        if blank.any():
            if fill is None:
                raise ValueError(
                    f"line {block.lines[blank][0]}: {self._header.label(column)} is blank, and a"
                    " model saved from Python has no value to fill it with; fill it in"
                )
            out[blank] = fill
            self._rows_affected[column] += int(blank.sum())
        return blank

    def _one_hot(
        self, block: Block, column: int, categories: list[str], out: NDArray[np.float64]
    ) -> None:
        texts, codes = block.categories(column)
        index = {category: j for j, category in enumerate(categories)}
        hot = np.array([index.get(text, -1) for text in texts])[codes]
        known = np.flatnonzero(hot >= 0)
        out[known, hot[known]] = 1.0
        self._rows_affected[column] += len(block) - len(known)
        unknown = [*self._unknown.get(column, []), *(text for text in texts if text not in index)]
        self._unknown[column] = list(dict.fromkeys(unknown))[:UNKNOWN_SHOWN]
