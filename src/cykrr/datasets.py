"""The embedded example."""

from importlib.resources import files

import numpy as np

from cykrr._types import Array


def _read(name: str) -> tuple[Array, Array]:
    table = np.loadtxt((files("cykrr") / "data" / name).read_text().splitlines())
    return table[:, :-1].copy(), table[:, -1].copy()


def load_demo() -> tuple[Array, Array, Array, Array]:
    """Load the example, from James McCaffrey's "Kernel Ridge Regression Using C# OOP Style" (2023).

    Returns
    -------
    X_train, y_train, X_test, y_test : ndarray
        40 and 10 rows of five features, and their targets.
    """
    return *_read("demo_train.txt"), *_read("demo_test.txt")
