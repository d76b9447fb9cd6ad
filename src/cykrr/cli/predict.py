"""`cykrr predict`: a table in, predictions out, one batch at a time."""

import io
import sys
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

import numpy as np
import pyarrow as pa

from cykrr import KRRClassifierCV, KRRModel
from cykrr._data.columns import Columns, Tally
from cykrr._estimators.loading import read_with_attachment
from cykrr._runtime.files import replacing
from cykrr.cli.batch import Batch
from cykrr.cli.formats import STANDARD_STREAM
from cykrr.cli.output import as_inert_text, check_destination, write_header, write_rows
from cykrr.cli.report import MAX_LINES, note
from cykrr.cli.schema import Schema
from cykrr.cli.table import open_table

type Model = KRRModel | KRRClassifierCV


def run(args: Namespace) -> None:
    to_file = args.output not in (None, STANDARD_STREAM)
    if to_file:
        check_destination(args.output, [args.model, args.table])
    content = sys.stdin.buffer.read() if args.model == STANDARD_STREAM else args.model.read_bytes()
    model, attachment = read_with_attachment(io.BytesIO(content), args.model)
    if (args.interval or args.quantiles) and isinstance(model, KRRClassifierCV):
        raise ValueError("a classifier gives probabilities; leave out --interval and --quantiles")
    regression = model._state.regression if isinstance(model, KRRClassifierCV) else model
    columns = regression._state.layout.columns or Columns(tuple(range(model.n_features_in_)))
    if not (is_encoded := bool(columns.encoders)):
        columns = Columns.of_numbers(columns.labels)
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
        sources = {feature.source for feature in columns.features if feature.kind == "number"}
        numeric = {j for j, label in zip(used, columns.used, strict=True) if label in sources}

        def encode(batch: Batch) -> tuple[Batch, Any]:
            with batch.naming_lines():
                X = columns.lazy_table(batch.frame(used, columns.used, numeric), tally)
            return batch, X if is_encoded else X[:]

        for index, (batch, X) in enumerate(_read_ahead(map(encode, table.batches()), reader)):
            results = _predict(model, X, args, schema)
            if index == 0:
                names = [table.header.names[j] or f"column_{j}" for j in kept]
                names = [f"input_{name}" if name in results else name for name in names]
                write_header(file, [*names, *results])
            write_rows(file, [*(as_inert_text(batch.text(j)) for j in kept), *results.values()])
    for text in tally.notes()[:MAX_LINES]:
        note(text)


def _read_ahead[T](items: Iterator[T], reader: Executor) -> Iterator[T]:
    """The same items, each made while the one before it is predicted and written."""
    upcoming = reader.submit(next, items, None)
    while item := upcoming.result():
        upcoming = reader.submit(next, items, None)
        yield item


def _predict(model: Model, X: Any, args: Namespace, schema: Schema) -> dict[str, pa.Array]:
    """The output's columns by name."""
    if isinstance(model, KRRClassifierCV):
        probabilities = model.predict_proba(X)
        classes = list(map(str, model.classes_))
        likeliest = as_inert_text(pa.array(classes)).take(probabilities.argmax(axis=1))
        pairs = zip(classes, probabilities.T, strict=True)
        return {"prediction": likeliest} | {f"probability_{c}": pa.array(p) for c, p in pairs}
    results = {"prediction": model.predict(X)}
    if args.interval:
        results["lower"], results["upper"] = model.predict_interval(X, args.interval)
    if args.quantiles:
        found = np.unstack(model.predict_quantiles(X, args.quantiles), axis=-1)
        results |= zip((f"quantile_{level}" for level in args.quantiles), found, strict=True)
    columns = {}
    for name, values in results.items():
        targets = np.reshape(values, (X.shape[0], -1)).T
        is_named = len(set(schema.target_names) - {""}) == len(targets)
        for j, target in enumerate(targets):
            suffix = schema.target_names[j] if is_named else j
            columns[name if len(targets) == 1 else f"{name}_{suffix}"] = pa.array(target)
    return columns
