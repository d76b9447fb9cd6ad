import os
import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from dask.distributed import LocalCluster
from methods.nystrom.reference import make_rows
from numpy.testing import assert_allclose, assert_array_equal

from cykrr import KRRModel, KRRModelCV, ShapeMismatchError
from cykrr._fitted import parts
from cykrr._tuning import large
from cykrr.metrics import rmse

X, Y = make_rows(600, targets=2)
y = Y[:, 0]
WEIGHTS = np.random.default_rng(2).integers(0, 4, len(X)).astype(float)
WEIGHTS[:100] = 0
FRAME = pd.DataFrame(X, columns=list("abc")).assign(y=y, w=WEIGHTS)
UNEVEN = (0, 90, 1, 0, 400, 109, 0)


def model(**params):
    defaults = {"alpha": 0.01, "n_centers": 40, "standardize": True, "fit_intercept": True}
    return KRRModel(**defaults | params)


def assert_same(fitted, expected):
    assert_array_equal(fitted.X_fit_, expected.X_fit_)
    assert_allclose(fitted.predict(X), expected.predict(X), atol=1e-9)


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with cluster.get_client() as client:
        yield client


@pytest.mark.parametrize("chunks", [(600, 3), (77, 2), (UNEVEN, 3)])
def test_the_chunks_do_not_matter(client, chunks):
    lazy = da.from_array(X, chunks), da.from_array(Y, (250, 1)), da.from_array(WEIGHTS, 130)
    assert_same(model().fit(*lazy), model().fit(X, Y, WEIGHTS))


def test_a_killed_worker_changes_nothing(client, tmp_path):
    parent, marker = os.getpid(), tmp_path / "killed"

    def kernel(A, B):
        if os.getpid() != parent and not marker.exists():
            marker.touch()
            os._exit(1)
        return np.exp(-np.square(A[:, None] - B).sum(axis=2))

    lazy = da.from_array(X, (50, 3)), da.from_array(y, 50)
    interrupted = model(kernel=kernel).fit(*lazy)
    assert marker.exists()
    assert_array_equal(interrupted.dual_coef_, model(kernel=kernel).fit(*lazy).dual_coef_)
    assert_same(interrupted, model(kernel=kernel).fit(X, y))


@pytest.mark.filterwarnings("error:Sending large graph")
def test_many_centres_draw_no_warning(client):
    rows, targets = make_rows(1300)
    fitted = model(kernel="laplacian", n_centers=1200).fit(da.from_array(rows, 700), targets)
    assert fitted.score(rows, targets) > 0.9


def test_a_fit_needs_no_cluster(python):
    result = python("""
        import dask.array as da, cykrr
        X = da.arange(100.0, chunks=30)
        print(cykrr.KRRModel(n_centers=5).fit(X[:, None], X).X_fit_.shape)
    """)
    assert result.stdout.strip() == "(5, 1)", result.stderr


def test_a_task_keeps_to_one_thread():
    def kernel(A, B):
        from threadpoolctl import threadpool_info

        if len(A) == 300:
            seen.update(i["num_threads"] for i in threadpool_info() if i["user_api"] == "blas")
        return A @ B.T

    seen = set()
    model(kernel=kernel).fit(da.from_array(X, 300), y)
    assert seen == {1}


def test_data_frames(client):
    frame = dd.from_pandas(FRAME, npartitions=6)
    frame, kept = frame[frame.w > 0], FRAME[FRAME.w > 0]  # lengths unknown, the first 0
    fitted = model().fit(frame[list("abc")], frame.y, frame.w)
    assert_same(fitted, model().fit(kept[list("abc")], kept.y, kept.w))
    assert list(fitted.feature_names_in_) == list("abc")
    assert_allclose(fitted.predict(frame[list("ycab")]).compute(), fitted.predict(kept))
    assert fitted.score(frame, frame.y) == pytest.approx(fitted.score(kept, kept.y))
    with pytest.raises(ValueError, match=r"lacks the columns \['c'\]"):
        fitted.predict(frame[list("ab")])


