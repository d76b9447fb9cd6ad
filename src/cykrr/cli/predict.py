"""`cykrr predict`: a table in, predictions out, one block at a time."""

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from cykrr import KRRClassifierCV, KRRModel
from cykrr._data.columns import Columns, Tally
from cykrr._data.problem import Encoded
from cykrr._estimators.loading import load_with_attachment
from cykrr._runtime.files import replacing
from cykrr._types import Array
from cykrr.cli.block import Block
from cykrr.cli.formats import STANDARD_STREAM
from cykrr.cli.output import as_inert_text, check_destination, write_header, write_rows
from cykrr.cli.report import MAX_LINES, count, note, tally_notes
from cykrr.cli.schema import Schema
from cykrr.cli.table import Table, open_table

Model = KRRModel | KRRClassifierCV
Blocks = Iterator[tuple[Block, Array]]
ENCODED_CELLS = 2_000_000  # at a time: a short cell of text can become hundreds of features


def run(args: Namespace) -> None:
    to_file = args.output not in (None, STANDARD_STREAM)
    if to_file:
        check_destination(args.output, [args.model, args.table])
    model, attachment = _load(args.model)
    if args.interval and isinstance(model, KRRClassifierCV):
        raise ValueError("a classifier gives probabilities, not intervals; leave out --interval")
    columns = _columns(model)
    schema = Schema.from_json(attachment) if attachment else Schema.of_columns(columns)
    tally = Tally()
    destination = replacing(args.output) if to_file else nullcontext(sys.stdout.buffer)
    with (
        open_table(args.table, args, schema.header_names) as table,
        destination as file,
        ThreadPoolExecutor(1) as reader,
    ):
        used = schema.locate(table.header)
        kept = table.header.find_all(args.keep)
        encoded = _encode(table, used, columns, tally)
        for index, (block, X) in enumerate(_read_ahead(encoded, reader)):
            results = _predict(model, X.view(Encoded), args.interval, schema)
            if index == 0:
                names = [table.header.names[j] or f"column_{j}" for j in kept]
                names = [f"input_{name}" if name in results else name for name in names]
                write_header(file, [*names, *results])
            write_rows(file, [*(as_inert_text(block.text(j)) for j in kept), *results.values()])
    for text in tally_notes(tally)[:MAX_LINES]:
        note(text)
    if tally.rows_far:
        note(f"{count(tally.rows_far, 'row')} far outside the training range in all")


def _load(path: Path) -> tuple[Model, dict[str, Any] | None]:
    if path != STANDARD_STREAM:
        return load_with_attachment(path)
    with TemporaryDirectory() as folder:
        Path(folder, "input").write_bytes(sys.stdin.buffer.read())
        return load_with_attachment(Path(folder, "input"))


def _columns(model: Model) -> Columns:
    """The model's encoding. One that has none takes columns of numbers."""
    regression = model._state.regression if isinstance(model, KRRClassifierCV) else model
    columns = regression._state.layout.columns
    if columns and columns.encoders:
        return columns
    return Columns.of_numbers(columns.labels if columns else tuple(range(model.n_features_in_)))


def _encode(table: Table, used: Sequence[int], columns: Columns, tally: Tally) -> Blocks:
    sources = {feature.source for feature in columns.features if feature.kind == "number"}
    numeric = {j for j, label in zip(used, columns.used, strict=True) if label in sources}
    size = ENCODED_CELLS // len(columns.features) + 1
    for block in table.blocks():
        with block.naming_lines():
            X = columns.lazy_table(block.with_floats(numeric).frame(used, columns.used), tally)
        for start in range(0, len(block), size):
            rows = slice(start, start + size)
            yield block[rows], X[rows]


def _read_ahead(encoded: Blocks, reader: Executor) -> Blocks:
    """The same items, each made while the one before it is predicted and written."""
    upcoming = reader.submit(next, encoded, None)
    while item := upcoming.result():
        upcoming = reader.submit(next, encoded, None)
        yield item


def _predict(model: Model, X: Array, coverage: float | None, schema: Schema) -> dict[str, pa.Array]:
    """The output's columns by name."""
    if isinstance(model, KRRClassifierCV):
        probabilities = model.predict_proba(X)
        classes = list(map(str, model.classes_))
        likeliest = as_inert_text(pa.array(classes)).take(probabilities.argmax(axis=1))
        pairs = zip(classes, probabilities.T, strict=True)
        return {"prediction": likeliest} | {f"probability_{c}": pa.array(p) for c, p in pairs}
    results = {"prediction": model.predict(X)}
    if coverage:
        results["lower"], results["upper"] = model.predict_interval(X, coverage)
    columns = {}
    for name, values in results.items():
        targets = np.reshape(values, (len(X), -1)).T
        is_named = len(set(schema.target_names) - {""}) == len(targets)
        for j, target in enumerate(targets):
            suffix = schema.target_names[j] if is_named else j
            columns[name if len(targets) == 1 else f"{name}_{suffix}"] = pa.array(target)
    return columns
