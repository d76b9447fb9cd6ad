"""pyarrow reading the tables and doing nothing else: a floor for the command line."""

from pathlib import Path
from typing import Any

from pyarrow import csv


class Reader:
    def __init__(self, **_: Any) -> None:
        pass

    def fit(self, table: Path, saved: Path) -> None:
        csv.read_csv(table)

    def predict(self, saved: Path, table: Path, out: Path) -> None:
        csv.read_csv(table)