def test_columns_of_a_merged_frame_stay_aligned():
    keyed = FRAME.assign(key=np.arange(len(X)))
    left, right = keyed[[*"abc", "key"]], keyed[["y", "key"]].sample(frac=1, random_state=0)
    frame = dd.from_pandas(left, npartitions=8).merge(dd.from_pandas(right, 8, sort=False))
    with dask.config.set(num_workers=8):
        fitted = model(n_centers=100).fit(frame[list("abc")], frame.y)
        assert fitted.score(X, y) > 0.95
        assert fitted.score(frame[list("abc")], frame.y) == pytest.approx(fitted.score(X, y))


def test_frames_of_other_types_and_partitions():
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1] > 1, "c": X[:, 2].round()})
    lazy = dd.from_pandas(table.astype({"c": "Int64"}), npartitions=3)
    for targets in (dd.from_pandas(FRAME.y, chunksize=size) for size in (250, 100)):
        assert_same(model().fit(lazy, targets), model().fit(table.astype(float), y))


@pytest.mark.parametrize("lazy", range(3))
def test_one_lazy_argument_among_arrays(lazy):
    arrays = [X, y, WEIGHTS]
    arrays[lazy] = da.from_array(arrays[lazy], 170)
    assert_same(model().fit(*arrays), model().fit(X, y, WEIGHTS))


def test_sparse_chunks():
    rows = scipy.sparse.csr_array(X * (X > 2))
    lazy = da.from_array(rows.toarray(), 170).map_blocks(scipy.sparse.csr_matrix)
    assert_allclose(
        model().fit(lazy, y).predict(lazy).compute(), model().fit(rows, y).predict(rows)
    )


def test_enough_centres_give_the_exact_model():
    fitted = model(n_centers=600).fit(da.from_array(X, 170), y)
    assert_same(fitted, model(n_centers=None).fit(X, y))


@pytest.mark.parametrize("targets", [y, Y])
@pytest.mark.parametrize("n_centers", [None, 40])
@pytest.mark.parametrize("method", ["predict", "predict_gradient"])
def test_predictions_are_lazy(targets, n_centers, method):
    def refuse(*_, **__):
        raise AssertionError("computed too soon")

    call = getattr(model(n_centers=n_centers).fit(X, targets), method)
    with dask.config.set(scheduler=refuse):
        lazy = call(da.from_array(X, (UNEVEN, 2)))
    assert (lazy.shape, lazy.dtype) == (call(X).shape, np.float64)
    assert_allclose(lazy.compute(), call(X), atol=1e-10)


def test_a_nan_in_a_late_chunk_is_named(client):
    frame = FRAME[list("abc")].copy()
    frame.iloc[555, 1] = np.nan
    array, frame = da.from_array(frame.to_numpy(), 100), dd.from_pandas(frame, npartitions=6)
    fitted = model().fit(X, y)
    for call in (
        lambda: model().fit(array, y),
        lambda: model().fit(frame, y),
        fitted.predict(array).compute,
    ):
        with pytest.raises(ValueError, match="NaN at row 555, column 1"):
            call()
    with pytest.raises(ValueError, match="partition 5, X contains NaN at row 55, column 1"):
        fitted.predict(frame).compute()


def test_the_rows_stay_behind():
    many = np.tile(X, (100, 1))
    fitted = model().fit(da.from_array(many, 20_000), np.tile(y, 100))
    assert len(pickle.dumps(fitted)) < many.nbytes / 5  # a sample, for intervals
    with pytest.raises(ValueError, match="not on Dask"):
        fitted.loo_predict()


def test_refusals():
    lazy = da.from_array(X, 100)
    with pytest.raises(TypeError, match="n_centers"):
        KRRModel().fit(lazy, y)
    with pytest.raises(ShapeMismatchError):
        model().fit(lazy, da.from_array(y[1:]))
    with pytest.raises(ValueError, match="no rows"):
        model().fit(lazy[:0], y[:0])
    with pytest.raises(ValueError, match="has 2 features"):
        model().fit(X, y).predict(lazy[:, :2])
    with pytest.raises(ValueError, match=r"'text' at row (0|300), column 1"):
        model().fit(dd.from_pandas(FRAME[["a"]].assign(b="text"), npartitions=2), y)


