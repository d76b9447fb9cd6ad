"""How a frame's columns become a model's features: learnt by `fit`, and saved with the model."""

import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import accumulate, compress, pairwise
from typing import Any, Self

import numpy as np

from cykrr._data import frames
from cykrr._data.dates import Calendar
from cykrr._data.encoders import Categories, Dates, Encoder, Feature, Numbers, Quantity, Units
from cykrr._data.frames import CellError, Cells, Frame, Label, Labels, Reading, as_frame, count
from cykrr._data.inference import STRAY_SHARE, learn_column
from cykrr._data.numerals import Notation
from cykrr._data.validation import as_table, as_weights, is_dask
from cykrr._types import Array, Index, Input

EXPANDED_CELLS = 1 << 19  # at a time, so that writing column by column stays within the cache

_ENCODERS: dict[str, Callable[..., Encoder]] = {
    each.kind: each for each in (Numbers, Units, Dates, Categories)
}
_PARTS: dict[str, Callable[..., object]] = {"notation": Notation, "calendar": Calendar}
# They are saved only where they are used, so that other encodings stay within version 2.
_KEYS_OF_VERSION_3 = {"added", "n_strays", "strays", "duration", "zone", "offsets"}
_KEYS_OF_VERSION_3 |= {"declared", "answers", "merged", "baseline"}
_PACKAGE = os.path.dirname(os.path.dirname(__file__))


class StrayWarning(UserWarning):
    """Some cells among numbers or dates were neither, and were read as blanks."""


class Tally:
    """Counts, over any number of tables, the cells that training did not prepare the model for."""

    def __init__(self) -> None:
        self.rows = self.rows_filled = 0
        self._counts: defaultdict[Label, Counter[str]] = defaultdict(Counter)
        self._strays: defaultdict[Label, list[str]] = defaultdict(list)

    def add(self, columns: list[tuple[Encoder, Cells, Reading]], n_rows: int) -> None:
        """Strays are refused once they outnumber training's by more than their share of rows."""
        self.rows += n_rows
        filled = np.zeros(n_rows, bool)
        for encoder, cells, reading in columns:
            counts, n_strays = self._counts[cells.label], int(reading.strays.sum())
            if n_strays:
                examples = dict.fromkeys(self._strays[cells.label] + cells.examples(reading.strays))
                self._strays[cells.label] = list(examples)[: frames.EXAMPLES]
            if not isinstance(encoder, Quantity):
                counts.update(unseen=n_strays)
                continue
            blank, outside = np.isnan(reading.values), encoder.is_far(reading.values)
            counts.update(stray=n_strays, blank=int(blank.sum()), far=int(outside.sum()))
            if counts["stray"] > encoder.n_strays + STRAY_SHARE * self.rows:
                cells.without_strays(reading)
            filled |= blank
        self.rows_filled += int(filled.sum())

    def notes(self) -> list[str]:
        """A line for each column that had such cells."""
        notes = []
        for label, counts in self._counts.items():
            examples = ", ".join(self._strays[label])
            phrases = {
                "stray": f"{count(counts['stray'], 'stray cell')} ({examples}) read as blank",
                "blank": f"{count(counts['blank'], 'blank')} filled with the training median",
                "far": f"{count(counts['far'], 'row')} far outside the training range",
                "unseen": f"{count(counts['unseen'], 'row')} with an unseen or rare category"
                f" ({examples}) encoded as zeros",
            }
            if found := [phrase for name, phrase in phrases.items() if counts[name]]:
                notes.append(f"column {label!r:.80}: {'; '.join(found)}")
        return notes


