"""Python's threads, BLAS's settings, fork and Ctrl-C."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import sample
from threadpoolctl import threadpool_info, threadpool_limits

from cykrr import KRRModel, LinAlgError
from cykrr._runtime import container, threads
from cykrr._runtime.run import Run

X, y = sample(500)

needs_openmp = pytest.mark.skipif(not threads.HAS_OPENMP, reason="needs OpenMP")
needs_two_cores = pytest.mark.skipif(
    sys.platform != "linux" or min(len(os.sched_getaffinity(0)), container.cpu_limit()) < 2,
    reason="needs an affinity of two cores",
)


def blas_threads():
    return [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]


@pytest.fixture
def blas_settings_survive():
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        yield
        assert blas_threads() == before


pytestmark = pytest.mark.usefixtures("blas_settings_survive")


def blas_threads_in_a_run(n_threads=None):
    with Run(n_threads) as run:
        run.threads()
        return set(blas_threads())


def test_blas_is_held_on_any_thread_while_another_has_set_a_limit():
    assert blas_threads_in_a_run(1) <= {1}
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(blas_threads_in_a_run, 1).result() <= {1}


def test_overlapping_runs_each_hold_blas_and_restore_it():
    def on(pool, call, *arguments):
        return pool.submit(call, *arguments).result()

    first_run, second_run = Run(1), Run(1)
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        before = on(first, blas_threads), on(second, blas_threads)
        on(first, first_run.threads)
        on(second, second_run.threads)
        on(first, first_run.__exit__)
        during = on(second, blas_threads)
        on(second, second_run.__exit__)
        assert set(during) <= {1}
        assert (on(first, blas_threads), on(second, blas_threads)) == before


def test_a_limit_that_ends_during_a_run_does_not_come_back():
    run, before = Run(1), blas_threads()
    with ThreadPoolExecutor(1) as pool:
        with threadpool_limits(3, "blas"):
            pool.submit(run.threads).result()
        pool.submit(run.__exit__).result()
    assert blas_threads() == before


def test_without_openmp_blas_has_the_threads(monkeypatch):
    monkeypatch.setattr(threads, "HAS_OPENMP", False)
    assert blas_threads_in_a_run(2) == set(blas_threads())
    assert blas_threads_in_a_run(1) <= {1}
    with Run(2) as run:
        assert run.threads() == 1


@needs_openmp
@pytest.mark.parametrize("count", [1, 3])
def test_a_call_within_a_call_takes_the_same_threads(count):
    with Run(count) as outer, Run() as inner:
        assert outer.threads() == inner.threads() == count


@needs_openmp
def test_a_limit_on_openmp_is_followed():
    with threadpool_limits(1, "openmp"), Run() as run:
        assert run.threads() == 1


@needs_two_cores
def test_the_affinity_is_followed_after_import(python, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    done = python("""
        import os
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, cores[:1])
        import cykrr
        for count in (2, 1):
            os.sched_setaffinity(0, cores[:count])
            print(cykrr.build_info()["threads"])
    """)
    assert done.stdout == "2\n1\n"


@needs_two_cores
def test_pinned_threads_are_all_used(python):
    code = "import cykrr; print(cykrr.build_info()['threads'])"
    assert python(code, OMP_PROC_BIND="true", OMP_NUM_THREADS="2").stdout == "2\n"


def test_fits_on_several_python_threads():
    def fit(alpha):
        return KRRModel(alpha=alpha, n_threads=2).fit(X, y).predict(X)

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(fit, range(1, 13)))
    assert_allclose(found, list(map(fit, range(1, 13))), rtol=1e-13)


def test_one_model_on_several_python_threads():
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(KRRModel().fit(X, y).predict_std, np.split(X, 10)))
    assert_allclose(np.concatenate(found), KRRModel().fit(X, y).predict_std(X))


def test_more_threads_than_there_is_work():
    found = KRRModel(n_threads=7).fit(X, y).predict(X)
    assert_allclose(found, KRRModel(n_threads=1).fit(X, y).predict(X))


def test_a_failed_fit_restores_blas():
    with pytest.raises(LinAlgError):
        KRRModel(alpha=0).fit(0 * X, y)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fit_after_a_fork(python):
    done = python("""
        import os, signal, numpy as np, cykrr
        X = np.random.default_rng(0).random((600, 3))
        fit = lambda: cykrr.KRRModel(n_threads=2).fit(X, X[:, 0]).dual_coef_
        first = fit()
        if not os.fork():
            signal.alarm(60)  # a child that hangs must not outlive the test
            os._exit(0 if (fit() == first).all() else 1)
        print(os.wait()[1], (fit() == first).all())
    """)
    assert done.stdout == "0 True\n"


@pytest.mark.parametrize("solver", ["cholesky", "lu", "mixed_cg", "lowrank_cg"])
def test_ctrl_c_leaves_the_earlier_fit(solver):
    model = KRRModel(gamma=0.5, alpha=0.01, solver=solver).fit(X, y)
    before, seconds_of_work = model.predict(X), sample(10_000, 20)
    ctrl_c = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupted_fit():
        ctrl_c.start()
        model.fit(*seconds_of_work)

    try:
        with pytest.raises(KeyboardInterrupt):
            interrupted_fit()
    finally:
        ctrl_c.cancel()
        signal.signal(signal.SIGINT, previous)
    assert_array_equal(model.predict(X), before)