@pytest.mark.parametrize("rows_per_chunk", [170, 700])
def test_chunks_do_not_decide_which_standardised_centres_are_dropped(rows_per_chunk):
    rows = np.random.default_rng(0).normal(5, 3, (3000, 2))
    targets = np.sin(rows[:, 0])
    model = KRRModel(n_centers=200, standardize=True)
    expected = model.fit(rows, targets).predict(rows)
    assert model.fit_report_.rank < 200
    model.fit(da.from_array(rows, (rows_per_chunk, 2)), targets)
    assert_allclose(model.predict(rows), expected, atol=1e-6)


@pytest.fixture
def ripples(monkeypatch):
    """6,000 rows, of which a search takes 1,000 and a part 2,000; and new rows."""
    monkeypatch.setattr(large, "EXACT_ROWS", 1000)
    monkeypatch.setattr(large, "NEIGHBOURS", 200)
    monkeypatch.setattr(parts, "PART_ROWS", 2000)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((7000, 2)), columns=["a", "b"])
    frame["y"] = np.exp(rng.normal(np.sin(25 * frame.a) * np.cos(20 * frame.b), 0.1))
    return frame[:6000], frame[6000:]


def test_a_search_leaves_its_rows_on_the_workers_and_survives_one(client, ripples, tmp_path):
    old, new = ripples
    lazy = dd.from_pandas(old, npartitions=5)
    tuned = KRRModelCV().fit(lazy[["a", "b"]], lazy["y"])
    local = KRRModel(**tuned.best_params_).fit(old[["a", "b"]], old["y"])
    predicted = tuned.predict(new[["b", "a"]])
    assert rmse(new.y, predicted) < 1.02 * rmse(new.y, local.predict(new[["a", "b"]]))
    low, high = tuned.predict_interval(new[["a", "b"]])
    assert 0.87 < np.mean((low < new.y) & (new.y < high)) < 0.93
    assert_allclose(tuned.predict(new[["a", "b"]].to_numpy()[0]), predicted[0])

    holder = next(address for address, keys in client.has_what().items() if keys)
    client.submit(
        lambda: (tmp_path / "once").exists() or ((tmp_path / "once").touch(), os._exit(1)),
        workers=holder,
        allow_other_workers=True,
    ).result()
    later = tuned.predict(dd.from_pandas(new[["a", "b"]], npartitions=3))
    assert isinstance(later, da.Array)
    assert_allclose(later.compute(), predicted)
    for gather in (lambda: tuned.save(tmp_path / "model"), lambda: pickle.dumps(tuned)):
        with pytest.raises(ValueError, match=r"would gather .* of rows from the Dask cluster"):
            gather()


def test_a_closed_client_is_a_clear_error(cluster, ripples):
    old = ripples[0].to_numpy()
    with cluster.get_client():
        tuned = KRRModelCV("rbf").fit(da.from_array(old[:, :2], 2500), old[:, 2])
    with pytest.raises(RuntimeError, match="cluster that has closed"):
        tuned.predict(old[:5, :2])


def test_a_search_gathers_few_rows_and_streams_many_to_centres(ripples):
    old, new = (each.to_numpy() for each in ripples)
    few = KRRModelCV().fit(da.from_array(X, 100), y)
    assert_allclose(few.predict(X), KRRModelCV().fit(X, y).predict(X), atol=1e-6)
    many = KRRModelCV("rbf", n_centers=300).fit(da.from_array(old[:, :2], 2500), old[:, 2])
    same = KRRModel(**many.best_params_).fit(old[:, :2], old[:, 2])
    assert rmse(new[:, 2], many.predict(new[:, :2])) < 1.02 * rmse(
        new[:, 2], same.predict(new[:, :2])
    )
    with pytest.raises(ValueError, match="would gather all 6,000 rows"):
        KRRModelCV(n_neighbors=None).fit(da.from_array(old[:, :2], 2500), old[:, 2])
