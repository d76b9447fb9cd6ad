"""A training table as the estimators take it, with the role that each column was given."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cykrr._data import dates, encoders, numerals
from cykrr._data.columns import Columns, LazyTable, Tally
from cykrr._data.frames import Frame, count
from cykrr._types import Array, Index
from cykrr.cli.batch import Batch
from cykrr.cli.report import quote
from cykrr.cli.schema import Schema
from cykrr.cli.table import open_table
from cykrr.cli.totals import refuse_totals

NO_CLASS = "None"  # a blank among features, but a class beside such as "Mild" and "Severe"
MAX_CLASSES = 200  # each costs as much as a target


@dataclass(frozen=True)
class Examples:
    """The rows of a table that have their targets."""

    X: LazyTable
    y: NDArray[Any]  # numbers of shape (n, targets), or class names of shape (n, 1)
    tally: Tally
    n_rows: int  # with those that have none

    @property
    def summary(self) -> str:
        summary = f"{count(len(self.y), 'row')} used, {self.tally.rows_filled:,} with blanks filled"
        left_out = self.n_rows - len(self.y)
        return f"{summary}, {left_out:,} left out for a blank target" if left_out else summary

    @property
    def has_classes(self) -> bool:
        return self.y.dtype == object


@dataclass(frozen=True)
class Training(Examples):
    frame: Frame  # X before encoding
    columns: Columns
    groups: Index | None
    times: Array | None  # from `--time`
    schema: Schema
    rows: Batch  # as they were read
    roles: list[str]

    @property
    def target_names(self) -> list[str]:
        return [self.rows.header.names[j] or f"column {j}" for j in self.schema.target_positions]


def read_training(args: Namespace) -> Training:
    with open_table(args.table, args, specs=args.target) as table:
        header = table.header
        targets, chosen, as_text, dropped = map(
            header.find_all, (args.target, args.features, args.text, args.drop)
        )
        group, time = (header.find(spec) if spec else None for spec in (args.group, args.time))
        roles = dict.fromkeys(dropped, "dropped") | {group: "group"}
        if taken := set(targets) & {*roles, *chosen, time}:
            raise ValueError(f"{header.label(min(taken))} is a target, so can have no other role")
        roles |= dict.fromkeys(targets, "target")
        offered = [j for j in sorted(chosen or range(len(header))) if j not in roles]
        whole = table.read()
        if not offered:
            raise ValueError("no column is left to predict from; check --drop and --sep")

        texts = [j for j in targets if j in as_text or not numerals.is_numeric(whole.column(j))]
        if texts and len(targets) > 1:
            raise ValueError(f"{header.label(texts[0])} is text, so it must be the only target")
        batch, y = _with_targets(whole, targets, bool(texts), args.totals)
        if texts:
            roles[targets[0]] = f"target: {_count_classes(y, header.label(targets[0]))} classes"
        frame = batch.frame(offered, numeric=set(offered) - set(as_text))
        frame = replace(frame, text=[*map(header.key, as_text)], keep=[*map(header.key, chosen)])
        with batch.naming_lines():
            columns = Columns.learn(frame, encode=True)
            assert columns
            X = columns.lazy_table(frame, tally := Tally())
            groups = None if group is None else _groups(batch, group)
            times = None if time is None else _times(batch, time)
        is_used = set(columns.used).__contains__
        schema = Schema.of_table(header, [j for j in offered if is_used(header.key(j))], targets)

    for j, role in zip(offered, columns.describe().values(), strict=True):
        roles[j] = role if role.startswith("left out") else f"feature: {role}"
    listed = [roles.get(j, "not among --features") for j in range(schema.table_width)]
    return Training(X, y, tally, len(whole), frame, columns, groups, times, schema, batch, listed)


def read_test(args: Namespace, training: Training) -> Examples:
    """The `--test` table, encoded as the training table was."""
    wanted, labels = training.schema.with_targets(), training.columns.used
    with open_table(args.test, args, wanted.header_names) as table:
        found, whole = wanted.locate(table.header), table.read()
        batch, y = _with_targets(whole, found[len(labels) :], training.has_classes, args.totals)
        with batch.naming_lines():
            frame = batch.frame(found[: len(labels)], labels)
            X = training.columns.lazy_table(frame, tally := Tally())
    if training.has_classes:  # in the training table's spelling
        known = set(training.y.ravel())
        spellings = {name.casefold(): name for name in known}
        y[:, 0] = [n if n in known else spellings.get(n.casefold(), n) for n in y[:, 0]]
    return Examples(X, y, tally, len(whole))


def _with_targets(
    batch: Batch, targets: Sequence[int], has_classes: bool, may_have_totals: bool
) -> tuple[Batch, NDArray[Any]]:
    """The rows that have all their targets, and those. None is made up."""
    if has_classes:
        cells = batch.column(targets[0])
        names, codes = encoders.classes(cells, declared=cells.kind == "category")
        y = np.array([*names, ""], dtype=object)[codes, None]
        if NO_CLASS.casefold() not in map(str.casefold, batch.options.missing):
            y[batch.text(targets[0]).to_numpy() == NO_CLASS] = NO_CLASS
        is_known = y[:, 0] != ""
    else:
        with batch.naming_lines():
            y = np.column_stack([numerals.read(batch.column(j)) for j in targets])
        is_known = ~np.isnan(y).any(axis=1)
    if not is_known.any():
        labels = " or ".join(map(batch.header.label, targets[:3]))
        raise ValueError(f"the target, {labels}, is blank in every row")
    batch, y = batch.select(is_known), y[is_known]
    if may_have_totals:
        refuse_totals(batch, np.zeros(len(y)) if has_classes else y[:, 0])
    return batch, y


def _count_classes(y: NDArray[Any], label: str) -> int:
    n_classes = len(set(y.ravel()))
    if n_classes > min(MAX_CLASSES, len(y) / 2):
        raise ValueError(
            f"the target, {label}, is text such as {quote(y[-1, 0])}, with {n_classes:,} different"
            f" values in {count(len(y), 'row')}; a classifier takes up to {MAX_CLASSES} that"
            " repeat, so choose another column, or check --sep"
        )
    return n_classes


def _groups(batch: Batch, column: int) -> Index:
    _, codes = encoders.classes(cells := batch.column(column))
    cells.refuse(codes < 0, "is blank, but every row needs a group", "blank")
    return codes


def _times(batch: Batch, column: int) -> Array:
    cells = batch.column(column)
    times = dates.read(cells) if dates.is_dated(cells) else numerals.read(cells)
    cells.refuse(np.isnan(times), "is blank, but every row needs a time", "blank")
    return times
