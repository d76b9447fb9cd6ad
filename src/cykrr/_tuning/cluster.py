"""A search on a sample of a Dask collection, and the winner's fit to all of it."""

from dataclasses import replace

from cykrr._data.cluster import DaskSource
from cykrr._data.problem import Layout, Problem, Stream, read_columns, read_source, target_labels
from cykrr._data.summary import Summary, draw_rows
from cykrr._data.targets import Treatment
from cykrr._fitted.parts import Parts
from cykrr._methods.nystrom.method import Nystrom
from cykrr._methods.state import State
from cykrr._runtime.run import Run
from cykrr._tuning import large
from cykrr._tuning.options import SearchOptions
from cykrr._tuning.results import Results
from cykrr._tuning.search import tune
from cykrr._types import Array, Input


def tune_on_cluster(
    X: Input,
    y: Input,
    weights: Input,
    encode: bool,
    options: SearchOptions,
    run: Run,
    validation: tuple[Input, Input] | None,
) -> tuple[State, Results, Parts | None, Array]:
    """As `tune`, with any parts on the workers, and the targets that were tuned on.

    As many rows as an exact fit takes are simply gathered.
    """
    X, columns = read_columns(X, weights, encode)
    source = read_source(X, y, weights)
    assert isinstance(source, DaskSource)
    summary = Summary.of(source, False, run)
    layout = Layout(source.n_features, source.y_is_1d, columns, target_labels(y))
    sample = Problem(draw_rows(source, summary, large.EXACT_ROWS, run.rng(), run), layout)
    if summary.size <= large.EXACT_ROWS:
        return *tune(sample, options, run, None, validation), None, sample.data.y

    settings = options.settings._replace(outliers=None)
    if options.may_approximate:
        settings = settings._replace(n_neighbors=large.NEIGHBOURS)
    if not any(settings.counts):
        raise ValueError(
            f"an exact fit would gather all {summary.size:,} rows from Dask. Pass n_neighbors or "
            "n_centers, or compute the rows."
        )
    learns = options.learns - {"outliers"}  # a sample cannot name them all
    options = options._replace(settings=settings, learns=learns, may_approximate=False)
    state, found = tune(sample, options, run, None, validation)
    if settings.n_neighbors:
        return state, found, Parts(state, source, summary.size, settings, run), sample.data.y
    source.treatment = Treatment(state.transform)
    stream = Stream(source, Summary.of(source, False, run))
    whole = Nystrom(settings.n_centers or 0).fit_stream(
        state.space, stream, layout, state.alphas, settings, run
    )
    return replace(whole, transform=state.transform, searched=True), found, None, sample.data.y
