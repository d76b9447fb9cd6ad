"""`cykrr predict`: a table in, predictions out, one block at a time."""

import sys
from argparse import Namespace
from contextlib import nullcontext

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cykrr import KRRModel
from cykrr._estimators.loading import load_with_attachment
from cykrr._runtime.files import replacing
from cykrr.cli.features import Encoder, Feature, Schema
from cykrr.cli.output import as_inert_text, check_destination, write_header, write_rows
from cykrr.cli.table import open_table


def run(args: Namespace) -> None:
    if args.output:
        check_destination(args.output, [args.model, args.table])
    model, attachment = load_with_attachment(args.model)
    schema = Schema.from_json(attachment) if attachment else _plain_schema(model)
    destination = replacing(args.output) if args.output else nullcontext(sys.stdout.buffer)
    with open_table(args.table, args, schema.names) as table, destination as file:
        encoder = Encoder(schema, table.layout, schema.locate(table.layout))
        kept = table.header.find_all(args.keep)
        for index, block in enumerate(table.blocks()):
            results = _predict(model, encoder.encode(block), args.interval)
            if index == 0:
                names = [table.header.names[j] or f"column_{j}" for j in kept]
                names = [f"input_{name}" if name in results else name for name in names]
                write_header(file, [*names, *results])
            copies = [as_inert_text(block.text(j)) for j in kept]
            write_rows(file, [*copies, *map(pa.array, results.values())])
    for note in encoder.notes():
        print(f"cykrr: note: {note}", file=sys.stderr)


def _plain_schema(model: KRRModel) -> Schema:
    """The columns of a model saved from Python: all numbers, perhaps with names."""
    names = getattr(model, "feature_names_in_", [""] * model.n_features_in_)
    return Schema([Feature(str(name), j) for j, name in enumerate(names)], len(names))


def _predict(
    model: KRRModel, X: NDArray[np.float64], coverage: float | None
) -> dict[str, NDArray[np.float64]]:
    """The output's columns by name, numbered if the model has several targets."""
    results = {"prediction": model.predict(X)}
    if coverage:
        results["lower"], results["upper"] = model.predict_interval(X, coverage)
    columns = {}
    for name, values in results.items():
        targets = np.reshape(values, (len(X), -1)).T
        for j, target in enumerate(targets):
            columns[name if len(targets) == 1 else f"{name}_{j}"] = target
    return columns
