"""A training table as arrays, with the role that each column was given."""

import re
from argparse import Namespace
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cykrr.cli.block import Block
from cykrr.cli.features import Encoder, Feature, Schema, is_row_number, learn_feature
from cykrr.cli.names import Header, is_position
from cykrr.cli.report import count
from cykrr.cli.table import open_table

TOTAL = re.compile(r"\s*(grand )?(total|sum)", re.IGNORECASE)


@dataclass(frozen=True)
class Rows:
    X: NDArray[np.float64]
    y: NDArray[np.float64]
    summary: str


@dataclass(frozen=True)
class Training(Rows):
    groups: NDArray[np.intp] | None
    schema: Schema
    header: Header
    roles: list[str]


def read_training(args: Namespace) -> Training:
    names = [] if is_position(args.target) else [args.target]
    with open_table(args.table, args, names) as table:
        layout, header = table.layout, table.header
        target = header.find(args.target)
        group = header.find(args.group) if args.group else None
        chosen = header.find_all(args.features)
        roles = dict.fromkeys(header.find_all(args.drop), "dropped")
        if group is not None:
            roles[group] = "group"
        if target in (*roles, *chosen):
            raise ValueError(f"{header.label(target)} is the target, so it can have no other role")
        roles[target] = "target"

        whole = table.read()
        block, y = _with_target(whole, target)
        features = _choose_features(block, chosen, roles)
        width = max(layout.filled_width, target + 1, *(f.position + 1 for f in features))
        schema = Schema(features, width, target)
        encoder = Encoder(schema, layout, [feature.position for feature in features])
        X = encoder.encode(block)
        groups = None if group is None else _groups(block, group)

    for feature in features:
        kind = f"text, {feature.width} categories" if feature.categories else "number"
        note = encoder.note(feature.position)
        roles[feature.position] = f"feature: {kind}; {note}" if note else f"feature: {kind}"
    listed = [roles.get(j, "not among --features") for j in range(width)]
    return Training(X, y, _summary(whole, block, encoder), groups, schema, header, listed)


def read_test(args: Namespace, training: Training) -> Rows:
    """The `--test` table, encoded as the training table was."""
    schema = training.schema
    assert schema.target is not None
    target = Feature(training.header.names[schema.target], schema.target)
    with_target = sorted([*schema.features, target], key=lambda feature: feature.position)
    wanted = Schema(with_target, schema.table_width)
    with open_table(args.test, args, wanted.names) as table:
        columns = wanted.locate(table.layout)
        whole = table.read()
        block, y = _with_target(whole, columns.pop(with_target.index(target)))
        encoder = Encoder(schema, table.layout, columns)
        X = encoder.encode(block)
    return Rows(X, y, "\n  ".join([_summary(whole, block, encoder), *encoder.notes()]))


def _with_target(block: Block, target: int) -> tuple[Block, NDArray[np.float64]]:
    """The rows that have a target, and its values. A target is never made up."""
    label = block.layout.header.label(target)
    if not block.is_numeric(target):
        raise ValueError(
            f"the target, {label}, is mostly text (line {block.lines[-1]}:"
            f" {block.text(target)[-1].as_py()!r}); choose a column of numbers, or check --sep"
        )
    y = block.numbers(target)
    known = ~np.isnan(y)
    if not known.any():
        raise ValueError(f"the target, {label}, is blank in every row")
    block, y = block.select(known), y[known]
    if len(y) > 2 and np.isclose(y[-1], y[:-1].sum(), rtol=1e-3, atol=0):
        cells = (column[-1].as_py() or "" for column in block.cells.columns)
        if any(map(TOTAL.match, cells)):
            raise ValueError(
                f"line {block.lines[-1]} is the total of the rows above; put '# ' before it"
            )
    return block, y


def _choose_features(block: Block, chosen: list[int], roles: dict[int, str]) -> list[Feature]:
    """Encodings for the chosen columns, or all without a role. Those left out get a role."""
    header = block.layout.header
    features = []
    for column in sorted(set(chosen or range(len(header))) - roles.keys()):
        is_index = not chosen and is_row_number(block, column)
        feature = "it numbers the rows" if is_index else learn_feature(block, column)
        if isinstance(feature, Feature):
            features.append(feature)
        elif chosen:
            raise ValueError(f"{header.label(column)} cannot be a feature: {feature}")
        else:
            roles[column] = f"left out: {feature}"
    if not features:
        found = "; ".join(f"{header.label(j)}: {role}" for j, role in sorted(roles.items()))
        raise ValueError(f"no column is left to predict from ({found})")
    for feature in features:
        if feature.name:
            header.named(feature.name)  # refuses twins, which `predict` could not tell apart
    return features


def _groups(block: Block, column: int) -> NDArray[np.intp]:
    texts, codes = block.categories(column)
    if "" in texts:
        line = block.lines[codes == texts.index("")][0]
        label = block.layout.header.label(column)
        raise ValueError(f"line {line}: the group, {label}, is blank; give every row a group")
    return codes


def _summary(whole: Block, used: Block, encoder: Encoder) -> str:
    summary = f"{count(len(used), 'row')} used, {encoder.rows_filled:,} with blanks filled"
    left_out = len(whole) - len(used)
    return f"{summary}, {left_out:,} left out for a blank target" if left_out else summary
