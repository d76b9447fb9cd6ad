"""A training table as the estimators take it, with the role that each column was given."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cykrr._data import dates, encoders, numerals
from cykrr._data.columns import Columns, Tally
from cykrr._data.frames import Frame
from cykrr._types import Array, Index
from cykrr.cli.block import Block
from cykrr.cli.names import Header
from cykrr.cli.report import count, quote, tally_notes
from cykrr.cli.schema import Schema
from cykrr.cli.table import open_table
from cykrr.cli.totals import refuse_totals

NO_CLASS = "None"  # a blank among features, but a class beside such as "Mild" and "Severe"
MAX_CLASSES = 200  # each costs as much as a target


@dataclass(frozen=True)
class Rows:
    X: Array  # encoded
    y: NDArray[Any]  # numbers of shape (n, targets), or class names of shape (n, 1)
    summary: str
    notes: list[str]


@dataclass(frozen=True)
class Training(Rows):
    frame: Frame  # X before encoding
    columns: Columns
    groups: Index | None
    times: Array | None  # from `--time`
    schema: Schema
    header: Header
    roles: list[str]

    @property
    def has_classes(self) -> bool:
        return self.y.dtype == object

    @property
    def target_names(self) -> list[str]:
        return [self.header.names[j] or f"column {j}" for j in self.schema.target_positions]


def read_training(args: Namespace) -> Training:
    with open_table(args.table, args, specs=args.target) as table:
        header = table.header
        targets = header.find_all(args.target)
        group = header.find(args.group) if args.group else None
        time = header.find(args.time) if args.time else None
        chosen = header.find_all(args.features)
        as_text = header.find_all(args.text)
        roles = dict.fromkeys(header.find_all(args.drop), "dropped")
        if group is not None:
            roles[group] = "group"
        if taken := set(targets) & {*roles, *chosen, time}:
            raise ValueError(f"{header.label(min(taken))} is a target, so can have no other role")
        roles |= dict.fromkeys(targets, "target")

        whole = table.read()
        offered = sorted(set(chosen or range(len(header))) - roles.keys())
        if not offered:
            raise ValueError("no column is left to predict from; check --drop and --sep")
        has_classes = _has_classes(whole, targets, as_text)
        y, is_known = _read_targets(whole, targets, has_classes, can_be_text=len(targets) == 1)
        if args.totals:
            refuse_totals(whole, targets, is_known)
        block = whole.select(is_known)
        if has_classes:
            _check_classes(y, header.label(targets[0]))
        frame = replace(
            block.with_floats(set(offered) - set(as_text)).frame(offered),
            text=[header.key(j) for j in as_text],
            keep=[header.key(j) for j in chosen],
        )
        tally = Tally()
        with block.naming_lines(can_be_text=True):
            columns = Columns.learn(frame, encode=True)
            assert columns
            X = columns.table(frame, tally)
        schema = _schema(header, offered, columns, targets)
        groups = None if group is None else _groups(block, group)
        times = None if time is None else _times(block, time)

    described = columns.describe()
    for j in offered:
        role = described[header.key(j)]
        roles[j] = f"feature: {role}" if not role.startswith("left out") else role
    if has_classes:
        roles[targets[0]] = f"target: {len(set(y.ravel()))} classes"
    listed = [roles.get(j, "not among --features") for j in range(schema.table_width)]
    summary = _summary(whole, block, tally)
    return Training(X, y, summary, [], frame, columns, groups, times, schema, header, listed)


def read_test(args: Namespace, training: Training) -> Rows:
    """The `--test` table, encoded as the training table was."""
    wanted = training.schema.with_targets()
    with open_table(args.test, args, wanted.header_names) as table:
        found = wanted.locate(table.header)
        n_used = len(training.columns.used)
        whole = table.read()
        y, is_known = _read_targets(whole, found[n_used:], training.has_classes)
        if args.totals:
            refuse_totals(whole, found[n_used:], is_known)
        block = whole.select(is_known)
        tally = Tally()
        with block.naming_lines(can_be_text=True):
            X = training.columns.table(block.frame(found[:n_used], training.columns.used), tally)
    if training.has_classes:  # in the training table's spelling
        spellings = {name.casefold(): name for name in set(training.y.ravel())}
        y[:, 0] = [spellings.get(name.casefold(), name) for name in y[:, 0]]
    return Rows(X, y, _summary(whole, block, tally), tally_notes(tally))


def _has_classes(block: Block, targets: Sequence[int], as_text: Sequence[int]) -> bool:
    texts = [j for j in targets if j in as_text or not numerals.is_numeric(block.column(j))]
    if texts and len(targets) > 1:
        label = block.header.label(texts[0])
        raise ValueError(f"the target {label} is text, so it must be the only target")
    return bool(texts)


def _read_targets(
    block: Block, targets: Sequence[int], has_classes: bool, can_be_text: bool = False
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The targets of the rows that have them all, and which rows those are. None is made up."""
    if has_classes:
        names, codes = encoders.classes(block.column(targets[0]))
        y = np.array([*names, ""], dtype=object)[codes, None]
        if NO_CLASS.casefold() not in map(str.casefold, block.options.missing):
            y[block.text(targets[0]).to_numpy() == NO_CLASS] = NO_CLASS
        is_known = y[:, 0] != ""
    else:
        with block.naming_lines(can_be_text):
            y = np.column_stack([numerals.read(block.column(j)) for j in targets])
        is_known = ~np.isnan(y).any(axis=1)
    if not is_known.any():
        labels = " or ".join(map(block.header.label, targets[:3]))
        raise ValueError(f"the target, {labels}, is blank in every row")
    return y[is_known], is_known


def _check_classes(y: NDArray[Any], label: str) -> None:
    n_classes = len(set(y.ravel()))
    if n_classes > min(MAX_CLASSES, len(y) / 2):
        raise ValueError(
            f"the target, {label}, is text such as {quote(y[-1, 0])}, with {n_classes:,} different"
            f" values in {count(len(y), 'row')}; a classifier takes up to {MAX_CLASSES} that"
            " repeat, so choose another column, or check --sep"
        )


def _schema(
    header: Header, offered: Sequence[int], columns: Columns, targets: Sequence[int]
) -> Schema:
    labels = set(columns.used)
    used = [j for j in offered if header.key(j) in labels]
    names = [header.names[j] for j in used]
    for name in filter(None, names):
        header.named(name)  # refuses twins, which `predict` could not tell apart
    width = max(header.filled_width, max(*used, *targets) + 1)
    return Schema(names, used, width, [header.names[j] for j in targets], targets)


def _groups(block: Block, column: int) -> Index:
    cells = block.column(column)
    _, codes = encoders.classes(cells)
    with block.naming_lines():
        cells.refuse(codes < 0, "is blank, but every row needs a group", "blank")
    return codes


def _times(block: Block, column: int) -> Array:
    cells = block.column(column)
    with block.naming_lines():
        is_dated = not numerals.is_plain(cells) and dates.is_dated(cells)
        times = dates.read(cells) if is_dated else numerals.read(cells)
        cells.refuse(np.isnan(times), "is blank, but every row needs a time", "blank")
    return times


def _summary(whole: Block, used: Block, tally: Tally) -> str:
    summary = f"{count(len(used), 'row')} used, {tally.rows_filled:,} with blanks filled"
    left_out = len(whole) - len(used)
    return f"{summary}, {left_out:,} left out for a blank target" if left_out else summary
