"""A model with neighbours whose rows stay on Dask's workers, partitioned by place.

Each part is a model of its own rows, and of a margin of those beyond its borders. A query is
answered by the part that it falls in, so a part calibrates its own intervals.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, NoReturn

import dask
import dask.array as da
import numpy as np
from dask.distributed import futures_of

from cykrr._data.cluster import DaskSource, shared_node
from cykrr._data.problem import Layout, Problem
from cykrr._data.source import Batch, Chunk
from cykrr._data.targets import Treatment
from cykrr._data.validation import Data, as_rows, dense, is_dask
from cykrr._fitted.lazy import feature_array
from cykrr._methods.choose import fit_problem
from cykrr._methods.state import FeatureSpace, Local, Settings, State
from cykrr._operators.leaves import Tree, cut
from cykrr._runtime.memory import format_size
from cykrr._runtime.run import Run
from cykrr._types import Array, Index, Input, Output, Reals

PART_ROWS = 250_000
MARGIN = 0.1  # of the rows that a plane divides: the nearest, which go to both sides

type Compute = Callable[[State, Input, Run], Output]


class Places(NamedTuple):
    """Says which parts a row belongs to."""

    space: FeatureSpace
    tree: Tree
    margins: Array  # for each plane

    def descend(self, points: Reals, rows: Index, first: int, last: int) -> Iterator[Index]:
        """The rows of each of these parts. A margin that is NaN is set from the rows."""
        if (middle := (first + last) // 2) == first:
            yield rows
            return
        heights = points[rows] @ self.tree.planes[middle, :-1] - self.tree.planes[middle, -1]
        if np.isnan(self.margins[middle]):
            self.margins[middle] = np.quantile(np.abs(heights), MARGIN)
        yield from self.descend(points, rows[heights <= self.margins[middle]], first, middle)
        yield from self.descend(points, rows[heights >= -self.margins[middle]], middle, last)

    def members(self, X: Array) -> list[Index]:
        points = self.tree.points(dense(self.space.encode(X)))
        return list(self.descend(points, np.arange(len(X)), 0, len(self.margins)))

    def split(self, chunk: Chunk, run: Run) -> list[list[Batch]]:
        """For each part, its blocks of this chunk."""
        found: list[list[Batch]] = [[] for _ in self.margins]
        for X, y, weights in chunk.blocks(0, 0, "placing", run):
            for blocks, rows in zip(found, self.members(dense(X)), strict=True):
                blocks.append(Batch(dense(X[rows]), y[rows], weights[rows]))
        return found

    def route(self, X: Input) -> list[tuple[Index, Array]]:
        """For each part, the positions of its queries, and those."""
        rows = dense(as_rows(X, "X"))
        homes = self.tree.homes(dense(self.space.encode(rows)))
        return [
            (some := np.flatnonzero(homes == part), rows[some]) for part in range(len(self.margins))
        ]


def _fit_part(fit: Callable[..., State], start: Callable[[], Run], *pieces: list[Batch]) -> State:
    X, y, weights = map(np.concatenate, zip(*(b for piece in pieces for b in piece), strict=True))
    with start() as run:
        return fit(Data(X, np.asfortranarray(y), weights), run)


def _fitted(like: dict[str, Any], settings: Settings, data: Data, run: Run) -> State:
    state = fit_problem(like["space"], Problem(data, like["layout"]), like["alphas"], settings, run)
    return replace(state, **like)


def _answer(
    compute: Compute, start: Callable[[], Run], state: State, queries: tuple[Index, Array]
) -> tuple[Index, Output] | None:
    with start() as run:
        return (queries[0], compute(state, queries[1], run)) if len(queries[0]) else None


def _joined(empty: Array, *answers: tuple[Index, Array] | None) -> Array:
    rows, values = zip((np.zeros(0, np.intp), empty), *filter(None, answers), strict=True)
    return np.asarray(np.concatenate(values)[np.concatenate(rows).argsort()])


class Parts:
    def __init__(
        self, sample: State, source: DaskSource, n_rows: int, settings: Settings, run: Run
    ) -> None:
        """`sample` is the fit, with neighbours, to some of the `n_rows` of the source."""
        assert isinstance(sample.terms, Local)
        X, tree = dense(sample.require_training().X), sample.terms.leaves.tree
        points = tree.points(dense(sample.space.encode(X))).T.copy()
        planes = cut(points, -(-n_rows // PART_ROWS), run)[1]
        places = Places(sample.space, tree._replace(planes=planes), np.full(len(planes), np.nan))
        places.members(X)
        self._places, self._bytes = places, n_rows * (X[0].nbytes + sample.alphas.nbytes)

        source.treatment = Treatment(sample.transform)
        like = {name: getattr(sample, name) for name in ("space", "alphas", "transform")}
        like["layout"] = Layout(sample.layout.n_features, sample.layout.y_is_1d)
        fit = shared_node(partial(_fitted, like, settings))
        pieces, start = source.map(places.split, run), run.for_workers()
        self._states = dask.persist(
            *(
                dask.delayed(_fit_part)(fit, start, *(each[i] for each in pieces))
                for i in range(len(planes))
            )
        )
        dask.compute(*(state.n_rows for state in self._states))  # raises what went wrong

    def answer(self, compute: Compute, sample: State, X: Input, run: Run) -> Output:
        """`compute(state, X, run)`, as if one state had all the rows. Lazy for a Dask X."""
        if any(future.client.status != "running" for future in futures_of(self._states)):
            raise RuntimeError(
                "this model's rows were on a Dask cluster that has closed. Fit it again."
            )
        empty = compute(sample, np.empty((0, sample.layout.n_features)), run)
        route, answer = (
            shared_node(self._places.route),
            partial(_answer, compute, run.for_workers()),
        )

        def lazily(chunk: Any) -> Any:
            routed = route(chunk)
            answers = (dask.delayed(answer)(each, routed[i]) for i, each in enumerate(self._states))
            return dask.delayed(_joined)(empty, *answers)

        if not is_dask(X):
            table, single = sample.layout.queries(X)
            return lazily(shared_node(table)).compute()[0 if single else slice(None)]
        X = feature_array(sample, X)
        sample.layout.queries(np.empty((0, X.shape[1])))
        pairs = zip(X.to_delayed().ravel(), X.chunks[0], strict=True)
        chunks = [da.from_delayed(lazily(x), (n, *empty.shape[1:]), float) for x, n in pairs]
        return da.concatenate(chunks, allow_unknown_chunksizes=True)

    def refuse(self, job: str) -> NoReturn:
        raise ValueError(
            f"{job} would gather {format_size(self._bytes)} of rows from the Dask cluster. If they "
            "fit in memory, compute them, and fit KRRModel(**best_params_) to them here."
        )

    def __reduce__(self) -> NoReturn:
        self.refuse("pickling")
