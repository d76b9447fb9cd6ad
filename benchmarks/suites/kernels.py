"""The other kernels, sums of kernels, and inputs other than a dense array."""

from typing import Any

from .. import data, tasks
from ..spec import BASELINE, Case, Contestant, Suite
from .common import CYKRR, SKLEARN, generated, public, settings

ROWS = 4_000


def row(title: str, **more: Any) -> Case:
    return generated(ROWS, tasks.fit_and_predict, title, test_rows=ROWS, **more)


KERNELS = Suite(
    "kernels",
    CYKRR,
    [SKLEARN, Contestant("cykrr drop-in", "cykrr:drop_in"), BASELINE],
    [
        row("Laplacian", settings=settings(kernel="laplacian")),
        row("polynomial", settings=settings(kernel="polynomial")),
        row("linear", settings=settings(None, kernel="linear"), on_page=False),
        row("chi²", settings=settings(kernel="chi2"), form=data.positive, on_page=False),
        row("weights", form=data.weighted, on_page=False),
        row("sparse, 100,000 columns", settings=settings(0.02), form=data.sparse),
        public("qm7", "laplacian", ROWS, tasks.fit_and_predict),
    ],
    seconds=45,
    columns=["difference"],
    repeat_under=0.5,
)

SUMS = Suite(
    "sums",
    Contestant("cykrr", "cykrr:summed"),
    [Contestant("scikit-learn", "sklearn:Summed"), Contestant("cykrr, each alone", "cykrr:Apart")],
    [row("RBF + Laplacian", settings={"parts": {"rbf": 0.1, "laplacian": 0.2}, "alpha": 0.01})],
    seconds=8,
    columns=["difference"],
)
