"""What surrounds a fit: encoding a frame, the command line, and starting Python."""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from ..meter import Meter
from ..spec import BASELINE, Case, Contestant, Data, Suite
from .common import CYKRR, SKLEARN, generated

CATEGORIES = (3, 8, 20)  # of each text column
BLANK_SHARE = 0.02
DISTINCT_TABLE_ROWS = 10_000  # a longer table repeats these: formatting all would take seconds
FIRST_FIT = "import pickle, sys; m, X, y = pickle.load(sys.stdin.buffer); m.fit(X, y).predict(X)"


def mixed_frame(case: Case, folder: Path | None, draw: int) -> Data:
    """Columns of numbers, every other one with blanks, and columns of text."""
    import pandas as pd

    rng = np.random.default_rng(draw)
    numbers = rng.normal(size=(case.rows, case.features))
    numbers[rng.random(case.rows) < BLANK_SHARE, ::2] = np.nan
    frame = pd.DataFrame(numbers).add_prefix("x")
    for count in CATEGORIES:
        levels = np.array([f"level {i}" for i in range(count)], object)
        frame[f"text{count}"] = rng.choice(levels, case.rows)
    return Data(frame, None, None, None)


def encode(encoder: Any, data: Data, meter: Meter) -> None:
    meter.time("learn and encode", lambda: encoder(data.X))


def through_files(program: Any, data: Data, meter: Meter) -> Any:
    """From one CSV file to a saved model, and from another to a CSV file of predictions."""
    with tempfile.TemporaryDirectory() as folder:
        train, test, model, out = (Path(folder, f) for f in ("a.csv", "b.csv", "model", "out.csv"))
        _write_table(train, data.X, data.y)
        _write_table(test, data.X_test, data.y_test)
        meter.time("fit", lambda: program.fit(train, model))
        meter.time("predict", lambda: program.predict(model, test, out))
        return np.loadtxt(out, skiprows=1)


def _write_table(path: Path, X: Any, y: Any) -> None:
    rows = np.column_stack([X, y])[:DISTINCT_TABLE_ROWS]
    with path.open("w") as file:
        print(*(f"x{j}" for j in range(X.shape[1])), "y", sep=",", file=file)
        lines = "".join(",".join(f"{value:.6f}" for value in row) + "\n" for row in rows)
        file.writelines([lines] * (len(X) // len(rows)))


def start_up(model: Any, data: Data, meter: Meter) -> None:
    """A new interpreter's first fit, which pays for every import."""
    job = pickle.dumps((model, data.X, data.y))
    command = [sys.executable, "-c", FIRST_FIT]
    meter.time("import, fit and predict", lambda: subprocess.run(command, input=job, check=True))


ENCODING = Suite(
    "encoding",
    Contestant("cykrr", "cykrr:encoder"),
    [Contestant("`ColumnTransformer`", "sklearn:encoder")],
    [Case("{rows:,} rows, nine columns", encode, 1_000_000, load=mixed_frame, features=6)],
    seconds=10,
)

COMMAND_LINE = Suite(
    "command-line",
    Contestant("cykrr", "cykrr:CommandLine"),
    [
        Contestant("pandas + scikit-learn", "sklearn:TableScript"),
        Contestant(BASELINE.label, "cykrr:CommandLine"),
    ],
    [
        generated(
            1_000,
            through_files,
            "fit {rows:,} rows, predict {test_rows:,}",
            test_rows=1_000_000,
            memory=True,
        )
    ],
    seconds=25,
    lines=["peak memory"],
    columns=["difference"],
)

START_UP = Suite("start-up", CYKRR, [SKLEARN], [generated(40, start_up)], seconds=10)