@dataclass(frozen=True)
class LazyTable:
    """A frame that has been read, at one number a cell. A slice of rows gives their features."""

    parts: list[tuple[Encoder, Array, slice]]
    shape: tuple[int, int]
    order: Index | None = None  # of the parts' features
    ndim = 2
    dtype = np.dtype(np.float64)

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(self.shape[0])
        out = np.zeros((stop - start, self.shape[1]))
        step = max(EXPANDED_CELLS // self.shape[1], 1024)
        for first in range(0, len(out), step):
            block = slice(first, first + step)
            for encoder, values, features in self.parts:
                encoder.expand(values[rows][block], out[block, features])
        return out if self.order is None else out.take(self.order, axis=1)


@dataclass(frozen=True)
class Columns:
    """The columns of the frame that a model was fitted on."""

    labels: Labels
    encoders: tuple[Encoder, ...] | None = None  # None takes each column as it is
    left_out: tuple[tuple[int, str], ...] = ()  # positions, with reasons
    missing: tuple[str, ...] = ()
    added: tuple[int, ...] = ()  # the encoder of each feature that `extended` has put last

    @classmethod
    def learn(cls, X: Input, encode: bool, sample_weight: Input = None) -> Self | None:
        """None for an array. Without `encode`, and for a Dask frame, only the labels are kept."""
        frame = as_frame(X)
        if frame is None:
            return None
        if not encode or is_dask(X) or not len(frame) or not frame.labels:
            return cls(frame.labels)
        weights = as_weights(sample_weight, len(frame))
        active = np.arange(len(frame)) if weights is None else np.flatnonzero(weights)
        frame = frame.take(active)
        found: list[Encoder] = []
        left_out = []
        for position, label in enumerate(frame.labels):
            try:
                learnt = learn_column(frame.cells(position))
            except CellError as error:
                problem, row, *rest = error.args
                raise CellError(problem, int(active[row]), *rest) from None
            if not isinstance(learnt, str):
                found += learnt
            elif label in frame.keep:
                raise ValueError(f"column {label!r} cannot be a feature: {learnt}")
            else:
                left_out.append((position, learnt))
        columns = cls(frame.labels, tuple(found), tuple(left_out), tuple(frame.missing))
        if not any(columns._features):
            reasons = [f"{label!r} was {text}" for label, text in columns.describe().items()]
            raise ValueError(f"no column is left to predict from: {'; '.join(reasons[:10])}")
        return columns

    @classmethod
    def of_numbers(cls, labels: Labels) -> Self:
        """Columns that are read as numbers, even from text, and have no value for a blank."""
        return cls(labels, tuple(map(Numbers, range(len(labels)))))

    def extended(self, X: Input, sample_weight: Input = None) -> Self:
        """The same, with features for the categories and blanks that only X has.

        They come last, and are 0 in the earlier rows. With nothing new, this is `self`.
        """
        frame = as_frame(X.to_frame().T if self._is_named_row(X) else X)
        if frame is None or self.encoders is None or is_dask(X):
            return self
        self.lazy_table(frame, Tally())  # an error names its row among all of X's
        if sample_weight is not None:
            weights = np.broadcast_to(as_table(sample_weight, "sample_weight"), len(frame))
            frame = frame.take(np.flatnonzero(weights))
        given = {e.position for e in self.encoders if self.labels[e.position] in frame.labels}
        cells = self._cells(frame, sorted(given.union(self._positions)))
        encoders = (
            e.extended(cells[e.position]) if e.position in cells else e for e in self.encoders
        )
        grown = replace(self, encoders=tuple(encoders))
        sizes = enumerate(zip(self._features, grown._features, strict=True))
        added = [j for j, (before, after) in sizes for _ in after[len(before) :]]
        return replace(grown, added=(*self.added, *added)) if added else self

    @cached_property
    def _encoders(self) -> tuple[Encoder, ...]:
        as_they_are = map(Numbers, range(len(self.labels)))
        return tuple(as_they_are) if self.encoders is None else self.encoders

    @cached_property
    def _features(self) -> list[list[Feature]]:
        return [each.features(self.labels[each.position]) for each in self._encoders]

    @cached_property
    def _order(self) -> Index:
        """Each feature's position among those of the encoders, which have their added ones last."""
        sizes = [len(group) - self.added.count(j) for j, group in enumerate(self._features)]
        owners = [*np.repeat(range(len(sizes)), sizes), *self.added]
        return np.argsort(owners, stable=True).argsort()

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        """The columns of the encoded table."""
        features = [feature for group in self._features for feature in group]
        return tuple(features[j] for j in self._order)

    @cached_property
    def _positions(self) -> list[int]:
        return sorted({each.position for each in compress(self._encoders, self._features)})

    @cached_property
    def used(self) -> Labels:
        """The columns that a new frame must have."""
        return tuple(self.labels[position] for position in self._positions)

    def describe(self) -> dict[Label, str]:
        """What each column became."""
        parts: list[list[str]] = [[] for _ in self.labels]
        for encoder in self._encoders:
            parts[encoder.position].append(encoder.describe())
        for position, reason in self.left_out:
            parts[position].append(f"left out: {reason}")
        return {label: "; ".join(each) for label, each in zip(self.labels, parts, strict=True)}

    def table(self, X: Input, tally: Tally | None = None) -> Any:
        """The features of a frame or a pandas row. Anything else is taken as already encoded."""
        table = self.lazy_table(X, tally)
        return table[:] if isinstance(table, LazyTable) else table

    def lazy_table(self, X: Input, tally: Tally | None = None) -> Any:
        """As `table`, but encoded features are made only when their rows are sliced."""
        if type(X) is np.ndarray or is_dask(X):
            return X
        frame = as_frame(X)
        if frame is None:
            return self.table(X.to_frame().T, tally)[0] if self._is_named_row(X) else X
        if self.encoders is None:
            return as_table(self._select(frame, self._positions), "X")
        cells = self._cells(frame, self._positions)
        encoders = compress(self.encoders, self._features)
        read = [(e, cells[e.position], e.read(cells[e.position])) for e in encoders]
        if tally:
            tally.add(read, len(frame))
        elif strays := [
            (e, c, r) for e, c, r in read if isinstance(e, Quantity) and r.strays.any()
        ]:
            (tally := Tally()).add([*strays], len(frame))
            warnings.warn(". ".join(tally.notes()), StrayWarning, skip_file_prefixes=(_PACKAGE,))
        edges = pairwise(accumulate(filter(None, map(len, self._features)), initial=0))
        parts = [(e, r.values, slice(*edge)) for (e, _, r), edge in zip(read, edges, strict=True)]
        return LazyTable(
            parts, (len(frame), len(self.features)), self._order if self.added else None
        )

    def _select(self, frame: Frame, positions: list[int]) -> Frame:
        if frame.labels == self.labels:
            return frame.select(positions)
        wanted = tuple(self.labels[position] for position in positions)
        return frame.select(frames.label_positions(wanted, frame.labels))

    def _cells(self, frame: Frame, positions: list[int]) -> dict[int, Cells]:
        frame = replace(self._select(frame, positions), missing=(*self.missing, *frame.missing))
        return {position: frame.cells(j) for j, position in enumerate(positions)}

    def _is_named_row(self, X: Input) -> bool:
        if not hasattr(X, "iloc") or X.ndim != 1:
            return False
        names = frames.as_labels(X.index)
        return set(names) == set(self.labels) or all(isinstance(name, str) for name in names)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out whatever is cached."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def to_json(self) -> dict[str, Any]:
        """The saved form, which docs/tables.md describes."""
        saved = asdict(self, dict_factory=_without_unused_keys)
        for encoder, fields in zip(self.encoders or (), saved["encoders"] or (), strict=True):
            fields["kind"] = encoder.kind
        return saved

    @property
    def needs_version_3(self) -> bool:
        """Whether a reader of version 2 files would refuse the saved form."""
        parts = [getattr(each, name, each) for each in self._encoders for name in _PARTS]
        return any(
            getattr(each, key, None) for each in (self, *parts) for key in _KEYS_OF_VERSION_3
        )

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        def encoder(kind: str, **fields: Any) -> Encoder:
            parts = {name: _PARTS[name](**_frozen(fields[name])) for name in fields.keys() & _PARTS}
            return _ENCODERS[kind](**_frozen(fields) | parts)

        try:
            found = saved["encoders"] and tuple(encoder(**each) for each in saved["encoders"])
            columns = cls(**_frozen(saved) | {"encoders": found})
            columns.describe()  # which follows every position
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"the list of columns is unreadable: {error!r}") from error
        return columns

    @classmethod
    def from_version_1(cls, labels: Input, attachment: dict[str, Any] | None) -> Self | None:
        """The columns of a version 1 file: the command line's attachment, or Python's labels."""
        if not attachment:
            return None if labels is None else cls(tuple(labels))
        saved = attachment["features"]
        found = (
            Categories(j, tuple(each["categories"]), exact=True)
            if each["categories"]
            else Numbers(j, each["fill"])
            for j, each in enumerate(saved)
        )
        return cls(tuple(each["name"] or each["position"] for each in saved), tuple(found))


def _without_unused_keys(fields: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    return {key: value for key, value in fields if value or key not in _KEYS_OF_VERSION_3}


def _frozen(value: Any) -> Any:
    """JSON, with tuples for its lists."""
    if isinstance(value, dict):
        return {name: _frozen(each) for name, each in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
